"""Which parts of its float inputs a reference's results depend on, given the integers.

The reference is a black box, so each answer costs a run on a changed input.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from plugbench.core.plan import Array
from plugbench.device import locks
from plugbench.oracle.numerics.expectation import Expectation, sample

_SAMPLES, _ENOUGH = 12, 4
"""Of an input's rows. It is exercised if that many of them count."""
_MOST_SECONDS = 2
"""Of the search for what is unread."""
_MOST_SLICES = 64
_ALL = np.array(True)


def _changed(ordinary: Expectation, position: int, where: Array, value: Array | float) -> float:
    """The largest share of a result that changes, when the input has that value there."""
    array = ordinary.inputs[position]
    changed = np.where(where, np.asarray(value, np.float32), array)
    if not (found := ordinary.with_inputs({position: changed})):
        return 1
    shares = [0.0]
    for before, after in zip(ordinary.results, found, strict=True):
        if (differs := before != after).any():
            # Sums by atomics differ from run to run.
            a, b = (one[differs].astype(np.float64) for one in (before, after))
            same = np.isclose(a, b, 1e-5, 1e-9, equal_nan=True)
            shares.append(np.count_nonzero(~same) / before.size)
    return max(shares)


def _effect(ordinary: Expectation, position: int, where: Array) -> float:
    """Of values that are larger than all others, in both signs."""
    array = ordinary.inputs[position]
    sizes = np.abs(sample(array))
    peak = sizes.max(initial=1, where=np.isfinite(sizes))
    return _changed(ordinary, position, where, np.resize([2, -3, 4], array.shape[-1:]) * peak)


def _sampled_rows(array: Array) -> Iterator[Array]:
    """A mask for each. They are spread over the array, in a random order."""
    shape = (*array.shape[:-1], 1) if array.ndim > 1 else array.shape
    random, count = np.random.default_rng(0), int(np.prod(shape))
    for part in random.permutation(_SAMPLES):
        mask = np.zeros(shape, bool)
        mask.flat[int((part + random.random()) * count / _SAMPLES)] = True
        yield mask


def _named(ordinary: Expectation, position: int) -> Iterator[Array]:
    """A mask of the slices that an integer input could name, for each such input and axis."""
    shape = ordinary.inputs[position].shape
    for indices in (one for one in ordinary.inputs if one.dtype.kind in "iu"):
        for axis, size in enumerate(shape[:-1] or shape):
            if not (named := np.isin(np.arange(size), indices)).all() and named.any():
                yield named.reshape(-1, *[1] * (len(shape) - axis - 1))


def _is_gathered(ordinary: Expectation, position: int) -> bool:
    """Whether the slices that count are just those which some integers name. Small offsets
    name all that counts too, so if few are named, most of those must count."""
    for named in _named(ordinary, position):
        if not _effect(ordinary, position, ~named):
            each = np.arange(named.size).reshape(named.shape)
            some = np.random.default_rng(0).permutation(each[named])[:_ENOUGH]
            counts = (bool(_effect(ordinary, position, each == n)) for n in some)
            if named.sum() > _SAMPLES or sum(counts) >= 0.75 * len(some):
                return True
    return False


def _on_other_integers(ordinary: Expectation) -> Iterator[Expectation]:
    for change in (np.zeros_like, np.ones_like, np.sort, lambda x: np.argsort(np.sort(x)) + 0 * x):
        inputs = [change(x) if x.dtype.kind in "iu" and x.ndim else x for x in ordinary.inputs]
        if ordinary.evaluate and (results := ordinary.evaluate(inputs)):
            yield Expectation(inputs=inputs, results=results, evaluate=ordinary.evaluate)


def _is_overwritten(ordinary: Expectation, position: int) -> bool:
    """Whether it is the destination of a scatter, of which less counts the more is done."""
    array = ordinary.inputs[position]
    each = itertools.chain([ordinary], _on_other_integers(ordinary))
    alike = (one for own in each for one in own.results if one.shape == array.shape)
    return any(((one == array) & (array != 0)).mean() > 1 / _SAMPLES for one in alike)


def _is_idle(ordinary: Expectation, position: int) -> bool:
    share = _effect(ordinary, position, _ALL)
    if share > 1 / 2:
        return False  # it may be a table, of which every result takes a little
    rows = _sampled_rows(ordinary.inputs[position])
    counts = itertools.accumulate(int(_effect(ordinary, position, row) > 0) for row in rows)
    if share and (_ENOUGH in counts or _is_gathered(ordinary, position)):
        return False
    others = [_effect(other, position, _ALL) for other in _on_other_integers(ordinary)]
    if all(other == share for other in others) and (others[1:] or not share):
        return False  # the integers say where it counts, and not how much
    return not _is_overwritten(ordinary, position)


def idle(ordinary: Expectation) -> int | None:
    """The position of an input that mostly has no effect, and that little of the results needs."""
    large = (n for n in ordinary.floats if ordinary.inputs[n].size >= _SAMPLES)
    return next((position for position in large if _is_idle(ordinary, position)), None)


def unread(ordinary: Expectation, positions: Sequence[int]) -> dict[int, Array]:
    """For each of those inputs: elements that can be NaN with no effect, if any are found."""
    found: dict[int, Array] = {}
    for position in positions:
        shape = ordinary.inputs[position].shape
        alike = (mask for mask in found.values() if mask.shape == shape)
        mask = next((one for one in alike if not _changed(ordinary, position, one, np.nan)), None)
        mask = _search(ordinary, position) if mask is None and shape and all(shape) else mask
        if mask is not None and mask.any():
            found[position] = mask
    return found


def _search(ordinary: Expectation, position: int) -> Array:
    """Finds the slices that no index names, and the tails of axes in the other slices."""
    shape, deadline = ordinary.inputs[position].shape, locks.clock() + _MOST_SECONDS
    found = np.zeros(shape, bool)

    def takes(where: object) -> bool:
        mask = np.zeros(shape, bool)
        mask[where] = True  # type: ignore[call-overload]
        if locks.clock() > deadline or _changed(ordinary, position, mask, np.nan):
            return False
        found[mask] = True
        return True

    def takes_tail(head: tuple[int, ...], axis: int) -> bool:
        def start_is_unread(start: int) -> bool:
            return takes((*head, *[slice(None)] * (axis - len(head)), slice(start, None)))

        if shape[axis] < 2 or not start_is_unread(shape[axis] - 1):
            return False
        bisect.bisect_left(range(shape[axis] - 1), True, key=start_is_unread)
        return True

    any(takes(np.broadcast_to(~named, shape)) for named in _named(ordinary, position))
    takes_tail((), 0)
    axes, misses = list(range(1, max(len(shape) - 1, 2)))[: len(shape) - 1], 0
    rest = np.flatnonzero(~found.reshape(shape[0], -1).all(axis=1))
    for number in np.random.default_rng(0).permutation(rest)[:_MOST_SLICES] if axes else ():
        if axis := next((axis for axis in axes if takes_tail((number,), axis)), None):
            axes = [axis]
        elif not found.any() and (misses := misses + 1) == _ENOUGH:
            break
    return found
