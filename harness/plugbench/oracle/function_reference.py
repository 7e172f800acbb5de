"""Calls a user's reference: with the kind of arrays that it takes, in the widest type it can."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from plugbench.cases.point import Point
from plugbench.core import arrays
from plugbench.core.dtypes import FP32, FP64, DType
from plugbench.core.errors import OverCap, ReferenceFailed, SidecarLost
from plugbench.core.ops import Function
from plugbench.core.plan import Array
from plugbench.core.result import Timing
from plugbench.device import locks
from plugbench.execute.workers import Worker
from plugbench.oracle import user_code
from plugbench.oracle.reference import Reference, Way
from plugbench.oracle.reference_arguments import Binding

_Result = TypeVar("_Result")
_Shapes = tuple[tuple[int, ...], ...]

_SLOWER_AGAIN = 10
"""A case that has begun must not lose its probes, which widen the tolerance, to the clock."""


class FunctionReference(Reference):
    def __init__(
        self,
        given: Function | Callable[..., Any],
        worker: Worker,
        *,
        binding: Callable[[Point], Binding],
        op_is_torch: Callable[[], bool],
        widens_own: bool,
    ) -> None:
        """With `widens_own`, the op's own floats count as fp32."""
        self._traits = traits = user_code.traits_of(given, worker.sidecar, "The reference")
        super().__init__(may_read_bits=traits.may_read_bits)
        self.name, self.libraries, self.parameters = traits.name, traits.libraries, traits.required
        self.outline = traits.outline
        self._function, self._binding, self._sidecar = given, binding, worker.sidecar
        self._device = worker.device
        self._op_is_torch, self._widens_own = op_is_torch, widens_own
        self._copies = user_code.ModuleCopies()
        self._seconds: dict[_Shapes, float] = {}
        """Of its slowest answer for each of these."""
        self._hopeless: dict[tuple[_Shapes, bool], str] = {}
        """Why it was stopped, by the shapes and by whether they were added."""

    def _failure_to_tell(self, failures: Mapping[bool, ReferenceFailed]) -> ReferenceFailed:
        is_torch = self.libraries == {"torch"}
        return (
            failures[True] if is_torch and True in failures else super()._failure_to_tell(failures)
        )

    def _places(self, point: Point) -> list[str | None]:
        if not (self._traits.has_torch or "torch" in sys.modules):
            return [None]
        given = max(filter(None, (spec.torch_device for spec in point.inputs)), default=None)
        device = given or (f"cuda:{self._device.ordinal}" if self._device.is_gpu else "cpu")
        used = self.libraries
        is_first = (
            given or self._traits.is_of_torch or (self._op_is_torch() and "numpy" not in used)
        )
        on_torch = list(dict.fromkeys([device, "cpu"]))
        return [*on_torch, None] if is_first and used != {"numpy"} else [None, *on_torch]

    def _ways(
        self, point: Point, place: str | None, values: Sequence[Array]
    ) -> tuple[Way, Way, Way]:
        def way(width: DType | None) -> Way:
            pairs = zip(map(arrays.dtype_of, values), point.dtypes, strict=True)
            return Way(
                place,
                tuple(
                    max(width, own, key=lambda t: t.itemsize)
                    if width and asked.has_fractions
                    else own
                    for own, asked in pairs
                ),
            )

        return way(FP64), way(FP32), way(FP32 if self._widens_own else None)

    def call(self, point: Point, way: Way, values: Sequence[Array]) -> list[Array]:
        """Shapes that are too much for it are not tried again, and nor are larger ones."""
        shapes, is_added = tuple(x.shape for x in values), bool(point.edge)
        for (own, was_added), why in self._hopeless.items():
            if _covers(shapes, own) and (is_added or not was_added):
                raise ReferenceFailed(why)
        began, slowest = locks.clock(), self._seconds.get(shapes, 0)
        try:
            results, self.returned_from_gpu = self._ask(
                partial(self._call_at(point, way).results, values),
                is_added=is_added,
                input_bytes=sum(
                    x.size * t.itemsize for x, t in zip(values, way.types, strict=True)
                ),
                more_seconds=_SLOWER_AGAIN * slowest,
            )
        except SidecarLost as error:
            why = f"The reference, not the op, failed at {point}: {self.name} {error}."
            if isinstance(error, OverCap) and not any(_covers(s, shapes) for s in self._seconds):
                self._hopeless[shapes, is_added] = why
            raise ReferenceFailed(why) from error
        self._seconds[shapes] = max(slowest, locks.clock() - began)
        return results

    def on_gpu(
        self, point: Point, types: Sequence[DType], timing: Callable[[Any], Timing | None]
    ) -> Timing | None:
        ways = self._settled.get((point.example, tuple(types)))
        is_timed = self.returned_from_gpu and not any(dtype.is_coded for dtype in types)
        if ways and is_timed and (ways.own.torch_device or "").startswith("cuda"):
            call = self._call_at(point, Way(ways.own.torch_device, tuple(types)))
            with contextlib.suppress(ReferenceFailed, SidecarLost):
                return self._ask(partial(call.given_to, timing))
        return None

    def flops(self, point: Point, values: Sequence[Array]) -> float | None:
        ways = self._settled.get((point.example, tuple(map(arrays.dtype_of, values))))
        if ways and (way := ways.widest).torch_device:
            with contextlib.suppress(ReferenceFailed, SidecarLost):
                work = partial(self._call_at(point, way).flops, values)
                return self._ask(work)
        return None

    def _ask(self, work: Callable[[Callable[..., Any]], _Result], **limits: Any) -> _Result:
        """It may run on the card."""
        with locks.turn(self._device):
            return self._sidecar.call(self._function, work, **limits)

    def _call_at(self, point: Point, way: Way) -> user_code.ReferenceCall:
        return user_code.ReferenceCall(str(point), way, self._binding(point), self._copies)


def _covers(large: _Shapes, small: _Shapes) -> bool:
    """
    >>> _covers(((4, 9),), ((4, 8),)), _covers(((1, 99),), ((4, 8),))
    (True, False)
    """
    sizes = zip(itertools.chain(*large), itertools.chain(*small), strict=True)
    return list(map(len, large)) == list(map(len, small)) and all(a >= b for a, b in sizes)
