"""Builds the network around a plugin into a serialized engine."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
import tensorrt as trt

from plugbench.core import dtypes
from plugbench.core.errors import BuildError, CannotRun, OpError
from plugbench.core.plan import Tensor
from plugbench.trt import versions
from plugbench.trt.creators import Creator
from plugbench.trt.fields import Field
from plugbench.trt.log import Log
from plugbench.trt.network import Network, Port

PLUGIN_LAYER = "plugbench plugin"
ABS_LAYER = "plugbench abs"


class FromCreator(NamedTuple):
    """The recipe for a plugin whose creator is in the bindings' registry."""

    creator: Creator
    fields: tuple[Field, ...]

    def create(self) -> Any:
        given = []
        for field in self.fields:
            # The bindings count the buffer's elements, and take no bf16 or fp8 from numpy.
            raw = np.frombuffer(field.data, f"u{field.itemsize}", field.length)
            given.append(trt.PluginField(field.name, raw.data, trt.PluginFieldType(field.type)))
        phase = () if self.creator.interface == "V2" else (trt.TensorRTPhase.BUILD,)
        collection = trt.PluginFieldCollection(given)
        return self.creator.handle.create_plugin(PLUGIN_LAYER, collection, *phase)


class _Draft(NamedTuple):
    """A network whose outputs are not marked yet."""

    plugins: list[Any]
    """They must outlive the network, and a tuple frees its first item last."""
    network: trt.INetworkDefinition
    ends: list[Any]
    is_strong: bool


class Builder:
    def __init__(self, native: ctypes.CDLL, log: Log) -> None:
        self._native, self._log = native, log
        try:
            self._builder = trt.Builder(log)
        except TypeError as error:  # pybind11's way to say that TensorRT returned null
            raise CannotRun(
                f"TensorRT {trt.__version__} cannot start a builder. Its libraries must all be of "
                f"that version, and for a CUDA that the driver runs. It says: {log.take()}"
            ) from error
        # Shared, so that every op gets the same reformat kernels and their times compare.
        self._timings = self._builder.create_builder_config().create_timing_cache(b"")

    def declared(self, wanted: Network) -> tuple[list[Tensor], str]:
        """The outputs that the plugin declares, and the name of its interface. Nothing is built."""
        draft, outputs = self._draft(wanted), []
        for number, end in enumerate(draft.ends):
            shape = tuple(end.shape) if end.shape.__len__() >= 0 else (-1,)
            dtype = dtypes.BY_TENSORRT_NUMBER.get(int(end.dtype))
            if min(shape, default=0) < 0 or not dtype:
                raise CannotRun(f"output {number} has no known shape and type. {self._log.take()}")
            name = f"output{number}"
            outputs.append(Tensor(name=name, dtype=dtype, shape=shape, direction="out"))
        return outputs, versions.interface_of(draft.plugins[0])

    def build(self, wanted: Network) -> bytes:
        """Raises BuildError."""
        draft, is_exact = self._draft(wanted), wanted.typing == "exact"
        for end, port in zip(draft.ends, wanted.outputs, strict=True):
            if is_exact and draft.is_strong and end.dtype != _type_of(port):
                raise BuildError(
                    f"a strongly typed network cannot make '{port.name}' {port.dtype.name}"
                )
            output = versions.mark_output(
                draft.network, end, _type_of(port), strong=draft.is_strong
            )
            output.name, output.allowed_formats = port.name, 1 << port.format

        config = self._builder.create_builder_config()
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # for the layers' types
        config.set_tactic_sources(0)  # no cuBLAS or cuDNN; on Hopper, 8.5 needs this
        config.set_timing_cache(self._timings, False)
        self._add_profile(config, wanted)
        if is_exact:
            versions.forbid_reformats(config)
        if not draft.is_strong:
            versions.allow_precisions(config, draft.network, wanted.precisions)
        self._native.pb_set_building(True)
        try:
            return bytes(self._made(self._builder.build_serialized_network(draft.network, config)))
        finally:
            self._native.pb_set_building(False)

    def _draft(self, wanted: Network) -> _Draft:
        self._log.take()
        prefers_strong = wanted.typing in ("strong", "pinned") and versions.has_strong_typing()
        strong = prefers_strong or not versions.has_weak_typing()
        network = self._made(self._builder.create_network(versions.network_flags(strong=strong)))
        ends, plugins = [self._add_input(network, port) for port in wanted.inputs], []
        for number in range(wanted.layers):
            if (plugin := wanted.plugin.create()) is None:
                raise OpError(f"createPlugin returned null. TensorRT says: {self._log.take()}")
            layer = self._made(versions.add_plugin(network, ends, plugin))
            layer.name = PLUGIN_LAYER + f" {number + 1}" * (wanted.layers > 1)
            plugins.append(plugin)
            ends = [self._made(layer.get_output(i)) for i in range(layer.num_outputs)]
        return _Draft(plugins, network, ends, strong)

    def _add_input(self, network: trt.INetworkDefinition, port: Port) -> trt.ITensor:
        assert port.profile
        bounds = zip(port.profile.min, port.profile.max, strict=True)
        dims = trt.Dims([low if low == high else -1 for low, high in bounds])
        tensor: trt.ITensor = self._made(network.add_input(port.name, _type_of(port), dims))
        tensor.allowed_formats = 1 << port.format
        if not port.through_abs:
            return tensor
        layer = network.add_unary(tensor, trt.UnaryOperation.ABS)
        layer.name = f"{ABS_LAYER} {port.name}"
        return layer.get_output(0)

    def _add_profile(self, config: trt.IBuilderConfig, wanted: Network) -> None:
        """For the inputs whose shapes are open, if there are any."""
        open_ = {
            p.name: p.profile for p in wanted.inputs if p.profile and p.profile.min != p.profile.max
        }
        if not open_:
            return
        profile = self._builder.create_optimization_profile()
        for name, shapes in open_.items():
            try:
                profile.set_shape(name, *(trt.Dims(list(shape)) for shape in shapes))
            except (RuntimeError, ValueError) as error:
                raise BuildError(f"TensorRT refuses the profile of '{name}': {error}") from error
        config.add_optimization_profile(profile)

    def _made(self, value: Any) -> Any:
        if value is None:
            raise BuildError(f"TensorRT could not build the engine: {self._log.take()}")
        return value


def _type_of(port: Port) -> trt.DataType:
    if port.dtype not in versions.TYPES:
        raise BuildError(f"TensorRT {trt.__version__} has no {port.dtype.name} for '{port.name}'")
    return versions.TYPES[port.dtype]
