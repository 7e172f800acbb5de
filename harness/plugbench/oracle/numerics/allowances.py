"""Holds each float of a result against what it is allowed."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plugbench.core import blocks
from plugbench.core.dtypes import DType
from plugbench.core.plan import Array
from plugbench.oracle.numerics.expectation import Moves, row_level
from plugbench.spec import precision

_TINY = 1e-300


class Worst(NamedTuple):
    """The element with the largest error for what it is allowed."""

    share: float = 0.0
    position: int = 0
    error: float = 0.0
    allowed: float = 0.0


@dataclass(frozen=True, kw_only=True, eq=False)
class AllowedError:
    relative: float
    absolute: float
    dtype: DType
    """The output's. An element that it cannot hold is not judged."""
    is_rounded: bool = True
    """Whether the output's own rounding comes on top."""
    is_strict: bool = False
    """Whether an expected infinity or NaN must be matched too."""
    moves: Moves | None = None
    of_row: float = 0.0
    """A share of the usual size in its row, where there are no moves to go by."""
    drift: float = 0.0
    """A further share of each result, by which all of them may be off alike."""
    extra: Array | None = None
    """It and `overflowed` are `as_rows`."""
    overflow: float = math.inf
    """In a row with a result past this, the op's arithmetic may overflow on its way."""
    overflowed: Array | None = None
    """Where it is known to."""

    def at(self, block: blocks.Block, size: Array) -> Array:
        """`size` is the magnitude of the block's exact results."""
        allowed = size * (self.relative + self.drift)
        allowed += self.absolute + _TINY
        moves = self.moves
        if moves and moves.own is not None and moves.of_row is not None:
            allowed += moves.own[block]
            allowed += moves.of_row[block[0]] / moves.count
        if self.of_row:
            allowed += self.of_row * row_level(np.where(np.isfinite(size), size, 0))
        if self.extra is not None:
            allowed += self.extra[block]
        return allowed


@dataclass(frozen=True, kw_only=True, eq=False)
class Errors:
    is_right: Array
    wrong: int
    not_finite: int
    """Among the wrong."""
    judged: int
    drowned: float
    """The share, by size, of the results that are smaller than what they are allowed."""
    worst: Worst
    rms_share: float
    """Of the errors, each as a share of what it is allowed."""
    specials: int
    """Where the reference gives an infinity or NaN, and the op something else."""
    overflows: int


def measure(got: Array, exact: Array, allowance: AllowedError) -> Errors:
    """An element's error is what remains after the output's own rounding."""
    is_right = np.ones(got.shape, bool)
    found, wanted, right = map(blocks.as_rows, (got, exact, is_right))
    dtype = allowance.dtype
    limit = precision.largest(dtype) if dtype.is_float else math.inf

    def is_rounded_right(block: blocks.Block) -> bool:
        rounded = wanted[block].astype(found.dtype)
        return bool((rounded == found[block]).all() and np.isfinite(rounded).all())

    def one(block: blocks.Block) -> tuple[Worst, Array]:
        # Most blocks of an exact op have no error. The first still says what was allowed.
        is_first = not (block[0].start or block[1].start)
        if found.dtype == np.float32 and not is_first and is_rounded_right(block):
            return Worst(), np.array([0, 0, found[block].size, 0, 0, 0, 0, 0])
        y, result = wanted[block].astype(np.float64), found[block].astype(np.float64)
        size, error = np.abs(y), np.abs(result - y)
        allowed = allowance.at(block, size)
        if allowance.is_rounded:
            error -= precision.half_step(y, dtype)
            np.maximum(error, 0, out=error)
        shares, counts = error / allowed, [0, 0, y.size, 0, 0]
        if not (size.max() <= limit and np.isfinite(error.max())):
            is_lost, is_judged = ~np.isfinite(result), size <= limit
            finite = np.where(np.isfinite(size), size, 0)
            near = finite.max(axis=1, keepdims=True) > min(allowance.overflow, limit)
            if allowance.overflowed is not None:
                near = near | allowance.overflowed[block]
            excused = is_lost & is_judged & (near | (np.isinf(result) & (size + allowed > limit)))
            shares[is_lost] = np.inf
            shares[excused | ~is_judged] = 0
            size = np.where(is_judged, size, 0)
            is_same = (result == y) | (np.isnan(result) & np.isnan(y))
            is_special = ~np.isfinite(y) & ~is_same
            if allowance.is_strict:
                shares[is_special] = np.inf
            masks = (np.isinf(shares), is_judged, is_special, excused)
            counts[1:] = map(np.count_nonzero, masks)
        at = np.unravel_index(shares.argmax(), shares.shape)
        if shares[at] > 1:
            right[block] = shares <= 1
            counts[0] = y.size - int(np.count_nonzero(right[block]))
        position = (block[0].start + at[0]) * found.shape[1] + block[1].start + at[1]
        worst = Worst(float(shares[at]), int(position), float(error[at]), float(allowed[at]))
        # Where probes move a result by all of its size, a far smaller error does so too.
        is_drowned = size <= allowed
        shares[is_drowned & (shares <= 1)] = 0
        sums = (
            size.sum(),
            np.einsum("ij,ij->", size, is_drowned),
            np.einsum("ij,ij->", shares, shares),
        )
        return worst, np.array([*counts, *sums])

    parts = blocks.each(one, found.shape)
    *counts, sizes, drowned, squares = sum((part[1] for part in parts), np.zeros(8))
    wrong, not_finite, judged, specials, overflows = map(int, counts)
    return Errors(
        is_right=is_right,
        wrong=wrong,
        not_finite=not_finite,
        judged=judged,
        drowned=float(drowned / (sizes or 1)),
        worst=max((part[0] for part in parts), key=lambda one: one.share, default=Worst()),
        rms_share=math.sqrt(squares / max(judged, 1)),
        specials=specials,
        overflows=overflows,
    )
