"""Whether a reference's integers are indices, and into what. A tie may excuse another index.

It never excuses another amount, such as a count, an exponent, a quantized value or a bucket.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from plugbench.core import blocks
from plugbench.core.plan import Array
from plugbench.oracle.numerics.expectation import Expectation, is_float, sample

_FEWEST, _NEARLY_ALL = 8, 0.98
_BLENDS = 2.0 ** np.arange(-14, 0.1, 0.5)
_ENOUGH_CHANGES = 12
_FEW_CHANGE, _STEP = 0.25, 1.3


class Source(NamedTuple):
    """An input, with the axis of it that some indices may point into."""

    array: Array
    axis: int

    def _shaped(self, indices: Array) -> Array:
        shape = self.array.shape
        return indices.reshape(*shape[: self.axis], -1, *shape[self.axis + 1 :]).astype(np.int64)

    def at(self, indices: Array) -> Array:
        found = np.take_along_axis(self.array, self._shaped(indices), self.axis)
        return found.astype(np.float64).reshape(indices.shape)

    def holds(self, indices: Array) -> Array:
        return np.asarray((indices >= 0) & (indices < self.array.shape[self.axis]))

    def repeats_no_more(self, got: Array, exact: Array) -> Array:
        """Where a line of indices has no more repeats than the exact one."""

        def repeated(indices: Array) -> Array:
            steps = np.diff(np.sort(self._shaped(indices), self.axis), axis=self.axis)
            return np.asarray((steps == 0).sum(self.axis, keepdims=True))

        fewer = np.broadcast_to(repeated(got) <= repeated(exact), self._shaped(got).shape)
        return fewer.reshape(got.shape)

    @np.errstate(all="ignore")
    def finds_the_same(self, got: Array, exact: Array, within: float) -> Array:
        """Where two indices find the same value, to within that share of it."""
        is_valid = self.holds(got)
        ours, theirs = (self.at(np.where(is_valid, one, 0)) for one in (got, exact))
        room = within * abs(theirs) * is_float(self.array)
        is_near = is_valid & ((ours == theirs) | (abs(ours - theirs) <= room))
        return np.asarray(is_near & self.repeats_no_more(got, exact))


def invalid(
    got: Array, expectation: Expectation, ordinary: Expectation, number: int
) -> tuple[Array, str] | None:
    """If these are indices, and no answer at all: which are still valid, and what the rest lack.

    Only what holds for the reference's counts, both on these values and on ordinary ones.
    """
    exact, usual = expectation.results[number], ordinary.results[number]
    if is_float(usual) or usual.shape != exact.shape or exact.min() < 0:
        return None
    found, are_sure = None, ordinary.once(are_indices, number, False)
    for source in sources(ordinary, ordinary, number) if are_sure else ():
        length, apart = source.array.shape[source.axis], np.arange(got.size).reshape(got.shape)
        is_distinct = all(source.repeats_no_more(one, apart).all() for one in (usual, exact))
        if source.holds(exact).all() and not (is_inside := source.holds(got)).all():
            found = is_inside, f"That is no index into an axis of length {length}."
        elif is_distinct and not (is_single := source.repeats_no_more(got, exact)).all():
            found = (
                is_single | (got == exact),
                "It repeats an index, which the reference never does.",
            )
        else:
            return None
    return found


def sources(expectation: Expectation, ordinary: Expectation, number: int) -> list[Source]:
    """All that this result may be indices into."""
    exact = expectation.results[number]
    fitting = list(_along_axes(expectation, exact))
    if not any(_along_axes(ordinary, usual := ordinary.results[number])):
        fitting += _flattened(expectation, exact, int(usual.max(initial=0)))
    return [
        one
        for one in fitting
        if exact.min() >= 0
        and (ordinary.once(are_indices, number) if is_float(one.array) else _repeats(one.array))
    ]


def _along_axes(expectation: Expectation, indices: Array) -> Iterator[Source]:
    for array in expectation.inputs:
        for axis in reversed(range(array.ndim)):
            rest = array.shape[:axis] + array.shape[axis + 1 :]
            own = indices.shape[:axis] + indices.shape[axis + 1 :]
            fits = rest == indices.shape or (indices.ndim == array.ndim and rest == own)
            if fits and indices.max(initial=0) < array.shape[axis]:
                yield Source(array, axis)


def _flattened(expectation: Expectation, indices: Array, usual_most: int) -> Iterator[Source]:
    """Each input of floats with its last axes as one, as a max-pool counts through a plane."""
    most = max(usual_most, indices.max())
    for array in (expectation.inputs[n] for n in expectation.floats):
        for axis in reversed(range(array.ndim - 1)):
            flat = array.reshape(*array.shape[:axis], -1)
            if indices.shape[:axis] == array.shape[:axis] and most < flat.shape[axis]:
                yield Source(flat, axis)
                break


def _repeats(array: Array) -> bool:
    row = blocks.as_rows(array)[0]
    return bool(np.unique(row).size < row.size)


def are_indices(ordinary: Expectation, number: int, in_doubt: bool = True) -> bool:
    """`in_doubt` if the reference cannot be probed, or there are too few of them to tell.

    When the inputs are reversed, an index counts from the other end, and an amount only moves.
    """
    exact = ordinary.results[number].astype(np.int64)
    found = ordinary.with_inputs({n: np.flip(ordinary.inputs[n]).copy() for n in ordinary.floats})
    if not (found and ordinary.floats):
        return in_doubt
    lengths = {length for array in ordinary.inputs for length in array.shape}
    if any(_is_reversal(found[number], length - 1 - exact) for length in lengths):
        return True
    if exact.size < _FEWEST:
        return in_doubt
    if exact.min() < exact.max() and _is_reversal(found[number], exact):
        return False
    return _jumps(ordinary, number, exact, in_doubt)


def _is_reversal(one: Array, other: Array) -> bool:
    """Along any of the axes, or none."""
    ways = itertools.product(*([1, -1] if length > 1 else [1] for length in one.shape))
    views = (one[tuple(slice(None, None, step) for step in steps)] for steps in ways)
    return any((view == other).mean() > _NEARLY_ALL for view in views)


@np.errstate(all="ignore")
def _jumps(ordinary: Expectation, number: int, exact: Array, in_doubt: bool) -> bool:
    """For a reference with masks, windows or weights of its own, which a reversal upsets.

    As the inputs are blended with others, an amount moves in steps, and an index jumps.
    """
    generator, jumps = np.random.default_rng(0), np.zeros(0)
    floats = {n: ordinary.inputs[n].astype(np.float64) for n in ordinary.floats}
    for tries, share in enumerate(_BLENDS, 1):
        others = {n: generator.choice(sample(x), x.shape) for n, x in floats.items()}
        blended = {
            n: x + share * np.nan_to_num(others[n] - x, posinf=0, neginf=0)
            for n, x in floats.items()
        }
        if not (found := ordinary.with_inputs(blended)):
            break
        moves = np.abs(found[number].astype(np.int64) - exact)
        jumps = np.append(jumps, moves[moves > 0])
        if jumps.size >= _ENOUGH_CHANGES:
            is_sudden = jumps.size < _FEW_CHANGE * tries * exact.size and jumps.mean() > _STEP
            return bool(is_sudden or jumps.mean() > exact.std() / 2)
    return in_doubt
