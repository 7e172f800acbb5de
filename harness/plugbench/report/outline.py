"""Any report as people read it: the answer first, then what to do. `--verbose` has the rest."""

import math
from collections.abc import Iterator, Mapping, Sequence

from plugbench.checking.folders import FolderData
from plugbench.checking.phrases import count_of, first_of, labelled
from plugbench.checking.results import ReportData, checks_in
from plugbench.checking.tree import ReportTree
from plugbench.comparing.results import CheckedPair, ComparisonData
from plugbench.core.finding import OBJECTIONS
from plugbench.models.results import ModelData, node_count
from plugbench.report import (
    check_report,
    compare_report,
    engine_report,
    folder_report,
    known_findings,
    model_report,
    tables,
)
from plugbench.report.document import Block, Bullets, Heading, Paragraph, Table, section
from plugbench.whole.results import WholeData

_MOST_LINES, _NARROWEST = 12, 80
"""Of a passing op, and the terminal on which that holds."""
_FIXED_LINES = 5
"""Two blank ones, the table's header, what was not run, and the last."""
_NOTE_LINES = 2
"""Notes get these, and any that the table leaves."""
_MOST_ROWS = 5
_MOST_ROWS_ABOVE_A_FINDING = 3
_MOST_GAPS = 8
_MOST_NODES = 32


def summary(report: ReportTree) -> str:
    """The verdict, and what led to it."""
    told = (
        report.incomplete[0]
        if report.status == "incomplete"
        else f"{_answer(report)}{known_findings.counted(report)}."
    )
    return f"{report.label}: {model_report.STATUSES[report.status]}. {told}"


def write_up(report: ReportTree, *, verbose: bool = False) -> Iterator[Block]:
    gaps, headline = report.incomplete, summary(report)
    if report.status == "incomplete":
        yield Heading(headline, level=1)
        yield Paragraph(f"{_answer(report)} ({_facts(report)}).")
        gaps = gaps[1:]
    else:
        headline = f"{headline.removesuffix('.')} ({_facts(report)})."
        yield Heading(headline, level=1)
    problems = [*_each_fault_once(report), *known_findings.no_longer_found(report)]
    problems += section("Incomplete", gaps if verbose else gaps[:_MOST_GAPS])
    last = [] if isinstance(report, FolderData) else checks_in(report)[-1:]
    of_tasks = [block for one in last for block in check_report.by_task(one)]
    problems += of_tasks
    if verbose:
        yield from problems
        for node in report.walk():
            yield from _details(node, is_root=node is report)
        return

    is_strict = any(node.fails_on_notes for node in report.walk())
    notes = [] if is_strict else [*report.all_notes]  # those that fail are among the problems
    if isinstance(report, WholeData):
        yield from (*problems, *engine_report.in_brief(report))
        yield from (Paragraph(f"Note: {note}") for note in notes[:_MOST_ROWS])
        yield _last_line({"more note": len(notes) - _MOST_ROWS, "more gap": len(gaps) - _MOST_GAPS})
        return
    if isinstance(report, ComparisonData):
        notes += compare_report.caveats(report)
    room = _MOST_LINES - _FIXED_LINES - math.ceil(len(headline) / _NARROWEST)
    of_model = list(model_report.in_brief(report)) if isinstance(report, ModelData) else []
    room -= 2 * len(of_tasks) + len(of_model)
    table, hidden = _overview(report, min(room - _NOTE_LINES if notes else room, _MOST_ROWS))
    shown = [table] if table.rows else []
    is_short = len(table.rows) <= _MOST_ROWS_ABOVE_A_FINDING or isinstance(report, FolderData)
    yield from (*shown, *problems) if is_short else (*problems, *shown)
    yield from of_model
    spare = max(room - len(table.rows), _NOTE_LINES)
    for note in notes[:spare]:
        yield Paragraph(f"Note: {note}", most_lines=max(spare // len(notes), 1))
    if told := check_report.not_run_in_brief(_swept(report)):
        yield Paragraph(told, most_lines=1)
    yield _last_line(
        {**hidden, "more note": len(notes) - spare, "more gap": len(gaps) - _MOST_GAPS}
    )


def _last_line(left: Mapping[str, int]) -> Paragraph:
    more = "".join(f"{count_of(count, noun)}, " for noun, count in left.items() if count > 0)
    return Paragraph(f"`--verbose` has {more}{'and ' if more else ''}the details.", most_lines=1)


def _each_fault_once(report: ReportTree) -> Iterator[Block]:
    if not isinstance(report, ModelData):
        checks_first = sorted(report.walk(), key=lambda node: not isinstance(node, ReportData))
        yield from (block for node in checks_first for block in faults(node))
        return
    for check in report.checks:
        shown = model_report.repetitions(check)
        for own in (own for own in check.children if own.label in shown or not own.findings):
            yield from faults(own)
            if others := shown.get(own.label):
                told = f"{count_of(len(others), 'more node')}: {first_of(others, _MOST_NODES)}"
                yield Paragraph(f"The same was found in {told}.")
    yield from (block for node in (report, *report.checks) for block in faults(node))


def _swept(report: ReportTree) -> list[ReportData]:
    """What a node's single run leaves out counts only if no node like it was swept."""
    if isinstance(report, ModelData):
        return [own for check in report.checks for own in check.children[:1]]
    return checks_in(report)


def _answer(report: ReportTree) -> str:
    if report.status == "faulty" and not report.findings:
        return "There is no finding, but notes are strict"
    match report:
        case ReportData():
            return check_report.answer(report)
        case ComparisonData():
            return compare_report.answer(report)
        case WholeData():
            return engine_report.answer(report)
    return model_report.answer(report)


def _facts(report: ReportTree) -> str:
    checks, facts = checks_in(report), []
    if isinstance(report, ModelData):
        facts.append(count_of(node_count(report.checks), "node"))
        each = [own.report for own in report.checks] + [run.report for run in report.runs]
        facts.append(count_of(sum(len(check.ran) for check in each if check), "case"))
    facts.append(f"{report.seconds:.1f} s")
    facts += [report.environment.device] if isinstance(report, WholeData) else []
    facts += [check.environment.device for check in checks]
    facts += [f"commit {tables.commit_text(c.environment)}" for c in checks if c.environment.commit]
    return ", ".join(dict.fromkeys(facts))


def _overview(report: ReportTree, most_rows: int) -> tuple[Table, dict[str, int]]:
    """And how many of what it leaves out."""
    match report:
        case ReportData():
            return check_report.overview(report, most_rows)
        case ComparisonData():
            return compare_report.overview(report, most_rows + len(report.children) - 1)
        case ModelData():
            return model_report.overview(report), {}
        case FolderData():
            return folder_report.overview(report), {}
    raise NotImplementedError(type(report))


def faults(node: ReportTree) -> Sequence[Block]:
    """Its own, without those of its children."""
    found: list[Block] = []
    if told := [f"{finding.kind}: {finding.message}" for finding in node.objections]:
        is_refused = node.objections[0].kind in OBJECTIONS
        lead = f"TensorRT would refuse {node.label}" if is_refused else f"The whole of {node.label}"
        if node.objections[0].kind == "dropped":
            lead = labelled(node.label, "NEW takes less than OLD")
        found.append(Bullets(told, lead, "bold red"))
    if isinstance(node, ReportData):
        found += check_report.failures(node)
    if isinstance(node, CheckedPair):
        found += compare_report.doubts_about_old(node)
    if node.fails_on_notes:
        notes = check_report.notes(node) if isinstance(node, ReportData) else map(str, node.notes)
        found.append(Bullets(list(notes), f"{node.label}: notes are strict", "bold red"))
    return [*found, *known_findings.of_node(node)]


def _details(node: ReportTree, *, is_root: bool) -> Iterator[Block]:
    match node:
        case ReportData():
            if not is_root:
                yield Heading(summary(node), level=1)
            yield check_report.origin(node)
            yield from section("Incomplete", [] if is_root else node.gaps)
            yield from check_report.details(node)
        case ModelData():
            yield from model_report.details(node)
        case FolderData():
            yield from (folder_report.overview(node), *section("Notes", node.notes))
        case ComparisonData():
            yield from compare_report.details(node)
        case WholeData():
            yield from engine_report.details(node)
        case CheckedPair():
            for old in compare_report.old_check(node):
                yield from write_up(old, verbose=True)
