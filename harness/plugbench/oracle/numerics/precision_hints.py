"""Recognises the errors of arithmetic that is coarser than an op's types say."""

import math
from dataclasses import replace

import numpy as np

from plugbench.core import arrays
from plugbench.core.dtypes import DType
from plugbench.core.plan import Array
from plugbench.oracle.numerics import floats
from plugbench.oracle.numerics.expectation import Expectation, sample
from plugbench.oracle.numerics.floats import FloatVerdict
from plugbench.oracle.numerics.rule import Rule
from plugbench.spec import precision
from plugbench.spec.precision import Precision

_LEAST_SCATTER = 0.02
"""Arithmetic of some precision leaves at least this share of what that precision is allowed."""
_ONE_WAY = 0.03
"""If fewer than this share of the errors go the other way, they are no roundings."""
_COARSER = {precision.FP64: precision.FP32, precision.FP32: precision.TF32}
"""Not bf16: it allows so much that many a small fault would look like it."""
_BITS = {precision.FP32: 24, precision.TF32: 11}
_LEAST_AGREEMENT, _STANDARD_ERRORS = 0.08, 4
_OF_CUT_INPUTS = 0.9
"""Tensor cores cut their operands off. A scale that is too small agrees with that in part."""


def _grows_with(got: Array, exact: Array) -> bool:
    """Whether larger results have larger errors, as from rounding and not from a missing term."""
    small, *_, large = np.array_split(np.abs(got - exact)[np.argsort(np.abs(exact))], 4)
    return bool(small.size > 16 and large.mean() > 1.3 * small.mean())


@np.errstate(all="ignore")
def _leans(got: Array, exact: Array, dtype: DType) -> bool:
    """Whether nearly all errors go one way: up or down, or towards or away from zero."""
    wanted, found = sample(exact), sample(got)
    is_used = np.isfinite(wanted) & (wanted != 0) & (found != arrays.convert(wanted, dtype))
    errors = (found - wanted)[is_used]
    shares = ((own > 0).mean() for own in (errors, errors / wanted[is_used]))
    return not (errors.size and all(_ONE_WAY < share < 1 - _ONE_WAY for share in shares))


@np.errstate(all="ignore")
def _rounds_to(coarser: Precision, found: Array, expectation: Expectation, number: int) -> bool:
    """Whether its errors follow those of the reference, with its inputs or its results so rounded.

    A small fault can be as large as such errors are, but knows nothing of their signs.
    """

    def narrowed(array: Array, whole: np.ufunc) -> Array:
        fractions, exponents = np.frexp(array.astype(np.float64))
        return np.asarray(np.ldexp(whole(fractions * steps) / steps, exponents))

    def with_inputs(whole: np.ufunc) -> Array:
        own = {n: narrowed(expectation.inputs[n], whole) for n in expectation.floats}
        return sample((expectation.with_inputs(own) or expectation.results)[number])

    def agreement(other: Array) -> float:
        return abs(float(np.nan_to_num(np.sign(found - wanted) * np.sign(other - wanted)).mean()))

    steps, wanted = 2.0 ** _BITS[coarser], sample(expectation.results[number])
    beyond_chance = max(_LEAST_AGREEMENT, _STANDARD_ERRORS / math.sqrt(wanted.size))
    return (
        agreement(narrowed(wanted, np.rint)) > beyond_chance
        or agreement(with_inputs(np.rint)) > beyond_chance
        or agreement(with_inputs(np.trunc)) > _OF_CUT_INPUTS
    )


def explanation(
    got: Array,
    expectation: Expectation,
    number: int,
    dtype: DType,
    rule: Rule,
    verdict: FloatVerdict,
) -> str:
    """Names the finest arithmetic under which it would pass, if its errors look like that one's."""
    own, errors, exact = rule.precision, verdict.errors, expectation.results[number]
    if not verdict.allowance.is_rounded or errors.not_finite or rule.ordinary is not expectation:
        return ""
    with np.errstate(all="ignore"):
        wanted, found = sample(exact), sample(got)
        gain = 1 + (verdict.bias.factor if verdict.bias and verdict.bias.position is None else 0)
        is_used = np.isfinite(wanted) & (wanted != 0)
        scatters = np.abs(found / (gain * wanted) - 1)[is_used]
    if _leans(got, exact, dtype):
        return ""
    scatter = float(np.median(scatters)) if scatters.size >= 16 else 0.0
    is_everywhere = errors.rms_share > floats.MOST_RMS_SHARE and not verdict.is_biased

    def passes(trial: Rule, amplitude: float) -> bool:
        is_plausible = errors.worst.share * verdict.allowance.relative < 4 * amplitude
        is_scattered = scatter > _LEAST_SCATTER * amplitude and dtype.bits > 8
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
    if one := _COARSER.get(own):
        trial = replace(rule, precision=one)
        if passes(trial, trial.least_amplitude) and _rounds_to(one, found, expectation, number):
            name = "TF32 or fp16" if one == precision.TF32 else one.name
            return (
                f"That is just the error of {name} arithmetic, which "
                f"`--precision {one.name}` accepts."
            )
    return ""
