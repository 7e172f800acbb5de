"""Honest evaluations of the reference: the ways in which a right kernel might compute it.

Probes move an op's float inputs, and so cannot show what is rounded on its way: a position, a
constant, a scale. So before an op is accused, the reference is also run:

- in fp32, and with each of its steps rounded to fp32 at random;
- with its integers rounded as they become floats;
- in the op's own types.

A float may be off by as much as these are, up to a limit for each, since a naive reference has the
op's own faults. An integer passes if one of them gives the same, and such flips are rare.

A kernel may also cancel where the reference does not, as in the `1 + tanh` of a GELU's tail. So on
values that check chose, a result may be off by one rounding of the result for the negated inputs.
At worst it cancels to zero, so that is never more than its own size.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from plugbench.core import blocks
from plugbench.core.plan import Array
from plugbench.oracle.numerics.allowances import AllowedError, Errors
from plugbench.oracle.numerics.expectation import Expectation, row_level, sample
from plugbench.oracle.numerics.rule import ROUNDINGS, Rule
from plugbench.spec import precision

_FOR_FLOATS, _FOR_INTEGERS = 8, 16
"""So many evaluations at random."""
_MOST_IN_FP32, _MOST_OF_INTEGERS = 2**-8, 1 / 4
"""As shares of the largest result in a row."""
_ISOLATED, _RARE = 0.1, 0.02
_INTEGER_STEPS, _SLOPE_STEPS = (1, -1, 0.6, -0.7), (0.5, 4)
_SCALE_STEPS, _LEAST_LEVELS = 2, 16


def _in_fp32(expectation: Expectation, count: int) -> Iterator[list[Array] | None]:
    yield expectation.by(expectation.in_fp32)
    if rounded := expectation.rounded_inside:
        yield from (expectation.by(rounded(seed)) for seed in range(count))


def _with_steps(expectation: Expectation, step: float) -> list[Array] | None:
    return expectation.with_scaled_integers(1 + step * ROUNDINGS * precision.FP32.rounding)


def _with_rounded_integers(expectation: Expectation) -> Iterator[list[Array]]:
    return filter(None, (_with_steps(expectation, step) for step in _INTEGER_STEPS))


def _slope_of_integers(expectation: Expectation, number: int) -> Array:
    """How far some roundings of the integers move a result, as of an angle from a position.

    Both steps lie on one side of the whole numbers. So what jumps there, as at a length, cancels.
    """
    near, far = (_with_steps(expectation, step) for step in _SLOPE_STEPS)
    if not (near and far):
        return np.zeros(())
    return blocks.as_rows(_error(far[number], near[number].astype(np.float64)))


def _mirrored(expectation: Expectation) -> list[Array] | None:
    """The results when the floats of the highest rank are negated, unless they have a range."""
    inputs = expectation.inputs
    free = [n for n in expectation.floats if not expectation.bounds_of(n)]
    rank = max((inputs[n].ndim for n in free), default=0)
    negated = {n: -inputs[n].astype(np.float64) for n in free if inputs[n].ndim == rank}
    return expectation.with_inputs(negated) if negated else None


def _errors_in_fp32(expectation: Expectation) -> list[Array]:
    """For each result: the largest among the evaluations."""
    exact = [one.astype(np.float64) for one in expectation.results]
    errors = [np.zeros(one.shape) for one in exact]
    for results in filter(None, _in_fp32(expectation, _FOR_FLOATS)):
        errors = [np.fmax(*own) for own in zip(errors, map(_error, results, exact), strict=True)]
    return errors


def _error(result: Array, exact: Array) -> Array:
    error = abs(result.astype(np.float64) - exact)
    return np.where(np.isfinite(error), error, 0)


@np.errstate(all="ignore")
def widened(
    expectation: Expectation, number: int, allowance: AllowedError, found: Errors, rule: Rule
) -> AllowedError:
    """For floats."""
    exact = blocks.as_rows(expectation.results[number].astype(np.float64))
    sizes, extra = np.where(np.isfinite(exact), abs(exact), 0), np.zeros(exact.shape)
    largest = sizes.max(axis=1, keepdims=True, initial=expectation.usual_sizes[number])

    is_near = found.worst.error <= found.worst.allowed + 2 * _MOST_IN_FP32 * largest.max()
    if is_near and rule.precision != precision.FP64:
        error = blocks.as_rows(expectation.once(_errors_in_fp32)[number])
        extra += np.minimum(
            2 * error * (error > rule.least_amplitude * sizes), _MOST_IN_FP32 * largest
        )

    if found.wrong > found.not_finite and rule.has_wide_integers:
        for moved in _with_rounded_integers(expectation):
            extra += 4 * _error(blocks.as_rows(moved[number]), exact)
    elif found.wrong > found.not_finite:
        error = _slope_of_integers(expectation, number)
        if (error <= _MOST_OF_INTEGERS * largest).all():  # else it takes a remainder
            extra += error

    # A default epsilon may depend on the type; and rounding makes ties of large values.
    is_isolated = rule.role == "extreme" and found.wrong <= _ISOLATED * found.judged
    if (is_isolated or rule.is_on_small_values) and (own := expectation.natively):
        error = _error(blocks.as_rows(own[number]), exact)
        extra += error * (error > rule.least_amplitude * sizes)

    may_cancel = rule.floors and rule.ordinary is not expectation
    if may_cancel and (mirrored := expectation.once(_mirrored)):
        lost = rule.precision.rounding * _error(blocks.as_rows(mirrored[number]), 0 * sizes)
        extra += np.minimum(lost, sizes)

    overflowed = _overflowed(expectation, number, rule) if found.not_finite else None
    return replace(allowance, extra=extra + row_level(extra), overflowed=overflowed)


def _overflowed(expectation: Expectation, number: int, rule: Rule) -> Array | None:
    """The rows in which large values make the reference overflow too, in the op's own types.

    Not if it overflows in fp32 as well: then the formula is to blame, and not a narrow type.
    """
    if rule.ordinary is expectation or rule.has_small_values or not (own := expectation.natively):
        return None

    def lost(result: Array) -> Array:
        rows = blocks.as_rows(result.astype(np.float32))
        return np.broadcast_to(~np.isfinite(rows).all(axis=1, keepdims=True), rows.shape)

    wider = expectation.by(expectation.in_fp32)
    return lost(own[number]) & ~lost(wider[number]) if wider else lost(own[number])


def flips(
    got: Array, expectation: Expectation, number: int, is_wrong: Array, amplitude: float
) -> Array:
    """For integers: where an honest evaluation gives what the op gave.

    Two distances can round to a tie however far apart their points are, and a weighted sum of
    pixels may land just on a half. Only in 8 bits need that not be rare: the rounding of a scale
    moves all that it divides.
    """
    is_flipped, exact = np.zeros(got.shape, bool), expectation.results[number]
    if got.itemsize == 1 and (own := expectation.natively):
        is_flipped |= (got == own[number]) & (abs(got.astype(np.int16) - exact) <= _SCALE_STEPS)
    if (is_wrong & ~is_flipped).mean() > _RARE:
        return is_flipped
    # Exact arithmetic on integers lands on a step often, and a test for equality has few levels.
    if got.itemsize == 1 and np.unique(sample(exact)).size >= _LEAST_LEVELS:
        for moved in _with_rounded_integers(expectation):
            steps = _error(moved[number], exact)
            is_flipped |= (got == moved[number]) & (steps.max() <= 1) & (steps.mean() <= _RARE)
    coarse = replace(expectation, evaluate=expectation.in_own_types)
    probed = (coarse.probe(amplitude, n) for n in range(_FOR_INTEGERS if coarse.floats else 0))
    each = itertools.chain([expectation.natively], _in_fp32(expectation, _FOR_INTEGERS), probed)
    for results in filter(None, each):
        if results[number].shape == got.shape:
            is_flipped |= results[number] == got
        if is_flipped[is_wrong].all():
            break
    return is_flipped
