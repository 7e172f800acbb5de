"""Expands examples into points: dtypes and shapes, with the edges where plugins break."""

import bisect
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from plugbench.cases import edges
from plugbench.cases.edges import Edge
from plugbench.core import extents
from plugbench.core.dtypes import DType
from plugbench.core.errors import UsageError
from plugbench.core.units import format_bytes
from plugbench.spec import flops, shapes
from plugbench.spec.inputs import InputSpec
from plugbench.spec.options import Options, require_few
from plugbench.spec.shapes import Limits, Shape, SymbolicShape

MOST_TENSOR_BYTES = 1 << 30
MOST_EDGE_BYTES = 32 << 20
_TENSORS_IN_A_SWEEP = 64
"""The inputs of all cases together may be this many times the limit of one tensor."""

_EVEN = (4, 8, 2, 6)
_ODD = (3, 5, 7, 11, 13)
_MODEL_WIDTHS = (80, 768, 1024, 4096, 5120, 11008)
"""A head of Phi-2; the hidden sizes of BERT, BERT-large, Llama 7B and 13B; and Llama 7B's MLP."""
_SHARED_BYTES = 48 << 10
"""A block gets more shared memory than this only if its kernel asks."""
_MOST_ADDED_BYTES = 4 << 20
_PAST_CUDAS_LIMITS = {edges.past_a_block: 1025, edges.past_a_grid: 65537}


@dataclass(frozen=True, kw_only=True, eq=False)
class Point:
    """One dtype and one shape for each input."""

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

    @functools.cached_property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(shapes.at(own, self.sizes) for own in self.terms)

    @property
    def elements(self) -> int:
        return max(math.prod(shape) for shape in self.shapes)

    @property
    def nbytes(self) -> int:
        """Of the largest input."""
        pairs = zip(self.shapes, self.dtypes, strict=True)
        return max(math.prod((*shape, dtype.itemsize)) for shape, dtype in pairs)

    @property
    def is_timed(self) -> bool:
        return self.edge in (None, edges.PAST_THREADS)

    def bounds(self, position: int) -> tuple[float, float] | None:
        if not (ends := self.inputs[position].bounds):
            return None
        low, high = (extents.value_at(end, self.sizes) for end in ends)
        return low, high

    @property
    def is_valid(self) -> bool:
        """Not if a size is negative, or there are indices to draw into too short an axis."""
        for position, shape in enumerate(self.shapes):
            low, high = self.bounds(position) or (0, 0)
            if min(shape, default=0) < 0 or (low > high and 0 not in shape):
                return False
            is_counted = self.inputs[position].is_distinct and self.bounds(position) and all(shape)
            if is_counted and math.prod(shape[-1:]) > high - low + 1:
                return False
        return True

    def __str__(self) -> str:
        return ", ".join(map(shapes.text_of, self.shapes))


def points(options: Options) -> list[Point]:
    """Raises UsageError for a sweep that is past a limit, before any memory is taken."""
    found: list[Point] = []
    counted = 0
    for number, example in enumerate(options.examples):
        for point in _of_example(options, number, example.inputs):
            found.append(point)
            counted += is_counted(point)
            require_few(counted)
    if unused := {*options.sizes, *options.limits}.difference(*(point.sizes for point in found)):
        raise UsageError(f"No shape has the size {min(unused)}. Use it in one, or drop it.")
    limit = options.max_tensor_bytes or MOST_TENSOR_BYTES
    for point in found:
        if not point.edge and point.nbytes > limit:
            raise UsageError(
                f"An input of {point} has {format_bytes(point.nbytes)}, over the limit of "
                f"{format_bytes(limit)}. Use a smaller shape, or raise --max-mib (max_mib)."
            )
        if not point.edge and not point.is_valid:
            raise UsageError(
                f"At {point}, a size is negative, or a range is empty or has too few distinct "
                "values. Correct it."
            )
        if options.flops is not None and point.is_timed and point.is_valid and point.elements:
            flops.at(options.flops, point.sizes)
    require_light(options, sum(point.nbytes for point in found if not point.edge))
    return [point for point in found if point.is_valid]


def is_counted(point: Point) -> bool:
    """Against MOST_CASES. The other edges have budgets of their own."""
    return point.edge not in (*edges.WIDTHS, *edges.HUGE)


def require_light(options: Options, nbytes: int) -> None:
    limit = _TENSORS_IN_A_SWEEP * max(options.max_tensor_bytes or 0, MOST_TENSOR_BYTES)
    if nbytes > limit:
        raise UsageError(
            f"The sweep's inputs have {format_bytes(nbytes)} together, over the limit of "
            f"{format_bytes(limit)}. Give fewer or smaller shapes, or raise --max-mib (max_mib)."
        )


def why_left_out(options: Options, point: Point) -> str | None:
    if not point.edge or point.nbytes <= (options.max_tensor_bytes or MOST_EDGE_BYTES):
        return None
    if is_grown_on_gpu(options, point):
        return None
    return f"it is too large to run without --max-mib {math.ceil(point.nbytes / 2**20)}"


def is_grown_on_gpu(options: Options, point: Point) -> bool:
    """With no copy on the host. A stated limit holds for the GPU's memory too."""
    return bool(point.grown) and options.on_gpu and not options.max_tensor_bytes


def larger(point: Point, options: Options) -> Iterator[Point]:
    """With more and longer rows, as far as its names are free."""
    free = [name for name in point.sizes if name not in options.sizes]
    for rows, length in ((64, 2), (4, 2), (2, 1)) if free else ():
        factors = {free[-1]: length, free[0]: rows}
        sizes = {
            n: options.limits.get(n, Limits()).nearest(point.sizes[n] * factor)
            for n, factor in factors.items()
        }
        grown = replace(point, sizes={**point.sizes, **sizes}, edge=edges.LARGER)
        if grown.is_valid and grown.nbytes <= _MOST_ADDED_BYTES:
            yield grown


def within_limits(point: Point, options: Options) -> Point:
    """With each size for which nobody stated limits back at its usual value."""
    limits = options.limits
    reset = {
        name: size
        for name, size in point.usual.items()
        if name in point.sizes and not (name in limits and limits[name].is_stated)
    }
    grown = None if point.grown in reset else point.grown
    return replace(point, sizes={**point.sizes, **reset}, grown=grown)


def is_promised(point: Point, options: Options) -> bool:
    """Whether the op must take it: it was asked for, or departs from that within stated limits."""
    if not point.edge:
        return True
    inside = within_limits(point, options)
    return bool(point.usual) and inside.sizes == point.sizes != point.usual


def _of_example(options: Options, number: int, specs: Sequence[InputSpec]) -> Iterator[Point]:
    counts = {len(spec.shapes) for spec in specs} - {1}
    if len(counts) > 1:
        raise UsageError("The inputs list different numbers of shapes. Give each one, or as many.")
    lists = list(dict.fromkeys(spec.dtypes for spec in specs))  # equal lists vary together
    for turn in range(max(counts, default=1)):
        terms = tuple(spec.shapes[turn % len(spec.shapes)] for spec in specs)
        names = extents.names(*itertools.chain(*terms))
        for end in extents.names(*(end for spec in specs for end in spec.bounds or ())):
            if end not in names:
                raise UsageError(f"A range ends at {end}, which is in no shape. Add it.")
        listed = {name: options.sizes[name] for name in names if name in options.sizes}
        for chosen in itertools.product(*lists):
            dtypes = tuple(chosen[lists.index(spec.dtypes)] for spec in specs)
            for turn_of_sizes, values in enumerate(itertools.product(*listed.values())):
                sizes = dict(zip(listed, values, strict=True))
                base = Point(
                    example=number, inputs=tuple(specs), dtypes=dtypes, terms=terms, sizes=sizes
                )
                unique: dict[tuple[Shape, ...], Point] = {}
                free = [name for name in names if name not in listed]
                left_out = {*edges.WIDTHS} if turn_of_sizes or "widths" in options.skip else set()
                left_out |= {*edges.HUGE} if turn_of_sizes or "large" in options.skip else set()
                for point in _with_edges(base, free, options.limits):
                    if point.edge not in left_out:
                        unique.setdefault(point.shapes, point)
                yield from unique.values()


def _with_edges(base: Point, free: Sequence[str], limits: Mapping[str, Limits]) -> Iterator[Point]:
    def at(edge: Edge | None, values: Sequence[int], **more: int) -> Point:
        wanted = {**dict(zip(free, itertools.cycle(values))), **more}
        sizes = {name: limits.get(name, Limits()).nearest(n) for name, n in wanted.items()}
        if values is _ODD:
            sizes |= {
                n: limits[n].odd(wanted[n]) for n in limits.keys() & wanted.keys() - more.keys()
            }
        named = more or wanted
        if edge not in (None, edges.ODD, edges.PAST_THREADS, *edges.HUGE, *edges.WIDTHS) and any(
            sizes[name] != named[name] for name in named
        ):
            edge = edges.LIMIT
        return replace(base, edge=edge, sizes={**base.sizes, **sizes})

    def just_past(edge: Edge, limit: int, start: Point, name: str) -> Point:
        def grown(size: int) -> Point:
            return at(edge, _ODD, **{**{n: start.sizes[n] for n in free}, name: size})

        def measure(point: Point) -> int:
            return point.nbytes if edge == edges.PAST_BYTES else point.elements

        found = grown(bisect.bisect(range(limit + 1), limit, key=lambda n: measure(grown(n))))
        if measure(found) <= limit:
            return replace(found, edge=edges.LIMIT)
        return replace(found, grown=name if edge in edges.HUGE else None)

    if not free:
        yield base
        return
    # Rows of 256 end right at a fence, whatever their dtype.
    wide = free[0] if any(spec.is_distinct for spec in base.inputs) else free[-1]  # room to index
    usual = (at(None, _EVEN, **{wide: 256}), at(None, _EVEN), at(None, [1]))
    first = next(
        (one for one in usual if one.nbytes <= MOST_EDGE_BYTES and one.is_valid), usual[-1]
    )
    yield first
    base = replace(base, usual=first.sizes)
    yield at(edges.ONE, [1])
    yield (odd := at(edges.ODD, _ODD))
    for name in free:
        yield at(edges.empty(name), _ODD, **{name: 0})
    for (past, size), name in itertools.product(_PAST_CUDAS_LIMITS.items(), free):
        full, narrow = (at(past(name), rest, **{name: size}) for rest in (_ODD, [1]))
        yield full if full.nbytes <= MOST_EDGE_BYTES // 8 else narrow
    yield just_past(edges.PAST_THREADS, 2**21, odd, free[-1])
    for edge, name, size in _widths(base, free):
        own = at(edge, _ODD, **{name: size})
        if own.sizes[name] == size and own.nbytes <= _MOST_ADDED_BYTES:
            yield own
    # Most kernels bound the length of a row, so the leading size is grown as well as the last.
    ways = (
        (edges.PAST_BYTES, free[0]),
        (edges.PAST_ELEMENTS, free[0]),
        (edges.PAST_ELEMENTS, free[-1]),
    )
    huge = (just_past(edge, 2**31, first, name) for edge, name in ways)
    yield from {own.shapes: own for own in huge if own.grown}.values()


def _widths(base: Point, free: Sequence[str]) -> Iterator[tuple[Edge, str, int]]:
    """For the name that gives the length of a row: each edge, and the size that it needs."""
    rows = (
        (terms[-1], dtype) for terms, dtype in zip(base.terms, base.dtypes, strict=True) if terms
    )
    named = ((t, name, d) for t, d in rows for name in extents.names(t)[::-1] if name in free)
    term, name, dtype = next(named, (free[-1], free[-1], base.dtypes[0]))

    def reach(size: int) -> float:
        return extents.value_at(term, {**base.usual, name: size})

    lengths = [(edges.MODEL_WIDTH, width) for width in _MODEL_WIDTHS]
    for itemsize in dict.fromkeys((4, dtype.itemsize)):  # a kernel may keep a row as fp32
        full = _SHARED_BYTES // itemsize
        lengths += [
            (edges.FULL_ROW, full),
            (edges.OVERFULL_ROW, full + 8),
        ]  # vectors still divide it
    for edge, length in lengths:
        yield edge, name, max(bisect.bisect_left(range(1 << 24), float(length), key=reach), 1)
