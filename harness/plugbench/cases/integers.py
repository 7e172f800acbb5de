"""Draws integers from a range: any, distinct, sorted, or as offsets."""

import math

import numpy as np

from plugbench.core.plan import Array
from plugbench.spec import values
from plugbench.spec.inputs import InputSpec
from plugbench.spec.values import ValueKind

FEW = {values.INSIDE: 1, values.LOWEST: 3}
"""For each kind: an input of up to so many integers has no room for it beside its high end."""
_FAR = 1 << 17
"""A position past what fp16 and 16-bit integers hold, as long contexts have."""

_Random = np.random.Generator


def draw(
    spec: InputSpec, drawn: Array, ends: tuple[int, int], random: _Random, kind: ValueKind | None
) -> Array:
    """`drawn` has random ones from that range, and is changed. Raises ValueError."""
    (low, high), shape = ends, drawn.shape
    if "offsets" in spec.order or kind in values.SEGMENTS:
        is_open = "offsets" not in spec.order  # then there is a segment before it, and one after
        for row in drawn.reshape(-1, shape[-1]):
            lengths = _lengths(len(row) - 1 + 2 * is_open, high - low, random, kind)
            row[:] = low + np.cumsum([0, *lengths])[is_open:][: len(row)]
        return drawn
    if spec.is_distinct:
        count = high - low + 1
        is_of_all = "distinct" in spec.order and drawn.size <= count
        rows = drawn.reshape(-1, drawn.size if is_of_all else math.prod(shape[-1:]))
        if rows.shape[1] > count:
            raise ValueError(f"it has too few values for {rows.shape[1]} distinct ones")
        rows[...] = low + np.array([random.choice(count, len(row), replace=False) for row in rows])
        if high not in drawn:
            drawn.flat[random.integers(drawn.size)] = high
    elif kind == values.LOWEST:
        drawn[...] = low
    elif drawn.size > FEW[values.LOWEST]:
        drawn.flat[random.choice(drawn.size, 2, replace=False)] = low, high
    else:
        if high - low > 2:  # an odd length fills no tile or page
            drawn[...] = np.clip(drawn, low + 1, high - 2) | 1
        if kind != values.INSIDE:
            drawn.flat[random.integers(drawn.size)] = high
    return np.sort(drawn) if spec.is_sorted else drawn


def positions(shape: tuple[int, ...], random: _Random) -> Array:
    """Of every magnitude, up to several times the length of their axis at least."""
    far, count = max(_FAR, 4 * max(shape, default=0)), math.prod(shape)
    return (random.integers(far // 2, far, count) >> np.arange(count) % 6 * 2).reshape(shape)


def _lengths(count: int, total: int, random: _Random, kind: ValueKind | None) -> Array:
    """Of so many segments. With no kind, as few are empty as the total allows.

    >>> _lengths(3, 3, np.random.default_rng(), None).tolist()
    [1, 1, 1]
    """
    lengths, middle = np.zeros(count, np.int64), count // 2
    is_used = np.ones(count, bool)
    if kind and count > 1:
        if kind in (values.ONE_SEGMENT, values.SHORT_SEGMENTS):
            most = total if kind == values.SHORT_SEGMENTS else 0
            lengths[random.permutation(count)[: min(middle, most)]] = 1
            lengths[middle] += total - lengths.sum()
            return lengths
        is_used[{values.EMPTY_FIRST: 0, values.EMPTY_LAST: -1}.get(kind, middle)] = False
    if total <= (used := int(is_used.sum())):
        lengths[is_used] = random.permutation(used) < total
    else:
        cuts = 1 + np.sort(random.choice(total - 1, used - 1, replace=False))
        lengths[is_used] = np.diff(cuts, prepend=0, append=total)
    return lengths
