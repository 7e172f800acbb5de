"""What gives the expected results, and the search for the widest type in which it can."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plugbench.cases.point import Point
from plugbench.core import arrays, functions
from plugbench.core.array_library import Library
from plugbench.core.dtypes import FP64, DType
from plugbench.core.errors import ReferenceFailed, UsageError
from plugbench.core.functions import Outline
from plugbench.core.plan import Array
from plugbench.core.result import Timing, Verdict
from plugbench.oracle.numerics.expectation import is_float, sample
from plugbench.spec import precision

_ALIKE = 0.25


class Way(NamedTuple):
    torch_device: str | None
    """None for numpy."""
    types: tuple[DType, ...]
    """Of the inputs, as it is given them."""
    shake: tuple[float, int] | None = None
    """For a probe of its own weights: the share to move them by, and a seed."""
    rounding_seed: int | None = None
    """With one, the result of each of its steps is rounded to fp32 at random."""


class CallingWays(NamedTuple):
    widest: Way
    in_fp32: Way
    own: Way
    own_results: tuple[DType, ...] | None
    """The types of its results on the op's own types, if that was tried and works."""


class Reference(ABC):
    """From inputs to results."""

    name: str
    """Says in a report what judged the op."""
    verdict: Verdict = "correct"
    """Of a case with no finding."""
    is_identity = False
    is_own = False
    """Whether the op's own results stand in for it. They must be taken before a job begins."""
    libraries: Collection[Library] = ()
    """Those that its code uses. With its parameters' names, they hint at how to call the op."""
    parameters: Sequence[str] = ()
    outline = Outline()
    takes_any_integers = True
    """Whether it may be tried on integers that it was not made for, to see if it fails."""

    def __init__(self, *, may_read_bits: bool = False) -> None:
        self._may_read_bits = may_read_bits
        self._settled: dict[object, CallingWays] = {}
        self._on_host: dict[object, Way] = {}
        self.returned_from_gpu = False
        """Whether its latest results were in a GPU's memory."""

    @abstractmethod
    def call(self, point: Point, way: Way, values: Sequence[Array]) -> list[Array]:
        """Raises ReferenceFailed."""

    def _places(self, point: Point) -> list[str | None]:
        """The torch devices to try, and None for numpy."""
        return [None]

    def _ways(
        self, point: Point, place: str | None, values: Sequence[Array]
    ) -> tuple[Way, Way, Way]:
        """In the widest types, in fp32, and in the op's own."""
        own = tuple(map(arrays.dtype_of, values))
        return (Way(place, tuple(FP64 if one.is_float else one for one in own)),) * 3

    def _failure_to_tell(self, failures: Mapping[bool, ReferenceFailed]) -> ReferenceFailed:
        """Of the first on torch tensors, under True, and of that on numpy's arrays."""
        return next(iter(failures.values()))

    def on_gpu(
        self, point: Point, types: Sequence[DType], timing: Callable[[Any], Timing | None]
    ) -> Timing | None:
        """If it computes on the GPU, gives `timing` a function of torch tensors of these types."""
        return None

    def flops(self, point: Point, values: Sequence[Array]) -> float | None:
        """None if they cannot be counted."""
        return None

    def forget(self) -> None:
        """It is about to give other results than it has."""
        self._settled.clear()

    def settled(self, point: Point, types: Sequence[DType]) -> CallingWays:
        return self._settled[point.example, tuple(types)]

    def results(self, point: Point, values: Sequence[Array], *, needs_types: bool) -> list[Array]:
        """The first call for some types finds out how to call it. Raises ReferenceFailed."""
        key = point.example, tuple(map(arrays.dtype_of, values))
        if key in self._settled:
            return self.call(point, self._settled[key].widest, values)
        failures: dict[bool, ReferenceFailed] = {}
        for place in self._places(point):
            try:
                self._settled[key], results = self._settle(point, place, values, needs_types)
            except ReferenceFailed as error:
                failures.setdefault(place is not None, error)
            else:
                return results
        raise self._failure_to_tell(failures)

    def _settle(
        self, point: Point, place: str | None, values: Sequence[Array], needs_types: bool
    ) -> tuple[CallingWays, list[Array]]:
        """A wider type will do if it gives much the same as a narrower one. Code that reads its
        input's bits does not."""
        wide, middle, own = self._ways(point, place, values)
        tried: dict[Way, list[Array] | ReferenceFailed] = {}

        def of(way: Way) -> list[Array] | None:
            if way not in tried:
                try:
                    tried[way] = self.call(point, way, values)
                except ReferenceFailed as error:
                    tried[way] = error
            return found if isinstance(found := tried[way], list) else None

        def agree(one: Way, other: Way) -> bool:
            within = (
                precision.implied_by(other.types).rounding * 4 if self._may_read_bits else _ALIKE
            )
            return one != other and bool(
                (first := of(one)) and _are_alike(first, of(other), within)
            )

        if (needs_types and agree(wide, own)) or agree(wide, middle) or agree(wide, own):
            best = wide
        elif agree(middle, own):
            best = middle
        else:
            best = next((way for way in (own, middle, wide) if of(way)), own)
        if isinstance(results := tried[best], ReferenceFailed):
            raise results
        in_own = of(own) if needs_types else None
        return CallingWays(
            best, middle, own, tuple(map(arrays.dtype_of, in_own)) if in_own else None
        ), results

    def on_host(self, point: Point, values: Sequence[Array]) -> list[Array] | None:
        """For inputs that it may not accept: on a GPU, a bad index would cost the CUDA context."""
        key = point.example, tuple(map(arrays.dtype_of, values))
        places = dict.fromkeys(place and "cpu" for place in self._places(point))
        every = dict.fromkeys(way for place in places for way in self._ways(point, place, values))
        for way in [self._on_host[key]] if key in self._on_host else every:
            if results := self.attempt(point, way, values):
                self._on_host[key] = way
                return results
        return None

    def attempt(self, point: Point, way: Way, values: Sequence[Array]) -> list[Array] | None:
        try:
            return self.call(point, way, values)
        except ReferenceFailed:
            return None


class Identity(Reference):
    """Each output is a copy of the input in its position."""

    name = "identity"
    is_identity = True
    takes_any_integers = False

    def __init__(self) -> None:
        super().__init__()
        self.outputs: int | None = None
        """How many the op has, where that is known."""

    def call(self, point: Point, way: Way, values: Sequence[Array]) -> list[Array]:
        return list(values[: self.outputs])

    def flops(self, point: Point, values: Sequence[Array]) -> float:
        return 0


class OwnResults(Reference):
    """Other types and formats are held against the op's own linear fp32."""

    name = "self"
    is_own = True
    takes_any_integers = False

    def __init__(self, *, is_asked_for: bool) -> None:
        super().__init__()
        self.verdict = "consistent" if is_asked_for else "unjudged"

    def call(self, point: Point, way: Way, values: Sequence[Array]) -> list[Array]:
        raise ReferenceFailed("There is no reference.")


def as_arrays(returned: object, who: str) -> list[Array]:
    """What a user's function returned. Raises ReferenceFailed."""
    if (results := arrays.flattened(returned)) is None:
        raise ReferenceFailed(
            f"{who} returned {returned!r:.60}. It must return an array, or a tuple of them."
        )
    try:
        return [np.asarray(arrays.to_numpy(one, f"{who}'s result"), order="C") for one in results]
    except UsageError as error:
        raise ReferenceFailed(str(error)) from error
    except Exception as error:  # a kernel's fault shows only when its result is fetched
        told = f"{who}'s result cannot be read: {functions.describe(error)}."
        raise ReferenceFailed(told) from error


def _are_alike(wide: Sequence[Array], narrow: Sequence[Array] | None, within: float) -> bool:
    if not narrow or [one.shape for one in wide] != [one.shape for one in narrow]:
        return False
    for ours, theirs in zip(wide, narrow, strict=True):
        with np.errstate(all="ignore"):
            a, b = sample(ours), sample(theirs)
            shares = abs(a - b) / (abs(a) + abs(b))
        shares = shares[np.isfinite(shares)]
        if is_float(ours) and shares.size > 1 and np.median(shares) > within:
            return False
    return True
