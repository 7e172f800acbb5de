"""Loaded engines, kept for the next case, and their execution contexts."""

import ctypes
import functools
import json
from collections.abc import Iterator, Mapping

import tensorrt as trt

from plugbench.core.errors import BuildError, CannotRun, OpError
from plugbench.core.plan import Tensor
from plugbench.core.setups import Setup
from plugbench.trt import versions
from plugbench.trt.builder import Builder
from plugbench.trt.log import Log
from plugbench.trt.network import Network, is_reformat

KEPT_ENGINES = 32
"""More than a family needs to go through its variants at one shape after another."""


class Context:
    """Has no memory of its own."""

    def __init__(self, context: trt.IExecutionContext, memory_bytes: int, log: Log) -> None:
        self._context, self._memory_bytes, self._log = context, memory_bytes, log

    def reshape(self, inputs: Mapping[str, Tensor]) -> None:
        for name, tensor in inputs.items():
            if not self._context.set_input_shape(name, trt.Dims(list(tensor.shape))):
                raise BuildError(f"TensorRT refuses the shape of {tensor}: {self._log.take()}")

    def fit_memory(self) -> int:
        """Asks from now on for no more than the present shapes need, if TensorRT can tell."""
        if versions.has_sizes_for_shapes():
            self._memory_bytes = int(self._context.update_device_memory_size_for_shapes())
        return self._memory_bytes

    def bind(self, addresses: Mapping[str, int], memory: int) -> None:
        versions.give_memory(self._context, memory, self._memory_bytes)
        for name, address in addresses.items():
            if not self._context.set_tensor_address(name, address):
                raise BuildError(f"TensorRT refuses the address of '{name}': {self._log.take()}")

    def enqueue(self, stream: int) -> None:
        if not self._context.execute_async_v3(stream):
            raise OpError(f"TensorRT could not run the engine: {self._log.take()}")

    def close(self) -> None:
        del self._context


class Engine:
    def __init__(self, engine: trt.ICudaEngine, runtime: trt.Runtime, log: Log) -> None:
        self._engine, self._runtime, self._log = engine, runtime, log  # freed in this order
        self.memory_bytes = versions.context_memory_bytes(engine)
        """What a context needs for the largest shapes of its profile."""
        self.reformats = tuple(self._added_layers())

    def _added_layers(self) -> Iterator[str]:
        inspector = self._engine.create_engine_inspector()
        for index in range(self._engine.num_layers):
            text = inspector.get_layer_information(index, trt.LayerInformationFormat.JSON)
            if is_reformat(layer := json.loads(text)):
                yield layer["Name"]

    def context(self, inputs: Mapping[str, Tensor]) -> Context:
        self._log.take()
        context = versions.context_without_memory(self._engine)
        if context is None:
            raise OpError(f"TensorRT could not create a context: {self._log.take()}")
        made = Context(context, self.memory_bytes, self._log)
        made.reshape(inputs)
        return made


class Engines:
    """One a process; plugbench.trt.loading makes it."""

    def __init__(self, native: ctypes.CDLL) -> None:
        self.version: str = trt.__version__
        self.sizes_each_shape = versions.has_sizes_for_shapes()
        self.log = Log(native)
        self.builder = Builder(native, self.log)
        self.runtime = trt.Runtime(self.log)
        self._built = functools.lru_cache(KEPT_ENGINES)(self._build)
        self.loaded = functools.lru_cache(KEPT_ENGINES)(self._build_and_load)
        """The engine of a network, ready to run, and built if it is not at hand."""

    def add_nvidias_plugins(self) -> None:
        """To the registry, as trtexec does."""
        trt.init_libnvinfer_plugins(versions.as_pointer(self.log), "")

    def _build(self, network: Network) -> bytes | str:
        try:
            return self.builder.build(network)
        except BuildError as error:
            return str(error)

    def serialized(self, network: Network) -> bytes:
        """Built if it is not at hand. Raises BuildError, which is kept too."""
        if isinstance(built := self._built(network), str):
            raise BuildError(built)
        return built

    def require_typing(self, setup: Setup) -> None:
        if setup.typing == "weak" and not versions.has_weak_typing():
            raise CannotRun(f"TensorRT {self.version} has no weakly typed networks.")
        if setup.typing == "strong" and not versions.has_strong_typing():
            raise CannotRun(f"TensorRT {self.version} has no strongly typed networks.")

    def _build_and_load(self, network: Network) -> Engine:
        return self.load(self.builder.build(network))

    def load(self, serialized: bytes, allocator: trt.IGpuAllocator | None = None) -> Engine:
        self.log.take()
        runtime = self.runtime
        if allocator:
            runtime = trt.Runtime(self.log)
            versions.give_allocator(runtime, allocator)
        engine: trt.ICudaEngine | None = runtime.deserialize_cuda_engine(serialized)
        if engine is None:
            raise OpError(f"TensorRT could not load the engine: {self.log.take()}")
        return Engine(engine, runtime, self.log)
