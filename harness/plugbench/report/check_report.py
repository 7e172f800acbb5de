"""A check of a user's op as people read it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from plugbench.cases.edges import describe_edge
from plugbench.checking.results import Failure, ReportData
from plugbench.core.finding import Note
from plugbench.core.units import format_seconds
from plugbench.properties.case_result import CheckResult
from plugbench.properties.table import PROPERTIES
from plugbench.report import roofline, tables
from plugbench.report.document import Block, Bullets, Code, Heading, Paragraph, Table, filled_table
from plugbench.trt import fields
from plugbench.trt.creators import Creator

_MOST_ROWS_UNASKED = 24
_VERDICTS = {"correct": "correct", "faulty": "FAULTY", "skipped": "not run"}
_COLUMNS = {
    "error": "`error` is the worst error, as a share of what is allowed.",
    "host": "`host` is the CPU's time in the op's call.",
}
_GUILT = {True: "GUILTY", False: "not guilty", None: "untested"}


def summary(report: ReportData) -> str:
    counts = Counter(case.outcome.verdict for case in report.cases)
    kinds = ", ".join(dict.fromkeys(failure.finding.kind for failure in report.failures))
    ran, left = counts["correct"] + counts["faulty"], counts["skipped"]
    cases = f"{ran} case{'s' * (ran != 1)}"
    found = (
        f"FAULTY in {counts['faulty']} of {cases} ({kinds})" if kinds else f"no finding in {cases}"
    )
    if not kinds and report.status != "passed":
        why = "INCOMPLETE" if report.status == "incomplete" else "FAULTY, since notes are strict"
        found = f"{why}; {found}"
    notes = f"; {len(report.notes)} note{'s' * (len(report.notes) > 1)}" * bool(report.notes)
    return f"{report.op}: {found}{f'; {left} more not run' * bool(left)}{notes}."


def write_up(report: ReportData, *, verbose: bool = False) -> Iterator[Block]:
    yield Heading(summary(report), level=1)
    how = f"the `{report.host}` host" + f", as an {report.interface}" * bool(report.interface)
    how += f" for TensorRT {report.tensorrt}" * bool(report.tensorrt)
    yield Paragraph(
        f"Run on {tables.describe(report.environment)}, through {how}, in {report.seconds:.1f} s."
    )
    yield from _cases(report.cases, verbose)
    yield from roofline.write_up({case.id: case for case in report.cases})
    yield Heading("Checks")
    yield Table(("check", "passed", "failed", "not run", "shows that"), list(_checks(report)))
    if reasons := list(_not_run(report)):
        yield Bullets(reasons, "Not run")
    yield from failures(report)


def failures(report: ReportData) -> Iterator[Block]:
    if report.incomplete:
        yield Heading("Incomplete")
        yield Bullets(list(report.incomplete[:_MOST_ROWS_UNASKED]))
    if report.notes:
        yield Heading("Notes")
        yield Bullets(list(map(_note, report.notes)))
    for failure in report.failures:
        yield from _failure(failure)
    if report.suspects:
        yield Heading("Suspects")
        yield Bullets(
            [f"{name}: {_GUILT[v.guilty]}. {v.reason}" for name, v in report.suspects.items()]
        )


def _note(note: Note) -> str:
    more = f" and {len(note.cases) - 1} more" * (len(note.cases) > 1)
    return f"{note.kind}: {note.message} ({note.cases[0]}{more})"


def _error(case: CheckResult) -> str:
    """As a share of what is allowed."""
    if not case.accuracy:
        return ""
    share = case.accuracy.share
    if share > 1:
        return "∞" if share > 1e9 else f"{max(share, 1.01):.3g}×"
    return f"{math.floor(100 * share)}%"


def _cases(cases: Sequence[CheckResult], verbose: bool) -> Iterator[Block]:
    shown = [case for case in cases if verbose or case.outcome.verdict != "skipped"]
    if len(shown) > _MOST_ROWS_UNASKED and not verbose:
        shown = [case for case in shown if case.outcome.timings or not _is_added(case)]
        shown = shown[: 4 * _MOST_ROWS_UNASKED]
    headers = (
        "types",
        "shape",
        "edge",
        "verdict",
        "error",
        "cold",
        "graph",
        "host",
        "GB/s",
        "memcpy",
        "findings",
    )
    table = filled_table(headers, [_row(case) for case in shown])
    if table.rows:
        yield table
    told = [text for name, text in _COLUMNS.items() if name in table.headers]
    if told := [*told, *filter(None, [tables.throttling(case.outcome for case in shown)])]:
        yield Paragraph(" ".join(told))
    if (
        hidden := sum(case.outcome.verdict != "skipped" for case in cases) - len(shown)
        if not verbose
        else 0
    ):
        yield Paragraph(f"{hidden} more cases ran; `--verbose` lists them all.")


def _is_added(case: CheckResult) -> bool:
    return bool(case.swept.point.edge or case.swept.after)


def _row(case: CheckResult) -> list[str]:
    outcome = case.outcome
    times = (outcome.timings.get(name) for name in ("cold", "graph"))
    speeds = (outcome.metric(name) for name in ("throughput", "memcpy_throughput"))
    return [
        case.types,
        case.shape,
        "" if case.swept.after else describe_edge(case.swept.point.edge),
        _VERDICTS[outcome.verdict],
        _error(case),
        *(tables.time_text(timing) if timing else "" for timing in times),
        format_seconds(seconds) if (seconds := outcome.metric("host_time")) else "",
        *(
            "" if speed is None else f"{speed:.0f}" if speed >= 100 else f"{speed:.3g}"
            for speed in speeds
        ),
        ", ".join(dict.fromkeys(finding.kind for finding in case.findings)),
    ]


def _checks(report: ReportData) -> Iterator[list[str]]:
    for name, check in PROPERTIES.items():
        tally = report.tally(name)
        if tally or name in report.not_run:
            counts = [str(tally[state] or "") for state in ("passed", "failed", "not run")]
            yield [name, *(counts if tally else ("", "", "all")), check.shows]


def _not_run(report: ReportData) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for name in dict.fromkeys([*PROPERTIES, *report.not_run]):
        for reason in report.why_not_run(name):
            by_reason.setdefault(reason, []).append(name)
    for case in report.cases:
        if case.outcome.verdict == "skipped" and case.left_out_by != "op":
            edge = describe_edge(case.swept.point.edge)
            by_reason.setdefault(str(case.outcome.reason), []).append(
                f"{case.id}{f' ({edge})' * bool(edge)}"
            )
    for reason, names in by_reason.items():
        if names[-1] in PROPERTIES:
            yield f"{', '.join(names)}: {reason}."
        else:
            more = f" and {len(names) - 3} more" * (len(names) > 3)
            yield f"{'; '.join(names[:3])}{more}: {reason}."


def _failure(failure: Failure) -> Iterator[Block]:
    first, count = failure.cases[0], len(failure.cases)
    yield Heading(f"{failure.finding.kind}, in {count} case{'s' * (count > 1)}")
    yield Bullets([f"{f.kind}: {f.message}" for f in first.findings], first.id, "bold red")
    if others := list(dict.fromkeys(c.types for c in failure.cases if c.types != first.types)):
        more = f"; and {len(others) - 8} more" * (len(others) > 8)
        yield Paragraph(f"Also as {'; '.join(others[:8])}{more}.")
    smallest = "The smallest that shows it" if failure.is_shrunk else "The smallest that was tried"
    yield Paragraph(f"{smallest}: {failure.smallest.id}. To repeat that:")
    yield Code([failure.repeat], "python" if failure.repeat.startswith("plugbench.") else "sh")


def creators(found: Sequence[Creator]) -> Iterator[Block]:
    def described(creator: Creator) -> str:
        return ", ".join(f"{name} ({fields.type_name(n)})" for name, n in creator.fields.items())

    rows = [(c.name, c.version, c.namespace, c.interface, described(c)) for c in found]
    yield Table(("plugin", "version", "namespace", "interface", "fields"), rows)
