"""Floats at which a reference jumps for the last time, such as the edges of a grid.

An op may test such a value in one way and turn it into an index in another, and so leave its
buffer. Random values never come that close. The ends of a stated range are tried too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from plugbench.core.plan import Array
from plugbench.device import locks
from plugbench.oracle.numerics.expectation import Expectation, is_float, sample

_FAR = 1e4
_MOST_COLUMNS = 8
"""In so short a row, each column may be a coordinate with edges of its own."""
_MOST_ELEMENTS, _MOST_SECONDS = 1 << 20, 2
_NEIGHBOURS = (-2, -1, 0, 1)
"""In floats, from the first one that is past the jump."""
_JUMP = 1e-2


def planted(ordinary: Expectation, positions: Sequence[int]) -> dict[int, Array]:
    """Those of these inputs that have any threshold, with its neighbours among their values."""
    deadline, found = locks.clock() + _MOST_SECONDS, {}
    for position in (n for n in positions if 0 < ordinary.inputs[n].size <= _MOST_ELEMENTS):
        array = ordinary.inputs[position]
        width = array.shape[-1] if array.ndim > 1 and array.shape[-1] <= _MOST_COLUMNS else 1
        columns = (_Column(ordinary, position, n, width, deadline) for n in range(width))
        if places := [(one.number, value) for one in columns for value in one.thresholds()]:
            rows = array.copy().reshape(-1, width)
            for first, (column, value) in enumerate(places):
                rows[first % len(rows) :: len(places) + 1, column] = value
            found[position] = rows.reshape(array.shape)
    return found


@dataclass(frozen=True)
class _Column:
    """Its floats are counted from zero, so that neighbours differ by 1."""

    ordinary: Expectation
    position: int
    number: int
    width: int
    deadline: float

    @property
    def _array(self) -> Array:
        return self.ordinary.inputs[self.position]

    def _count_of(self, value: float) -> int:
        bits = np.array(abs(value), self._array.dtype).view(f"u{self._array.itemsize}")
        return int(bits) if value >= 0 else -int(bits)

    def _value_of(self, count: int) -> float:
        size = float(np.array(abs(count), f"u{self._array.itemsize}").view(self._array.dtype))
        return size if count >= 0 else -size

    def thresholds(self) -> Iterator[float]:
        stated = self.ordinary.bounds[self.position] if self.ordinary.bounds else None
        low, high = stated or (-_FAR, _FAR)
        for end, outward in ((low, -1), (high, 1)):
            jump = self._last_jump(self._count_of(end), end)
            counts = [*([self._count_of(end)] if stated else []), *([] if jump is None else [jump])]
            each = (self._value_of(one + outward * step) for one in counts for step in _NEIGHBOURS)
            yield from (value for value in dict.fromkeys(each) if low <= value <= high)

    def _results_at(self, value: float) -> list[Array] | None:
        """Integers say enough, where there are any: floats beside them may be copies."""
        if not self.ordinary.evaluate or locks.clock() > self.deadline:
            return None
        inputs, changed = list(self.ordinary.inputs), self._array.copy()
        changed.reshape(-1, self.width)[:, self.number] = value
        inputs[self.position] = changed
        results = self.ordinary.evaluate(inputs)
        return results and ([one for one in results if not is_float(one)] or results)

    def _last_jump(self, outer: int, end: float) -> int | None:
        """The first float from which the results stay as they are at the end."""
        usual = np.quantile(sample(self._array), (0.5, 0.1, 0.9))
        beyond = self._results_at(end)
        if not (beyond and _are_same(beyond, self._results_at(end - (end - usual[0]) / 64))):
            return None
        for value in usual:
            if (within := self._results_at(value)) and not _are_same(within, beyond):
                break
        else:
            return None
        inner, whole_step = self._count_of(value), _distance(within, beyond)
        while abs(outer - inner) > 1:
            if not (found := self._results_at(self._value_of(middle := (inner + outer) // 2))):
                return None
            if _are_same(found, beyond):
                outer = middle
            elif _distance(found, beyond) < _JUMP * whole_step:
                return None  # it levels off gradually
            else:
                inner = middle
        return outer


def _distance(one: Sequence[Array], other: Sequence[Array]) -> float:
    """Integers and shapes only ever jump."""
    if [x.shape for x in one] != [x.shape for x in other] or not all(map(is_float, one)):
        return 1
    steps = (abs(a.astype(np.float64) - b) for a, b in zip(one, other, strict=True))
    return max(float(np.nan_to_num(own, nan=0, posinf=1).max(initial=0)) for own in steps)


def _are_same(one: Sequence[Array], other: Sequence[Array] | None) -> bool:
    return bool(other) and [(x.shape, x.tobytes()) for x in one] == [
        (x.shape, x.tobytes()) for x in other or ()
    ]
