"""Calls a user's reference: with the kind of arrays that it takes, in the widest type it can."""

import copy
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plugbench.checking import flops
from plugbench.checking.sweep import Point
from plugbench.core import array_library, arrays, functions
from plugbench.core.dtypes import FP32, FP64, DType
from plugbench.core.errors import ReferenceFailed, UsageError
from plugbench.core.plan import Array
from plugbench.numerics import precision
from plugbench.numerics.expectation import is_float, sample

_OF_BITS = {"ctypes", "data_ptr", "frombuffer", "itemsize", "nextafter", "spacing", "tobytes"}
_INTEGER_TYPES = {"int16", "int32", "uint8", "uint16", "uint32"}
_ALIKE = 0.25


class Way(NamedTuple):
    torch_device: str | None
    """None for numpy."""
    types: tuple[DType, ...]
    """Of the inputs, as it is given them."""


class CallingWays(NamedTuple):
    widest: Way
    in_fp32: Way
    own: Way
    own_results: tuple[DType, ...] | None
    """The types of its results on the op's own types, if that was tried and works."""


def places_for(function: Any, point: Point, gpu: int | None, op_is_torch: bool) -> list[str | None]:
    """The torch devices to try, and None for numpy."""
    given = max(filter(None, (spec.torch_device for spec in point.inputs)), default=None)
    device, used = (
        given or ("cpu" if gpu is None else f"cuda:{gpu}"),
        array_library.used_by(function),
    )
    if "torch" not in sys.modules:
        return [None]
    is_first = (
        given
        or array_library.own_library(function) == "torch"
        or (op_is_torch and "numpy" not in used)
    )
    on_torch = list(dict.fromkeys([device, "cpu"]))
    return [*on_torch, None] if is_first and used != {"numpy"} else [None, *on_torch]


class Reference:
    takes_any_integers = True
    """Whether it may be tried on integers that it was not made for, to see if it fails."""

    def __init__(
        self, function: Callable[..., Any], gpu: int | None, *, op_is_torch: bool, widens_own: bool
    ) -> None:
        """With `widens_own`, the op's own floats count as fp32."""
        self._function, self._gpu = function, gpu
        self._op_is_torch, self._widens_own = op_is_torch, widens_own
        self._settled: dict[object, CallingWays] = {}
        names = array_library.names_in(function)
        self._may_read_bits = bool(names & _OF_BITS or ("view" in names and names & _INTEGER_TYPES))
        self._copies: dict[object, Any] = {}
        self._on_host: dict[object, Way] = {}
        self.returned_from_gpu = False
        """Whether its latest results were in a GPU's memory."""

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
        is_torch = array_library.used_by(self._function) == {"torch"}
        raise failures[True] if is_torch and True in failures else next(iter(failures.values()))

    def _places(self, point: Point) -> list[str | None]:
        return places_for(self._function, point, self._gpu, self._op_is_torch)

    def _ways(
        self, point: Point, place: str | None, values: Sequence[Array]
    ) -> tuple[Way, Way, Way]:
        def way(width: DType | None) -> Way:
            pairs = zip(map(arrays.dtype_of, values), point.dtypes, strict=True)
            return Way(
                place,
                tuple(
                    max(width, own, key=lambda t: t.itemsize) if width and asked.is_float else own
                    for own, asked in pairs
                ),
            )

        return way(FP64), way(FP32), way(FP32 if self._widens_own else None)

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

    def call(self, point: Point, way: Way, values: Sequence[Array]) -> list[Array]:
        """It gets copies, so that it may change them."""
        try:
            copies = [
                arrays.copy_for(x, way.torch_device, dtype if dtype.is_float else None)
                for x, dtype in zip(values, way.types, strict=True)
            ]
            with np.errstate(all="ignore"):
                returned = self._function_for(way)(*copies)
        except (Exception, SystemExit) as error:
            raise ReferenceFailed(
                f"The reference, not the op, failed at {point}: it raised "
                f"{functions.describe(error)}."
            ) from error
        self.returned_from_gpu = any(
            getattr(x, "is_cuda", False) for x in arrays.flattened(returned) or ()
        )
        return as_arrays(returned, "The reference")

    def on_gpu(self, point: Point, types: Sequence[DType]) -> Callable[..., Any] | None:
        """The function as it takes torch tensors of these types, if it computes on the GPU."""
        ways = self._settled.get((point.example, tuple(types)))
        if not (ways and self.returned_from_gpu and (place := ways.own.torch_device)):
            return None
        function = self._function_for(Way(place, tuple(types)))
        return function if place.startswith("cuda") else None

    def flops(self, point: Point, values: Sequence[Array]) -> float | None:
        """None if it does not take torch tensors."""
        ways = self._settled.get((point.example, tuple(map(arrays.dtype_of, values))))
        if not (ways and (way := ways.widest).torch_device):
            return None
        return flops.counted(lambda: self.attempt(point, way, values))

    def _function_for(self, way: Way) -> Callable[..., Any]:
        """A torch module's weights are widened and moved with its inputs."""
        if not (way.torch_device and array_library.is_torch_module(self._function)):
            return self._function
        torch, floats = sys.modules["torch"], {one for one in way.types if one.is_float} or {FP64}
        if (key := (way.torch_device, frozenset(floats))) not in self._copies:
            module: Any = copy.deepcopy(self._function)
            if floats in ({FP64}, {FP32}):
                module = module.to(getattr(torch, floats.pop().numpy.name))
            self._copies[key] = torch.no_grad()(module.to(way.torch_device))
        return self._copies[key]  # type: ignore[no-any-return]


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
