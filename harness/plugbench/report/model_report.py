"""The parts of a report that only a model has."""

from collections.abc import Iterator, Sequence

from plugbench.checking.phrases import count_of
from plugbench.checking.results import ReportData, checks_in
from plugbench.checking.tree import ReportTree
from plugbench.models.results import ModelData, NodeCheck, OutputError, node_count
from plugbench.properties.case_result import CheckResult
from plugbench.report import check_report, tables
from plugbench.report.document import Block, Heading, Paragraph, Table, filled_table, section

STATUSES = {"passed": "passed", "faulty": "FAULTY", "slower": "SLOWER", "incomplete": "INCOMPLETE"}
_OF_THE_WHOLE = {
    "unloadable": "A library is unloadable",
    "wrong-values": "Its outputs are not the original's",
}
_ERRORS = (
    "An error is the root mean square of the difference, over that of the values. A node's own is "
    "against its reference, on the same inputs. `so far` has the real plugins in all earlier nodes "
    "too, and `rounding` is what rounding explains of that."
)


def answer(report: ReportTree) -> str:
    noun, children = "plugin" if isinstance(report, ModelData) else "check", report.children
    if faulty := sum(bool(child.findings) for child in children):
        verb = "has" if faulty == 1 else "have"
        return f"{faulty} of {count_of(len(children), noun)} {verb} a finding"
    if report.objections:
        kind = report.objections[0].kind
        return _OF_THE_WHOLE.get(kind, f"The run of the whole model has a finding: {kind}")
    ran = sum(bool(checks_in(child)) for child in children)
    new = "new " if report.accepted else ""
    return f"No {new}finding in {count_of(ran, noun)}" if ran else "Nothing was checked"


def overview(report: ModelData) -> Table:
    rows = [
        {
            "plugin": op_type,
            "nodes": str(node_count(nodes)),
            "verdict": STATUSES[plugin.status],
            "judged by": _judges(plugin),
            "time": "" if plugin.findings else time_of(checks_in(plugin)),
        }
        for (op_type, nodes), plugin in zip(report.plugins.items(), report.children, strict=True)
    ]
    return filled_table(rows, elastic=("plugin", "judged by"))


def _judges(report: ReportTree) -> str:
    return ", ".join(dict.fromkeys(map(check_report.judge_of, checks_in(report))))


def time_of(checks: Sequence[ReportData]) -> str:
    """Of the largest case that was asked for, in the model's own types."""
    timed = [case for check in checks for case in check.cases if "cold" in case.outcome.timings]
    if not timed:
        return ""
    outcome = max(timed, key=_rank).outcome
    time = tables.time_text(outcome.timings["cold"])
    if sustained := tables.sustained_text(outcome):
        time += f" (sustained, {sustained})"
    speed, memcpy = map(outcome.metric, ("throughput", "memcpy_throughput"))
    return f"{time}, {speed / memcpy:.2g} of memcpy" if speed and memcpy else time


def _rank(case: CheckResult) -> tuple[bool, bool, int]:
    point = case.swept.point
    return case.swept.input_types == point.dtypes, not point.edge, point.elements


def in_brief(report: ModelData) -> Iterator[Paragraph]:
    """How many nodes ran and on what, and the whole model's error."""
    if report.runs:
        swept = {c.nodes[0]: "drawn inputs" for c in report.checks if c.report and c.report.ran}
        ran = swept | {run.node: run.inputs for run in report.runs if run.report.ran}
        kinds = dict.fromkeys(ran.values())
        widest = (one for one in kinds if not any(one.startswith(f"{own} ") for own in kinds))
        count, inputs = node_count(report.checks), " or ".join(widest)
        which = "Every node" if len(ran) == count else f"{len(ran)} of {count_of(count, 'node')}"
        yield Paragraph(f"{which} ran{f', on {inputs}' if ran else ''}.", most_lines=1)
    if report.outputs:
        worst = max(report.outputs, key=lambda one: one.error / one.allowed)
        told = f"{_figure(worst.error)}, where rounding explains {_figure(worst.allowed)}"
        yield Paragraph(f"The whole model's error is {told}.", most_lines=1)


def repetitions(check: NodeCheck) -> dict[str, list[str]]:
    """By the label of each faulty report that is to be shown, the nodes whose runs find no more.

    A sweep stands only for its own node's run, so a later node's own fault is still shown."""
    found: dict[str, list[str]] = {one.label: [] for one in check.children[:1]}
    firsts: dict[frozenset[str], str] = {}
    swept = {finding.kind for finding in check.report.findings} if check.report else set()
    if check.report and all(run.node != check.nodes[0] for run in check.runs):
        firsts[frozenset(swept)] = check.children[0].label
    for run in (run for run in check.runs if run.report.findings):
        kinds, own = frozenset(one.kind for one in run.report.findings), run.labelled.label
        is_told = run.node == check.nodes[0] and kinds <= swept
        first = firsts.setdefault(kinds, check.children[0].label if is_told else own)
        found.setdefault(first, []).extend([] if first == own or is_told else [run.node])
    return found


def errors(report: ModelData) -> Iterator[Block]:
    rows = [
        {
            "node": run.node,
            "plugin": run.op_type,
            "on": run.inputs,
            "verdict": STATUSES[run.report.status],
            "judged by": check_report.judge_of(run.report),
            "own error": _figure(run.error),
            "so far": _figure(run.error_so_far),
            "rounding": _figure(run.allowed),
        }
        for run in report.runs
    ]
    yield from (filled_table(rows), Paragraph(_ERRORS)) if rows else ()
    yield from of_outputs(report.outputs)


def of_outputs(each: Sequence[OutputError]) -> Iterator[Block]:
    if rows := [[one.name, _figure(one.error), _figure(one.allowed)] for one in each]:
        yield Table(("output", "error", "rounding"), rows)


def _figure(error: float | None) -> str:
    return "" if error is None else f"{error:.2g}".replace("inf", "∞")


def details(report: ModelData) -> Iterator[Block]:
    if report.checks:
        yield filled_table(list(map(_row, report.checks)))
    if blocks := list(errors(report)):
        yield from (Heading("Each node, in order"), *blocks)
    yield from section("Notes", report.notes)


def _row(check: NodeCheck) -> dict[str, str]:
    return {
        "plugin": check.op_type,
        "node": check.name,
        "stands for": count_of(len(check.nodes), "node"),
        "verdict": STATUSES[check.status],
        "findings": ", ".join(dict.fromkeys(finding.kind for finding in check.findings)),
        "judged by": _judges(check),
    }
