"""What a reference gives for some inputs, and how far that moves when they are rounded.

The reference is a black box. So it is *probed*: run again on inputs that are each moved by a few
roundings. A result that moves far under that is one that no kernel can get exactly.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from plugbench.core import arrays, blocks
from plugbench.core.plan import Array
from plugbench.spec import values

Evaluate = Callable[[Sequence[Array]], list[Array] | None]
"""The reference's results, or None if it fails on these inputs."""

_Found = TypeVar("_Found")

_MOST_SAMPLED = 1 << 14
_MASK = -1e4
"""An input's least value stands for minus infinity if it is below this, and is never moved."""
_NEXT_TO_ZERO, _BESIDE_ONE = 1e-36, 2**-22
_PERIOD = 262_139
"""Of the probes' random numbers. It is another prime than that of the values."""
_ROW_SHARE = 0.4
_ONE_SIGN = 8
"""Terms of both signs add up to about root n of them, and hardly to this many times that."""
_ALIKE = 8
"""Terms that repeat are rounded alike, and so err as this many times more would."""


def is_float(array: Array) -> bool:
    return arrays.dtype_of(array).is_float


def sample(array: Array) -> Array:
    return array.flat[:: array.size // _MOST_SAMPLED | 1].astype(np.float64)


def usual_size(array: Array) -> float:
    """The median of a sample's distinct values, so that padding or a mask counts once."""
    sizes = np.abs(sample(array))
    sizes = np.unique(sizes[(sizes > 0) & np.isfinite(sizes)])
    return float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0.0


def row_level(sizes: Array) -> Array:
    """About each row's mean, as a column; but a few huge ones do not raise it for the others."""
    mean = sizes.mean(axis=1, keepdims=True)
    return np.asarray(1.5 * np.minimum(sizes, mean).mean(axis=1, keepdims=True))


class Sum(NamedTuple):
    terms: float = 1
    """How many input elements go into one of a result's."""
    has_one_sign: bool = False
    is_running: bool = False
    """Whether the results are the partial sums along an axis."""


@dataclass
class Moves:
    """Of one result, under all the probes of one amplitude so far. Its arrays are `as_rows`."""

    count: int = 0
    own: Array | None = None
    """Of floats: each one's largest move."""
    of_row: Array | None = None
    """The sum, over the probes, of the usual move in each row."""
    span: tuple[Array, Array] | None = None
    """Of integers: each one's least and greatest value."""
    latest: Array | None = None
    """Of integers: the last probe's."""

    def add(self, exact: Array, moved: Array) -> None:
        exact, moved = blocks.as_rows(exact), blocks.as_rows(moved)
        self.count += 1
        if not is_float(exact):
            low, high = self.span or (exact, exact)
            self.span, self.latest = (np.minimum(low, moved), np.maximum(high, moved)), moved
            return
        own = self.own = np.zeros(exact.shape) if self.own is None else self.own
        of_row = self.of_row = np.zeros((len(exact), 1)) if self.of_row is None else self.of_row

        def note(block: blocks.Block) -> tuple[slice, Array]:
            move = np.abs(np.subtract(moved[block], exact[block], dtype=np.float64))
            move[~np.isfinite(move)] = 0  # at the edge of the reference's domain
            np.maximum(own[block], move, out=own[block])
            return block[0], row_level(move) * (move.shape[1] / exact.shape[1])

        for rows, level in blocks.each(note, exact.shape):
            of_row[rows] += level


@dataclass(kw_only=True, eq=False)
class Expectation:
    inputs: Sequence[Array]
    results: list[Array]
    evaluate: Evaluate | None = None
    """None if it cannot be probed any further."""
    in_own_types: Evaluate | None = None
    """The reference as it runs on the op's own types, where `evaluate` widens them."""
    in_fp32: Evaluate | None = None
    rounded_inside: Callable[[int], Evaluate] | None = None
    """From a seed: the reference with each of its steps rounded to fp32."""
    with_shaken_weights: Callable[[float, int], Evaluate] | None = None
    """From a step and a seed, for a reference that has weights of its own."""
    bounds: Sequence[tuple[float, float] | None] = ()
    """The inputs' stated ranges, which no probe leaves."""
    is_swept: bool = False
    """Whether check chose its zeros and tiny values. Probes then move those too."""
    was_probed: bool = False
    """In advance."""
    _moves: dict[float, list[Moves]] = field(default_factory=dict, init=False)
    _probes: dict[float, int] = field(default_factory=dict, init=False)
    _found: dict[object, object] = field(default_factory=dict, init=False)

    def once(self, experiment: Callable[..., _Found], *arguments: Any) -> _Found:
        """`experiment(self, *arguments)`, kept for the other formats and launches."""
        if (key := (experiment, arguments)) not in self._found:
            self._found[key] = experiment(self, *arguments)
        return cast("_Found", self._found[key])

    @functools.cached_property
    def floats(self) -> list[int]:
        """The positions of the inputs that can be rounded."""
        return [n for n, array in enumerate(self.inputs) if is_float(array) and array.size]

    @functools.cached_property
    def usual_sizes(self) -> list[float]:
        """Of each result. One that is all zero may have cancelled, and takes the inputs'."""
        of_inputs = (usual_size(self.inputs[n]) for n in self.floats)
        sizes = list(map(usual_size, self.results))
        return sizes if all(sizes) else np.where(sizes, sizes, max(of_inputs, default=0)).tolist()

    @functools.cached_property
    def natively(self) -> list[Array] | None:
        return self.by(self.in_own_types)

    def by(self, evaluate: Evaluate | None) -> list[Array] | None:
        """The results of another way to evaluate it, if they keep their shapes."""
        return self._alike(evaluate and evaluate(self.inputs))

    def moves(self, amplitude: float, probes: int) -> list[Moves]:
        """For each result, after at least so many probes."""
        if self.was_probed:
            return next(iter(self._moves.values()))
        moves = self._moves.setdefault(amplitude, [Moves() for _ in self.results])
        for number in range(self._probes.get(amplitude, 0), probes if self.floats else 0):
            self._probes[amplitude] = number + 1
            for own, exact, moved in zip(
                moves, self.results, self.probe(amplitude, number) or (), strict=False
            ):
                if moved.shape == exact.shape and exact.size:
                    own.add(exact, moved)
        return moves

    def probe_in_advance(self, amplitude: float, probes: int) -> None:
        """For a reference that will not be at hand later. These serve for every amplitude."""
        self.moves(amplitude, probes)
        self.evaluate, self.was_probed = None, True

    def shaped_as(self, got: Sequence[Array]) -> "Expectation":
        """How many values pass a threshold may depend on the type that they are compared in."""
        shapes = [one.shape for one in got]
        if shapes == [one.shape for one in self.results] or not self.in_own_types:
            return self
        own = self.in_own_types(self.inputs)
        fits = own and shapes == [one.shape for one in own]
        return Expectation(inputs=self.inputs, results=own) if own and fits else self

    def probe(self, amplitude: float, number: int) -> list[Array] | None:
        """Each odd one is the mirror image of the one before, so every input moves both ways."""
        generator = np.random.default_rng([_PERIOD, number // 2])
        step = -amplitude if number % 2 else amplitude
        # Roundings at a threshold may all go one way, and add up in a count.
        is_alike = number // 2 == 1 and not all(map(is_float, self.results))
        # Among many values, the largest would always grow, and so would a scale taken from it.
        keeps_peak = number // 2 % 2 == 1
        shaken = {n: self._shaken(n, step, generator, is_alike, keeps_peak) for n in self.floats}
        own = self.with_shaken_weights and self.with_shaken_weights(step, number // 2 << 16)
        return self._with(shaken, own)

    def _shaken(
        self,
        position: int,
        step: float,
        generator: np.random.Generator,
        is_alike: bool,
        keeps_peak: bool,
    ) -> Array:
        array = self.inputs[position]
        source, shaken = blocks.as_rows(array), np.empty(array.shape)
        target, uniform = blocks.as_rows(shaken), values.random_pool(generator, array.size, _PERIOD)
        # A row also moves as a whole, as when its sum or its scale is rounded.
        of_row = 1 + _ROW_SHARE * step * generator.choice((-1.0, 1.0), (len(source), 1))
        # A bin or a coordinate is a value plus a constant, which rounds a tiny value away.
        beside = 0.0 if all(map(is_float, self.results)) else _BESIDE_ONE
        mask, bounds = self._masks[position], self.bounds_of(position)

        def shake(block: blocks.Block) -> None:
            x, start = source[block].astype(np.float64), block[0].start * source.shape[1]
            draw = uniform(start + block[1].start, x.size).reshape(x.shape)
            shares = draw / 2 + np.copysign(np.float32(0.75), draw)
            shares = abs(shares) if is_alike else shares
            np.multiply(x, shares.astype(np.float64) * step + of_row[block[0]], out=target[block])
            if keeps_peak:
                least, peak = (pick(abs(x), axis=1, keepdims=True) for pick in (np.min, np.max))
                np.clip(target[block], -peak, peak, out=target[block], where=least < peak)
            if self.is_swept:
                target[block] += (
                    shares * ((x == 0) * _NEXT_TO_ZERO + beside) * math.copysign(1, step)
                )
            if mask is not None:
                target[block][x == mask] = mask
            if bounds:
                np.clip(target[block], *bounds, out=target[block])

        blocks.each(shake, source.shape)
        return shaken

    @functools.cached_property
    def _masks(self) -> dict[int, float | None]:
        least = {n: float(np.fmin.reduce(sample(self.inputs[n]))) for n in self.floats}
        return {n: value if value <= _MASK else None for n, value in least.items()}

    def bounds_of(self, position: int) -> tuple[float, float] | None:
        return self.bounds[position] if self.bounds else None

    def _with(self, changed: dict[int, Array], own: Evaluate | None = None) -> list[Array] | None:
        inputs = [changed.get(n, array) for n, array in enumerate(self.inputs)]
        found = (own or self.evaluate)(inputs) if self.evaluate else None
        return found if found and len(found) == len(self.results) else None

    def _alike(self, found: list[Array] | None) -> list[Array] | None:
        shapes = [result.shape for result in self.results]
        return found if found and [one.shape for one in found] == shapes else None

    def with_inputs(self, changed: dict[int, Array]) -> list[Array] | None:
        """The results with these in place of some inputs, if they keep their shapes."""
        return self._alike(self._with(changed))

    def scaled(self, position: int, step: float) -> list[Array] | None:
        """The results when one whole input is a little larger."""
        low, high = self.bounds_of(position) or (-np.inf, np.inf)
        larger = blocks.mapped(
            lambda x: np.clip(x.astype(np.float64) * (1 + step), low, high),
            self.inputs[position],
            np.float64,
        )
        return self.with_inputs({position: larger})

    def with_scaled_integers(self, factor: float) -> list[Array] | None:
        return self.with_integers(lambda x: x * factor)

    def with_integers(self, change: Callable[[Array], Array]) -> list[Array] | None:
        own = enumerate(self.inputs)
        changed = {n: change(x) for n, x in own if x.dtype.kind in "iu"}
        return self.with_inputs(changed) if changed else None

    @functools.cached_property
    def longest_possible_sum(self) -> float:
        """By the shapes alone."""
        fewest = max(min(result.size for result in self.results), 1)
        each = (max(x.size / fewest, *x.shape, 1) for x in self.inputs)
        return max(each, default=1)

    @functools.cached_property
    def sums(self) -> list[Sum]:
        """For each result."""
        measured = [own for n in self.floats if (own := list(self._fan_in(n)))]
        if not measured:
            return [Sum(self.longest_possible_sum, has_one_sign=True)] * len(self.results)
        return [max(own) for own in zip(*measured, strict=True)]

    @functools.cached_property
    def may_be_running(self) -> bool:
        return any(x.size == result.size for x in self.inputs for result in self.results)

    @property
    def longest_sum(self) -> float:
        return max(one.terms for one in self.sums)

    def _fan_in(self, position: int) -> Iterator[Sum]:
        """If one element reaches n results, then all of them together reach n times as many."""
        changed = np.array(self.inputs[position], order="C")
        middle = tuple(size // 2 for size in changed.shape)
        others, own = sample(changed), float(changed[middle])
        others = others[np.isfinite(others) & (others > _MASK) & (others != own)]
        changed[middle] = others[np.argmax(abs(others - own))] if others.size else own / 2
        reached = self.with_inputs({position: changed}) or ()
        # Indices may send everything to a few of the results.
        has_indices = reached and len(self.floats) < len(self.inputs)
        touched = self.scaled(position, 2**-8) if has_indices else None
        for number, moved in enumerate(reached):
            exact = self.results[number]
            reach = _changed(exact, touched[number]).sum() if touched else exact.size
            is_reached = _changed(exact, moved)
            terms = max(is_reached.sum() * changed.size / (reach or exact.size or 1), 1)
            with np.errstate(all="ignore"):
                before, after = (sample(one[is_reached]) for one in (exact, moved))
                has_one_sign = (
                    abs(before).sum() > _ONE_SIGN * terms**0.5 * abs(after - before).sum()
                )
                moves = after - before
            # One term moves about half of its line, and all of that alike.
            is_half = exact.size == changed.size and any(
                abs(2 * is_reached.sum() - n) <= 2 for n in changed.shape if n > 8
            )
            is_running = is_half and np.allclose(moves, moves[0], 1e-2, 0)
            if (taken := self._taken(changed) / (reach or exact.size or 1)) > 2 * terms:
                terms, has_one_sign = _ALIKE * taken, True
            yield Sum(float(terms) * (1 + is_running), bool(has_one_sign), bool(is_running))

    def _taken(self, table: Array) -> int:
        """How many elements indices could take from it, with each repeat counted."""
        rows = len(table) if table.ndim else 0
        each = (x for x in self.inputs if x.dtype.kind in "iu" and x.itemsize > 2 and x.size > rows)
        return max((x.size * table[0].size for x in each if 0 <= x.max() < rows), default=0)


def _changed(exact: Array, moved: Array) -> Array:
    return np.asarray((exact != moved) & (exact == exact))
