"""What an engine would take with an empty plugin in some place."""

import functools
from collections.abc import Mapping, Sequence

from plugbench.core import dtypes, extents
from plugbench.core.errors import CannotRun, UsageError, did_you_mean
from plugbench.core.extents import Extent, OpenAxis
from plugbench.graphs import measuring
from plugbench.graphs.flow import Flow
from plugbench.graphs.graph import Node
from plugbench.graphs.measuring import Formula
from plugbench.models import parser_rules
from plugbench.models.node_plugin import NodePlugin
from plugbench.models.planning import ModelPlan
from plugbench.trt.whole.recipe import StandInNode
from plugbench.whole.recipes import Setting

_RANGE = ".."


def nodes_named(text: str, flow: Flow) -> list[Node]:
    """Of `FIRST..LAST`: those from the one to the other in the file, that LAST depends on."""
    nodes = {
        node.name: node
        for node in (*flow.graph.nodes, *flow.graph.aside)
        if not node.may_be_skipped
    }
    cuts = [at for at in range(len(text)) if text.startswith(_RANGE, at)]
    ends = [(text, text), *((text[:at].strip(), text[at + len(_RANGE) :].strip()) for at in cuts)]
    if not (both := next((own for own in ends if nodes.keys() >= {*own}), None)):
        name = next(name for name in ends[-1] if name not in nodes)
        raise UsageError(
            f"--node names {name!r}, and the model has no such node.{did_you_mean(name, nodes)} "
            f"Give a node's name, or FIRST{_RANGE}LAST."
        )
    first, last = (nodes[name] for name in both)
    needed, order = flow.needed_for(last.outputs), list(nodes.values())
    if first not in needed:
        raise UsageError(f"In --node {text}, {last.name} does not depend on {first.name}.")
    inside, follows = {first, *order[order.index(first) : order.index(last) + 1]}, {*first.outputs}
    for node in needed:  # a file may have them in another order
        if any(name in follows for name in node.inputs if name):
            inside.add(node)
            follows.update(node.outputs)
    found = [node for node in needed if node in inside]
    # A stand-in computes no shape, so the nodes stay that give one to the rest of the model.
    free = (name for name in _ends(found, flow)[1] if flow.are_free([name]))
    kept = {*flow.needed_for(free, for_shapes=False)}
    found = [node for node in found if node not in kept]
    if not (found and all(_ends(found, flow))):
        raise UsageError(
            f"The nodes of --node {text} compute nothing from the values of the model's inputs, "
            "or nothing that it uses. Name others."
        )
    return found


def in_place_of(nodes: Sequence[Node], plan: ModelPlan, setting: Setting) -> StandInNode:
    """It has the name of the last of them. Raises CannotRun."""
    flow, last = plan.flow, nodes[-1]
    if any(node.name not in setting.recipe.node_names for node in nodes):
        raise CannotRun(f"the node {last.name} is inside a function or a subgraph")
    own = plan.rulings.plugin(last) if last.kind == "plugin" and not nodes[1:] else None
    if isinstance(own, NodePlugin):
        inputs, outputs = [last.inputs[n] for n in own.tensor_inputs], [*filter(None, last.outputs)]
    else:
        inputs, outputs = _ends(nodes, flow)
    if not (inputs and outputs):
        raise CannotRun("a stand-in needs an input and an output")
    known = [plan.probes.inference.at(sizes) for sizes in _assignments(plan, setting)]

    def shapes(name: str) -> list[tuple[int, ...] | None]:
        return [own[name].whole_shape if name in own else None for own in known]

    given, found = {name: shapes(name) for name in inputs}, []
    for name in outputs:
        each = shapes(name)
        if each[0] is None or None in (formulas := measuring.formulas(given, each)):
            raise CannotRun(f"the shape of {name!r} does not follow from those of its inputs")
        found.append([_extent(one, inputs) for one in filter(None, formulas)])
    types = [parser_rules.dtype_of(known[0][name].element_type) or dtypes.FP32 for name in outputs]
    return StandInNode(
        name=last.name,
        replaces=frozenset(node.name for node in nodes),
        inputs=inputs,
        outputs=outputs,
        types=types,
        extents=found,
    )


def _ends(nodes: Sequence[Node], flow: Flow) -> tuple[list[str], list[str]]:
    """The activations that they take from outside, and the tensors that they give to it."""
    made = dict.fromkeys(name for node in nodes for name in node.outputs if name)
    taken = dict.fromkeys(name for node in nodes for name in node.inputs if name not in made)
    outputs = [n for n in made if n in flow.graph.outputs or not {*flow.readers[n]} <= {*nodes}]
    return [name for name in taken if not flow.are_free([name])], outputs


def _assignments(plan: ModelPlan, setting: Setting) -> list[Mapping[str, int]]:
    """The run's sizes; then others that the profile allows, changed alone and together."""
    profile = plan.probes.dimensions.profile
    alone = ({name: size} for name, own in profile.items() for size in own)
    together = ({name: own[place] for name, own in profile.items()} for place in (0, 2))
    return [{**setting.sizes, **own} for own in ({}, *alone, *together)]


def _extent(formula: Formula, inputs: Sequence[str]) -> Extent:
    axes: list[Extent] = [OpenAxis(inputs.index(name), axis) for name, axis in formula.axes]
    factors = axes if axes and formula.factor == 1 else [formula.factor, *axes]
    found = functools.reduce(functools.partial(extents.combined, "*"), factors)
    found = extents.combined("+", found, formula.offset) if formula.offset else found
    return extents.combined("//", found, formula.divisor) if formula.divisor > 1 else found
