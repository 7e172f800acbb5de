"""Checks a model's plugins alone, in the formats and at the shapes that its engine gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from plugbench.checking.results import ReportData
from plugbench.checking.status import NO_REFERENCE
from plugbench.core import progress
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.plan import Tensor
from plugbench.graphs.graph import Node
from plugbench.graphs.piece import Piece
from plugbench.models import repeats
from plugbench.models.dimensions import Assignment
from plugbench.models.node_plugin import NodePlugin
from plugbench.models.planning import ModelPlan
from plugbench.models.running import node_checks
from plugbench.models.running.rig import Rig
from plugbench.models.running.walk import Walk
from plugbench.properties.table import SKIPPABLE
from plugbench.spec import parsers
from plugbench.spec.combinations import TensorFormat

_QUICK = ("late-inputs", "joined", "inputs", "repeats", "graph", "shared-memory")
"""Of the checks that can be skipped. The others take other shapes or values, or seconds."""


class ChosenChecks:
    def __init__(
        self, plan: ModelPlan, sizes: Assignment, given: Mapping[str, Sequence[Tensor]]
    ) -> None:
        """`given` has what each node's enqueue got."""
        self._plan, self._sizes, self._given, self._rig = plan, sizes, given, Rig(plan)
        self.reports: list[ReportData] = []
        self.gaps: list[str] = []
        self.notes: list[str] = []
        firsts: dict[object, Node] = {}
        for node in plan.chosen:
            own = plan.rulings.plugin(node)
            likeness = own.likeness if isinstance(own, NodePlugin) else node.op_type
            firsts.setdefault((likeness, tuple(given.get(node.name, ()))), node)
        self._others = [node for node in plan.chosen if node not in firsts.values()]
        self.pieces = self._check(list(firsts.values()))
        """Of the original, for all nodes."""

    def check_the_rest(self) -> None:
        """Those that are like an earlier one but for their weights."""
        self._check(self._others)

    def _check(self, nodes: Sequence[Node]) -> Mapping[Node, Piece | str]:
        if not nodes:
            return {}
        plan = self._plan
        walked = Walk(plan, self._rig, kept=nodes, sizes=self._sizes).run()
        model = node_checks.report_of(plan, walked)
        planned = {own.nodes[0]: own for own in reversed(model.checks)}
        skipped = {*SKIPPABLE} - {*_QUICK} | {*parsers.names(plan.asked.settings.get("skip"))}
        for node in progress.counted("node", nodes, lambda one: one.name):
            name, own = f"{node.op_type}, node {node.name}", planned[node.name]
            settings = walked.real_inputs.get(node) if plan.takes_any_inputs(node) else None
            if not (settings := settings or self._at_the_sizes(own.settings)):
                why = own.gap or " ".join(one.message for one in own.objections)
                self.gaps.append(f"{name} was not checked: {why.rstrip('.')}.")
                continue
            if tensors := self._given.get(node.name):
                only = ",".join(str(TensorFormat(one.dtype, one.format)) for one in tensors)
                settings = {**settings, "only": only}
            else:
                self.notes.append(
                    f"{node.op_type} was checked in the model's types: its formats in the engine "
                    "are not known."
                )
            try:
                report = self._rig.check(settings, skipped)
            except (CannotRun, UsageError) as error:
                self.gaps.append(f"{name} was not checked: {str(error).rstrip('.')}.")
                continue
            report = repeats.in_report(report, node.name, model, plan.asked)
            gaps = [gap for gap in report.incomplete if gap != NO_REFERENCE]
            self.reports.append(replace(node_checks.as_one_run(report), name=name, incomplete=gaps))
        return walked.pieces

    def _at_the_sizes(self, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        own = {
            name: [self._sizes[name]] for name in settings.get("sizes", ()) if name in self._sizes
        }
        return {**settings, "sizes": {**settings["sizes"], **own}} if own else settings
