"""Finds out from the reference what a drawn integer input is for, and so which values it may have.

An op need not survive an index or a length that is out of range.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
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
    axis: tuple[int, int] | None = None
    """Of a length: the input and the axis that it measures."""
    least: int = 0
    is_count: bool = False
    """Of a length: whether it counts entries, and does not name the last one."""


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
        self._roles: dict[tuple[int, int], IntegerRole] = {}

    def role(self, point: Point, position: int) -> IntegerRole:
        """Once `ranges` has been asked."""
        return self._roles.get((point.example, position), self._default)

    def ranges(self, point: Point, others: Mapping[int, Array]) -> dict[int, tuple[int, int]]:
        """`others` has the values of every other input. Raises CannotRun."""
        own = [n for n in unstated(point) if 0 not in point.shapes[n] and n not in others]
        probes = _Probes(self._reference, point, others) if self._reference and own else None
        for position in own:
            if (point.example, position) not in self._roles and probes:
                self._roles[point.example, position] = probes.role(position)
        found = {n: self._range(point, n, self.role(point, n), probes) for n in own}
        for position, (_, most) in found.items() if not point.edge else ():
            for terms, shape in zip(point.terms, point.shapes, strict=True):
                is_index = self.role(point, position).kind == "index"
                if is_index and most + 1 in itertools.accumulate(shape, operator.mul):
                    self.indexed |= {*extents.names(*terms[:1])}
        return found

    def _range(
        self, point: Point, position: int, role: IntegerRole, probes: "_Probes | None"
    ) -> tuple[int, int]:
        most = USUAL[1]
        if role.kind == "length" and role.axis:
            most = point.shapes[role.axis[0]][role.axis[1]] - (not role.is_count)
        elif role.kind == "index" and probes:
            most = probes.largest_index(position, role.least)
        elif role.kind == "unknown" and point.dtypes[position].itemsize > 2:
            own = math.prod(point.shapes[position])
            pairs = zip(point.shapes, point.dtypes, strict=True)
            axes = [n for shape, t in pairs if t.is_float or math.prod(shape) > own for n in shape]
            most = min([most + 1, *([n for n in axes if n != 1 or point.edge] or axes)]) - 1
            if most < 0:
                raise CannotRun(f"'{point.inputs[position].name}' may index an empty axis")
        return role.least, min(max(most, role.least), np.iinfo(point.dtypes[position].numpy).max)


class _Probes:
    """Runs the reference with one number in every element of an integer input."""

    def __init__(
        self, reference: ProbedReference, point: Point, others: Mapping[int, Array]
    ) -> None:
        self._reference, self._point, self._others = reference, point, others
        self._axes = sorted({size for shape in point.shapes for size in shape if size})
        self._past_all = 2 * max(USUAL[1], point.elements) + 1

    @functools.cached_property
    def _rest(self) -> int:
        """What the other such inputs hold."""
        return 1 if self._run({}, 1) else 0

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

    def role(self, position: int) -> IntegerRole:
        @functools.cache
        def at(value: int) -> _Results:
            return self._run({position: value}, self._rest)

        low = at(self._rest)
        if not low or self._reference.returned_from_gpu:
            return IntegerRole("unknown")
        beyond = 2 * max(USUAL[1], *self._axes) + 1
        if not (high := at(beyond)):
            return IntegerRole("index", least=0 if at(0) else 1)
        if [one.shape for one in low] != [one.shape for one in high]:
            return IntegerRole("size")
        if self._point.dtypes[position].itemsize == 1:
            return IntegerRole("data")
        if not at(self._past_all):  # such as a slot among the pages of a cache
            return IntegerRole("index", least=0 if at(0) else 1)
        if axis := self._measured_axis(position, at, beyond):
            size = self._point.shapes[axis[0]][axis[1]]
            is_count = bool(at(size)) and not _are_same(at(size - 1), at(size))
            return IntegerRole("length", axis, least=0 if at(0) else 1, is_count=is_count)
        is_index = self._saturation(position, at, beyond, high) is not None
        return IntegerRole("index" if is_index else "data")

    def _measured_axis(
        self, position: int, at: Callable[[int], _Results], beyond: int
    ) -> tuple[int, int] | None:
        """One whose last entry counts when the integers are large, and not when they are small."""
        sizes = {n: array.size for n, array in self._others.items()}
        largest = max(sizes, key=sizes.__getitem__, default=None)
        if largest is None or sizes[largest] <= math.prod(self._point.shapes[position]):
            return None
        array = self._others[largest]
        for axis in (axis for axis, size in enumerate(array.shape) if size > 2):
            changed = np.array(array)
            np.moveaxis(changed, axis, 0)[-1] = 4

            def counts(value: int, changed: Array = changed) -> bool:
                return not _are_same(
                    self._run({position: value, largest: changed}, self._rest), at(value)
                )

            if not counts(self._rest) and counts(beyond):
                return largest, axis
        return None

    def _saturation(
        self, position: int, at: Callable[[int], _Results], beyond: int, high: list[Array]
    ) -> int | None:
        """The size of an axis from which on all values give the same, as with a clamped index."""
        if not _are_same(at(beyond // 2), high):
            return None
        point = self._point
        is_small = math.prod(point.shapes[position]) < point.elements
        for size in sorted({*self._axes, *(n for one in high for n in one.shape if n)}):
            if (size > 2 or point.edge) and _are_same(at(size), high):
                return size if is_small or point.edge or not _are_same(at(size - 2), high) else None
        return None

    def largest_index(self, position: int, least: int) -> int:
        @functools.cache
        def at(value: int) -> _Results:
            return self._run({position: value}, self._rest)

        beyond = 2 * max(USUAL[1], *self._axes) + 1
        if at(self._past_all) and (high := at(beyond)):
            return (self._saturation(position, at, beyond, high) or min(self._axes)) - 1
        shapes = self._point.shapes
        slots = {math.prod(shape[:axis]) for shape in shapes for axis in range(1, len(shape) + 1)}
        for size in sorted({*self._axes, *slots}, reverse=True):
            if size > least and at(size - 1) and not at(size):
                return size - 1
        valid, invalid = least, self._past_all
        while invalid - valid > 1:
            middle = (valid + invalid) // 2
            valid, invalid = (middle, invalid) if at(middle) else (valid, middle)
        return valid


def _are_same(one: Sequence[Array] | None, other: Sequence[Array] | None) -> bool:
    pairs = zip(one or (), other or (), strict=False)
    return bool(one and other) and all(
        a.shape == b.shape and a.tobytes() == b.tobytes() for a, b in pairs
    )
