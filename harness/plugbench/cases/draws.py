"""The input values of one point in one set of types: ordinary ones, decoys, and each other kind."""

import functools
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from plugbench.cases import integer_roles, scales
from plugbench.cases.integer_roles import IntegerRoles
from plugbench.cases.sweep import Point
from plugbench.core import arrays, dtypes
from plugbench.core.dtypes import INT8
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.judge import DrawKey, Fresh, OfKinds
from plugbench.core.plan import Array, Tensor
from plugbench.spec import values
from plugbench.spec.values import Mix, ValueKind

ORDINARY = OfKinds((values.UNIFORM.name,))

_FLOATS = (-1, 1)
_REDRAWS = 4
_ENDS = 3
"""More integers than this include both ends of their range."""
_DATA_SHARE = 8
"""Wide integers that are fewer than one in so many of the largest input's are parameters."""

Values = tuple[Array, ...]


def key_of(mix: Mix) -> OfKinds:
    return OfKinds(tuple(kind.name for kind in mix)) if mix else ORDINARY


def mix_of(draw: DrawKey) -> Mix:
    """Empty for ordinary values."""
    names = draw.names if isinstance(draw, OfKinds) and draw != ORDINARY else ()
    return tuple(kind for name in names for kind in values.parse(name))


class OrdinaryRecipe(NamedTuple):
    """For ordinary values."""

    kind: ValueKind = values.UNIFORM
    positions: frozenset[int] = frozenset()
    """The inputs that get that kind."""
    turn: int = 0


class Draws:
    def __init__(
        self, point: Point, inputs: Sequence[Tensor], seed: int, roles: IntegerRoles
    ) -> None:
        """Raises CannotRun or UsageError."""
        self.point, self.recipe = point, OrdinaryRecipe()
        self.scaled = {n: tensor for n, tensor in enumerate(inputs) if tensor.scale}
        """These are drawn as the floats that they stand for."""
        self.types = types = tuple(dtypes.FP32 if t.scale else t.dtype for t in inputs)
        self._seed, self._roles = seed, roles
        self._ranges: dict[int, tuple[int, int]] = {}
        if open_ := integer_roles.unstated(point):
            others = {n: self._ordinary(n, "") for n in range(len(types)) if n not in open_}
            self._ranges = roles.ranges(point, others)

    @functools.cached_property
    def free_floats(self) -> list[int]:
        """The positions of the float inputs with no stated range."""
        return [
            position
            for position, spec in enumerate(self.point.inputs)
            if self.types[position].is_float
            and spec.array is None
            and not (spec.bounds or spec.on_host or position in self.scaled)
            and 0 not in self.point.shapes[position]
        ]

    @functools.cached_property
    def main_floats(self) -> list[int]:
        """Those that stand for activations. The others are taken for weights and scales."""
        shapes = self.point.shapes
        first = max(
            self.free_floats, key=lambda n: (len(shapes[n]), math.prod(shapes[n]) > 1), default=None
        )
        return [n for n in self.free_floats if first is not None and shapes[n] == shapes[first]]

    @property
    def indices(self) -> list[int]:
        """Those of the signed integer inputs that are indices, in a range that was not stated."""
        own = (n for n in self._ranges if self._roles.role(self.point, n).kind == "index")
        return [n for n in own if self.types[n].numpy.kind == "i"]

    @property
    def data_integers(self) -> list[int]:
        return [
            position
            for position in self._ranges
            if self._roles.role(self.point, position).kind == "data"
            and not self.point.inputs[position].is_distinct
            and (
                self.types[position].itemsize <= 2
                or _DATA_SHARE * math.prod(self.point.shapes[position]) >= self.point.elements
            )
        ]

    @property
    def alters_given(self) -> bool:
        """Whether decoys hold other floats in place of given ones, which the op may not accept."""
        return any(spec.array is not None and not spec.is_fixed for spec in self.point.inputs)

    def other_recipes(self) -> Iterator[OrdinaryRecipe]:
        """To try when the reference has no finite result on the usual one."""
        by_size = sorted(self.free_floats, key=lambda n: math.prod(self.point.shapes[n]))
        groups = dict.fromkeys([*(frozenset([n]) for n in by_size), frozenset(by_size)])
        for kind in (values.POSITIVE, values.LARGE_MEAN):
            yield from (OrdinaryRecipe(kind, group) for group in groups if group)
        if any(spec.array is None for spec in self.point.inputs):
            yield from (OrdinaryRecipe(turn=turn) for turn in range(1, _REDRAWS))

    def _takers(self, kind: ValueKind) -> list[int]:
        main = self.main_floats
        return {
            "first": main[:1],
            "rest": main[1:],
            "alike": main,
            "weights": [n for n in self.free_floats if n not in main],
            "all": self.free_floats,
        }[kind.goes_to]

    def applies(self, kind: ValueKind) -> bool:
        if kind.rows:
            return bool(self._takers(kind))
        return bool(self.data_integers if kind == values.INTEGERS else self.indices)

    def of(self, draw: DrawKey) -> Values:
        positions = range(len(self.types))
        if draw == ORDINARY:
            return tuple(self._ordinary(n, "") for n in positions)
        if mix := mix_of(draw):
            drawn = tuple(self._of_mix(n, mix) for n in positions)
        else:
            drawn = self._others(draw)
        # A graph keeps what was read from host memory, so that is the same in every launch.
        return tuple(
            self._ordinary(n, "") if spec.on_host else drawn[n]
            for n, spec in enumerate(self.point.inputs)
        )

    def _others(self, draw: DrawKey) -> Values:
        """Drawn inputs are drawn anew. Given floats keep their values and their order, and move up
        by some rows. Given integers may be indices or lengths, and stay."""
        rows = 1 + draw.turn if isinstance(draw, Fresh) else 1
        found = [self._ordinary(n, str(draw)) for n in range(len(self.types))]
        specs = self.point.inputs
        given = [n for n, spec in enumerate(specs) if spec.array is not None and not spec.is_fixed]
        moved = {n: _moved_up(found[n], rows) for n in given}
        is_drawn = any(spec.array is None for spec in specs)
        if not is_drawn and arrays.have_same_bits([*moved.values()], [found[n] for n in given]):
            moved = {n: self._rounded(n, found[n].astype(np.float64) / 2**rows) for n in given}
        return tuple(moved.get(n, array) for n, array in enumerate(found))

    def _generator(self, position: int, *salts: str) -> np.random.Generator:
        names = (self.point.inputs[position].name, *filter(None, salts))
        return np.random.default_rng([self._seed % 2**64, *(zlib.crc32(n.encode()) for n in names)])

    def _ordinary(self, position: int, salt: str) -> Array:
        point, dtype, recipe = self.point, self.types[position], self.recipe
        spec, shape = point.inputs[position], point.shapes[position]
        if spec.array is not None:
            corner: Any = (*map(slice, shape), ...)
            return self._rounded(position, spec.array[corner])
        if 0 in shape:
            return np.empty(shape, dtype.numpy)
        generator = self._generator(position, salt, str(recipe.turn or ""))
        if not point.dtypes[position].is_float:
            return self._integers(position, generator)
        if position in recipe.positions:
            return values.draw([recipe.kind], shape, dtype, generator)
        if salt and position in self.free_floats:  # quicker, for it repeats its random numbers
            return values.draw([values.UNIFORM], shape, dtype, generator)
        stated = point.bounds(position)
        low, high = stated or (
            scales.USUAL_RANGE if dtype == INT8 or position in self.scaled else _FLOATS
        )
        drawn: Array = np.asarray(
            generator.random(shape, np.float64 if dtype == dtypes.FP64 else np.float32)
        )
        drawn *= high - low
        drawn += low
        rounded = self._rounded(position, drawn)
        return _within(rounded, low, high) if stated else rounded

    def _rounded(self, position: int, array: Array) -> Array:
        if own := self.scaled.get(position):
            return arrays.real_values(arrays.stored_as(array, own.dtype, own.scale), own.scale)
        return arrays.convert(array, self.types[position])

    def _integers(self, position: int, generator: np.random.Generator) -> Array:
        spec, shape, dtype = (
            self.point.inputs[position],
            self.point.shapes[position],
            self.types[position],
        )
        low, high = self.point.bounds(position) or self._ranges.get(position, (0, 1))
        try:
            if low % 1 or high % 1:
                raise ValueError("its ends are not whole numbers")
            drawn = np.asarray(
                generator.integers(int(low), int(high), shape, dtype.numpy, endpoint=True)
            )
            if spec.is_distinct:
                drawn[...] = int(low) + _distinct(shape, int(high - low) + 1, generator)
            elif drawn.size > _ENDS:
                drawn.flat[generator.choice(drawn.size, 2, replace=False)] = low, high
        except ValueError as error:
            if spec.is_distinct and self.point.edge:
                raise CannotRun(
                    f"there are too few indices for '{spec.name}' to be distinct"
                ) from error
            raise UsageError(
                f"The range {low}..{high} does not suit {dtype.name} input '{spec.name}': {error}."
            ) from error
        return drawn

    def _of_mix(self, position: int, mix: Mix) -> Array:
        shape, dtype, name = self.point.shapes[position], self.types[position], values.name_of(mix)
        own = [kind for kind in mix if kind.rows and position in self._takers(kind)]
        # Inputs of one shape keep their rows in step. Another has its one kind throughout.
        kinds = [kind if kind in own else values.UNIFORM for kind in mix if kind.rows]
        if own:
            kinds = kinds if position in self.main_floats else own
            drawn = values.draw(kinds, shape, dtype, self._generator(position, name))
            return np.abs(drawn) if position in self.recipe.positions else drawn
        if values.INTEGERS in mix and position in self.data_integers:
            return values.whole_range(shape, dtype, self._generator(position, name))
        ordinary = self._ordinary(position, "")
        if values.MINUS_ONE in mix and position in self.indices:
            ordinary.reshape(-1)[::3] = -1
        return ordinary


def _moved_up(array: Array, rows: int) -> Array:
    axis = next((axis for axis, size in enumerate(array.shape) if size > 1), None)
    if axis is None:
        return array
    size = array.shape[axis]
    return np.asarray(np.take(array, np.minimum(np.arange(size) + rows, size - 1), axis))


def _within(rounded: Array, low: float, high: float) -> Array:
    """A value next to an end may have been rounded past it."""
    wide = rounded.astype(np.float64)
    is_inside = (low <= wide) & (wide <= high)
    if is_inside.any() and not is_inside.all():
        rounded[wide < low], rounded[wide > high] = wide[is_inside].min(), wide[is_inside].max()
    return rounded


def _distinct(shape: tuple[int, ...], count: int, generator: np.random.Generator) -> Array:
    """From 0 up: all different if there are enough, and else different within each row."""
    length = math.prod(shape) if math.prod(shape) <= count else shape[-1]
    if length > count:
        raise ValueError(f"it has too few values for {length} distinct ones")
    rows = range(math.prod(shape) // length)
    return np.reshape([generator.choice(count, length, replace=False) for _ in rows], shape)
