"""Errors that probes of the floats cannot show, and that the reference itself vouches for."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from plugbench.core import blocks
from plugbench.core.plan import Array
from plugbench.oracle.numerics.allowances import AllowedError, Errors
from plugbench.oracle.numerics.expectation import Expectation, row_level
from plugbench.oracle.numerics.rule import ROUNDINGS, Rule
from plugbench.spec import precision

_SHORT_SUM = 16
_MOST_INNER_ERROR = 2**-8
_ISOLATED = 0.1
_INTEGER_STEPS = (1, -1, 0.6, -0.7)
_SMOOTH = 1 / 4


def widened(
    expectation: Expectation, number: int, allowance: AllowedError, found: Errors, rule: Rule
) -> AllowedError | None:
    """None if there is nothing to add."""
    exact = expectation.results[number].astype(np.float64)
    with np.errstate(all="ignore"):
        parts = [*_of_own_types(expectation, number, exact, found, rule)]
        parts += (
            _of_integers(expectation, number, exact, rule) if found.wrong > found.not_finite else ()
        )
        overflowed = _overflowed(expectation, number, rule) if found.not_finite else None
        if not parts and overflowed is None:
            return None
        extra = np.nan_to_num(sum(parts, np.zeros(exact.shape)), posinf=0)
    rows = blocks.as_rows(np.asarray(extra))
    return replace(
        allowance, extra=(rows + row_level(rows)).reshape(exact.shape), overflowed=overflowed
    )


def _of_own_types(
    expectation: Expectation, number: int, exact: Array, found: Errors, rule: Rule
) -> Iterator[Array]:
    """How far the reference is off when it is not given wider types than the op.

    That never excuses a long sum or a whole row, where a naive reference has the op's own faults.
    """
    # A default epsilon may depend on the type; and rounding makes ties of large values.
    is_small = rule.has_small_values and rule.is_one_kind
    is_isolated = rule.role == "extreme" and found.wrong <= _ISOLATED * found.judged
    # An angle or a coordinate that is computed from positions is rounded, and is no input.
    is_inner = rule.precision == precision.FP32 and rule.ordinary.sums[number].terms <= _SHORT_SUM
    if (is_small or is_isolated or is_inner) and (own := expectation.natively):
        error = abs(own[number].astype(np.float64) - exact)
        error = np.where(np.isfinite(error) & (error > rule.least_amplitude * abs(exact)), error, 0)
        most = _MOST_INNER_ERROR * row_level(blocks.as_rows(abs(exact)))
        inner = np.minimum(2 * blocks.as_rows(error), most).reshape(error.shape)
        yield error if is_small or is_isolated else inner


def _of_integers(
    expectation: Expectation, number: int, exact: Array, rule: Rule
) -> Iterator[Array]:
    """An integer is rounded as it becomes fp32, and so is what is computed from it."""
    usual = expectation.usual_sizes[number]
    most = _SMOOTH * np.fmax.reduce(blocks.as_rows(abs(exact)), 1, keepdims=True, initial=usual)
    for step in _INTEGER_STEPS:
        factor = 1 + step * ROUNDINGS * precision.FP32.rounding
        if not (moved := expectation.with_scaled_integers(factor)):
            return
        error = abs(moved[number] - exact)
        if not rule.has_wide_integers and (blocks.as_rows(error) > most).any():
            continue  # it takes a remainder, or tests for equality
        yield error * (4 if rule.has_wide_integers else 1)


def _overflowed(expectation: Expectation, number: int, rule: Rule) -> Array | None:
    """The rows in which large values make the reference overflow too, in the op's own types.

    Not if it overflows in fp32 as well: then the formula is to blame, and not a narrow type.
    """
    if rule.ordinary is expectation or rule.has_small_values or not (own := expectation.natively):
        return None

    def lost(result: Array) -> Array:
        rows = blocks.as_rows(result.astype(np.float32))
        return np.broadcast_to(~np.isfinite(rows).all(axis=1, keepdims=True), rows.shape)

    is_lost = lost(own[number])
    wider = expectation.in_fp32(expectation.inputs) if expectation.in_fp32 else None
    if wider and wider[number].shape == own[number].shape:
        is_lost = is_lost & ~lost(wider[number])
    return is_lost.reshape(own[number].shape)
