"""Chooses values for the free sizes: usual ones, and then the edges where kernels break."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from plugbench.cases import edges
from plugbench.cases.edges import Edge
from plugbench.cases.generator import InputGenerator
from plugbench.cases.point import Point
from plugbench.core import extents
from plugbench.spec.inputs import InputSpec
from plugbench.spec.options import Options
from plugbench.spec.shapes import Limits

_EVEN = (4, 8, 2, 6)
_ODD = (3, 5, 7, 11, 13)
_WIDE = (256, 64, 16)
"""Rows of 256 end right at a fence, whatever their dtype."""
_MODEL_WIDTHS = (80, 768, 1024, 4096, 5120, 11008)
"""A head of Phi-2; the hidden sizes of BERT, BERT-large, Llama 7B and 13B; and Llama 7B's MLP."""
COMMON = sorted({factor << power for factor in (1, 3, 5, 7) for power in range(13)})
"""Nearly all widths of models, sizes of heads and counts of channels."""
_SHARED_BYTES = 48 << 10
"""A block gets more shared memory than this only if its kernel asks."""
_MOST_ADDED_BYTES = 4 << 20
_PAST_CUDAS_LIMITS = {edges.past_a_block: 1025, edges.past_a_grid: 65537}
_TOGETHER, _MOST_PAIRS = (1025, 257), 6
"""Past a group of 8 tiles of 128, and past a tile of 256."""
_SEGMENTS = 37
"""More than a warp has threads."""
_MOST_STEPS = 1024
_LARGEST = 1 << 32


class FreeSizes:
    def __init__(
        self,
        base: Point,
        free: Sequence[str],
        options: Options,
        generator: InputGenerator | None,
    ) -> None:
        """`base` has the other sizes."""
        self._base, self._free, self._generator = base, free, generator
        self._most_bytes = options.most_edge_bytes
        floats = (own for own, t in zip(base.terms, base.dtypes, strict=True) if t.is_float)
        of_floats = [name for name in extents.names(*itertools.chain(*floats)) if name in free]
        has_structure = options.generator or any(spec.is_sorted for spec in base.inputs)
        self._grown = of_floats if has_structure and of_floats else free
        """The names to make large. Of offsets or a block table, only their data are worth it."""
        self._units = {name: unit_of(base, name, options) for name in free}
        self._limits = {
            name: own._replace(multiple=math.lcm(own.multiple, self._units[name]))
            for name in free
            for own in [options.limits.get(name, Limits())]
        }

    def points(self, left_out: Collection[Edge]) -> Iterator[Point]:
        free, grown = self._free, self._grown
        yield (usual := self._usual())
        if not free:
            return
        self._base = replace(self._base, inputs=usual.inputs, usual=usual.sizes)
        yield self._at(edges.ONE, [1])
        odd = (self._at(edges.ODD, values) for values in (_ODD, _ODD[::-1], [_ODD[1]]))
        yield (first_odd := self._first(odd))
        for name in free:
            yield self._beside(edges.empty(name), name, 0)
        for (past, size), name in itertools.product(_PAST_CUDAS_LIMITS.items(), free):
            yield (own := self._beside(past(name), name, size))
            if self._generator and self._generator.takes(name) and not self._can_run(own):
                less = (n for k in range(16) if (n := size - 1 >> k) > usual.sizes[name])
                each = (self._beside(edges.LIMIT, name, n) for n in less)
                yield from itertools.islice(filter(self._can_run, each), 1)
        yield from self._of_segments()
        if edges.MODEL_WIDTH not in left_out:
            yield from itertools.islice(self._of_pairs(), _MOST_PAIRS)
        timed = (self._just_past(edges.PAST_THREADS, 2**21, first_odd, n) for n in reversed(grown))
        yield self._first(timed)
        for edge, name, size in () if edges.MODEL_WIDTH in left_out else self._widths():
            own = self._beside(edge, name, size)
            if own.sizes[name] - size in range(self._units[name]) and _is_small(own):
                yield own
        # Most kernels bound the length of a row, so the leading size is grown as well as the last.
        ways = (
            (edges.PAST_BYTES, grown[0]),
            (edges.PAST_ELEMENTS, grown[0]),
            (edges.PAST_ELEMENTS, grown[-1]),
        )
        huge = (self._just_past(edge, 2**31, usual, n) for edge, n in ways if edge not in left_out)
        yield from {own.shapes: own for own in huge if own.grown}.values()

    def _usual(self) -> Point:
        """Integers that cannot all differ here are distinct within each row, at every edge too."""
        free, specs = self._free, self._base.inputs
        totals = (spec.bounds for spec in specs if "offsets" in spec.order and spec.bounds)
        wide = [name for ends in totals for name in extents.names(*ends) if name in free]
        has_distinct = any(spec.is_distinct for spec in specs)  # whose range then needs room
        each = [dict.fromkeys(wide or (free[:1] if has_distinct else self._grown[-1:]), _WIDE[0])]
        if self._generator:
            each += ({name: size} for size in _WIDE for name in reversed(self._grown))
            each += (dict.fromkeys(free, size) for size in reversed(_WIDE))
        each += [{}, dict.fromkeys(free, 1)]
        return self._first(_in_rows(self._at(None, _EVEN, **own)) for own in each)

    def _is_made(self, point: Point) -> bool:
        return not (self._generator and point.is_valid) or self._generator.works_at(point)

    def _can_run(self, point: Point) -> bool:
        return point.is_valid and point.nbytes <= self._most_bytes and self._is_made(point)

    def _first(self, points: Iterable[Point]) -> Point:
        """That can run. If none can, one for the report to say why."""
        tried = []
        for point in points:
            if self._can_run(point):
                return point
            tried.append(point)
        valid = [point for point in tried if point.is_valid] or tried
        if valid[0].nbytes <= self._most_bytes:
            return valid[0]
        return min(valid, key=lambda point: sum(map(math.prod, point.shapes)))

    def _beside(self, edge: Edge, name: str, size: int) -> Point:
        """With the other names odd; or at other values, if that is large or makes no sense."""
        usual = [self._base.usual[one] for one in self._free]
        odd, ones, *rest = (
            self._at(edge, own, **{name: size}) for own in (_ODD, [1], usual, [size])
        )
        first = [odd, ones] if _is_small(odd) or edge in edges.WIDTHS else [ones]
        return self._first([*first, *(one for one in rest if _is_small(one))])

    def _at(self, edge: Edge | None, values: Sequence[int], **more: int) -> Point:
        """Small values count units, so that `K/32` is odd where K is."""
        counted = zip(self._free, itertools.cycle(values))
        wanted = {name: n * self._units[name] if n in (*_EVEN, *_ODD) else n for name, n in counted}
        wanted |= more
        sizes = {name: self._limits[name].nearest(n) for name, n in wanted.items()}
        if values is _ODD:
            sizes |= {name: self._limits[name].odd(wanted[name]) for name in wanted.keys() - more}
        is_moved = any(sizes[n] - wanted[n] not in range(self._units[n]) for n in more or wanted)
        if is_moved and edge not in (
            None,
            edges.ODD,
            edges.PAST_THREADS,
            *edges.HUGE,
            *edges.WIDTHS,
        ):
            edge = edges.LIMIT
        movable = [name for name in self._free if name not in more or not edge]
        return self._mended(replace(self._base, edge=edge).at(sizes), movable)

    def _mended(self, point: Point, movable: Sequence[str]) -> Point:
        """With sizes raised until each division is exact, and distinct integers have room."""
        for term in itertools.chain(*point.terms):
            for name in (name for name in extents.names(term) if name in movable):
                if extents.value_at(term, point.sizes) % 1:
                    steps = range(point.sizes[name], point.sizes[name] + _MOST_STEPS)
                    each = (point.at({name: self._limits[name].nearest(n)}) for n in steps)
                    point = next((one for one in each if extents.at(term, one.sizes) >= 0), point)
        for position, spec in enumerate(point.inputs):
            ends = extents.names(*spec.bounds or ()) if spec.is_distinct else ()
            for name in (n for n in ends if n in movable and not point.has_room(position)):
                roomy = self._least(
                    point, name, functools.partial(Point.has_room, position=position)
                )
                point = roomy if roomy.has_room(position) else point
        return point

    def _least(self, point: Point, name: str, is_enough: Callable[[Point], bool]) -> Point:
        """With the least value of that name that is enough; or else a very large one."""

        def at(size: int) -> Point:
            return point.at({name: self._limits[name].nearest(size)})

        return at(bisect.bisect_left(range(_LARGEST), True, key=lambda size: is_enough(at(size))))

    def _just_past(self, edge: Edge, limit: int, start: Point, name: str) -> Point:
        def is_past(point: Point) -> bool:
            spans = [
                math.prod(extents.value_at(t, point.sizes) for t in own) for own in point.terms
            ]
            widths = [t.bits / 8 if edge == edges.PAST_BYTES else 1 for t in point.dtypes]
            return any(span * width > limit for span, width in zip(spans, widths, strict=True))

        found = self._least(replace(self._base, edge=edge).at(start.sizes), name, is_past)
        if not is_past(found):  # it has a limit, or is in no shape
            is_limited = self._limits[name].most is not None
            return replace(found, edge=edges.LIMIT) if is_limited else start
        found = self._mended(found, self._free)
        return replace(found, grown=name if edge in edges.HUGE else None)

    def _of_pairs(self) -> Iterator[Point]:
        """Each pair of names once, and then the other way round."""
        pairs = list(itertools.combinations(self._grown, 2))
        for pair in (*pairs, *(own[::-1] for own in pairs)):
            edge, sizes = edges.large_together(*pair), dict(zip(pair, _TOGETHER, strict=True))
            each = (self._at(edge, others, **sizes) for others in (_ODD, [1]))
            fitting = (one for one in each if _is_small(one) and self._can_run(one))
            yield from (replace(one, edge=edge) for one in itertools.islice(fitting, 1))

    def _of_segments(self) -> Iterator[Point]:
        """Offsets get no empty segment, and none over 1 long, unless their sizes call for it."""
        for position, spec in enumerate(self._base.inputs):
            if not ("offsets" in spec.order and spec.bounds):
                continue
            count = extents.combined("-", self._base.terms[position][-1], 1)
            total = extents.combined("-", *reversed(spec.bounds))
            counts, totals = (
                [n for n in extents.names(e) if n in self._free] for e in (count, total)
            )
            for edge, share in ((edges.UNIT_SEGMENTS, 1), (edges.SPARSE_SEGMENTS, 2)):
                start = self._at(edge, _ODD, **dict.fromkeys(counts[:1], _SEGMENTS))
                spare = extents.combined("-", extents.combined("*", share, total), count)
                for name in (totals or counts)[:1]:
                    sign = 1 if totals else -1
                    yield self._least(
                        start,
                        name,
                        lambda one: sign * extents.value_at(spare, one.sizes) >= 0,  # noqa: B023
                    )

    def _widths(self) -> Iterator[tuple[Edge, str, int]]:
        """For the name that gives the length of a row: each edge, and the size that it needs."""
        base, last = self._base, self._grown[-1]
        rows = ((own[-1], dtype) for own, dtype in zip(base.terms, base.dtypes, strict=True) if own)
        named = ((t, n, d) for t, d in rows for n in extents.names(t)[::-1] if n in self._grown)
        term, name, dtype = next(named, (last, last, base.dtypes[0]))

        def reach(size: int) -> float:
            return extents.value_at(term, {**base.usual, name: size})

        lengths = [(edges.MODEL_WIDTH, width) for width in _MODEL_WIDTHS]
        for itemsize in dict.fromkeys((4, dtype.itemsize)):  # a kernel may keep a row as fp32
            full = _SHARED_BYTES // itemsize
            lengths += [(edges.FULL_ROW, full), (edges.OVERFULL_ROW, full + 8)]  # vectors divide it
        for edge, length in lengths:
            yield edge, name, max(bisect.bisect_left(range(_LARGEST), float(length), key=reach), 1)


def unit_of(point: Point, name: str, options: Options) -> int:
    """What the name must be a multiple of, for its shapes and a callable's bytes to be whole."""
    each = [*zip(point.terms, point.dtypes, strict=True)]
    each += ((spec.shapes[0], spec.dtypes[0]) for spec in options.outputs)
    terms = [term for own, _ in each for term in own]
    if options.host == "callable":
        terms += (extents.combined("/", own[-1], t.multiple) for own, t in each if own)
    return extents.divisor_of(name, *terms)


def larger(point: Point, options: Options) -> Iterator[Point]:
    """With more and longer rows, as far as its names are free."""
    pinned = {*options.sizes, *options.examples[point.example].sizes}
    free = [name for name in point.sizes if name not in pinned]
    for rows, length in ((64, 2), (4, 2), (2, 1)) if free else ():
        factors = {free[-1]: length, free[0]: rows}
        sizes = {
            n: options.limits.get(n, Limits()).nearest(point.sizes[n] * factor)
            for n, factor in factors.items()
        }
        grown = replace(point.at(sizes), edge=edges.LARGER)
        if grown.is_valid and _is_small(grown):
            yield grown


def _is_small(point: Point) -> bool:
    return point.nbytes <= _MOST_ADDED_BYTES


def _in_rows(point: Point) -> Point:
    specs = (
        spec if point.has_room(position) or "distinct" not in spec.order else _by_row(spec)
        for position, spec in enumerate(point.inputs)
    )
    return replace(point, inputs=tuple(specs))


@functools.lru_cache
def _by_row(spec: InputSpec) -> InputSpec:
    return replace(spec, order=spec.order - {"distinct"} | {"distinct-rows"})
