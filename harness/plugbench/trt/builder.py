"""Builds the network around a plugin into a serialized engine."""

import ctypes
import functools
from typing import Any, NamedTuple

import numpy as np
import tensorrt as trt

from plugbench.core.errors import BuildError, CannotRun, OpError
from plugbench.trt import bindings, convolutions, creators, versions
from plugbench.trt.creators import Creator
from plugbench.trt.fields import Field
from plugbench.trt.log import Log
from plugbench.trt.network import ABS_LAYER, PLUGIN_LAYER, Network, Port


class FromCreator(NamedTuple):
    """The recipe for a plugin of this creator."""

    creator: Creator
    fields: tuple[Field, ...]

    def create(self) -> Any:
        own, given = self.creator, trt.PluginFieldCollection([*map(_field_of, self.fields)])
        create = self._registered().create_plugin
        match own.object.interface:
            case "IPluginCreator":
                plugin = create(PLUGIN_LAYER, given)
            case "IPluginCreatorV3One":
                plugin = create(PLUGIN_LAYER, given, trt.TensorRTPhase.BUILD)
            case _:
                request = versions.quick_plugin_request()
                plugin = create(own.name, own.namespace, given, trt.TensorRTPhase.BUILD, *request)
        if own.is_python:  # in 10.3, a plugin that Python frees is freed twice
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(plugin))
        return plugin

    def _registered(self) -> Any:
        """The bindings' object for it. Loading an engine looks for it in the registry too."""
        own = self.creator
        if not versions.find_creator(own.name, own.version, own.namespace):
            registry = creators.registry_of(bindings.library_behind(trt))
            registry.registerCreator(own.address, own.namespace.encode())
        return versions.find_creator(own.name, own.version, own.namespace)


def _field_of(field: Field) -> trt.PluginField:
    return trt.PluginField(field.name, _elements(field), trt.PluginFieldType(field.type))


@functools.cache
def _elements(field: Field) -> memoryview:
    """The bindings count these, and only point to them. They take no bf16 or fp8 from numpy."""
    size = max(len(field.data) // max(field.length, 1), 1)
    element = f"u{size}" if size in (1, 2, 4, 8) else f"V{size}"
    return np.frombuffer(field.data + bytes(size), element, len(field.data) // size).data


class _Draft(NamedTuple):
    """A network whose outputs are not marked yet."""

    parts: list[Any]
    """Plugins and weights must outlive the network, and a tuple frees its first item last."""
    network: trt.INetworkDefinition
    ends: list[Any]
    is_strong: bool


class Builder:
    def __init__(self, native: ctypes.CDLL, log: Log) -> None:
        self._native, self._log = native, log
        try:
            self.tensorrt = trt.Builder(log)
        except TypeError as error:  # pybind11's way to say that TensorRT returned null
            raise CannotRun(
                f"TensorRT {trt.__version__} cannot start a builder. Its libraries must all be of "
                f"that version, and for a CUDA that the driver runs. It says: {log.take()}"
            ) from error
        # Shared, so that every op gets the same reformat kernels and their times compare.
        self._timings = self.tensorrt.create_builder_config().create_timing_cache(b"")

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

        config = self.tensorrt.create_builder_config()
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # for the layers' types
        versions.allow_only(config, wanted.handles)  # on Hopper, 8.5 fails with all its sources
        if wanted.has_aliases:
            versions.allow_aliases(config)
        config.set_timing_cache(self._timings, False)
        self._add_profile(config, wanted)
        if is_exact:
            versions.forbid_reformats(config)
        if not draft.is_strong:
            scales = [port.scale or 1 for port in (*wanted.inputs, *wanted.outputs)]
            versions.allow_precisions(config, draft.network, wanted.precisions, scales)
        self._native.pb_set_building(True)
        try:
            return bytes(self._made(self.tensorrt.build_serialized_network(draft.network, config)))
        finally:
            self._native.pb_set_building(False)

    def _draft(self, wanted: Network) -> _Draft:
        self._log.take()
        prefers_strong = wanted.typing in ("strong", "pinned") and versions.has_strong_typing()
        strong = prefers_strong or not versions.has_weak_typing()
        network = self._made(self.tensorrt.create_network(versions.network_flags(strong=strong)))
        ends, plugins = [self._add_input(network, port) for port in wanted.inputs], []
        values = [np.array(one, np.int64) for one in wanted.shape_inputs]
        shapes = [
            network.add_constant(trt.Dims([v.size]), trt.Weights(v)).get_output(0) for v in values
        ]
        if wanted.in_block:
            ends = [convolutions.add_start(network, *ends)]
        for number in range(wanted.layers):
            if wanted.plugin is None:
                ends = [convolutions.add_relu(network, *ends)]
                continue
            if (plugin := wanted.plugin.create()) is None:
                raise OpError(f"createPlugin returned null. TensorRT says: {self._log.take()}")
            layer = self._made(versions.add_plugin(network, ends, shapes, plugin))
            layer.name = f"{PLUGIN_LAYER} {number + 1}" if wanted.layers > 1 else PLUGIN_LAYER
            plugins.append(plugin)
            ends = [self._made(layer.get_output(i)) for i in range(layer.num_outputs)]
        if wanted.in_block:
            ends = [convolutions.add_end(network, *ends)]
        return _Draft([plugins, values], network, ends, strong)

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
        profile = self.tensorrt.create_optimization_profile()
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
