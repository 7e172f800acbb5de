"""One dtype and one shape for each input of an example."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from plugbench.cases import edges
from plugbench.cases.edges import Edge
from plugbench.core import extents
from plugbench.core.dtypes import DType
from plugbench.spec import shapes
from plugbench.spec.inputs import InputSpec
from plugbench.spec.shapes import Shape, SymbolicShape


@dataclass(frozen=True, kw_only=True, eq=False)
class Point:
    example: int
    inputs: tuple[InputSpec, ...]
    dtypes: tuple[DType, ...]
    terms: tuple[SymbolicShape, ...]
    sizes: Mapping[str, int]
    edge: Edge | None = None
    """Why the sweep added it; None for one that was asked for, or the usual one."""
    grown: str | None = None
    """The name that takes it past 2³¹."""
    usual: Mapping[str, int] = field(default_factory=dict)
    """Of an edge: the sizes of the usual point, which it departs from."""
    unshaped: tuple[str, ...] = ()
    """The names that are in no shape, but in a range, a field or the generator."""

    def at(self, sizes: Mapping[str, int]) -> "Point":
        """With these in place of some of its sizes."""
        return replace(self, sizes={**self.sizes, **sizes})

    @functools.cached_property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(shapes.at(own, self.sizes) for own in self.terms)

    @property
    def key(self) -> object:
        """The same for points that differ only in their types."""
        return self.example, self.shapes, tuple(self.sizes[name] for name in self.unshaped)

    @property
    def elements(self) -> int:
        return max(math.prod(shape) for shape in self.shapes)

    @property
    def nbytes(self) -> int:
        """Of the largest input."""
        pairs = zip(self.shapes, self.dtypes, strict=True)
        return max(dtype.nbytes(math.prod(shape)) for shape, dtype in pairs)

    @property
    def is_timed(self) -> bool:
        return self.edge in (None, edges.PAST_THREADS)

    def bounds(self, position: int) -> tuple[float, float] | None:
        if not (ends := self.inputs[position].bounds):
            return None
        low, high = (extents.value_at(end, self.sizes) for end in ends)
        return low, high

    def has_room(self, position: int) -> bool:
        """Whether the input's range has the values that its shape and its order need."""
        order, shape = self.inputs[position].order, self.shapes[position]
        if not (ends := self.bounds(position)):
            return True
        low, high = ends
        if "offsets" in order and shape[-1] < 2:
            return shape[-1] == 1 and low == high
        if 0 in shape:
            return True
        if not self.inputs[position].is_distinct:
            return low <= high
        is_of_all = "distinct" in order and not self.inputs[position].is_sorted
        return math.prod(shape if is_of_all else shape[-1:]) <= high - low + 1

    @property
    def is_valid(self) -> bool:
        """Not if a size is negative or no whole number, or a range has too few values."""
        pairs = zip(self.inputs, self.dtypes, strict=True)
        ends = (
            end for spec, dtype in pairs if not dtype.has_fractions for end in spec.bounds or ()
        )
        return (
            all(size >= 0 for shape in self.shapes for size in shape)
            and not any(
                extents.names(end) and extents.value_at(end, self.sizes) % 1 for end in ends
            )
            and all(map(self.has_room, range(len(self.inputs))))
        )

    def __str__(self) -> str:
        told = ", ".join(map(shapes.text_of, self.shapes))
        return " ".join([told, *(f"{name}={self.sizes[name]}" for name in self.unshaped)])
