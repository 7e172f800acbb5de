"""Checks a model's plugins alone, in the formats and at the shapes that its engine gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from plugbench.checking.status import NO_REFERENCE
from plugbench.checking.tree import ReportGroup
from plugbench.core import progress
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.plan import Tensor
from plugbench.graphs.graph import Node
from plugbench.models import repeats
from plugbench.models.dimensions import Assignment
from plugbench.models.node_plugin import NodePlugin
from plugbench.models.planning import ModelPlan
from plugbench.models.running import node_checks
from plugbench.models.running.rig import Rig
from plugbench.models.running.walk import Walk, Walked
from plugbench.properties.table import SKIPPABLE
from plugbench.spec import parsers
from plugbench.spec.combinations import TensorFormat

_QUICK = ("late-inputs", "joined", "inputs", "repeats", "graph", "shared-memory")
"""Of the checks that can be skipped. The others take other shapes or values, or seconds."""


Given = Mapping[str, Sequence[Tensor]]
"""By node, what its enqueue got in the engine."""


class ChosenChecks:
    """Like nodes differ in their weights alone. At first only one of them is checked."""

    def __init__(self, plan: ModelPlan, sizes: Assignment) -> None:
        """It runs the model on the host for the nodes' inputs, which needs no engine."""
        self._plan, self._sizes, self._rig = plan, sizes, Rig(plan)
        known, firsts = plan.probes.inference.at(sizes), dict[object, Node]()
        self._firsts: dict[Node, Node] = {}
        for node in plan.chosen:
            own = plan.rulings.plugin(node)
            likeness = own.likeness if isinstance(own, NodePlugin) else node.op_type
            types = ((known[name].element_type, known[name].shape) for name in node.inputs)
            self._firsts[node] = firsts.setdefault((likeness, *types), node)
        self._walked = self._walk([*firsts.values()])
        self.pieces = self._walked.pieces
        """Of the original, for all nodes."""
        self.notes = [*plan.report().notes, *self._walked.notes, *self._walked.gaps]

    def _walk(self, kept: Sequence[Node]) -> Walked:
        return Walk(self._plan, self._rig, kept, self._sizes).run() if kept else Walked()

    def of_the_first(self, given: Given) -> ReportGroup:
        """Also in the formats that those like it got."""
        each = ((first, _formats(given, node)) for node, first in self._firsts.items())
        return self._checked(list(dict.fromkeys(each)), self._walked)

    def of_the_rest(self, given: Given) -> ReportGroup:
        rest = [node for node, first in self._firsts.items() if node is not first]
        return self._checked([(node, _formats(given, node)) for node in rest], self._walk(rest))

    def _checked(self, each: Sequence[tuple[Node, str | None]], walked: Walked) -> ReportGroup:
        plan, reports, gaps = self._plan, [], []
        model = node_checks.report_of(plan, walked)
        planned = {own.nodes[0]: own for own in reversed(model.checks)}
        skipped = {*SKIPPABLE} - {*_QUICK} | {*parsers.names(plan.asked.settings.get("skip"))}
        for node, only in progress.counted("node", each, lambda one: one[0].name):
            name, own = f"{node.op_type}, node {node.name}", planned[node.name]
            settings = walked.real_inputs.get(node) if plan.takes_any_inputs(node) else None
            try:
                if not (settings := settings or self._at_the_sizes(own.settings)):
                    raise CannotRun(own.gap or " ".join(one.message for one in own.objections))
                report = self._rig.check({**settings, "only": only}, skipped)
            except (CannotRun, UsageError) as error:
                gaps.append(f"{name} was not checked: {str(error).rstrip('.')}.")
                continue
            report = node_checks.as_one_run(repeats.in_report(report, node.name, model, plan.asked))
            own_gaps = [gap for gap in report.incomplete if gap != NO_REFERENCE]
            reports.append(replace(report, name=name, incomplete=own_gaps))
        return ReportGroup(children=reports, gaps=gaps)

    def _at_the_sizes(self, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        named = [name for name in settings.get("sizes", ()) if name in self._sizes]
        own = {name: [self._sizes[name]] for name in named}
        return {**settings, "sizes": {**settings["sizes"], **own}} if own else settings


def _formats(given: Given, node: Node) -> str | None:
    each = (TensorFormat(one.dtype, one.format) for one in given.get(node.name, ()))
    return ",".join(map(str, each)) or None
