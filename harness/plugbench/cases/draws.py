"""The input values of one point in one set of types: ordinary ones, decoys, and each other kind."""

import contextlib
import functools
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from plugbench.cases import integer_roles, integers, quantized, scales
from plugbench.cases.generator import NONE_MADE, InputGenerator, Made
from plugbench.cases.integer_roles import IntegerRoles
from plugbench.cases.point import Point
from plugbench.core import arrays, dtypes
from plugbench.core.dtypes import INT8
from plugbench.core.errors import CannotRun, ReferenceFailed, UsageError
from plugbench.core.judge import DrawKey, Fresh, OfKinds
from plugbench.core.plan import Array, Tensor
from plugbench.spec import values
from plugbench.spec.values import Mix, ValueKind

ORDINARY = OfKinds((values.UNIFORM.name,))

_FLOATS = (-1, 1)
_REDRAWS = 4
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
        self,
        point: Point,
        inputs: Sequence[Tensor],
        seed: int,
        roles: IntegerRoles,
        generator: InputGenerator | None = None,
    ) -> None:
        """Raises CannotRun, ReferenceFailed or UsageError."""
        self.point, self.recipe = point, OrdinaryRecipe()
        self.scaled = {n: tensor for n, tensor in enumerate(inputs) if tensor.scale}
        """These are drawn as the floats that they stand for."""
        self.types = types = tuple(dtypes.FP32 if t.scale else t.dtype for t in inputs)
        self._seed, self._roles = seed, roles
        self._ranges: dict[int, tuple[int, int]] = {}
        self._maker = generator
        if (made := generator.made(point) if generator else {}) is None:
            raise CannotRun(NONE_MADE)
        self.generated = made
        """What the generator makes for the ordinary draw."""
        if unsigned := frozenset(n for n in self.free_floats if quantized.is_unsigned(point, n)):
            self.recipe = OrdinaryRecipe(values.POSITIVE, unsigned)
        if open_ := [n for n in integer_roles.unstated(point) if n not in made]:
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
            and not (spec.order or position in self.generated)
            and 0 not in self.point.shapes[position]
        ]

    @functools.cached_property
    def main_floats(self) -> list[int]:
        """Those that stand for activations. The others are taken for weights and scales."""
        shapes = self.point.shapes
        first = max(
            self.free_floats,
            key=lambda n: (
                -quantized.likeness_to_scales(self.point, n),
                len(shapes[n]),
                math.prod(shapes[n]) > 1,
            ),
            default=None,
        )
        return [n for n in self.free_floats if first is not None and shapes[n] == shapes[first]]

    @property
    def indices(self) -> list[int]:
        """Those of the signed integer inputs that are indices, in a range that was not stated."""
        own = (n for n in self._ranges if self._roles.role(self.point, n).kind == "index")
        return [n for n in own if self.types[n].numpy.kind == "i"]

    @property
    def ranges(self) -> dict[int, tuple[int, int]]:
        """That were chosen for the integers which an op may use as indices or lengths."""
        return {n: own for n, own in self._ranges.items() if n not in self._as_data}

    @property
    def _as_data(self) -> list[int]:
        own = (n for n in self._ranges if not self.point.inputs[n].order)
        return [n for n in own if self._roles.role(self.point, n).kind == "data"]

    @property
    def data_integers(self) -> list[int]:
        return [
            position
            for position in self._as_data
            if self.types[position].itemsize <= 2
            or _DATA_SHARE * math.prod(self.point.shapes[position]) >= self.point.elements
        ]

    @property
    def _positions(self) -> list[int]:
        has_floats = any(dtype.is_float for dtype in self.types)
        wide = (n for n in self._as_data if self.types[n].itemsize > 2)
        own = (n for n in wide if has_floats or n not in self.data_integers)
        return [n for n in own if not self._roles.role(self.point, n).levels_off]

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

    def takers(self, kind: ValueKind) -> list[int]:
        """The positions of the inputs that get that kind."""
        main, specs = self.main_floats, self.point.inputs
        drawn = [n for n, spec in enumerate(specs) if spec.array is None and not spec.on_host]
        floats = [n for n in drawn if self.types[n].is_float and n not in self.scaled]
        if kind in values.SEGMENTS:
            rising = (n for n in drawn if specs[n].is_sorted and not specs[n].is_distinct)
            return [n for n in rising if not (self.types[n].is_float or n in self.generated)]
        if most := integers.FEW.get(kind):
            few = (n for n in drawn if 0 < math.prod(self.point.shapes[n]) <= most)
            return [n for n in few if self._has_integer_range(n) and not specs[n].order]
        if kind in values.RESCALED:
            is_open = self._maker and self._maker.is_a_tasks
            return [n for n in floats if is_open and n in self.generated]
        if kind == values.THRESHOLDS:
            wide = (n for n in floats if self.types[n].itemsize > 1)
            return [n for n in wide if not (specs[n].order or n in self.generated)]
        if not kind.rows:
            return {
                values.INTEGERS: self.data_integers,
                values.POSITIONS: self._positions,
                values.MINUS_ONE: self.indices,
                values.UNREAD: [n for n in floats if not (specs[n].bounds or specs[n].order)],
            }[kind]
        if kind.goes_to == "around zero":
            first = max(floats, key=lambda n: len(self.point.shapes[n]), default=None)
            own = [n for n in floats if n in self.free_floats or (n == first and self._has_zero(n))]
            return own if own != main else []
        return {
            "first": main[:1],
            "rest": main[1:],
            "alike": main,
            "weights": [n for n in self.free_floats if n not in main],
            "all": self.free_floats,
        }[kind.goes_to]

    def _has_integer_range(self, position: int) -> bool:
        """One that was stated, or that the reference has shown."""
        if stated := self.point.bounds(position):
            is_integer = self.types[position].numpy.kind in "iu"
            return is_integer and stated[0] < stated[1] and position not in self.generated
        role = self._roles.role(self.point, position)
        return position in self._ranges and role.kind in ("index", "length")

    def _has_zero(self, position: int) -> bool:
        """Inside its stated range."""
        low, high = self.point.bounds(position) or (0, 0)
        is_drawn = not (self.point.inputs[position].order or position in self.generated)
        return low < 0 < high and is_drawn and 0 not in self.point.shapes[position]

    def applies(self, kind: ValueKind) -> bool:
        return bool(self.takers(kind))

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
        made = self._made_anew(draw)
        found = [
            self._rounded(n, made[n]) if n in made else self._ordinary(n, str(draw))
            for n in range(len(self.types))
        ]
        specs = self.point.inputs
        given = [n for n, spec in enumerate(specs) if spec.array is not None and not spec.is_fixed]
        moved = {n: _moved_up(found[n], rows) for n in given}
        is_drawn = any(spec.array is None for spec in specs)
        if not is_drawn and arrays.have_same_bits([*moved.values()], [found[n] for n in given]):
            moved = {n: self._rounded(n, found[n].astype(np.float64) / 2**rows) for n in given}
        return tuple(moved.get(n, array) for n, array in enumerate(found))

    def _made_anew(self, draw: DrawKey) -> Made:
        """Empty if the ordinary ones must stay, since they agree with one in host memory."""
        if not self._maker or any(self.point.inputs[n].on_host for n in self.generated):
            return {}
        # Fresh ones are asked for in the middle of a job. The decoys have shown any failure.
        with contextlib.suppress(*[ReferenceFailed] if isinstance(draw, Fresh) else []):
            made = self._maker.made(self.point, str(draw))
            return made if made and made.keys() == self.generated.keys() else {}
        return {}

    def _generator(self, position: int, *salts: str) -> np.random.Generator:
        """Offsets with one range are equal, as those of queries and keys must often be."""
        spec = self.point.inputs[position]
        own = str(self.point.bounds(position)) if "offsets" in spec.order else spec.name
        names = (own, *filter(None, salts))
        return np.random.default_rng([self._seed % 2**64, *(zlib.crc32(n.encode()) for n in names)])

    def _ordinary(self, position: int, salt: str) -> Array:
        point, dtype, recipe = self.point, self.types[position], self.recipe
        spec, shape = point.inputs[position], point.shapes[position]
        if spec.array is not None:
            corner: Any = (*map(slice, shape), ...)
            return self._rounded(position, spec.array[corner])
        if position in self.generated:
            return self._rounded(position, self.generated[position])
        if 0 in shape:
            return np.empty(shape, dtype.numpy)
        generator = self._generator(position, salt, str(recipe.turn or ""))
        if dtype.is_coded:
            return quantized.draw(point, position, generator)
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
        rounded = self._rounded(position, np.sort(drawn) if spec.is_sorted else drawn)
        return _within(rounded, low, high) if stated else rounded

    def _rounded(self, position: int, array: Array) -> Array:
        if own := self.scaled.get(position):
            return arrays.real_values(arrays.stored_as(array, own.dtype, own.scale), own.scale)
        return arrays.convert(array, self.types[position])

    def _integers(
        self, position: int, generator: np.random.Generator, kind: ValueKind | None = None
    ) -> Array:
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
            drawn = integers.draw(spec, drawn, (int(low), int(high)), generator, kind)
        except ValueError as error:
            if self.point.edge:
                raise CannotRun(f"the range {low}..{high} does not suit '{spec.name}'") from error
            raise UsageError(
                f"The range {low}..{high} does not suit {dtype.name} input '{spec.name}': {error}."
            ) from error
        return drawn

    def _of_mix(self, position: int, mix: Mix) -> Array:
        shape, dtype, name = self.point.shapes[position], self.types[position], values.name_of(mix)
        own = [kind for kind in mix if kind.rows and position in self.takers(kind)]
        # Inputs of one shape keep their rows in step. Another has its one kind throughout.
        kinds = [kind if kind in own else values.UNIFORM for kind in mix if kind.rows]
        if own:
            kinds = kinds if position in self.main_floats else own
            drawn = values.draw(kinds, shape, dtype, self._generator(position, name))
            if stated := self.point.bounds(position):
                nearest = min(-stated[0], stated[1], 1)
                drawn = self._rounded(position, drawn.astype(np.float64) * nearest)
            return np.abs(drawn) if position in self.recipe.positions else drawn
        kind = next((one for one in mix if not one.rows and position in self.takers(one)), None)
        if kind == values.INTEGERS:
            return values.whole_range(shape, dtype, self._generator(position, name))
        if kind == values.POSITIONS:
            return integers.positions(shape, self._generator(position, name)).astype(dtype.numpy)
        if kind in (*values.SEGMENTS, *integers.FEW) and all(shape):
            return self._integers(position, self._generator(position, name), kind)
        if kind in values.RESCALED:
            return self._rounded(
                position, self.generated[position].astype(float) * values.RESCALED[kind]
            )
        ordinary = self._ordinary(position, "")
        if kind == values.MINUS_ONE:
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
