"""Expands examples into points: dtypes and shapes, with the edges where plugins break."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from plugbench.cases import edges
from plugbench.cases.free_sizes import FreeSizes
from plugbench.cases.generator import InputGenerator
from plugbench.cases.point import Point
from plugbench.core import extents
from plugbench.core.errors import UsageError
from plugbench.core.units import format_bytes
from plugbench.execute import host_memory
from plugbench.spec import flops
from plugbench.spec.inputs import InputSpec
from plugbench.spec.options import Options, require_few
from plugbench.spec.shapes import SymbolicShape

MOST_TENSOR_BYTES = 1 << 30
_TENSORS_IN_A_SWEEP = 64
"""The inputs of all cases together may be this many times the limit of one tensor."""

_MOST_TABLE_BYTES = 1 << 30
_ROOM_FOR_A_TABLE = 24
"""Times its bytes: it is held as fp64, and again for the decoys and the probes."""


def points(options: Options, generator: InputGenerator | None = None) -> list[Point]:
    """Raises UsageError for a sweep that is past a limit, before any memory is taken.

    With the options' `generator` at hand, sizes are chosen that it makes inputs for.
    """
    found: list[Point] = []
    counted, limit = 0, options.max_tensor_bytes or MOST_TENSOR_BYTES

    for number in range(len(options.examples)):
        for point in _of_example(options, number, generator):
            found.append(point)
            counted += is_counted(point)
            require_few(counted)
    if unused := {*options.sizes, *options.limits}.difference(*(point.sizes for point in found)):
        raise UsageError(f"No shape has the size {min(unused)}. Use it in one, or drop it.")
    for point in found:
        if not point.edge and not point.is_valid:
            where = ", ".join(f"{name}={size}" for name, size in point.sizes.items()) or point
            raise UsageError(
                f"At {where}, a size is negative or not whole, or a range is empty or has too few "
                "distinct values. Correct it."
            )
        if not point.edge and point.nbytes > limit:
            raise UsageError(
                f"An input of {point} has {format_bytes(point.nbytes)}, over the limit of "
                f"{format_bytes(limit)}. Use a smaller shape, or raise --max-mib (max_mib)."
            )
        if options.flops is not None and point.is_timed and point.is_valid and point.elements:
            flops.at(options.flops, point.sizes)
    require_light(options, sum(point.nbytes for point in found if not point.edge))
    found = [point for point in found if point.is_valid]
    return generator.without_senseless(found) if generator else found


def is_counted(point: Point) -> bool:
    """Against MOST_CASES. The other edges have budgets of their own."""
    is_of_a_pair = point.edge and point.edge.is_of_a_pair
    return not (is_of_a_pair or point.edge in (*edges.WIDTHS, *edges.HUGE))


def require_light(options: Options, nbytes: int) -> None:
    limit = _TENSORS_IN_A_SWEEP * max(options.max_tensor_bytes or 0, MOST_TENSOR_BYTES)
    if nbytes > limit:
        raise UsageError(
            f"The sweep's inputs have {format_bytes(nbytes)} together, over the limit of "
            f"{format_bytes(limit)}. Give fewer or smaller shapes, or raise --max-mib (max_mib)."
        )


def why_left_out(options: Options, point: Point) -> str | None:
    if not point.edge or point.nbytes <= options.most_edge_bytes:
        return None
    if is_grown_on_gpu(options, point) or may_be_table(options, point):
        return None
    return too_large(point)


def too_large(point: Point) -> str:
    return f"it is too large to run without --max-mib {math.ceil(point.nbytes / 2**20)}"


def may_be_table(options: Options, point: Point) -> bool:
    """Whether it has just over 2¹⁶ rows that integers could index, and this machine has room."""
    if options.max_tensor_bytes or not options.most_edge_bytes < point.nbytes <= _MOST_TABLE_BYTES:
        return False
    name = next((name for name in point.sizes if point.edge == edges.past_a_grid(name)), None)
    pairs = zip(point.terms, point.dtypes, strict=True)
    has_indices = any(t.numpy.kind in "iu" and name not in extents.names(*own) for own, t in pairs)
    _, of_largest = max(zip(point.shapes, point.terms, strict=True), key=lambda s: math.prod(s[0]))
    has_room = _ROOM_FOR_A_TABLE * point.nbytes < host_memory.free_bytes()
    return of_largest[0] == name and has_indices and has_room


def is_grown_on_gpu(options: Options, point: Point) -> bool:
    """With no copy on the host. A stated limit holds for the GPU's memory too."""
    return bool(point.grown) and options.on_gpu and not options.max_tensor_bytes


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


def chosen_names(point: Point, options: Options) -> list[str]:
    """Those whose values nobody has stated."""
    limited = (name for name, limits in options.limits.items() if limits.is_stated)
    stated = {*options.sizes, *options.examples[point.example].sizes, *limited}
    return [name for name in point.sizes if name not in stated]


def _implied(
    specs: Sequence[InputSpec], terms: Sequence[SymbolicShape]
) -> Iterator[tuple[str, int]]:
    """The numbers among these terms that stand where another of an input's shapes has a name."""
    for spec, own in zip(specs, terms, strict=True):
        for other in (one for one in spec.shapes if len(one) == len(own)):
            for name, size in zip(other, own, strict=True):
                if isinstance(size, int) and isinstance(name, str):
                    yield name, size


def _of_example(options: Options, number: int, generator: InputGenerator | None) -> Iterator[Point]:
    example = options.examples[number]
    specs, stated = example.inputs, [*options.sizes, *options.limits]
    counts = {len(spec.shapes) for spec in specs} - {1}
    if len(counts) > 1:
        raise UsageError("The inputs list different numbers of shapes. Give each one, or as many.")
    lists = list(dict.fromkeys(spec.dtypes for spec in specs))  # equal lists vary together
    in_ranges = extents.names(*(end for spec in specs for end in spec.bounds or ()))
    in_ranges += sorted(options.sizes_in_fields)
    in_ranges += sorted({name for spec in options.outputs for name in spec.symbols})
    in_shapes = {name for spec in specs for name in spec.symbols}
    elsewhere = [name for name in stated if name not in in_shapes and options.generator]
    given = {**options.sizes, **{name: (size,) for name, size in example.sizes.items()}}
    for turn in range(max(counts, default=1)):
        terms = tuple(spec.shapes[turn % len(spec.shapes)] for spec in specs)
        shaped = extents.names(*itertools.chain(*terms))
        each = _implied(specs, terms)
        implied = {n: (k,) for n, k in each if generator and generator.takes(n) and n not in shaped}
        values = {**given, **implied}
        unshaped = [n for n in dict.fromkeys([*in_ranges, *elsewhere, *implied]) if n not in shaped]
        if lacking := [name for name in unshaped if name not in (*stated, *values)]:
            raise UsageError(
                f"A range or a field has {lacking[0]}, which is in no shape. Add it, or give "
                f"`--size {lacking[0]}=N`."
            )
        listed = {
            name: values[name] for name in (*unshaped, *shaped, *example.sizes) if name in values
        }
        free = [name for name in (*unshaped, *shaped) if name not in listed]
        for chosen in itertools.product(*lists):
            dtypes = tuple(chosen[lists.index(spec.dtypes)] for spec in specs)
            for turn_of_sizes, sizes in enumerate(itertools.product(*listed.values())):
                base = Point(
                    example=number,
                    inputs=specs,
                    dtypes=dtypes,
                    terms=terms,
                    sizes=dict(zip(listed, sizes, strict=True)),
                    unshaped=tuple(unshaped),
                )
                unique: dict[object, Point] = {}
                left_out = {*edges.WIDTHS} if turn_of_sizes or "widths" in options.skip else set()
                left_out |= {*edges.HUGE} if turn_of_sizes or "large" in options.skip else set()
                for point in FreeSizes(base, free, options, generator).points(left_out):
                    unique.setdefault(point.key, point)
                yield from unique.values()
