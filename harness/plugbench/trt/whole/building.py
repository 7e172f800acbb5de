"""Parses a model and builds its engine, as trtexec does."""

from collections.abc import Iterator, Sequence
from typing import Any

import onnx
import tensorrt as trt

from plugbench.core import dtypes
from plugbench.core.errors import BuildError, UsageError
from plugbench.trt import versions
from plugbench.trt.log import Log
from plugbench.trt.whole import stand_in
from plugbench.trt.whole.recipe import ForeignCache, ModelRecipe

_INT8_RANGE, _TIMINGS_A_TACTIC = 4.0, 8
"""Both as in trtexec."""


def build(
    recipe: ModelRecipe, timings: bytes, handles: Sequence[str], builder: trt.Builder, log: Log
) -> tuple[bytes, bytes]:
    """Gives the engine and the timing cache. Raises BuildError and ForeignCache."""
    _require_flags(recipe)
    log.take()
    config = builder.create_builder_config()
    cache = _timing_cache(config, timings, log)
    config.avg_timing_iterations = _TIMINGS_A_TACTIC
    is_strong = recipe.is_strong or not versions.has_weak_typing()
    network = builder.create_network(versions.network_flags(strong=is_strong))
    parser = trt.OnnxParser(network, log)  # it owns the weights until the build is over
    if not parser.parse(_edited(recipe), str(recipe.path)):
        said = [parser.get_error(n).desc() for n in range(parser.num_errors)]
        told = " ".join(" ".join([*said, log.take()]).split()).removesuffix(" (no message)")
        raise BuildError(f"TensorRT's parser says: {told}")
    for tensor in list(_tensors(network)):
        if tensor.name in recipe.marked and not tensor.is_network_output:
            network.mark_output(tensor)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    versions.add_tactic_sources(config, handles)
    versions.allow_aliases(config)
    _set_precisions(config, network, recipe)
    config.add_optimization_profile(_profile(builder, network, recipe))
    if (engine := builder.build_serialized_network(network, config)) is None:
        raise BuildError(f"TensorRT's builder says: {log.take()}")
    return versions.bytes_of(engine), versions.bytes_of(cache.serialize())


def _timing_cache(config: trt.IBuilderConfig, timings: bytes, log: Log) -> trt.ITimingCache:
    """TensorRT may also give an empty one for bytes that it cannot read."""
    empty = versions.bytes_of(config.create_timing_cache(b"").serialize())
    cache: trt.ITimingCache | None = config.create_timing_cache(timings)
    kept = empty if cache is None else versions.bytes_of(cache.serialize())
    is_lost = kept == empty and timings not in (b"", empty)
    if cache is None or is_lost or not config.set_timing_cache(cache, False):
        raise ForeignCache(log.take())
    return cache


def _require_flags(recipe: ModelRecipe) -> None:
    flags = {f"--{one.name}": one.name.upper() for one in recipe.precisions}
    lacked = [flag for flag, name in flags.items() if name not in trt.BuilderFlag.__members__]
    lacked += ["--stronglyTyped"] if recipe.is_strong and not versions.has_strong_typing() else []
    if lacked:
        why = "" if versions.has_weak_typing() else " It takes each type from the model."
        raise UsageError(f"TensorRT {trt.__version__} has no {min(lacked)}.{why} Drop the option.")


def _edited(recipe: ModelRecipe) -> bytes:
    model = onnx.load(recipe.path, format="protobuf", load_external_data=False)
    nodes, gone = model.graph.node, {name for one in recipe.stand_ins for name in one.replaces}
    for position, name in reversed(list(enumerate(recipe.node_names))):
        nodes[position].name = name
        if name in gone:
            del nodes[position]
    for number, one in enumerate(recipe.stand_ins):
        field: dict[str, Any] = {stand_in.FIELD: number}
        nodes.append(
            onnx.helper.make_node(stand_in.NAME, one.inputs, one.outputs, one.name, **field)
        )
    return bytes(model.SerializeToString())


def _tensors(network: trt.INetworkDefinition) -> Iterator[trt.ITensor]:
    for layer in map(network.get_layer, range(network.num_layers)):
        yield from filter(None, map(layer.get_output, range(layer.num_outputs)))


def _set_precisions(
    config: trt.IBuilderConfig, network: trt.INetworkDefinition, recipe: ModelRecipe
) -> None:
    for dtype in recipe.precisions:
        config.set_flag(getattr(trt.BuilderFlag, dtype.name.upper()))
    if not recipe.has_tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    kinds = {network.get_layer(n).type for n in range(network.num_layers)}
    if dtypes.INT8 in recipe.precisions and not kinds & versions.QUANTIZING:
        for tensor in (*map(network.get_input, range(network.num_inputs)), *_tensors(network)):
            versions.set_range(tensor, _INT8_RANGE)


def _profile(
    builder: trt.Builder, network: trt.INetworkDefinition, recipe: ModelRecipe
) -> trt.IOptimizationProfile:
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        name, own = tensor.name, recipe.profiles[tensor.name]
        if tensor.is_shape_tensor and name not in recipe.values:
            raise UsageError(
                f"TensorRT takes the input {name!r} for a shape tensor, and its values are not "
                "known. Make it a constant of the model."
            )
        try:
            if tensor.is_shape_tensor:
                profile.set_shape_input(name, *map(list, recipe.values[name]))
            elif any(tensor.shape[axis] < 0 for axis in range(len(own.opt))):
                profile.set_shape(name, *(trt.Dims(list(shape)) for shape in own))
        except (RuntimeError, ValueError) as error:
            raise UsageError(f"TensorRT refuses the shapes of {name!r}: {error}") from error
    return profile
