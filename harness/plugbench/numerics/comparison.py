"""Holds the results of one launch against an expectation, and says in words what is wrong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from plugbench.core import arrays, dtypes
from plugbench.core.dtypes import DType
from plugbench.core.plan import Array
from plugbench.numerics import floats, integers, precision
from plugbench.numerics.bias import Bias
from plugbench.numerics.expectation import Expectation, is_float, sample
from plugbench.numerics.floats import FloatVerdict
from plugbench.numerics.rule import Rule

_NEAR = 0.1
"""An error beyond this share of the largest expected value is no matter of tolerance."""
_LEAST_SCATTER = 0.02
"""Arithmetic of some precision leaves at least this share of what that precision is allowed."""
_COARSER = {
    precision.FP64: (precision.FP32,),
    precision.FP32: (precision.TF32, precision.BF16),
    precision.FP16: (precision.BF16,),
}


class Accuracy(NamedTuple):
    """The worst error, for what it was allowed."""

    share: float
    error: float
    allowed: float
    result: int
    at: list[int]

    def to_json(self) -> dict[str, object]:
        """JSON has no infinity, so an error that is not finite is null."""
        own = self._asdict().items()
        return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in own}


class Mismatch(NamedTuple):
    words: str
    is_near: bool = False
    is_of_whole: bool = False
    """Whether no element is wrong alone."""


@dataclass(kw_only=True)
class Comparison:
    accepted: list[Array | bool] = field(default_factory=list)
    """For each result: which elements are right, or whether all are."""
    mismatches: dict[int, Mismatch] = field(default_factory=dict)
    accuracy: Accuracy | None = None
    remarks: set[str] = field(default_factory=set)
    """Any of `specials`, `overflow` and `ties`, none of which is a mismatch."""
    unjudged: list[int] = field(default_factory=list)
    """The results that have elements, and no finite one that their type can hold."""


def compare(
    got: Sequence[Array],
    expectation: Expectation,
    types: Sequence[DType],
    rule: Rule,
    input_names: Sequence[str] = (),
) -> Comparison:
    found = Comparison()
    for number, (own, dtype) in enumerate(zip(got, types, strict=True)):
        exact = expectation.results[number]
        if own.shape != exact.shape:
            words = f"Its shape is {list(own.shape)}, and the reference's is {list(exact.shape)}."
            found.mismatches[number] = Mismatch(words, is_of_whole=True)
            found.accepted.append(False)
        elif not own.size:
            found.accepted.append(True)
        elif dtype.is_float or is_float(exact):
            _add_floats(found, own, expectation, number, dtype, rule, input_names)
        else:
            _add_integers(found, own, expectation, number, dtype, rule)
    return found


def _add_floats(
    found: Comparison,
    got: Array,
    expectation: Expectation,
    number: int,
    dtype: DType,
    rule: Rule,
    input_names: Sequence[str],
) -> None:
    verdict = floats.judge(got, expectation, number, dtype, rule)
    errors, exact = verdict.errors, expectation.results[number]
    share, position, error, allowed = errors.worst
    worst = Accuracy(share, error, allowed, number, _index(position, got))
    if errors.judged and (not found.accuracy or share > found.accuracy.share):
        found.accuracy = worst
    found.unjudged += [number] * (not errors.judged)
    found.remarks |= {"specials"} if errors.specials else set()
    found.remarks |= {"overflow"} if errors.overflows else set()
    found.accepted.append(errors.is_right if errors.wrong else verdict.is_right)
    if verdict.is_right:
        return
    with np.errstate(all="ignore"):
        wanted = arrays.convert(exact, dtype).astype(np.float64)
        is_judged = np.isfinite(wanted)
        largest = np.abs(np.where(is_judged, got.astype(np.float64) - wanted, 0)).max()
        is_near = bool(largest < _NEAR * np.abs(wanted[is_judged]).max(initial=0))
    said = [_example(got, exact, errors.is_right, dtype), _of_worst(worst)] if errors.wrong else []
    cause = _coarser_arithmetic(got, expectation, number, dtype, rule, verdict)
    if (
        verdict.bias
        and verdict.is_biased
        and not cause
        and (verdict.bias.explains > 0.5 or not errors.wrong)
    ):
        said.append(_of_bias(verdict.bias, input_names))
    elif not errors.wrong:
        times = errors.rms_share / floats.MOST_RMS_SHARE
        said.append(f"Its usual error is {_times(times)} times what rounding explains.")
    said.append(cause)
    if is_near and rule.ordinary is expectation:
        said.append(f"It would pass with atol={largest * 1.06:.2g}.")  # two digits, rounded up
    words = " ".join(filter(None, said))
    found.mismatches[number] = Mismatch(
        words, is_near or bool(cause) or not errors.wrong, not errors.wrong
    )


def _add_integers(
    found: Comparison, got: Array, expectation: Expectation, number: int, dtype: DType, rule: Rule
) -> None:
    verdict = integers.judge(got, expectation, number, dtype, rule)
    exact, is_right = expectation.results[number], bool(verdict.is_right.all())
    found.unjudged += [number] * (not verdict.judged)
    found.remarks |= {"ties"} if verdict.has_ties else set()
    if not is_right:
        steps = np.abs(got.astype(np.float64) - exact)[~verdict.is_right]
        is_near = bool(expectation.floats) and dtype.itemsize == 1 and bool(steps.max() <= 1)
        found.mismatches[number] = Mismatch(_example(got, exact, verdict.is_right, dtype), is_near)
    elif verdict.bias and verdict.bias.share > 1:
        found.mismatches[number] = Mismatch(_of_bias(verdict.bias, ()), True, True)
    found.accepted.append(number not in found.mismatches if is_right else verdict.is_right)


def _index(position: int, array: Array) -> list[int]:
    return [int(one) for one in np.unravel_index(position, array.shape)]


def apart(one: float, other: float) -> tuple[str, str]:
    """Both, with enough digits to show how they differ.

    >>> apart(0.5, 0.25), apart(1.0000001, 1.0), apart(2**60, 2**60 + 1)[1]
    (('0.5', '0.25'), ('1.0000001', '1'), '1152921504606846977')
    """
    if isinstance(one, int) and isinstance(other, int):
        return str(one), str(other)
    digits = next((n for n in range(3, 17) if f"{one:.{n}g}" != f"{other:.{n}g}"), 16) + 1
    return f"{one:.{digits}g}", f"{other:.{digits}g}"


def _times(share: float) -> str:
    """Never "1", for a share that is over it."""
    return f"{share:,.0f}" if 100 <= share < 1e9 else f"{max(share, 1.01):.3g}"


def _example(got: Array, exact: Array, is_right: Array, dtype: DType) -> str:
    at = _index(int(np.argmin(is_right)), got)
    kind = float if dtype.is_float or is_float(exact) else int
    ours, theirs = apart(kind(got[tuple(at)]), kind(exact[tuple(at)]))
    return f"At {at} it gave {ours}, and {theirs} is expected."


def _of_worst(worst: Accuracy) -> str:
    if not math.isfinite(worst.share) or worst.share > 1e9:
        return ""
    return f"Its worst error, at {worst.at}, is {_times(worst.share)} times what is allowed."


def _of_bias(bias: Bias, input_names: Sequence[str]) -> str:
    size = f"{100 * abs(bias.factor):.2g}% too {'large' if bias.factor > 0 else 'small'}"
    if bias.position is None:
        return f"It has a bias: taken together, its results are {size}."
    name = f"'{input_names[bias.position]}'" if input_names else f"input {bias.position}"
    return f"It has a bias: taken together, its results are as if {name} were {size}."


def _grows_with(got: Array, exact: Array) -> bool:
    """Whether larger results have larger errors, as from rounding and not from a missing term."""
    small, *_, large = np.array_split(np.abs(got - exact)[np.argsort(np.abs(exact))], 4)
    return bool(small.size > 16 and large.mean() > 1.3 * small.mean())


def _coarser_arithmetic(
    got: Array,
    expectation: Expectation,
    number: int,
    dtype: DType,
    rule: Rule,
    verdict: FloatVerdict,
) -> str:
    """Names the finest arithmetic under which it would pass, if its errors look like that one's."""
    own, errors, exact = rule.precision, verdict.errors, expectation.results[number]
    if not verdict.leeway.is_rounded or errors.not_finite or rule.ordinary is not expectation:
        return ""
    with np.errstate(all="ignore"):
        wanted, found = sample(exact), sample(got)
        gain = 1 + (verdict.bias.factor if verdict.bias and verdict.bias.position is None else 0)
        is_used = np.isfinite(wanted) & (wanted != 0)
        scatters = np.abs(found / (gain * wanted) - 1)[is_used]
    scatter = float(np.median(scatters)) if scatters.size >= 16 else 0.0
    is_everywhere = errors.rms_share > floats.MOST_RMS_SHARE and not verdict.is_biased

    def passes(trial: Rule, amplitude: float) -> bool:
        is_plausible = errors.worst.share * verdict.leeway.relative < 4 * amplitude
        is_scattered = scatter > _LEAST_SCATTER * amplitude and dtype != dtypes.FP8
        return (
            is_plausible
            and is_scattered
            and floats.judge(got, expectation, number, dtype, trial).is_right
        )

    if (
        own in (precision.FP16, precision.BF16)
        and is_everywhere
        and _grows_with(found[is_used], wanted[is_used])
    ):
        trial, terms = replace(rule, coarse_terms=math.inf), expectation.longest_sum
        if passes(trial, trial.amplitude(terms)):
            return (
                f"Sums that are kept in {own.name} err as much. If its sums are meant to be, "
                f"`--precision {own.name}` accepts that."
            )
    for one in _COARSER.get(own, ()):
        trial = replace(rule, precision=one)
        if (is_everywhere or own != precision.FP16) and passes(trial, trial.least_amplitude):
            name = "TF32 or fp16" if one == precision.TF32 else one.name
            return (
                f"That is just the error of {name} arithmetic, which "
                f"`--precision {one.name}` accepts."
            )
    return ""
