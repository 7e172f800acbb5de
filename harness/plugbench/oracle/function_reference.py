"""Calls a user's reference: with the kind of arrays that it takes, in the widest type it can."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from plugbench.cases.point import Point
from plugbench.core import array_library, arrays, functions
from plugbench.core.dtypes import FP32, FP64, DType
from plugbench.core.errors import ReferenceFailed
from plugbench.core.ops import Function, name_of
from plugbench.core.plan import Array
from plugbench.execute.workers import Worker
from plugbench.oracle.reference import Reference, Way, as_arrays
from plugbench.oracle.reference_arguments import Binding
from plugbench.spec import flops

_OF_BITS = {"ctypes", "data_ptr", "frombuffer", "itemsize", "nextafter", "spacing", "tobytes"}
_INTEGER_TYPES = {"int16", "int32", "uint8", "uint16", "uint32"}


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
        function = functions.resolved(given)
        names = array_library.names_in(function)
        super().__init__(
            may_read_bits=bool(names & _OF_BITS or ("view" in names and names & _INTEGER_TYPES))
        )
        self.name = name_of(function)
        self._function, self._binding = function, binding
        self._gpu = worker.device.ordinal if worker.device.is_gpu else None
        self.libraries = array_library.used_by(function)
        self.parameters = functions.required_names(function)
        self._op_is_torch, self._widens_own = op_is_torch, widens_own
        self._copies: dict[object, Any] = {}

    def _failure_to_tell(self, failures: Mapping[bool, ReferenceFailed]) -> ReferenceFailed:
        is_torch = array_library.used_by(self._function) == {"torch"}
        return (
            failures[True] if is_torch and True in failures else super()._failure_to_tell(failures)
        )

    def _places(self, point: Point) -> list[str | None]:
        if "torch" not in sys.modules:
            return [None]
        given = max(filter(None, (spec.torch_device for spec in point.inputs)), default=None)
        device = given or ("cpu" if self._gpu is None else f"cuda:{self._gpu}")
        used = array_library.used_by(self._function)
        is_first = (
            given
            or array_library.own_library(self._function) == "torch"
            or (self._op_is_torch() and "numpy" not in used)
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
                    max(width, own, key=lambda t: t.itemsize) if width and asked.is_float else own
                    for own, asked in pairs
                ),
            )

        return way(FP64), way(FP32), way(FP32 if self._widens_own else None)

    def call(self, point: Point, way: Way, values: Sequence[Array]) -> list[Array]:
        """It gets copies, so that it may change them."""
        try:
            copies = [
                arrays.copy_for(x, way.torch_device, dtype if dtype.is_float else None)
                for x, dtype in zip(values, way.types, strict=True)
            ]
            with np.errstate(all="ignore"):
                returned = self._binding(point).call(self._function_for(way), copies)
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
        ways = self._settled.get((point.example, tuple(types)))
        if not (ways and self.returned_from_gpu and (place := ways.own.torch_device)):
            return None
        function = self._function_for(Way(place, tuple(types)))
        if not place.startswith("cuda"):
            return None
        return lambda *inputs: self._binding(point).call(function, inputs)

    def flops(self, point: Point, values: Sequence[Array]) -> float | None:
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
