"""A comparison of two ops as people read it."""

from collections import Counter
from collections.abc import Iterator

from plugbench.comparing import matching
from plugbench.comparing.old_as_reference import naming_old
from plugbench.comparing.results import CheckedPair, ComparedCase, ComparisonData, TimeRatio
from plugbench.core.units import format_seconds
from plugbench.report import check_report, roofline, tables
from plugbench.report.document import Block, Bullets, Code, Heading, Paragraph, filled_table

_HEADERS = ("case", "time", "OLD", "NEW", "NEW/OLD", "95% interval", "verdict")
_MOST_LISTED = 24


def summary(report: ComparisonData) -> str:
    counts = Counter(case.verdict or "with no ratio" for case in report.cases)
    each = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    found = (
        f"of {counts.total()} case{'s' * (counts.total() > 1)}, {each}" if each else "nothing timed"
    )
    limit = " or ".join(f"{one:g}%" for one in report.thresholds_percent)
    lead = {
        "passed": "",
        "faulty": "NEW is FAULTY; ",
        "slower": f"SLOWER by more than {limit}; ",
        "incomplete": "INCOMPLETE; ",
    }[report.status]
    return f"{report.new} against {report.old}: {lead}{found}."


def write_up(report: ComparisonData, *, verbose: bool = False) -> Iterator[Block]:
    yield Heading(summary(report), level=1)
    if where := "; and ".join(map(tables.describe, report.environments)):
        yield Paragraph(f"Run on {where}, in {report.seconds:.1f} s.")
    if timed := [case for case in report.cases if case.times]:
        rows = [row for case in timed for row in _rows(case)]
        means = report.geometric_means.items() if len(timed) > 1 else ()
        rows += [_row("geometric mean" * (not n), *one) for n, one in enumerate(means)]
        yield filled_table(_HEADERS, rows)
    if remarks := list(dict.fromkeys(_remarks(report))):
        yield Bullets(remarks)
    yield from roofline.write_up({c.id: c.result for c in timed}, "NEW's distance from the limit")
    yield from problems(report)
    for pair in report.checks if verbose else ():
        for name, check in (("OLD", pair.old), ("NEW", pair.new)):
            if check:
                yield Heading(f"The check of {name}")
                yield from check_report.write_up(check, verbose=True)


def problems(report: ComparisonData) -> Iterator[Block]:
    for pair in report.checks:
        yield from _faults(pair)
    for title, items in (("Incomplete", report.incomplete), ("Notes", report.notes)):
        if items:
            more = [f"And {len(items) - _MOST_LISTED} more."] * (len(items) > _MOST_LISTED)
            yield Heading(title)
            yield Bullets([*items[:_MOST_LISTED], *more])


def fault_lines(pair: CheckedPair) -> Iterator[tuple[str, str | None]]:
    """What is wrong with NEW, each with the command that repeats it, if there is one."""
    if not pair.new or pair.new.status != "faulty":
        return
    for failure in pair.new.failures:
        more = f" and {len(failure.cases) - 1} more" * (len(failure.cases) > 1)
        text = f"{failure.cases[0].id}{more}: {failure.finding.kind}: {failure.finding.message}"
        if pair.old and pair.old_is_reference:
            inputs = matching.inputs_of(failure.cases[0])
            alike = [c for c in pair.old.cases if c.outputs and matching.inputs_of(c) == inputs]
            if alike and failure.finding.kind == "error" and not failure.finding.is_refusal:
                text += f" OLD's outputs are {matching.outputs_of(alike[0])}."
            yield naming_old(text), None
        else:
            yield text, failure.repeat
    if not pair.new.failures:
        yield from ((f"Notes are strict. {note}", None) for note in pair.new.notes)


def _faults(pair: CheckedPair) -> Iterator[Block]:
    if not (lines := list(fault_lines(pair))):
        return
    yield Heading(f"{prefix(pair.name)}NEW is faulty, so it gets no ratio")
    kinds = {finding.kind for finding in pair.new.findings} if pair.new else set()
    if pair.old_is_reference and kinds & {"wrong-values", "error"}:
        yield Paragraph(
            "With no reference, OLD's results are the expected ones. If they are the wrong ones, "
            "give --reference."
        )
    for text, repeat in lines:
        yield Bullets([text])
        if repeat:
            yield Code([repeat], "python" if repeat.startswith("plugbench.") else "sh")


def prefix(check: str | None) -> str:
    return f"{check}: " if check else ""


def ratio_text(time: TimeRatio) -> str:
    low, high = time.interval
    return f"{time.ratio:.3f} ({low:.3f} to {high:.3f})"


def _rows(case: ComparedCase) -> Iterator[list[str]]:
    for number, (name, time) in enumerate(case.times.items()):
        mark = "*" * (case.on_gpu and not time.gated)
        yield _row(
            case.id * (not number), name + mark + tables.clock_mark(time.throttled_mhz), time
        )
    if len(case.host_seconds) == 2:
        yield ["", "host", *map(format_seconds, case.host_seconds), "", "", ""]


def _row(case: str, name: str, time: TimeRatio) -> list[str]:
    low, high = time.interval
    return [
        case,
        name,
        *(
            "" if one is None else format_seconds(one)
            for one in (time.old_seconds, time.new_seconds)
        ),
        f"{time.ratio:.3f}",
        f"{low:.3f} to {high:.3f}",
        "SLOWER" if time.fails else time.verdict,
    ]


def _remarks(report: ComparisonData) -> Iterator[str]:
    for pair in report.checks:
        if pair.new and any(case.times for case in pair.cases):
            ran = sum(case.outcome.verdict != "skipped" for case in pair.new.cases)
            against = "OLD" if pair.old_is_reference else "the reference"
            cases = f"{ran} case{'s' * (ran != 1)}"
            yield f"{prefix(pair.name)}NEW has no finding in {cases}, against {against}."
    for case in report.cases:
        if case.apart:
            yield (
                f"{prefix(case.check)}They were timed in separate processes, "
                f"which widens the interval, because {case.apart}."
            )
        if case.verdict == "unsure" and not case.was_busy:
            yield "`unsure`: the interval is too wide to tell."
        if case.host_seconds:
            yield "`host` is the CPU's time in the op's call. It is not judged."
        for time in case.times.values():
            if case.on_gpu and not time.gated:
                yield "* An op waits or allocates, so both times include the host's work."
            if time.throttled_mhz is not None:
                yield tables.THROTTLED.format("a power or thermal limit")
