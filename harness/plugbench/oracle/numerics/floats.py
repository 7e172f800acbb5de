"""Whether rounding explains a result of floats.

It starts from a tolerance that needs no probe, and probes only for as long as that is in doubt. So
an exact op costs one run of the reference, and no op is accused on the strength of a few probes.
"""

from dataclasses import dataclass, replace

import numpy as np

from plugbench.core import arrays, dtypes
from plugbench.core.dtypes import DType
from plugbench.core.plan import Array
from plugbench.oracle.numerics import allowances, bias, ensemble, positions, truncation
from plugbench.oracle.numerics.allowances import AllowedError, Errors
from plugbench.oracle.numerics.bias import Bias
from plugbench.oracle.numerics.expectation import Expectation, Sum, is_float
from plugbench.oracle.numerics.rule import ROUNDINGS, Rule, Steps
from plugbench.spec import precision

MOST_RMS_SHARE = 0.25
"""The tolerance has room for the worst of millions of elements. The usual one is far inside it."""

_PROBES = (1, 2, 4, 8, 16, 32, 64)
_CLEAR_SHARE, _CLEAR_RMS_SHARE = 0.5, 0.03
_FEW = 32
_ENOUGH_FOR_RMS = 32
_FLOOR_ROUNDINGS = 2
_HEADROOM = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatVerdict:
    errors: Errors
    allowance: AllowedError
    bias: Bias | None = None
    is_noisy: bool = False
    """No element is wrong alone, but the usual error is too large."""
    is_truncated: bool = False

    @property
    def is_biased(self) -> bool:
        return bool(self.bias and self.bias.share > 1)

    @property
    def is_right(self) -> bool:
        return not (self.errors.wrong or self.is_noisy or self.is_biased or self.is_truncated)


def is_settled(probes: int, wrong: int, wrong_before: int, patience: int = 16) -> bool:
    """Whether more probes are unlikely to explain what is still wrong."""
    has_dropped = wrong <= 0.75 * wrong_before
    return not has_dropped and probes >= (4 if wrong > _FEW else patience)


def judge(
    got: Array, expectation: Expectation, number: int, dtype: DType, rule: Rule
) -> FloatVerdict:
    """`dtype` is the output's, which `got` may have been widened from."""
    exact = expectation.results[number]
    if steps := _steps(rule, number):
        exact, rule = np.clip(exact, -steps.largest, steps.largest), replace(rule, seeks_bias=False)
    if rule.stated and (stated := rule.stated[number]):
        lost = steps or Steps()
        fixed = AllowedError(
            relative=stated[0] + lost.relative,
            absolute=stated[1] + lost.absolute,
            dtype=dtype,
            is_rounded=False,
            is_strict=not steps,
        )
        return FloatVerdict(
            errors=allowances.measure(got, arrays.convert(exact, dtype), fixed), allowance=fixed
        )
    if dtype == dtypes.INT8 and is_float(exact):
        exact = np.clip(exact, -128, 127)
    allowance = _unprobed(expectation, number, dtype, rule)
    found = allowances.measure(got, exact, allowance)
    if not _is_clear(found, rule):
        if wider := rule.for_running_sums:
            return judge(got, expectation, number, dtype, wider)
        allowance, found = _probed(got, exact, expectation, number, allowance, rule)
    if found.wrong or _is_noisy(found, rule):
        allowance = ensemble.widened(expectation, number, allowance, found, rule)
        found = allowances.measure(got, exact, allowance)
    is_off = found.wrong or (_is_noisy(found, rule) and rule.precision == precision.FP32)
    if is_off and not found.not_finite and rule.precision != precision.FP64:
        by_positions = positions.excused(got, exact, rule.ordinary, number, allowance, found)
        allowance, found = by_positions or (allowance, found)
    verdict = FloatVerdict(errors=found, allowance=allowance)
    if rule.seeks_bias and truncation.is_truncated(got, expectation, number, dtype):
        return replace(verdict, is_truncated=True)
    if not rule.seeks_bias or found.not_finite or _is_clear(found, rule):
        return verdict
    leaning = bias.largest(got, expectation, number, allowance, rule)
    return replace(verdict, bias=leaning, is_noisy=_is_noisy(found, rule))


def _steps(rule: Rule, number: int) -> Steps | None:
    return rule.steps[number] if rule.steps else None


def _is_clear(found: Errors, rule: Rule) -> bool:
    is_quiet = found.rms_share <= _CLEAR_RMS_SHARE or not rule.seeks_bias
    return found.worst.share <= _CLEAR_SHARE and is_quiet


def _is_noisy(found: Errors, rule: Rule) -> bool:
    return rule.seeks_bias and found.judged >= _ENOUGH_FOR_RMS and found.rms_share > MOST_RMS_SHARE


def _unprobed(expectation: Expectation, number: int, dtype: DType, rule: Rule) -> AllowedError:
    own, exact = rule.precision, expectation.results[number]
    amplitude = rule.amplitude(1)
    floor = _FLOOR_ROUNDINGS * amplitude / ROUNDINGS * (rule.floors[number] if rule.floors else 0)
    if not dtype.is_float and bool((exact != np.rint(exact)).any()):
        floor += 1  # some kernels cut the fraction off
    usual = rule.ordinary.usual_sizes[number]
    headroom = 1 if rule.role == "ordinary" and rule.ordinary is expectation else _HEADROOM
    lost = _steps(rule, number) or Steps()
    return AllowedError(
        relative=amplitude,
        absolute=floor + lost.absolute + precision.underflow(own) + 2 * own.approximation * usual,
        drift=own.approximation + own.truncation + lost.relative,
        dtype=dtype,
        is_strict=rule.is_strict and not lost.absolute,
        overflow=precision.largest(own.dtype) / headroom,
    )


def _probed(
    got: Array, exact: Array, expectation: Expectation, number: int, start: AllowedError, rule: Rule
) -> tuple[AllowedError, Errors]:
    own = rule.ordinary.sums[number] if rule.sums_matter else Sum()
    amplitude = rule.amplitude(rule.ordinary.longest_sum if rule.sums_matter else 1)
    # A result that is not itself the sum may be divided by one of squares or of exponentials.
    is_reduction = 2 * exact.size <= max(x.size for x in expectation.inputs)
    drift = rule.drift(own.terms) if own.has_one_sign or not is_reduction else 0
    start = replace(start, relative=amplitude, drift=start.drift + drift)
    wrong_before = exact.size
    for probes in _PROBES:
        moves = expectation.moves(amplitude, probes)[number]
        is_final = not (moves.count and expectation.evaluate)
        allowance = replace(start, moves=moves, of_row=ROUNDINGS * amplitude * is_final)
        found = allowances.measure(got, exact, allowance)
        passes = not found.wrong and not (_is_noisy(found, rule) and probes < 4)
        is_hopeless = found.not_finite and found.not_finite == found.wrong
        if is_final or is_hopeless or _is_clear(found, rule) or (passes and probes > 1):
            break
        if found.wrong and is_settled(probes, found.wrong, wrong_before):
            break
        wrong_before = found.wrong
    return allowance, found
