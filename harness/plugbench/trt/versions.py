"""All that differs between the Python bindings of TensorRT 8.5, 10 and 11.

Each difference is detected by the presence of a name. Names that some version lacks are reached
through `_loose`, so that every other call in this package is type-checked against all versions.
"""

from collections.abc import Sequence
from typing import Any

import tensorrt as trt

from plugbench.core import dtypes
from plugbench.core.dtypes import DType

TYPES: dict[DType, trt.DataType] = {
    dtypes.BY_TENSORRT_NUMBER[int(type_)]: type_
    for type_ in trt.DataType.__members__.values()
    if int(type_) in dtypes.BY_TENSORRT_NUMBER
}

QUANTIZING = {trt.LayerType.QUANTIZE, trt.LayerType.DEQUANTIZE}
ALLOCATOR: Any = getattr(trt, "IGpuAsyncAllocator", trt.IGpuAllocator)


def _loose(value: object) -> Any:
    return value


def bytes_of(memory: trt.IHostMemory) -> bytes:
    return bytes(_loose(memory))  # no stub shows that it is a buffer


def as_pointer(logger: trt.ILogger) -> Any:
    """For a `void*`, which takes any of the bindings' objects. Newer stubs want a capsule."""
    return logger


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


def allow_precisions(
    config: trt.IBuilderConfig,
    network: trt.INetworkDefinition,
    precisions: set[DType],
    scales: Sequence[float],
) -> None:
    """In a weakly typed network. The scales are its inputs', and then its outputs'."""
    for dtype in precisions:
        config.set_flag(getattr(trt.BuilderFlag, dtype.name.upper()))
    if dtypes.INT8 in precisions:
        inputs = map(network.get_input, range(network.num_inputs))
        ends = (*inputs, *map(network.get_output, range(network.num_outputs)))
        for tensor, scale in zip(ends, scales, strict=True):
            set_range(tensor, 127 * scale)


def set_range(tensor: trt.ITensor, largest: float) -> None:
    _loose(tensor).dynamic_range = (-largest, largest)


def allow_only(config: trt.IBuilderConfig, libraries: Sequence[str]) -> None:
    """Of cuDNN and cuBLAS. A plugin gets the handles of those that are sources of tactics."""
    sources = trt.TacticSource.__members__
    config.set_tactic_sources(
        sum(1 << int(sources[n.upper()]) for n in libraries if n.upper() in sources)
    )


def add_tactic_sources(config: trt.IBuilderConfig, libraries: Sequence[str]) -> None:
    """To TensorRT's own kernels. From 10 that is the default, and 8.5 needs it on Hopper."""
    bits = {name: 1 << int(one) for name, one in trt.TacticSource.__members__.items()}
    foreign = sum(bit for name, bit in bits.items() if name.startswith("CU"))
    wanted = sum(bits.get(name.upper(), 0) for name in libraries)
    config.set_tactic_sources(config.get_tactic_sources() & ~foreign | wanted)


def allow_aliases(config: trt.IBuilderConfig) -> None:
    for name, feature in trt.PreviewFeature.__members__.items():
        if name.startswith("ALIASED_PLUGIN_IO"):
            config.set_preview_feature(feature, True)


def quick_plugin_request() -> list[object]:
    """For its `impl`, where it may also have an `aot_impl`."""
    request = getattr(trt, "QuickPluginCreationRequest", None)
    return [request.PREFER_JIT] if request else []


def add_plugin(
    network: trt.INetworkDefinition,
    inputs: list[trt.ITensor],
    shape_inputs: list[trt.ITensor],
    plugin: Any,
) -> Any:
    if not hasattr(plugin, "tensorrt_version"):
        return network.add_plugin_v3(inputs, shape_inputs, plugin)
    return network.add_plugin_v2(inputs, plugin)


def mark_output(
    network: trt.INetworkDefinition, tensor: trt.ITensor, type_: trt.DataType, *, strong: bool
) -> trt.ITensor:
    """Makes it an output of this type, converted if the plugin declares another."""
    if strong and tensor.dtype != type_:
        tensor = network.add_cast(tensor, type_).get_output(0)
    network.mark_output(tensor)
    if not strong:
        _loose(tensor).dtype = type_
    return tensor


def find_creator(name: str, version: str, namespace: str = "") -> Any:
    registry = _loose(trt.get_plugin_registry())
    find = getattr(registry, "get_creator", None) or registry.get_plugin_creator
    return find(name, version, namespace)


def context_memory_bytes(engine: trt.ICudaEngine) -> int:
    newer = hasattr(engine, "device_memory_size_v2")
    return int(engine.device_memory_size_v2 if newer else _loose(engine).device_memory_size)


def has_sizes_for_shapes() -> bool:
    return hasattr(trt.IExecutionContext, "update_device_memory_size_for_shapes")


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


def give_allocator(runtime: trt.Runtime, allocator: trt.IGpuAllocator) -> None:
    _loose(runtime).gpu_allocator = allocator  # it has no getter, and so is in no stub


def forbid_reformats(config: trt.IBuilderConfig) -> None:
    """At a network's inputs and outputs, where this version can."""
    if hasattr(trt.BuilderFlag, "DIRECT_IO"):
        config.set_flag(_loose(trt.BuilderFlag).DIRECT_IO)
