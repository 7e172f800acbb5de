"""A whole model's engine on the GPU, with its buffers."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, SupportsFloat

import numpy as np
import tensorrt as trt

from plugbench.core import arrays, dtypes
from plugbench.core.errors import CannotRun, OpError
from plugbench.core.plan import Array, Region, Tensor
from plugbench.device import tasks
from plugbench.device.memory import Memory
from plugbench.trt import versions
from plugbench.trt.engines import Context
from plugbench.trt.log import Log

_UNWRITTEN = 0xFF
"""NaN in every float."""


class Places:
    """Engines that take turns share their memory, since where it lies moves a time."""

    def __init__(self, memory: Memory) -> None:
        self.memory, self._each = memory, dict[object, tuple[int, int]]()

    def of(self, key: object, nbytes: int) -> int:
        if key not in self._each or self._each[key][1] < nbytes:
            self._each[key] = self.memory.plain(nbytes), nbytes
        return self._each[key][0]

    def poison(self, address: int, nbytes: int) -> None:
        self.memory.device.fill([tasks.task(address, Region(nbytes), tasks.constant(_UNWRITTEN))])


class _Growing(trt.IOutputAllocator):
    """For an output whose shape depends on the data."""

    def __init__(self, allocate: Callable[[int], int]) -> None:
        trt.IOutputAllocator.__init__(self)
        self._allocate, self.address, self.shape = allocate, 0, tuple[int, ...]()

    def reallocate_output(self, _name: str, _memory: object, nbytes: int, *_: int) -> int:
        self.address = self._allocate(nbytes)
        return self.address

    reallocate_output_async = reallocate_output

    def notify_shape(self, _name: str, shape: trt.Dims) -> None:
        self.shape = _sizes(shape)


class _Times(trt.IProfiler):
    def __init__(self) -> None:
        trt.IProfiler.__init__(self)
        self.each: list[tuple[str, float]] = []

    def report_layer_time(self, layer_name: str, ms: SupportsFloat) -> None:
        self.each.append((layer_name, float(ms) / 1000))


def _sizes(dims: trt.Dims) -> tuple[int, ...]:
    return tuple(dims[axis] for axis in range(len(dims)))


class RunningEngine:
    def __init__(self, serialized: bytes, runtime: trt.Runtime, log: Log) -> None:
        """Raises OpError."""
        log.take()
        engine: trt.ICudaEngine | None = runtime.deserialize_cuda_engine(serialized)
        own = None if engine is None else versions.context_without_memory(engine)
        if engine is None or own is None:
            raise OpError(f"TensorRT could not load the engine: {log.take()}")
        own.nvtx_verbosity = trt.ProfilingVerbosity.LAYER_NAMES_ONLY
        self.memory_bytes = versions.context_memory_bytes(engine)
        self._context, self._own = Context(own, self.memory_bytes, log), own
        self._engine, self._times = engine, _Times()  # freed after its context
        names = list(map(engine.get_tensor_name, range(engine.num_io_tensors)))
        self._inputs = [n for n in names if engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self._outputs = [name for name in names if name not in self._inputs]
        self._addresses: dict[str, int] = {}
        self._growing: dict[str, _Growing] = {}

    def layers(self) -> list[dict[str, Any]]:
        """Once it is bound. Without a context, open shapes would hide the formats."""
        inspector = self._engine.create_engine_inspector()
        inspector.execution_context = self._own
        text = inspector.get_engine_information(trt.LayerInformationFormat.JSON)
        return list(json.loads(text, strict=False)["Layers"])

    def _tensor(self, name: str, shape: tuple[int, ...]) -> Tensor:
        dtype = dtypes.BY_TENSORRT_NUMBER[int(self._engine.get_tensor_dtype(name))]
        return Tensor(name=name, dtype=dtype, shape=shape, direction="in")

    def _is_on_host(self, name: str) -> bool:
        return bool(self._engine.get_tensor_location(name) == trt.TensorLocation.HOST)

    def bind(self, inputs: Mapping[str, Array], places: Places) -> None:
        """It leaves nothing of an earlier launch in the outputs or the context's memory."""
        self._device = device = places.memory.device
        for number, name in enumerate(self._inputs):
            tensor = self._tensor(name, inputs[name].shape)
            array = np.ascontiguousarray(arrays.convert(inputs[name], tensor.dtype))
            if self._is_on_host(name):
                self._addresses[name] = places.memory.on_host(array)
            else:
                self._context.reshape({name: tensor})
                self._addresses[name] = places.of(("input", number, tensor.dtype), array.nbytes)
                device.upload(self._addresses[name], array)
        scratch = places.of("context", self.memory_bytes)
        places.poison(scratch, self.memory_bytes)
        self._context.bind(self._addresses, scratch)
        for number, name in enumerate(self._outputs):
            shape = _sizes(self._own.get_tensor_shape(name))
            if self._is_on_host(name):
                raise CannotRun(f"its output {name!r} is a shape tensor in host memory")
            if min(shape, default=0) < 0:
                self._growing[name] = _Growing(partial(places.of, ("output", number)))
                self._own.set_output_allocator(name, self._growing[name])
                continue
            nbytes = self._tensor(name, shape).nbytes
            self._addresses[name] = places.of(("output", number), nbytes)
            places.poison(self._addresses[name], nbytes)
        self._context.bind(self._addresses, scratch)

    def enqueue(self) -> None:
        self._context.enqueue(self._device.stream)

    def results(self) -> dict[str, Array]:
        """Of the latest launch."""
        self._device.synchronize()
        found = {}
        for name in self._outputs:
            grown = self._growing.get(name)
            shape = grown.shape if grown else _sizes(self._own.get_tensor_shape(name))
            tensor, address = (
                self._tensor(name, shape),
                grown.address if grown else self._addresses[name],
            )
            stored = self._device.download(address, tensor.nbytes)
            found[name] = tensor.elements_in(stored.view(tensor.dtype.storage))
        return found

    def start_profiling(self) -> None:
        """From now on, TensorRT records an event after each layer."""
        self._own.profiler, self._own.enqueue_emits_profile = self._times, False

    def layer_seconds(self) -> list[tuple[str, float]]:
        """Of the latest launch, in order."""
        self._times.each = []
        self._own.report_to_profiler()
        return self._times.each
