"""Finds a model's plugin nodes, and makes the settings of a check for each."""

import contextlib
import difflib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from plugbench.checking import arguments
from plugbench.core.errors import CannotRun, Unbuildable, UsageError, listing
from plugbench.core.job import Settings
from plugbench.core.onnx_file import OnnxFile
from plugbench.core.ops import Plugin
from plugbench.graphs.flow import Flow
from plugbench.graphs.graph import ModelGraph, Node
from plugbench.graphs.measuring import Shapes
from plugbench.graphs.piece import Piece
from plugbench.models import (
    notes,
    parser_releases,
    references,
    samples,
    standard_ops,
    supplied,
    trtexec_shapes,
)
from plugbench.models.computed_inputs import ComputedInputs
from plugbench.models.dimensions import Dimensions
from plugbench.models.inference import Inference
from plugbench.models.input_roles import InputRole, InputRoles
from plugbench.models.libraries import Libraries
from plugbench.models.node_inputs import NodeInputs
from plugbench.models.node_plugin import SAY_RELEASE, NodePlugin, Unshaped
from plugbench.models.options import ModelOptions, by_op_type
from plugbench.models.parser_releases import CreatorName
from plugbench.models.probes import Probes
from plugbench.models.references import References
from plugbench.models.results import ModelData, NodeCheck
from plugbench.models.rulings import NodeRulings
from plugbench.spec import inputs, parsers
from plugbench.spec.declaration import parsed
from plugbench.spec.options import OPTIONS
from plugbench.trt import fields
from plugbench.trt.release import Release


@contextlib.contextmanager
def opened(asked: ModelOptions, file: OnnxFile) -> Iterator["ModelPlan"]:
    settings = asked.settings
    named: dict[str, Any] = {key: settings.get(key) for key in ("init", "tensorrt", "namespace")}
    if named["init"] and not asked.libraries:
        raise UsageError("--init names a function of a library. Give that with --library.")
    if named["init"] and named["namespace"] is None:  # the one that its creators must get
        nodes = ModelGraph(file, lambda _: False).nodes
        named["namespace"] = max((CreatorName.of(node).namespace for node in nodes), default="")
    plugins = [Plugin(library, "", **named) for library in asked.libraries]
    stated = None if named["tensorrt"] is None else Release.parse(named["tensorrt"])
    possible = partial(parser_releases.possible, stated, asked.strongly_typed)
    with Libraries(plugins, arguments.device_named(settings.get("device")), possible) as libraries:
        of_workers = {key: OPTIONS[key] for key in ("seed", "timeout")}
        libraries.settings = Settings(**parsed(of_workers, settings))
        yield ModelPlan(asked, file, libraries)


class ModelPlan:
    """All that is known of a model before anything is launched. Raises UsageError."""

    def __init__(self, asked: ModelOptions, file: OnnxFile, libraries: Libraries) -> None:
        self.asked, self.libraries, settings = asked, libraries, asked.settings
        self.rulings = rulings = NodeRulings(asked, file, libraries)
        self.chosen, graph = self._chosen(), rulings.graph
        tensors = list(dict.fromkeys(name for node in self.chosen for name in node.inputs if name))
        given, sample, self._notes = supplied.read(settings, graph, tensors)
        self.given = given
        profile = asked.min_shapes, asked.opt_shapes, asked.max_shapes
        dimensions = Dimensions(
            graph,
            trtexec_shapes.read(profile, graph.inputs),
            {name: one.terms for name, one in given.items() if one.terms is not None},
        )
        self._types = supplied.types_of(graph)
        sample |= samples.of_trtexec(asked.load_inputs or "", self._types, dimensions)
        self.sample = supplied.in_model_types(sample, self._types)
        self.sampled = dimensions.sizes_of({n: one.shape for n, one in self.sample.items()})
        """The sample's sizes."""
        if sample and (drawn := [n for n in graph.inputs if n not in {*sample, *given}]):
            self._notes.append(f"The sample lacks {listing(drawn)}, so plugbench drew that.")
        given |= supplied.of_arrays(self.sample if asked.holds_sample else {})
        dimensions.state(settings.get("sizes") or {})
        for name in (name for name in graph.inputs if name in given):
            dimensions.settle(name, given[name].known.whole_shape or ())
        each = map(rulings.plugin, self.chosen)
        self._ready = ready = [own for own in each if isinstance(own, NodePlugin)]
        self.on_host = parsers.names(settings.get("host_inputs"))
        every = [own for own in map(rulings.plugin, rulings.nodes) if isinstance(own, NodePlugin)]
        taken = [name for node in rulings.nodes for name in node.inputs]
        _require_used(settings.get("fields") or {}, self.on_host, every, taken)
        wanted = [own.node for own in ready]
        checked = list(dict.fromkeys(node.op_type for node in wanted))
        self._by_op_type = {
            key: by_op_type(key, settings.get(key), rulings.op_types, checked)
            for key, option in OPTIONS.items()
            if option.by_op_type and key != "reference"
        }
        self.references = References.of(
            settings.get("reference"), rulings.nodes, wanted, graph.bodies
        )
        self._ranged = supplied.with_ranges_moved(given, graph.in_order())
        self.probes = self._probed(dimensions)
        inference = self.probes.inference
        self.usual = inference.at(self.probes.usual)
        rulings.infer_with(self.usual, inference.at(self.probes.widened()))
        finder = InputRoles(self.flow, [*map(inference.at, self.probes.all)])
        self._computed = ComputedInputs(self.flow, self.probes, given, finder, self.roles(finder))
        self.body_of = functools.cache(self._body_of)
        self.checks = {node: self._checks(node) for node in self.chosen}
        self.runnable = {node for node, own in self.checks.items() if own[0].settings}

    @functools.cached_property
    def flow(self) -> Flow:
        return Flow(self.rulings.graph)

    def shapes(self, tensor: str) -> Shapes:
        return self.probes.shapes(tensor)

    def _probed(self, dimensions: Dimensions) -> Probes:
        """Shapes may depend on the sample's integers, and the model may need its sizes."""
        rulings, known = self.rulings, {name: one.known for name, one in self.given.items()}

        def probes() -> Probes:
            parts = rulings.graph, dimensions, rulings.nodes, known, rulings.outputs
            return Probes(dimensions, Inference(rulings.graph.file, *parts))

        found = probes()
        if not self.sample:
            return found
        self.sampled = {dimensions.tied.get(n, n): size for n, size in self.sampled.items()}
        roles = self.roles(InputRoles(self.flow, [found.inference.at(found.usual)]))
        if held := [name for name in self.sample if name in roles and roles[name].is_held]:
            known = {name: standard_ops.of_values(self.sample[name]) for name in held} | known
            found = probes()
        rejecting = found.inference.rejecting
        if rejecting({**found.usual, **self.sampled}) < rejecting(found.usual):
            for name, array in self.sample.items():
                dimensions.settle(name, array.shape)
            return probes()
        return found

    def roles(self, finder: InputRoles) -> dict[str, InputRole]:
        """Of the model's inputs. One whose role is known is drawn, whatever the sample has."""
        found = {}
        for name, dtype in self._types.items():
            role, one = finder.of(name, dtype), self.given.get(name)
            if one and one.is_range:
                spec = inputs.spec_of(inputs.Input("tensor", dtype, 1, one.given.values), 0)
                role = replace(role, stated=spec)
            elif one and one.known.shape is not None:
                role = replace(role, array=one.known.values(2**62))
            elif role.kind == "unknown":
                role = replace(role, array=self.sample.get(name))
            found[name] = role
        return found

    @property
    def has_sample(self) -> bool:
        given = (self.given.get(name) for name in self.rulings.graph.inputs)
        return bool(self.sample) or any(one and one.known.shape is not None for one in given)

    def takes_any_inputs(self, node: Node) -> bool:
        """Not if the user has said what some of them must hold, and a run would not keep to it."""
        is_made = node.op_type in self._by_op_type["generator"]
        return not is_made and self._unkept.isdisjoint(node.inputs)

    @functools.cached_property
    def _unkept(self) -> set[str]:
        graph = self.rulings.graph
        inner = {n: one for n, one in self.given.items() if one.is_range and n not in graph.inputs}
        return set(supplied.with_ranges_moved(inner, graph.in_order()))

    def _body_of(self, node: Node) -> Piece | None:
        own = self.rulings.plugin(node)
        if node not in self.rulings.graph.bodies or not isinstance(own, NodePlugin):
            return None
        return references.body_of(own, self.flow, self.usual, self.shapes)

    def settings_of(self, own: NodePlugin) -> dict[str, Any]:
        """Without its inputs. Its plugin already holds what some of the user's settings say."""
        node, reference = own.node, self.references.stated(own.node)
        if reference is None:
            body = self.body_of(node)
            reference = body.as_function() if body else self.references.otherwise
        return {
            "op": own.plugin,
            **{key: value for key, value in self.asked.settings.items() if OPTIONS[key].is_keyword},
            "fields": None,
            **{key: values.get(node.op_type) for key, values in self._by_op_type.items()},
            "reference": reference,
        }

    def _chosen(self) -> list[Node]:
        nodes = self.rulings.nodes
        if op_type := self.asked.settings.get("plugin"):
            nodes = _named("--plugin", op_type, {n: [n.op_type] for n in nodes})
        names = {node: [node.name, *node.outputs, node.op_type] for node in nodes}
        known = {name for own in names.values() for name in own}
        self.ranges = [n for n in self.asked.nodes if self.asked.takes_ranges and n not in known]
        wanted = [name for name in self.asked.nodes if name not in self.ranges]
        picked = {node for name in wanted for node in _named("--node", name, names)}
        return [node for node in nodes if node in picked or not wanted]

    def report(self) -> ModelData:
        """With one check or more for every node."""
        rulings, graph, usual, ready = self.rulings, self.rulings.graph, self.usual, self._ready
        found = (
            *self._notes,
            *notes.of_plugins(ready),
            *(
                f"{node.op_type}: Some releases of the parser pass over this plugin. {SAY_RELEASE}."
                for node in (own.node for own in ready)
                if "imported" in rulings.routes(node).values()
            ),
            *notes.of_outputs(ready, usual, self.probes.dimensions, self.probes.usual),
            *notes.of_ops_passed_over(graph, self.libraries),
            *notes.of_types(
                graph, [own for own in ready if not rulings.verdict(own.node)[0]], usual
            ),
        )
        return ModelData(
            model=self.asked.model.name,
            checks=[check for own in self.checks.values() for check in own],
            objections=self.libraries.objections,
            unmet=self.libraries.gaps,
            notes=[*dict.fromkeys(found)],
            strict=bool(self.asked.settings.get("strict")),
        )

    def _checks(self, node: Node) -> list[NodeCheck]:
        objections, doubt = self.rulings.verdict(node)
        try:
            own = self.rulings.runnable(node)
            has_generator = node.op_type in self._by_op_type["generator"]
            parts = self.probes, self._ranged, self.on_host, own, self._computed, has_generator
            made = list(NodeInputs(*parts).checks(self.sampled))
        except (CannotRun, Unbuildable) as error:
            # Nodes in a row lack their shapes for one reason, which the first of them shows.
            is_unshaped = isinstance(error, Unshaped)
            why = self.rulings.upstream(node) + str(error) if is_unshaped else doubt or str(error)
            check = NodeCheck(
                op_type=node.op_type,
                nodes=(node.name,),
                gap=None if objections else why,
                objections=objections,
                likeness=(node.op_type, "" if is_unshaped else why, repr(objections)),
            )
            return [check]
        settings = self.settings_of(own)
        return [
            replace(
                one,
                settings=_those_set({**settings, **one.settings}),
                objections=objections,
                gap=doubt,
                likeness=(one.likeness, bool(objections), bool(doubt)),
            )
            for one in made
        ]


def _those_set(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _named(option: str, name: str, nodes: Mapping[Node, Sequence[str]]) -> list[Node]:
    """By each node's first kind of name, or else by the others."""
    found = [node for node, names in nodes.items() if name == names[0]]
    if found := found or [node for node, names in nodes.items() if name in names]:
        return found
    known = list(dict.fromkeys(names[0] for names in nodes.values()))
    shown = dict.fromkeys([*difflib.get_close_matches(name, known), *known[:20]])
    raise UsageError(
        f"{option} names {name!r}, and the model has no such plugin node. It has: "
        f"{', '.join(shown) or 'none'}{', ...' if len(known) > len(shown) else ''}."
        + (" A range of nodes needs --whole." if ".." in name else "")
    )


def _require_used(
    stated: Mapping[str, Any],
    on_host: Sequence[str],
    ready: Sequence[NodePlugin],
    tensors: Sequence[str],
) -> None:
    taken = {key for own in ready for key in own.plugin.fields or ()}
    if unused := [fields.split(key)[0] for key in stated if ready and key not in taken]:
        raise UsageError(f"No plugin of these nodes has the field {unused[0]!r}. Drop it.")
    if unused := [name for name in on_host if name not in tensors]:
        raise UsageError(f"--host-input names {unused[0]!r}, which no plugin node takes. Drop it.")
