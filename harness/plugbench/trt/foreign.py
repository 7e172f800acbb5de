"""Builds a user's plugin into an engine that gives it just the types and formats asked for."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import tensorrt as trt

from plugbench.dtypes import BF16, FP16, INT8, DType
from plugbench.errors import BuildError, CannotRun, VariantError
from plugbench.plan import Array, Tensor
from plugbench.trt import versions
from plugbench.trt.building import PLUGIN_LAYER
from plugbench.trt.engines import Engine
from plugbench.trt.log import Log

_KEPT_ENGINES = 4
"""A case is launched behind fences before it is verified."""


@functools.cache
def _tools(native: ctypes.CDLL) -> tuple[Log, trt.Builder, trt.Runtime, trt.ITimingCache]:
    log = Log(native)
    try:
        builder, runtime = trt.Builder(log), trt.Runtime(log)
    except TypeError as error:  # pybind11's way to say that TensorRT returned null
        raise CannotRun(
            f"TensorRT {trt.__version__} cannot start a builder: {log.take()}"
        ) from error
    return log, builder, runtime, builder.create_builder_config().create_timing_cache(b"")


def create_plugin(creator: Any, fields: Sequence[tuple[str, Array, int, int]]) -> Any:
    """The fields' arrays must outlive it."""
    given = []
    for name, data, number, length in fields:
        # The bindings count the buffer's elements, and take no bf16 or fp8 from numpy.
        raw = data.view(f"u{data.itemsize}")[:length]
        given.append(trt.PluginField(name, raw.data, trt.PluginFieldType(number)))
    phase = () if hasattr(creator, "deserialize_plugin") else (trt.TensorRTPhase.BUILD,)
    plugin = creator.create_plugin(PLUGIN_LAYER, trt.PluginFieldCollection(given), *phase)
    if plugin is None:
        raise VariantError("createPlugin returned null")
    return plugin


class ForeignBuilder:
    _built: dict[object, bytes] = {}  # noqa: RUF012

    def __init__(
        self,
        native: ctypes.CDLL,
        creator: Any,
        fields: Sequence[tuple[str, Array, int, int]],
        types: Sequence[DType],
    ) -> None:
        """`types` is in the order of TensorRT's numbers."""
        self._log, self._builder, self._runtime, self._timings = _tools(native)
        self._creator, self._fields, self._types = creator, fields, types
        self.is_before_10 = not versions.has_strong_typing()
        names = creator.name, creator.plugin_version, creator.plugin_namespace
        self._plugin_key = names, tuple((name, data.tobytes()) for name, data, *_ in fields)
        """Tells it from the other plugins that one process may check."""

    def _network(self, inputs: Sequence[Tensor]) -> tuple[Any, Any, Any]:
        """With its plugin's layer, and the plugin, which must outlive the build."""
        self._log.take()
        flags = versions.network_flags(strong=not versions.has_weak_typing())
        network, added = self._made(self._builder.create_network(flags)), []
        for tensor in inputs:
            least, _, most = tensor.profile or (tensor.shape,) * 3
            dims = trt.Dims([n if n == m else -1 for n, m in zip(least, most, strict=True)])
            added.append(self._made(network.add_input(tensor.name, self._type(tensor), dims)))
            added[-1].allowed_formats = 1 << tensor.format
        plugin = create_plugin(self._creator, self._fields)
        is_v2 = hasattr(self._creator, "deserialize_plugin")
        layer = self._made(
            network.add_plugin_v2(added, plugin)
            if is_v2
            else network.add_plugin_v3(added, [], plugin)
        )
        layer.name = PLUGIN_LAYER
        return network, layer, plugin

    def _type(self, tensor: Tensor) -> trt.DataType:
        if tensor.dtype not in self._types[: 6 if self.is_before_10 else None]:
            raise BuildError(f"TensorRT {trt.__version__} has no type for {tensor}")
        return trt.DataType(self._types.index(tensor.dtype))

    def declared(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], str]:
        """The outputs, and the name of the plugin's interface."""
        _network, layer, plugin = self._network(inputs)
        outputs = []
        for number in range(layer.num_outputs):
            output = layer.get_output(number)
            shape = tuple(output.shape) if output.shape.__len__() >= 0 else (-1,)
            if min(shape, default=0) < 0 or int(output.dtype) >= len(self._types):
                raise CannotRun(f"output {number} has no known shape and type. {self._log.take()}")
            dtype = self._types[int(output.dtype)]
            outputs.append(
                Tensor(name=f"output{number}", dtype=dtype, shape=shape, direction="out")
            )
        return outputs, versions.interface_of(plugin)

    def build(self, tensors: Sequence[Tensor], input_count: int) -> bytes:
        """Raises BuildError, also if the plugin would get other types or formats."""
        key = self._plugin_key, *tensors
        if key not in self._built:
            serialized = self._build(tensors, input_count)
            if reformats := self.load(serialized).reformats:
                raise BuildError(f"the builder added {', '.join(reformats)}")
            for old in list(self._built)[: -_KEPT_ENGINES + 1]:
                del self._built[old]
            self._built[key] = serialized
        return self._built[key]

    def _build(self, tensors: Sequence[Tensor], input_count: int) -> bytes:
        inputs, outputs = tensors[:input_count], tensors[input_count:]
        network, layer, _plugin = self._network(inputs)
        is_weak, ends = versions.has_weak_typing(), []
        for number, tensor in enumerate(outputs):
            output = layer.get_output(number)
            network.mark_output(output)
            if is_weak:
                output.dtype = self._type(tensor)
            elif output.dtype != self._type(tensor):
                raise BuildError(f"a strongly typed network cannot have {tensor}")
            output.name, output.allowed_formats = tensor.name, 1 << tensor.format
            ends.append(output)

        config, used = self._builder.create_builder_config(), {t.dtype for t in tensors}
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # for the layers' types
        config.set_tactic_sources(0)  # no cuBLAS or cuDNN; on Hopper, 8.5 needs this
        config.set_timing_cache(self._timings, False)
        versions.forbid_reformats(config)
        if is_weak and used & {FP16, BF16}:
            versions.allow_16_bits(config, bf16=BF16 in used)
        if is_weak and INT8 in used:
            versions.allow_int8(config, [*map(network.get_input, range(input_count)), *ends])
        if open_ := [
            (t.name, t.profile) for t in inputs if t.profile and t.profile.least != t.profile.most
        ]:
            profile = self._builder.create_optimization_profile()
            for name, shapes in open_:
                profile.set_shape(name, *(trt.Dims(list(shape)) for shape in shapes))
            config.add_optimization_profile(profile)
        return bytes(self._made(self._builder.build_serialized_network(network, config)))

    def load(self, serialized: bytes) -> Engine:
        engine: trt.ICudaEngine | None = self._runtime.deserialize_cuda_engine(serialized)
        if engine is None:
            raise VariantError(f"TensorRT could not load the engine: {self._log.take()}")
        return Engine(engine, self._log)

    def _made(self, value: Any) -> Any:
        if value is None:
            raise BuildError(f"TensorRT could not build the engine: {self._log.take()}")
        return value
