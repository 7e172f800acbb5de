"""From a model's plan to the inputs of its engine, and to what that is built from."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.onnx_file import escaped
from plugbench.core.plan import Array, Profile
from plugbench.graphs.flow import Flow
from plugbench.models import dimensions, trtexec_shapes
from plugbench.models.dimensions import Assignment
from plugbench.models.original.recorded import Original
from plugbench.models.planning import ModelPlan
from plugbench.models.running import model_inputs
from plugbench.spec import shapes
from plugbench.trt.whole.recipe import ModelRecipe
from plugbench.whole.in_worker import Arrays
from plugbench.whole.options import EngineOptions

_MOST_SHAPE_VALUES = 8


class Setting(NamedTuple):
    """What all engines of one run share."""

    inputs: Arrays
    sizes: Assignment
    recipe: ModelRecipe
    """NEW's."""


def setting_of(plan: ModelPlan, asked: EngineOptions, fixed: Assignment) -> Setting:
    """`fixed` are the sizes that another model of the run does not leave open."""
    if asked.precisions and plan.asked.strongly_typed:
        raise UsageError(
            f"--{min(one.name for one in asked.precisions)} does not go with --stronglyTyped, "
            "which takes each type from the model. Drop one of them."
        )
    graph, model = plan.flow.graph, plan.asked
    try:
        drawn = model_inputs.of(plan, fixed)
    except CannotRun as error:
        raise UsageError(f"{model.model.name} cannot be run: {error}. Give --optShapes.") from error
    _require_fixed(plan, fixed, drawn.sizes)
    inputs = {
        name: drawn.arrays.get(name, _unread(plan, name, drawn.sizes)) for name in graph.inputs
    }
    given = trtexec_shapes.read(
        (model.min_shapes, model.opt_shapes, model.max_shapes), graph.inputs
    )
    profiles, values = {}, {}
    for name, array in inputs.items():
        if array.dtype.kind == "i" and array.ndim < 2 and array.size <= _MOST_SHAPE_VALUES:
            values[name] = Profile(*[tuple(array.ravel().tolist())] * 3)
        if name in plan.probes.dimensions.shape_tensors:
            values[name] = given.pop(name)
        profiles[name] = given.get(name) or _implied(plan, name, array.shape, drawn.sizes)
        _require_within(name, array.shape, profiles[name])
    recipe = ModelRecipe(
        path=model.model.absolute(),
        node_names=node_names(plan.flow),
        profiles=profiles,
        values=values,
        precisions=asked.precisions,
        is_strong=model.strongly_typed,
        has_tf32=not asked.no_tf32,
    )
    return Setting(inputs, drawn.sizes, recipe)


def _require_fixed(plan: ModelPlan, fixed: Assignment, sizes: Assignment) -> None:
    of_model = plan.probes.dimensions
    for name, size in fixed.items():
        is_stated = name in of_model.profile or name in of_model.lists
        own = plan.probes.usual[name] if is_stated else sizes[name]
        if own != size:
            raise UsageError(
                f"The other model takes only {size} for the size {name}, and here it is {own}. "
                f"Give shapes or a sample with {size}."
            )


def _unread(plan: ModelPlan, name: str, sizes: Assignment) -> Array:
    """An engine needs an input that no node reads all the same."""
    dims = plan.probes.dimensions.shapes.get(name, ())
    return np.zeros([dimensions.evaluated(dim, sizes) or 1 for dim in dims], np.float32)


def _implied(plan: ModelPlan, name: str, shape: tuple[int, ...], sizes: Assignment) -> Profile:
    """An input that is given no shapes follows those that it shares a size with."""
    of_model = plan.probes.dimensions
    dims = of_model.shapes.get(name) or [None] * len(shape)

    def at(place: int) -> tuple[int, ...]:
        own = of_model.with_tied(
            {**sizes, **{n: three[place] for n, three in of_model.profile.items()}}
        )
        each = (dimensions.evaluated(dim, own) for dim in dims)
        return tuple(n if size is None else size for size, n in zip(each, shape, strict=True))

    return Profile(at(0), shape, at(2)) if of_model.profile else Profile(shape, shape, shape)


def _require_within(name: str, shape: tuple[int, ...], profile: Profile) -> None:
    if any(
        not low <= n <= high for n, low, high in zip(shape, profile.min, profile.max, strict=True)
    ):
        low, own, high = map(shapes.text_of, (profile.min, shape, profile.max))
        raise UsageError(
            f"The input {name!r} is {own}, and the engine is to take {low} to {high}. Give shapes "
            "that hold it."
        )


def node_names(flow: Flow) -> list[str]:
    """Of the top graph's nodes, as plugbench calls them. A Constant or a call keeps its own."""
    found: dict[str, None] = {}
    for number, proto in enumerate(flow.graph.file.model.graph.node):
        maker = flow.makers.get(escaped(next(filter(None, proto.output), "")))
        is_itself = maker and maker.op_type == escaped(proto.op_type)
        own = escaped(proto.name) or f"{escaped(proto.op_type)}_{number}"
        name = maker.name if maker and is_itself else own
        found[name if name not in found else f"{escaped(proto.op_type)}#{number}"] = None
    return list(found)


def for_other(recipe: ModelRecipe, other: Original) -> ModelRecipe:
    def renamed(each: Mapping[str, Profile]) -> dict[str, Profile]:
        return {other.inputs[name]: own for name, own in each.items() if name in other.inputs}

    return replace(
        recipe,
        path=other.flow.graph.file.path,
        node_names=node_names(other.flow),
        profiles=renamed(recipe.profiles),
        values=renamed(recipe.values),
    )
