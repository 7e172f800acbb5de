"""The error of an angle or a coordinate that an op computes from an element's position, in fp32.

A position is no input, so no probe moves it. Its rounding grows along the axis, and moves a result
by that share of the step between neighbours.
"""

from dataclasses import replace

import numpy as np

from plugbench.core import blocks
from plugbench.core.plan import Array
from plugbench.oracle.numerics import allowances
from plugbench.oracle.numerics.allowances import AllowedError, Errors
from plugbench.oracle.numerics.expectation import Expectation
from plugbench.spec import precision

_SHORTEST = 32
_ROUNDING = 2 * precision.FP32.rounding
_MOST_SHIFT = 1 / 16
"""Of one step. A position that is further off is too coarse to be of use."""
_MOST_JUMP = 8
_MOST_LEANING = 0.75
"""A shifted position makes about as many results larger as smaller. A wrong gain does not."""
_CHANGE = 1e-4
_BORDERS = 1 / 8
"""Padding alone may make this share of the results depend on where they are."""


@np.errstate(all="ignore")
def excused(
    got: Array,
    exact: Array,
    ordinary: Expectation,
    number: int,
    allowance: AllowedError,
    found: Errors,
) -> tuple[AllowedError, Errors] | None:
    """None unless the reference does use positions, and their rounding explains every error."""
    at = tuple(map(int, np.unravel_index(found.worst.position, exact.shape)))
    # The experiment costs a run of the reference, so a gross error is turned away first.
    axes = [axis for axis, length in enumerate(exact.shape) if length >= _SHORTEST]
    shifts = {axis: _shifts(exact.shape[axis], ordinary) for axis in axes}
    largest = float(np.fmax.reduce(np.abs(exact), None))
    most = 2 * largest * sum(shifts[axis][at[axis]] for axis in axes)
    if found.worst.error > found.worst.allowed + most:
        return None
    shifts = {
        axis: own
        for axis, own in shifts.items()
        if ordinary.once(_uses_positions, number, len(own))
    }
    is_wrong = ~found.is_right
    is_wrong[at] = True  # where only the usual error is too large
    signs = np.sign((got[is_wrong] - exact[is_wrong]) * exact[is_wrong])
    if signs.size >= _SHORTEST and abs(signs.mean()) > _MOST_LEANING:
        return None
    gradual = {
        n: own for n, own in shifts.items() if not _has_jump(got, exact, is_wrong, shifts, n)
    }
    if not gradual:
        return None
    extra = blocks.as_rows(_moves(exact, gradual))
    wider = replace(allowance, extra=extra if allowance.extra is None else extra + allowance.extra)
    left = allowances.measure(got, exact, wider)
    return None if left.wrong else (wider, left)


def _shifts(length: int, ordinary: Expectation) -> Array:
    """How far each position may be off. An axis that no input has may have been made shorter."""
    lengths = [size for array in ordinary.inputs for size in array.shape]
    last = length if length in lengths else max([length, *lengths])
    return np.asarray(np.minimum(_ROUNDING * np.linspace(0, last, length), _MOST_SHIFT))


def _moves(exact: Array, shifts: dict[int, Array]) -> Array:
    """How far the shifts along these axes move each result."""
    return np.asarray(sum(_moves_along(exact, axis, own) for axis, own in shifts.items()))


def _moves_along(exact: Array, axis: int, shifts: Array) -> Array:
    """Each goes by the largest step in its row, since its own may be small by chance."""
    moves = np.zeros(exact.shape)
    along = np.moveaxis(moves, axis, -1)
    steps = np.abs(np.diff(np.moveaxis(exact.astype(np.float64, copy=False), axis, -1)))
    steps[~np.isfinite(steps)] = 0
    along[..., 1:] = steps
    np.maximum(along[..., :-1], steps, out=along[..., :-1])
    rows = blocks.as_rows(moves)
    rows[...] = rows.max(axis=1, keepdims=True)
    along *= shifts
    return moves


def _has_jump(
    got: Array, exact: Array, is_wrong: Array, shifts: dict[int, Array], axis: int
) -> bool:
    """Rounded positions err a little more at each doubling. A wrong tail sets in at once."""

    def shares(span: slice) -> Array:
        """The errors for their moves."""
        where = (*[slice(None)] * axis, span)
        moves = _moves(exact[where], {**shifts, axis: shifts[axis][span]})
        return np.asarray(np.abs(got[where].astype(np.float64) - exact[where]) / moves)

    along = np.moveaxis(is_wrong, axis, 0)
    for start in 2 ** np.arange(2, (len(along) - 1).bit_length()):
        if along[start : 2 * start].any():
            span = slice(start // 4, 2 * start)
            wrong = np.moveaxis(shares(span), axis, 0)[along[span]]
            before = shares(slice(start // 4, start))
            before = before[np.isfinite(before)]  # where nothing moves, nothing shows
            if before.size and wrong.max() > _MOST_JUMP * before.max():
                return True
    return False


def _uses_positions(ordinary: Expectation, number: int, length: int) -> bool:
    """Whether moving the inputs along the axes of that length does more than move the results."""

    def rolled(array: Array) -> Array:
        axes = [axis for axis, size in enumerate(array.shape) if size == length]
        return np.roll(array, [1] * len(axes), axes) if axes else array

    changed = {n: rolled(x) for n, x in enumerate(ordinary.inputs) if length in x.shape}
    if not changed:
        return True
    if not (found := ordinary.with_inputs(changed)):
        return False
    moved = rolled(ordinary.results[number]).astype(np.float64)
    differs = np.abs(found[number] - moved) > _CHANGE * np.abs(moved)
    return bool(np.count_nonzero(differs) > _BORDERS * np.count_nonzero(moved))
