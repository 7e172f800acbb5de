"""Finds out from the reference what a drawn integer input is for, and so which values it may have.

An op need not survive an index or a length that is out of range.
"""

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from plugbench.cases.point import Point
from plugbench.core import extents
from plugbench.core.errors import CannotRun
from plugbench.core.plan import Array

USUAL = (0, 100)

_Results = list[Array] | None


class ProbedReference(Protocol):
    returned_from_gpu: bool

    def on_host(self, point: Point, values: Sequence[Array]) -> _Results: ...


@dataclass(frozen=True)
class IntegerRole:
    kind: Literal["data", "size", "index", "length", "unknown"]
    """A size sets the shape of a result. An index is one that the reference limits."""
    axes: tuple[tuple[int, int], ...] = ()
    """Of a length: the input and axis of each size in the product that it measures."""
    least: int = 0
    is_count: bool = False
    """Of a length: whether it counts entries, and does not name the last one."""
    levels_off: bool = False
    """Of data: whether large values all give the same, so that they are no positions."""


def unstated(point: Point) -> list[int]:
    """The positions of the integer inputs whose range is for the sweep to choose."""
    return [
        position
        for position, (spec, dtype) in enumerate(zip(point.inputs, point.dtypes, strict=True))
        if dtype.numpy.kind in "iu" and spec.array is None and not spec.bounds
    ]


class IntegerRoles:
    def __init__(self, reference: ProbedReference | None, *, all_are_data: bool) -> None:
        self._reference, self._default = (
            reference,
            IntegerRole("data" if all_are_data else "unknown"),
        )
        self.indexed: set[str] = set()
        """The names of the leading axes that indices were seen to reach the end of."""
        self.examples_met: set[int] = set()
        self._roles: dict[tuple[int, int], IntegerRole] = {}

    def role(self, point: Point, position: int) -> IntegerRole:
        """Once `ranges` has been asked."""
        return self._roles.get((point.example, position), self._default)

    def ranges(self, point: Point, others: Mapping[int, Array]) -> dict[int, tuple[int, int]]:
        """`others` has the values of every other input. Raises CannotRun."""
        own = [n for n in unstated(point) if 0 not in point.shapes[n] and n not in others]
        found = {}
        for position in own:
            probes = _Probes(self._reference, point, others, position) if self._reference else None
            if (point.example, position) not in self._roles and probes:
                self._roles[point.example, position] = probes.role()
            found[position] = self._range(point, position, probes)
        for position, (_, most) in found.items() if not point.edge else ():
            for terms, shape in zip(point.terms, point.shapes, strict=True):
                is_index = self.role(point, position).kind == "index"
                if is_index and most + 1 in itertools.accumulate(shape, operator.mul):
                    self.indexed |= {*extents.names(*terms[:1])}
        return found

    def _range(self, point: Point, position: int, probes: "_Probes | None") -> tuple[int, int]:
        role, most = self.role(point, position), USUAL[1]
        if role.kind == "length":
            most = math.prod(point.shapes[n][axis] for n, axis in role.axes) - (not role.is_count)
        elif role.kind == "index" and probes:
            most = probes.largest_index(role.least)
        elif role.kind == "unknown" and point.dtypes[position].itemsize > 2:
            own = math.prod(point.shapes[position])
            pairs = zip(point.shapes, point.dtypes, strict=True)
            axes = [n for shape, t in pairs if t.is_float or math.prod(shape) > own for n in shape]
            most = min([most + 1, *([n for n in axes if n != 1 or point.edge] or axes)]) - 1
        if most < role.least:
            raise CannotRun(f"'{point.inputs[position].name}' may index an empty axis")
        return role.least, min(most, np.iinfo(point.dtypes[position].numpy).max)


class _Probes:
    """Runs the reference with one number in every element of an integer input."""

    def __init__(
        self, reference: ProbedReference, point: Point, others: Mapping[int, Array], position: int
    ) -> None:
        self._reference, self._point, self._others = reference, point, others
        self._axes = sorted({size for shape in point.shapes for size in shape if size})
        self._position, self._results = position, dict[int, _Results]()
        self._tables = [
            n for n, t in enumerate(point.dtypes) if t.numpy.kind in "iu" and point.shapes[n][1:]
        ]
        self._beyond = 2 * max(USUAL[1], *self._axes) + 1
        self._past_all = 2 * max(self._beyond, point.elements) + 1

    @functools.cached_property
    def _rest(self) -> int:
        """What the other such inputs hold."""
        return 1 if self._run({}, 1) else 0

    def _at(self, value: int) -> _Results:
        if value not in self._results:
            self._results[value] = self._run({self._position: value}, self._rest)
        return self._results[value]

    def _run(self, changed: Mapping[int, Array | int], rest: int) -> _Results:
        point, given = self._point, {**self._others, **changed}
        each = (given.get(n, rest) for n in range(len(point.inputs)))
        values = [
            np.full(shape, min(one, np.iinfo(t.numpy).max), t.numpy)
            if isinstance(one, int)
            else one
            for one, shape, t in zip(each, point.shapes, point.dtypes, strict=True)
        ]
        return self._reference.on_host(point, values)

    def role(self) -> IntegerRole:
        at = self._at
        low = at(self._rest)
        if not low or self._reference.returned_from_gpu:
            return IntegerRole("unknown")
        if high := at(self._beyond):
            if [one.shape for one in low] != [one.shape for one in high]:
                return IntegerRole("size")
            if self._point.dtypes[self._position].itemsize == 1:
                return IntegerRole("data")
        least = 0 if (zero := at(0)) and (_has_numbers(zero) or not _has_numbers(low)) else 1
        if not (high and (far := at(self._past_all))):  # such as a slot among a cache's pages
            return IntegerRole("index", least=least)
        if length := self._as_length(far):
            return replace(length, least=least)
        if self._saturation(high) is not None:
            return IntegerRole("index")
        return IntegerRole("data", least=least, levels_off=_are_same(high, far))

    def _as_length(self, far: list[Array]) -> IntegerRole | None:
        """Of an axis whose last entry counts when the integers reach it, and not before."""
        shapes, sizes = self._point.shapes, {n: array.size for n, array in self._others.items()}
        largest = max(sizes, key=sizes.__getitem__, default=None)
        if largest is None or sizes[largest] <= math.prod(shapes[self._position]):
            return None
        for axis, size in (one for one in enumerate(shapes[largest]) if one[1] > 1):
            changed = np.array(self._others[largest])
            np.moveaxis(changed, axis, 0)[-1] = 4

            def counts(value: int, changed: Array = changed) -> bool:
                found = self._run({self._position: value, largest: changed}, self._rest)
                return not _are_same(found, self._at(value))

            if not counts(self._rest) and (counts(self._beyond) or counts(size)):
                axes = [(largest, axis)]
                if not _are_same(
                    self._at(size), far
                ):  # it may be a page, of which a table has more
                    ends = sorted((size * shapes[n][-1], n) for n in self._tables)
                    axes += [(n, -1) for end, n in ends if _are_same(self._at(end), far)][:1]
                return IntegerRole("length", tuple(axes), is_count=not counts(size - 1))
        return None

    def _saturation(self, high: list[Array]) -> int | None:
        """The size of an axis from which on all values give the same, as with a clamped index."""
        at, point = self._at, self._point
        if not _are_same(at(self._beyond // 2), high):
            return None
        is_small = math.prod(point.shapes[self._position]) < point.elements
        for size in sorted({*self._axes, *(n for one in high for n in one.shape if n)}):
            if (size > (1 if is_small else 2) or point.edge) and _are_same(at(size), high):
                return size if is_small or point.edge or not _are_same(at(size - 2), high) else None
        return None

    def largest_index(self, least: int) -> int:
        at, shapes = self._at, self._point.shapes
        if at(self._past_all) and (high := at(self._beyond)):
            if not all(map(all, shapes)) and _are_same(at(least), high):
                return -1
            return (self._saturation(high) or min(self._axes)) - 1
        slots = {math.prod(shape[:axis]) for shape in shapes for axis in range(1, len(shape) + 1)}
        for size in sorted({*self._axes, *slots}, reverse=True):
            if size > least and at(size - 1) and not at(size):
                return size - 1
        return (
            bisect.bisect_left(range(self._past_all), True, least + 1, key=lambda n: not at(n)) - 1
        )


def _has_numbers(results: Sequence[Array]) -> bool:
    return all(not one.size or (one == one).any() for one in results)


def _are_same(one: Sequence[Array] | None, other: Sequence[Array] | None) -> bool:
    pairs = zip(one or (), other or (), strict=False)
    return bool(one and other) and all(
        a.shape == b.shape and a.tobytes() == b.tobytes() for a, b in pairs
    )
