"""Integers that rounding inside an op flips, though no probe of its floats in fp64 does.

Three such flips pass: an 8-bit value within 2, if the reference gives the same on the op's own
types; up to 2% of 8-bit values that flip when integer inputs are rounded as floats; and up to 32
other integers, and 2% of them, if the reference gives the same on or near the op's own types.
"""

import itertools
from dataclasses import replace

import numpy as np

from plugbench.core.plan import Array
from plugbench.oracle.numerics.expectation import Expectation, sample
from plugbench.oracle.numerics.rule import ROUNDINGS
from plugbench.spec import precision

_SCALE_STEPS = 2
_FEW, _PROBES = 32, 16
_RARE = 0.02
_LEAST_LEVELS = 16


def by_own_scale(got: Array, expectation: Expectation, number: int) -> Array | bool:
    """No probe moves a peak that is divided by its own scale, but that scale's rounding does."""
    if not (own := expectation.natively):
        return False
    is_near = abs(got.astype(np.int16) - expectation.results[number]) <= _SCALE_STEPS
    return np.asarray((got == own[number]) & is_near)


def by_integer_inputs(got: Array, expectation: Expectation, number: int) -> Array:
    """Pixels become floats for a weighted sum, which may land just on a half.

    Exact integer arithmetic lands on such a step often, and a test for equality has few levels.
    """
    exact, is_flipped = expectation.results[number], np.zeros(got.shape, bool)
    if np.unique(sample(exact)).size < _LEAST_LEVELS:
        return is_flipped
    for sign in (1, -1):
        factor = 1 + sign * ROUNDINGS * precision.FP32.rounding
        if moved := expectation.with_scaled_integers(factor):
            steps = abs(moved[number].astype(np.float64) - exact)
            if steps.max() <= 1 and steps.mean() <= _RARE:
                is_flipped |= got == moved[number]
    return is_flipped


def by_own_types(
    got: Array, expectation: Expectation, number: int, is_wrong: Array, amplitude: float
) -> Array:
    """Two distances can round to a tie however far apart their points are. That is rare, and the
    reference then makes the op's choice too, on the op's own types or under a probe of those."""
    is_flipped = np.zeros(got.shape, bool)
    if not expectation.floats or np.count_nonzero(is_wrong) > min(_FEW, _RARE * got.size):
        return is_flipped
    coarse = replace(expectation, evaluate=expectation.in_own_types)
    probed = (coarse.probe(amplitude, probe) for probe in range(_PROBES))
    for moved in itertools.chain([expectation.natively], probed):
        if moved and moved[number].shape == got.shape:
            is_flipped |= moved[number] == got
        if is_flipped[is_wrong].all():
            break
    return is_flipped
