"""Finds a model's plugin nodes, and makes the settings of a check for each."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import onnx

from plugbench.checking import arguments
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.onnx_file import OnnxFile
from plugbench.core.ops import Plugin
from plugbench.models import notes, parser_rules, supplied, trtexec_shapes
from plugbench.models.dimensions import Dimensions
from plugbench.models.graph import ModelGraph, Node
from plugbench.models.inference import Inference
from plugbench.models.libraries import Libraries
from plugbench.models.node_inputs import NodeInputs
from plugbench.models.node_plugin import NodePlugin, Unshaped
from plugbench.models.options import ModelOptions, by_op_type
from plugbench.models.parser_rules import CreatorName
from plugbench.models.probes import Probes
from plugbench.models.results import ModelData, NodeCheck
from plugbench.models.standard_ops import Known
from plugbench.spec import parsers
from plugbench.spec.options import OPTIONS
from plugbench.trt import fields


def plan(asked: ModelOptions, file: OnnxFile) -> ModelData:
    settings = asked.settings
    named: dict[str, Any] = {key: settings.get(key) for key in ("init", "tensorrt", "namespace")}
    if named["init"] and not asked.libraries:
        raise UsageError("--init names a function of a library. Give that with --library.")
    if named["init"] and named["namespace"] is None:  # the one that its creators must get
        nodes = ModelGraph(file, lambda *_: False).nodes
        named["namespace"] = max((CreatorName.of(node).namespace for node in nodes), default="")
    plugins = [Plugin(library, "", **named) for library in asked.libraries]
    with Libraries(plugins, arguments.device_named(settings.get("device"))) as libraries:
        return _Planner(asked, file, libraries).plan()


class _Planner:
    def __init__(self, asked: ModelOptions, file: OnnxFile, libraries: Libraries) -> None:
        self._asked, self._settings = asked, asked.settings
        self._file, self._libraries = file, libraries
        self._graph = ModelGraph(file, self._is_plugin)
        self._all = [node for node in self._graph.nodes if node.kind == "plugin"]
        self._plugins: dict[Node, NodePlugin | CannotRun] = {}
        self._declared: dict[object, list[Known]] = {}

    def _creator_name(self, node: Node) -> CreatorName:
        """`--plugin-version` and `--namespace` are for the nodes of `--plugin`, or else for all."""
        name, settings = CreatorName.of(node), self._settings
        if settings.get("plugin") not in (None, node.op_type):
            return name
        stated = {key: settings.get(key) for key in ("version", "namespace")}
        return name._replace(**{key: str(one) for key, one in stated.items() if one is not None})

    def _is_plugin(self, node: Node, has_function: bool) -> bool:
        offer = self._libraries.offers.get(self._creator_name(node))
        creator = offer.creator if offer and offer.plugin.library else None
        return parser_rules.is_plugin(node, creator, has_function=has_function)

    def _plugin(self, node: Node) -> NodePlugin | CannotRun:
        if node not in self._plugins:
            try:
                offer = self._libraries.find(self._creator_name(node))
                stated = self._settings.get("fields") or {}
                self._plugins[node] = NodePlugin.of(node, offer, self._file, stated)
            except CannotRun as error:
                self._plugins[node] = error
        return self._plugins[node]

    def _outputs(self, node: Node, known: Sequence[Known]) -> Sequence[Known]:
        """Asks each distinct plugin once for each set of shapes. Empty where it does not say."""
        if isinstance(own := self._plugin(node), CannotRun) or not own.tensor_inputs:
            return ()
        try:
            shape_values = own.shape_values(known)
            inputs = tuple(own.tensor_at(n, known[n]) for n in own.tensor_inputs)
        except CannotRun:
            return ()
        if (key := (own.likeness, inputs, repr(shape_values))) not in self._declared:
            plugin = replace(own.plugin, shape_inputs=shape_values)
            self._declared[key] = [
                Known(onnx.helper.np_dtype_to_tensor_dtype(one.dtype.numpy), one.shape)
                for one in self._libraries.outputs(plugin, inputs)
            ]
        return self._declared[key]

    def _chosen(self) -> list[Node]:
        nodes = self._all
        if op_type := self._settings.get("plugin"):
            nodes = _named("--plugin", op_type, {n: [n.op_type] for n in nodes})
        names = {node: [node.name, *node.outputs, node.op_type] for node in nodes}
        picked = {node for name in self._asked.nodes for node in _named("--node", name, names)}
        return [node for node in nodes if node in picked or not self._asked.nodes]

    def plan(self) -> ModelData:
        graph, settings, nodes = self._graph, self._settings, self._chosen()
        tensors = list(dict.fromkeys(name for node in nodes for name in node.inputs if name))
        given = supplied.read(settings, graph.tensors, tensors)
        profile = self._asked.min_shapes, self._asked.opt_shapes, self._asked.max_shapes
        dimensions = Dimensions(
            graph,
            trtexec_shapes.read(profile, graph.inputs),
            {name: one.terms for name, one in given.items() if one.terms is not None},
        )
        dimensions.state(settings.get("sizes") or {})
        for name in (name for name in graph.inputs if name in given):
            dimensions.settle(name, given[name].known.whole_shape or ())
        ready = [own for own in map(self._plugin, nodes) if isinstance(own, NodePlugin)]
        on_host = parsers.names(settings.get("host_inputs"))
        _require_used(settings.get("fields") or {}, on_host, ready, tensors)
        op_types = list(dict.fromkeys(node.op_type for node in self._all))
        checked = list(dict.fromkeys(own.node.op_type for own in ready))
        each = {
            key: by_op_type(key, settings.get(key), op_types, checked)
            for key, option in OPTIONS.items()
            if option.by_op_type
        }
        known = {name: one.known for name, one in given.items()}
        wanted = [own.node for own in ready]
        inference = Inference(self._file, graph, dimensions, wanted, known, self._outputs)
        ranged = supplied.with_ranges_moved(given, graph.in_order())
        probes = Probes(dimensions, inference)
        usual = inference.at(probes.usual)
        inputs_of = partial(NodeInputs, probes, ranged, on_host)
        checks = [check for node in nodes for check in self._checks(node, inputs_of, each, usual)]
        reaching = {name: usual[name] for name in tensors if name in usual}
        found = (
            *notes.of_plugins(ready, self._file),
            *notes.of_outputs(ready, usual, dimensions, probes.usual),
            *notes.of_ops_passed_over(graph, self._libraries),
            *notes.of_values_unused(graph, given, ranged, reaching),
        )
        name, strict = self._asked.model.name, bool(settings.get("strict"))
        return ModelData(model=name, checks=checks, notes=[*dict.fromkeys(found)], strict=strict)

    def _checks(
        self,
        node: Node,
        inputs_of: Callable[[NodePlugin, bool], NodeInputs],
        each: Mapping[str, Mapping[str, Any]],
        usual: Mapping[str, Known],
    ) -> list[NodeCheck]:
        try:
            if isinstance(own := self._plugin(node), CannotRun):
                raise own
            made = list(inputs_of(own, node.op_type in each["generator"]).checks())
            declared = self._outputs(node, [usual[name] for name in node.inputs])
            if 0 < len(declared) < (count := sum(map(bool, node.outputs))):
                raise CannotRun(
                    f"it has {count} outputs, and its plugin declares {len(declared)}. The parser "
                    "refuses that, so change the node or the plugin"
                )
        except CannotRun as error:
            # Nodes in a row lack their shapes for one reason, which the first of them shows.
            gap = str(error)
            likeness = node.op_type, "" if isinstance(error, Unshaped) else gap
            return [NodeCheck(op_type=node.op_type, nodes=(node.name,), gap=gap, likeness=likeness)]
        # The node's plugin and inputs already hold what the other settings say.
        settings = {
            "op": own.plugin,
            **{key: value for key, value in self._settings.items() if OPTIONS[key].is_keyword},
            "fields": None,
            **{key: values.get(node.op_type) for key, values in each.items()},
        }
        return [replace(one, settings=_those_set({**settings, **one.settings})) for one in made]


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
