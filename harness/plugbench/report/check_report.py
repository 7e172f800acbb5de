"""The parts of a report that the check of one op has."""

import math
import re
from collections.abc import Iterator, Sequence

from plugbench.cases.edges import describe_edge
from plugbench.checking.phrases import count_of, first_of, labelled
from plugbench.checking.results import ReportData
from plugbench.comparing.old_as_reference import naming_old
from plugbench.core.units import format_seconds, three_digits
from plugbench.properties.case_result import CheckResult
from plugbench.properties.table import PROPERTIES
from plugbench.report import roofline, tables
from plugbench.report.document import (
    Block,
    Bullets,
    Code,
    Heading,
    Paragraph,
    Table,
    filled_table,
    section,
)

_VERDICTS = {"faulty": "FAULTY", "skipped": "not run"}
_IN_BRIEF = ("types", "shape", "verdict", "cold", "graph", "sustained", "GB/s", "memcpy")
_COLUMNS = {
    "error": "`error` is the worst error, as a share of what is allowed.",
    "sustained": "`sustained` is a launch among many with no rest, where that is slower than cold.",
    "host": "`host` is the CPU's time in the op's call.",
}
_GUILT = {True: "GUILTY", False: "not guilty", None: "untested"}


def answer(report: ReportData) -> str:
    cases = count_of(len(report.ran), "case")
    if faulty := sum(bool(case.findings) for case in report.cases):
        return f"{faulty} of {cases} {'has' if faulty == 1 else 'have'} a finding: {kinds(report)}"
    if report.objections:
        return f"It is {kinds(report)}"
    judge = f", judged by {judge_of(report)}" if report.judged_by else ""
    return f"No {'new ' if report.accepted else ''}finding in {cases}{judge}"


def kinds(report: ReportData) -> str:
    found = [*report.objections, *(failure.finding for failure in report.failures)]
    return ", ".join(dict.fromkeys(finding.kind for finding in found))


def judge_of(report: ReportData) -> str:
    return "its own fp32 only" if report.judged_by == "self" else report.judged_by or "nothing"


def edge_of(case: CheckResult) -> str:
    edge = case.swept.point.edge
    return describe_edge(edge) if edge and not case.swept.after else ""


def overview(report: ReportData, most_rows: int) -> tuple[Table, dict[str, int]]:
    """Of the cases that were asked for or timed."""
    cases = [c for c in report.ran if c.outcome.timings or not (edge_of(c) or c.swept.after)]
    ranked = sorted(cases, key=lambda c: (not c.findings, not c.outcome.timings, bool(edge_of(c))))
    shown = set(map(id, ranked[:most_rows]))
    rows = [{name: _row(case)[name] for name in _IN_BRIEF} for case in cases if id(case) in shown]
    return filled_table(rows, elastic=("types", "shape")), {
        "more case": len(report.ran) - len(rows)
    }


def failures(report: ReportData) -> Iterator[Block]:
    is_against_old = report.judged_by == "OLD"  # which no command can name
    for failure in report.failures:
        first = failure.cases[0]
        share = f"{len(failure.cases)} of {count_of(len(report.ran), 'case')}"
        lead = f"{failure.finding.kind} in {share}, first in {first.id}"
        told = [f"{finding.kind}: {finding.message}" for finding in first.findings]
        told = list(map(naming_old, told)) if is_against_old else told
        yield Bullets(told, labelled(report.name, lead), "bold red")
        if others := dict.fromkeys(c.types for c in failure.cases if c.types != first.types):
            yield Paragraph(f"Also as {first_of(others, 8)}.")
        if not is_against_old:
            which = "shows it" if failure.is_shrunk else "was tried"
            yield Paragraph(f"The smallest that {which}: {failure.smallest.id}. To repeat that:")
            is_python = failure.repeat.startswith("plugbench.")
            yield Code([failure.repeat], "python" if is_python else "sh")


def by_task(report: ReportData) -> list[Block]:
    """What the task's own tolerance would say, beside ours."""
    cases = [case for case in report.cases if case.by_task]
    stated = dict.fromkeys(case.by_task[0] for case in cases if case.by_task)
    theirs = sum(case.by_task[1] for case in cases if case.by_task)
    each = ([*case.findings, *(one.finding for one in case.accepted)] for case in cases)
    ours = sum(all(one.kind != "wrong-values" for one in found) for found in each)
    told = (
        f"The task's own tolerance, {first_of(stated, 1)}, allows the values in {theirs} of "
        f"{count_of(len(cases), 'case')}, and ours in {ours}."
    )
    return [Paragraph(told)] if cases else []


def notes(report: ReportData) -> list[str]:
    return [f"{note.kind}: {note.message} ({first_of(note.cases, 1)})" for note in report.notes]


def suspects(report: ReportData) -> list[Block]:
    told = [f"{name}: {_GUILT[v.guilty]}. {v.reason}" for name, v in report.suspects.items()]
    return section("Suspects", told)


def origin(report: ReportData) -> Paragraph:
    how = f"the `{report.host}` host"
    if report.interface:
        how += f", as an {report.interface}"
    if report.tensorrt:
        how += f" for TensorRT {report.tensorrt}"
    where = tables.describe(report.environment)
    return Paragraph(f"Run on {where}, through {how}, in {report.seconds:.1f} s.")


def details(report: ReportData) -> Iterator[Block]:
    yield from section("Notes", [] if report.strict else notes(report))
    yield from suspects(report)
    yield from cases_and_checks(report)
    yield from roofline.write_up({case.id: case for case in report.cases})


def cases_and_checks(report: ReportData) -> Iterator[Block]:
    if rows := list(map(_row, report.cases)):
        table = filled_table(rows)
        yield Heading(f"Cases: {len(report.ran)} ran, of {len(rows)}")
        yield table
        told = [text for name, text in _COLUMNS.items() if name in table.headers]
        if told := [*told, *filter(None, [tables.throttling(c.outcome for c in report.cases)])]:
            yield Paragraph(" ".join(told))
    yield Heading("Checks")
    yield Table(("check", "passed", "failed", "not run", "shows that"), list(_checks(report)))
    checks, cases = _not_run(report)
    reasons = [f"{', '.join(names)}: {why}." for why, names in checks.items()]
    reasons += [f"{first_of(names, 3)}: {why}." for why, names in cases.items()]
    yield from section("Not run", reasons)


def _row(case: CheckResult) -> dict[str, str]:
    outcome = case.outcome
    times = {name: tables.time_text(timing) for name, timing in outcome.timings.items()}
    host, speed, memcpy = map(outcome.metric, ("host_time", "throughput", "memcpy_throughput"))
    return {
        "types": case.types,
        "shape": case.shape,
        "edge": edge_of(case),
        "verdict": "accepted"
        if case.accepted and not case.findings
        else _VERDICTS.get(outcome.verdict, outcome.verdict),
        "error": _error(case.accuracy.share) if case.accuracy else "",
        "cold": times.get("cold", ""),
        "graph": times.get("graph", ""),
        "sustained": tables.sustained_text(outcome),
        "host": format_seconds(host) if host else "",
        "GB/s": "" if speed is None else three_digits(speed),
        "memcpy": "" if memcpy is None else three_digits(memcpy),
        "findings": ", ".join(dict.fromkeys(finding.kind for finding in case.findings)),
        "accepted": ", ".join(dict.fromkeys(one.finding.kind for one in case.accepted)),
    }


def _error(share: float) -> str:
    """Never rounded across what is allowed."""
    if share > 1:
        return "∞" if share > 1e9 else f"{max(share, 1.01):.3g}×"
    return f"{math.floor(100 * share)}%"


def _checks(report: ReportData) -> Iterator[list[str]]:
    word = "right" if report.has_reference else "consistent"
    for name, check in PROPERTIES.items():
        tally, shows = report.tally(name), re.sub(r"\b(right|correct)\b", word, check.shows)
        if tally or name in report.not_run:
            counts = [str(tally[state] or "") for state in ("passed", "failed", "not run")]
            yield [name, *(counts if tally else ("", "", "all")), shows]


def _not_run(*reports: ReportData) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The checks and the cases, by reason. A note tells of the cases that the op declined."""
    checks, cases = dict[str, list[str]](), dict[str, list[str]]()
    for report in reports:
        for name in dict.fromkeys([*PROPERTIES, *report.not_run]):
            for reason in report.why_not_run(name):
                checks.setdefault(reason, []).append(name)
        for case in report.cases:
            if case.outcome.verdict == "skipped" and case.left_out_by != "op":
                name = f"{case.id} ({edge_of(case)})" if edge_of(case) else case.id
                cases.setdefault(str(case.outcome.reason), []).append(name)
    return checks, cases


def not_run_in_brief(reports: Sequence[ReportData]) -> str | None:
    """How much, and the commonest reason. A check that ran in some case does not count."""
    checks, cases = _not_run(*reports)
    ran = {
        name
        for name in PROPERTIES
        if all(set(report.tally(name)) - {"not run"} for report in reports)
    }
    checks = {why: own for why, names in checks.items() if (own := [*set(names) - ran])}
    counts = {"check": len(set().union(*checks.values())), "case": sum(map(len, cases.values()))}
    reasons = {why: len(set(names)) for why, names in checks.items()} or {
        why: len(names) for why, names in cases.items()
    }
    if not reasons:
        return None
    what = " and ".join(count_of(count, noun) for noun, count in counts.items() if count)
    why = max(reasons, key=reasons.__getitem__)
    share = f"{reasons[why]} of them " if reasons[why] < sum(counts.values()) else ""
    return f"Not run: {what}, {share}since {why}."
