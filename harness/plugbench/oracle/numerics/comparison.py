"""Holds the results of one launch against an expectation, and says in words what is wrong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from plugbench.core import arrays
from plugbench.core.dtypes import DType
from plugbench.core.plan import Array
from plugbench.oracle.numerics import coded, floats, indices, integers, precision_hints, wording
from plugbench.oracle.numerics.expectation import Expectation, is_float
from plugbench.oracle.numerics.rule import Rule

_MANY, _MOSTLY = 32, 0.75
_NEAR = 0.1
"""An error beyond this share of the largest expected value is no matter of tolerance."""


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
    """The results with no element that is finite, fits its type and exceeds rounding."""
    valid: dict[int, Array] = field(default_factory=dict)
    """Of indices that are no answer at all, under a rule for notes: which of them are valid."""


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
        elif dtype.is_coded:
            _add_integers(
                found, *coded.as_levels(own, expectation, number, rule), number, dtype, rule
            )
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
    worst = Accuracy(share, error, allowed, number, wording.index_at(position, got))
    if errors.judged and (not found.accuracy or share > found.accuracy.share):
        found.accuracy = worst
    is_drowned = errors.drowned > _MOSTLY and errors.judged >= _MANY and share > 0
    if not errors.judged or (is_drowned and verdict.allowance.is_rounded):
        found.unjudged.append(number)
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
    said = (
        [wording.example(got, exact, errors.is_right, dtype), wording.of_worst(share, worst.at)]
        if errors.wrong
        else []
    )
    cause = precision_hints.explanation(got, expectation, number, dtype, rule, verdict)
    if verdict.is_truncated:
        said.append(
            f"It cuts its results off toward zero, and does not round them to {dtype.name}."
        )
    elif (
        verdict.bias
        and verdict.is_biased
        and not cause
        and (verdict.bias.is_telling or not errors.wrong)
    ):
        said.append(wording.of_bias(verdict.bias, input_names))
    elif not errors.wrong:
        times = errors.rms_share / floats.MOST_RMS_SHARE
        said.append(f"Its usual error is {wording.times(times)} times what rounding explains.")
    said.append(cause)
    words = " ".join(filter(None, said))
    found.mismatches[number] = Mismatch(
        words, is_near or bool(cause) or not errors.wrong, not errors.wrong
    )


def _add_integers(
    found: Comparison, got: Array, expectation: Expectation, number: int, dtype: DType, rule: Rule
) -> None:
    verdict = integers.judge(got, expectation, number, dtype, rule)
    exact, is_right = expectation.results[number], bool(verdict.is_right.all())
    found.unjudged += [] if verdict.judged else [number]
    found.remarks |= {"ties"} if verdict.has_ties else set()
    may_be_invalid = rule.role == "note" and dtype.itemsize > 2 and not is_right
    if may_be_invalid and (bad := indices.invalid(got, expectation, rule.ordinary, number)):
        found.valid[number], why = bad
        found.mismatches[number] = Mismatch(f"{wording.example(got, exact, bad[0], dtype)} {why}")
    elif not is_right:
        steps = np.abs(got.astype(np.float64) - exact.astype(np.float64))[~verdict.is_right]
        is_near = bool(expectation.floats) and dtype.itemsize == 1 and bool(steps.max() <= 1)
        found.mismatches[number] = Mismatch(
            wording.example(got, exact, verdict.is_right, dtype), is_near
        )
    elif verdict.bias and verdict.bias.share > 1:
        found.mismatches[number] = Mismatch(wording.of_bias(verdict.bias, ()), True, True)
    found.accepted.append(number not in found.mismatches if is_right else verdict.is_right)
