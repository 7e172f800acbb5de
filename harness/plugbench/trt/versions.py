"""All that differs between the Python bindings of TensorRT 8.5, 10 and 11.

Each difference is detected by the presence of a name. Names that some version lacks are reached
through `_loose`, so that every other call in this package is type-checked against all versions.
"""

from typing import Any

import tensorrt as trt

from plugbench import dtypes
from plugbench.dtypes import DType

_TYPE_NAMES = {
    dtypes.FP16: "HALF",
    dtypes.BF16: "BF16",
    dtypes.FP32: "FLOAT",
    dtypes.FP8: "FP8",
    dtypes.INT8: "INT8",
    dtypes.INT32: "INT32",
    dtypes.INT64: "INT64",
}

TYPES: dict[DType, trt.DataType] = {
    dtype: getattr(trt.DataType, name)
    for dtype, name in _TYPE_NAMES.items()
    if hasattr(trt.DataType, name)
}


def _loose(value: object) -> Any:
    return value


def has_python_plugins() -> bool:
    return hasattr(trt, "IPluginV3")


def has_weak_typing() -> bool:
    return hasattr(trt.BuilderFlag, "FP16")


def has_strong_typing() -> bool:
    return hasattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED")


def network_flags(*, strong: bool) -> int:
    flags = _loose(trt.NetworkDefinitionCreationFlag)
    if strong:
        return 1 << int(flags.STRONGLY_TYPED)
    # Explicit batch came to be the only kind together with strong typing.
    return 0 if has_strong_typing() else 1 << int(flags.EXPLICIT_BATCH)


def allow_16_bits(config: trt.IBuilderConfig, *, bf16: bool) -> None:
    """In a weakly typed network."""
    config.set_flag(_loose(trt.BuilderFlag).FP16)
    if bf16:
        config.set_flag(_loose(trt.BuilderFlag).BF16)


def mark_output(
    network: trt.INetworkDefinition, tensor: trt.ITensor, dtype: DType, *, strong: bool
) -> trt.ITensor:
    """Makes it an output of this type, converted if the plugin declares another."""
    if strong and tensor.dtype != TYPES[dtype]:
        tensor = network.add_cast(tensor, TYPES[dtype]).get_output(0)
    network.mark_output(tensor)
    if not strong:
        _loose(tensor).dtype = TYPES[dtype]
    return tensor


def find_creator(name: str, version: str) -> Any:
    registry = _loose(trt.get_plugin_registry())
    find = getattr(registry, "get_creator", None) or registry.get_plugin_creator
    return find(name, version, "")


def context_memory_bytes(engine: trt.ICudaEngine) -> int:
    newer = hasattr(engine, "device_memory_size_v2")
    return int(engine.device_memory_size_v2 if newer else _loose(engine).device_memory_size)


def has_sizes_for_shapes() -> bool:
    return hasattr(trt.IExecutionContext, "update_device_memory_size_for_shapes")


def memory_bytes_for_shapes(context: trt.IExecutionContext) -> int:
    return int(context.update_device_memory_size_for_shapes())


def context_without_memory(engine: trt.ICudaEngine) -> trt.IExecutionContext | None:
    context: trt.IExecutionContext | None
    if hasattr(trt, "ExecutionContextAllocationStrategy"):
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = engine.create_execution_context(strategy)
    else:
        context = _loose(engine).create_execution_context_without_device_memory()
    return context


def give_memory(context: trt.IExecutionContext, address: int, nbytes: int) -> None:
    # Asking an object for `device_memory`, which has no getter, is an error.
    if hasattr(trt.IExecutionContext, "set_device_memory"):
        context.set_device_memory(address, nbytes)
    else:
        _loose(context).device_memory = address


def forbid_reformats(config: trt.IBuilderConfig) -> None:
    """At a network's inputs and outputs, where this version can."""
    if hasattr(trt.BuilderFlag, "DIRECT_IO"):
        config.set_flag(_loose(trt.BuilderFlag).DIRECT_IO)


def allow_int8(config: trt.IBuilderConfig, tensors: list[trt.ITensor]) -> None:
    """In a weakly typed network, with a scale of 1."""
    config.set_flag(_loose(trt.BuilderFlag).INT8)
    for tensor in tensors:
        _loose(tensor).dynamic_range = (-127, 127)


def interface_of(plugin: Any) -> str:
    if not hasattr(plugin, "tensorrt_version"):
        return "IPluginV3"
    names = ("IPluginV2", "IPluginV2Ext", "IPluginV2IOExt", "IPluginV2DynamicExt")
    return names[min(int(plugin.tensorrt_version) >> 24 & 0x3F, 3)]
