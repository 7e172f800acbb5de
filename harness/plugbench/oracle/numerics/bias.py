"""Finds errors that are each small enough, and together lean one way.

The errors are fitted, by least squares, to the result itself, and to how the result moves when
one input is scaled. Rounding has no such direction. A wrong factor has. But where a few rounded
values, such as scores, move all results, any error has a direction. So the probes are fitted too.
"""

import math
from typing import NamedTuple

import numpy as np

from plugbench.core import arrays, blocks
from plugbench.core.plan import Array
from plugbench.oracle.numerics.allowances import AllowedError
from plugbench.oracle.numerics.expectation import Expectation, sample
from plugbench.oracle.numerics.rule import ROUNDINGS, Rule
from plugbench.spec import precision

_CONSTANTS = 0.5
"""Every element shares the roundings of an op's constants: one, and so many more."""
_OF_A_ROW = 2.5
"""Those of a row's own statistics, which cancel only among rows."""
_OF_INNER = 1 / 4
"""The ensemble's allowance has room for the worst element, and the usual one is far inside it."""
_STANDARD_ERRORS = 5
_FEWEST = 16
_DISTINCT_A_ROW = 32
_PROBES = 4


class Bias(NamedTuple):
    factor: float
    """The relative excess, as 0.02 for 2% too large."""
    allowed: float
    position: int | None
    """Of the input that seems to be scaled; None for the result."""
    explains: float
    """The share of the squared error that it accounts for."""

    @property
    def share(self) -> float:
        return abs(self.factor) / self.allowed

    @property
    def is_telling(self) -> bool:
        """Beside wrong elements, a fit to an input is too often no cause."""
        return self.explains > 0.5 and self.position is None


class _Fit(NamedTuple):
    factor: float
    standard_error: float
    rows: float
    """How many rows carry it."""
    explains: float
    gain: float
    """How much the result grows, as a share of itself, for one unit in this direction."""
    mimicry: float
    """The factor that a result that is one unit too large would be mistaken for."""
    inner: float
    """The factor that is as large as what the op may round on its way, such as a constant."""


def largest(
    got: Array, expectation: Expectation, number: int, allowance: AllowedError, rule: Rule
) -> Bias | None:
    exact, of_sums = expectation.results[number], allowance.relative / ROUNDINGS
    is_coarse = rule.coarse_terms > 1 and not rule.ordinary.sums[number].has_one_sign
    rounding = rule.precision.rounding if is_coarse else of_sums
    step = max(rounding, 2**-14)
    if exact.size < _FEWEST or not (own := _fit(got, exact, None, 1, allowance)):
        return None
    most_rows = max(np.unique(sample(exact)).size / _DISTINCT_A_ROW, 1)  # equal values err alike
    if is_coarse and rule.ordinary.sums[number].is_running:  # and so do those of one scan
        most_rows = min(most_rows, max(exact.size / rule.ordinary.sums[number].terms, 1))

    def bias(fit: _Fit, position: int | None, room: float) -> Bias:
        room = max(room, 1)
        of_rows = _OF_A_ROW * of_sums * math.sqrt(room / min(fit.rows, most_rows))
        allowed = (_CONSTANTS + room) * rounding + of_rows + 2 * allowance.drift * room
        allowed += _OF_INNER * fit.inner
        return Bias(
            fit.factor, allowed + _STANDARD_ERRORS * fit.standard_error, position, fit.explains
        )

    fits, directions = {}, dict[int | None, Array]()
    # Integers move in whole steps, which show no direction.
    for position in expectation.floats if arrays.dtype_of(exact).is_float else ():
        scaled = expectation.once(Expectation.scaled, position, step)
        if scaled and (fit := _fit(got, exact, scaled[number], step, allowance)):
            fits[position], directions[position] = fit, scaled[number]
    of_result = bias(own, None, max((abs(fit.gain) for fit in fits.values()), default=1))
    of_inputs = [bias(fit, position, abs(fit.mimicry)) for position, fit in fits.items()]
    found = [of_result, *of_inputs]
    for probe in range(_PROBES):
        if all(one.share <= 1 for one in found):
            break
        moved = expectation.probe(rule.least_amplitude, 2 * probe)
        if not moved or moved[number].shape != exact.shape:
            break
        for n, one in enumerate(found):
            if fit := _fit(moved[number], exact, directions.get(one.position), step, allowance):
                found[n] = one._replace(allowed=max(one.allowed, abs(fit.factor)))
    of_result = found[0]
    too_large = [one for one in found if one.share > 1]
    # Where a scaled input is much like a scaled result, the result is the plainer thing to say.
    best = max(
        too_large, key=lambda one: one.explains * (1.1 if one is of_result else 1), default=None
    )
    return best or max(found, key=lambda one: one.share)


def _fit(
    got: Array, exact: Array, scaled: Array | None, step: float, allowance: AllowedError
) -> _Fit | None:
    found, wanted = blocks.as_rows(got), blocks.as_rows(exact)

    def sums(block: blocks.Block) -> tuple[slice, Array]:
        y = wanted[block].astype(np.float64)
        # From the rounded result, so that an op which rounds as it should has no error at all.
        rounded = arrays.convert(wanted[block], allowance.dtype).astype(np.float64)
        error = found[block].astype(np.float64) - rounded
        move = (
            y if scaled is None else (blocks.as_rows(scaled)[block].astype(np.float64) - y) / step
        )
        room = allowance.at(block, np.abs(y)) + precision.half_step(y, allowance.dtype)
        # A jump, as at a threshold, is no direction.
        is_used = np.isfinite(error + move + room) & (
            np.abs(move) * step < 4 * room * max(1, step / allowance.relative)
        )
        extra = 0 if allowance.extra is None else allowance.extra[block]
        e, d, r, x = (np.where(is_used, one / room, 0) for one in (error, move, y, extra))
        pairs = ((e, d), (d, d), (r, d), (r, r), (e * d, e * d), (e, e), (x, abs(d)))
        return block[0], np.stack([np.einsum("ij,ij->i", a, b) for a, b in pairs])

    by_row = np.zeros((7, len(found)))
    for rows, part in blocks.each(sums, found.shape):
        by_row[:, rows] += part
    error_move, move_move, result_move, result_result, spread, squares, inner = by_row.sum(axis=1)
    if not (move_move > 0 and result_result > 0):
        return None
    shares = by_row[1] / move_move
    return _Fit(
        factor=error_move / move_move,
        standard_error=math.sqrt(spread) / move_move,
        rows=1 / (shares @ shares),
        explains=error_move**2 / move_move / (squares or 1),
        gain=result_move / result_result,
        mimicry=result_move / move_move,
        inner=inner / move_move,
    )
