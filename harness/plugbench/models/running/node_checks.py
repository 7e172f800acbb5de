"""Adds to a model's plan what only a run of the model shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from plugbench.checking import repro_command
from plugbench.checking.results import ReportData
from plugbench.core import progress
from plugbench.core.array_files import ArrayFile
from plugbench.core.errors import CannotRun, UsageError
from plugbench.graphs import piece_files
from plugbench.graphs.graph import Node
from plugbench.graphs.piece import Piece
from plugbench.models import results
from plugbench.models.planning import ModelPlan
from plugbench.models.results import ModelData, NodeCheck, NodeRun
from plugbench.models.running.rig import Rig
from plugbench.models.running.walk import Walk, Walked
from plugbench.properties.table import ON_REQUEST
from plugbench.spec import acceptance

_ONLY_A_RUN = "its inputs must agree in a way that only a run of the model gives"
_LEFT_OUT = "a node's single run leaves it out"


def with_references(plan: ModelPlan) -> ModelData:
    """Nothing is checked."""
    walked = Walk(plan, Rig(plan), kept=()).run() if plan.references.original else Walked()
    return report_of(plan, replace(walked, notes=[]))


def with_runs(plan: ModelPlan) -> ModelData:
    """Each node is run on its true inputs; or on drawn ones, unless it is to be swept."""
    rig = Rig(plan)
    walked = Walk(plan, rig).run() if _needs_running(plan) else Walked()
    checks = {node: own[0] for node, own in _checks(plan, walked).items() if own[0].settings}
    swept = {own.nodes[0] for own in results.distinct(checks.values())}
    left = [node for node in checks if node not in walked.runs and node.name not in swept]
    for node in progress.counted("node", left, lambda one: one.name):
        try:
            report = rig.check(checks[node].settings)
        except (CannotRun, UsageError) as error:
            walked.gaps.append(f"{node.op_type}, node {node.name} was not checked: {error}")
        else:
            run = NodeRun(
                node=node.name, op_type=node.op_type, inputs="drawn inputs", report=report
            )
            walked.runs[node] = run
    walked.runs = {n: replace(run, report=as_one_run(run.report)) for n, run in walked.runs.items()}
    return report_of(plan, walked)


def as_one_run(report: ReportData) -> ReportData:
    """The user has not asked to skip what it leaves out."""

    def reworded(reasons: Mapping[str, str]) -> dict[str, str]:
        return {name: _LEFT_OUT if why == ON_REQUEST else why for name, why in reasons.items()}

    cases = {
        id(case): replace(
            case, outcome=replace(case.outcome, not_run=reworded(case.outcome.not_run))
        )
        for case in report.cases
    }
    failures = [replace(one, cases=[cases[id(c)] for c in one.cases]) for one in report.failures]
    return replace(
        report, cases=[*cases.values()], failures=failures, not_run=reworded(report.not_run)
    )


def _needs_running(plan: ModelPlan) -> bool:
    graph = plan.rulings.graph
    inputs = {name for node in plan.runnable for name in node.inputs if name}
    computes = not inputs <= {*graph.inputs, *graph.constants}
    return bool(inputs and (plan.references.original or computes or plan.has_sample))


def report_of(plan: ModelPlan, walked: Walked) -> ModelData:
    planned, each = plan.report(), _checks(plan, walked)
    unswept = (node for node, own in each.items() if node in plan.runnable and not own[0].settings)
    notes = (
        f"{node.op_type} was not swept, since only the model gives inputs that agree."
        for node in unswept
    )
    given = plan.references
    bare = [("", one) for one in (given.original, given.otherwise) if one]
    # The whole model has what one of its nodes has.
    asked = acceptance.parse(plan.asked.settings.get("accept") or [])
    of_nodes = [one.by for run in walked.runs.values() for one in run.report.accepted]
    found, accepted = acceptance.split(walked.findings, [*of_nodes, *acceptance.everywhere(asked)])
    return replace(
        planned,
        size_names=plan.probes.dimensions.names,
        matched_at=plan.probes.usual if given.original and not plan.has_sample else {},
        references=[*bare, *given.by_op_type.items(), *given.by_node.items()],
        checks=[check for own in each.values() for check in own],
        objections=[*planned.objections, *found],
        own_accepted=accepted,
        unmet=[*planned.unmet, *walked.gaps],
        notes=list(dict.fromkeys([*planned.notes, *walked.notes, *notes])),
        runs=list(walked.runs.values()),
        outputs=walked.outputs,
    )


def _checks(plan: ModelPlan, walked: Walked) -> Mapping[Node, Sequence[NodeCheck]]:
    return {node: list(_of_node(plan, walked, node)) for node in plan.checks}


def _of_node(plan: ModelPlan, walked: Walked, node: Node) -> Iterator[NodeCheck]:
    runs = [walked.runs[node]] if node in walked.runs else []
    piece = walked.pieces.get(node)
    if plan.references.original and node.may_be_skipped and plan.references.stated(node) is None:
        piece = "the node is inside an If, Loop or Scan"
    for check in plan.checks[node]:
        check, runs = replace(check, runs=runs), []
        if check.settings and isinstance(piece, Piece):
            check = _judged_by(piece, check)
        elif check.settings and isinstance(piece, str) and not plan.body_of(node):
            check = replace(
                check, gap=_how_to_name(plan, node, piece), likeness=(check.likeness, None)
            )
        yield check


def _judged_by(piece: Piece, check: NodeCheck) -> NodeCheck:
    """An input that the piece does not read must be the model's own, and cannot be drawn."""
    inputs = check.settings["inputs"]
    if all(
        inputs[n].values is not None or inputs[n].name in check.generated for n in piece.ignored
    ):
        return replace(check, settings={**check.settings, "reference": piece.as_function()})
    gap = None if check.runs else _ONLY_A_RUN
    return replace(check, settings={}, gap=gap, likeness=(check.likeness, bool(gap)))


def _how_to_name(plan: ModelPlan, node: Node, why: str) -> str:
    original = plan.references.original
    assert original
    path = repro_command.named(ArrayFile(original), Path.cwd())
    return (
        f"its values, since no piece of {original.name} was found for it: {why}. Name that piece's "
        f"tensors in the node's order, as in `--reference '{node.name}={path}:"
        f"INPUT,INPUT{piece_files.ARROW}OUTPUT'`"
    )
