"""Builds the network around a plugin into a serialized engine."""

import ctypes
from typing import Any

import numpy as np
import tensorrt as trt

from plugbench import dtypes
from plugbench.errors import BuildError, CannotRun
from plugbench.trt import adapter, versions
from plugbench.trt.log import Log
from plugbench.trt.network import Network, Port

PLUGIN_LAYER = "plugbench plugin"
ABS_LAYER = "plugbench abs"


class Builder:
    def __init__(self, native: ctypes.CDLL, log: Log, *, python_plugin: bool) -> None:
        self._native, self._log, self._is_python = native, log, python_plugin
        if python_plugin and versions.has_python_plugins():
            from plugbench.trt.python_plugin import registered

            registered(native)
        elif python_plugin:
            raise CannotRun(
                f"TensorRT {trt.__version__} has no Python plugins, and plugbench was built "
                f"without its headers. {adapter.HOW_TO_GET}"
            )
        try:
            self._builder = trt.Builder(log)
        except TypeError as error:  # pybind11's way to say that TensorRT returned null
            raise CannotRun(
                f"TensorRT {trt.__version__} cannot start a builder. Its libraries must all be of "
                f"that version, and for a CUDA that the driver runs. It says: {log.take()}"
            ) from error
        # Shared, so that every variant gets the same reformat kernels and their times compare.
        self._timings = self._builder.create_builder_config().create_timing_cache(b"")

    def build(self, wanted: Network) -> bytes:
        """Raises BuildError."""
        self._log.take()
        strong = wanted.typing != "weak" and versions.has_strong_typing()
        network = self._made(self._builder.create_network(versions.network_flags(strong=strong)))
        profile = self._builder.create_optimization_profile()
        inputs = [self._add_input(network, profile, port) for port in wanted.inputs]
        plugins = []
        for number in range(wanted.layers):
            layer, plugin = self._add_plugin(network, inputs, wanted)
            layer.name = PLUGIN_LAYER + f" {number + 1}" * (wanted.layers > 1)
            plugins.append(plugin)
            inputs = [self._made(layer.get_output(i)) for i in range(len(wanted.outputs))]
        for made, port in zip(inputs, wanted.outputs, strict=True):
            output = versions.mark_output(network, made, port.dtype, strong=strong)
            output.name, output.allowed_formats = port.name, 1 << port.format

        config = self._builder.create_builder_config()
        if any(port.profile and port.profile.least != port.profile.most for port in wanted.inputs):
            config.add_optimization_profile(profile)
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # for the layers' types
        config.set_tactic_sources(0)  # no layer here needs cuBLAS or cuDNN
        config.set_timing_cache(self._timings, False)
        if not strong and (wanted.fp16_flag or wanted.pins):
            has_bf16 = any(port.dtype == dtypes.BF16 for port in wanted.inputs)
            versions.allow_16_bits(config, bf16=has_bf16)
        self._native.pb_set_building(True)
        try:
            return bytes(self._made(self._builder.build_serialized_network(network, config)))
        finally:
            self._native.pb_set_building(False)

    def _add_input(
        self, network: trt.INetworkDefinition, profile: trt.IOptimizationProfile, port: Port
    ) -> trt.ITensor:
        assert port.profile
        least, usual, most = port.profile
        dims = trt.Dims([low if low == high else -1 for low, high in zip(least, most, strict=True)])
        tensor: trt.ITensor = self._made(
            network.add_input(port.name, versions.TYPES[port.dtype], dims)
        )
        tensor.allowed_formats = 1 << port.format
        if least != most:
            try:
                profile.set_shape(port.name, *(trt.Dims(list(s)) for s in (least, usual, most)))
            except (RuntimeError, ValueError) as error:
                raise BuildError(
                    f"TensorRT refuses the profile of '{port.name}': {error}"
                ) from error
        if not port.through_abs:
            return tensor
        layer = network.add_unary(tensor, trt.UnaryOperation.ABS)
        layer.name = f"{ABS_LAYER} {port.name}"
        return layer.get_output(0)

    def _add_plugin(
        self, network: trt.INetworkDefinition, inputs: list[trt.ITensor], wanted: Network
    ) -> tuple[trt.ILayer, object]:
        """Also gives the plugin, which must outlive the build."""
        if self._is_python:
            from plugbench.trt.python_plugin import Plugin

            own = Plugin(self._native, wanted.variant, wanted.pins)
            return self._made(network.add_plugin_v3(inputs, [], own)), own
        fields = _fields(wanted)  # the collection does not keep their data alive
        creator = versions.find_creator(adapter.NAME, adapter.VERSION)
        plugin = self._made(creator.create_plugin(PLUGIN_LAYER, trt.PluginFieldCollection(fields)))
        return self._made(network.add_plugin_v2(inputs, plugin)), plugin

    def _made(self, value: Any) -> Any:
        if value is None:
            raise BuildError(f"TensorRT could not build the engine: {self._log.take()}")
        return value


def _fields(wanted: Network) -> list[trt.PluginField]:
    name = np.frombuffer(wanted.variant.encode(), np.uint8)
    fields = [trt.PluginField("variant", name.data, trt.PluginFieldType.CHAR)]
    if wanted.pins:
        pairs = [(dtypes.ALL.index(pin.dtype), pin.format) for pin in wanted.pins]
        pins = np.array(pairs, np.int32).ravel()
        fields.append(trt.PluginField("pins", pins.data, trt.PluginFieldType.INT32))
    return fields
