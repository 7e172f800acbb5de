"""The parts of a report that only a comparison has."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from plugbench.checking.phrases import count_of, labelled
from plugbench.checking.results import ReportData, checks_in
from plugbench.comparing import matching
from plugbench.comparing.results import MEAN, CheckedPair, ComparisonData, TimeRatio
from plugbench.comparing.verdicts import BY_WEIGHT
from plugbench.core.units import format_seconds
from plugbench.report import check_report, roofline, tables
from plugbench.report.document import Block, Bullets, Paragraph, Table, filled_table, section


def answer(report: ComparisonData) -> str:
    counts = Counter(case.verdict or "with no ratio" for case in report.cases)
    each = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    times = f"Of {count_of(counts.total(), 'case')}, {each}" if each else "Nothing was timed"
    known, fixed, unchanged = (
        sum(len(pair.known) for pair in report.checks),
        sum(len(pair.fixed) for pair in report.checks),
        sum(pair.is_unchanged for pair in report.checks),
    )
    skipped = f"Skipped {count_of(unchanged, 'unchanged check')}"
    times += f". Findings: {known} known, {fixed} fixed" if known or fixed else ""
    times += f". {skipped}" if unchanged else ""
    if report.status == "slower":
        limit = " or ".join(f"{one:g}%" for one in report.thresholds_percent)
        return f"NEW is slower by more than {limit}. {times}"
    if not checks_in(report):
        return skipped if unchanged else "Nothing was compared"
    return f"NEW has {'a' if report.findings else 'no'} {'new ' if known else ''}finding. {times}"


def overview(report: ComparisonData, most_rows: int) -> tuple[Table, dict[str, int]]:
    """The means, every ratio that fails, and the most telling of the others."""
    ratios = report.ratios
    ranked = sorted(ratios, key=lambda one: (one[0] != MEAN, BY_WEIGHT.index(one[2].verdict)))
    chosen = set(map(id, ranked[:most_rows]))
    rows = [_row(report, *one) for one in ratios if id(one) in chosen or one[2].fails]
    return filled_table(rows), {"more ratio": len(ratios) - len(rows)}


def _row(report: ComparisonData, case: str, name: str, time: TimeRatio) -> dict[str, str]:
    is_ungated = any(one.id == case and one.on_gpu for one in report.cases) and not time.gated
    return {
        "case": case,
        "time": (f"{name}*" if is_ungated else name) + tables.clock_mark(time.throttled_mhz),
        **ratio_cells(time),
    }


def ratio_cells(time: TimeRatio) -> dict[str, str]:
    return {
        "OLD": tables.if_known(time.old_seconds, format_seconds) or "",
        "NEW": tables.if_known(time.new_seconds, format_seconds) or "",
        "NEW/OLD": f"{time.ratio:.3f}",
        "95% interval": "{:.3f} to {:.3f}".format(*time.interval),
        "verdict": "SLOWER" if time.fails else time.verdict,
    }


def caveats(report: ComparisonData) -> list[str]:
    """What to know of the times."""
    told = []
    for case in report.cases:
        if case.apart:
            how = "They were timed in separate processes, which widens the interval"
            told.append(labelled(case.check, f"{how}, because {case.apart}."))
        if case.verdict == "unsure" and not case.was_busy:
            told.append("`unsure` means that the interval is too wide to tell.")
        if any(time.estimate.has_stalls for time in case.times.values()):
            told.append(f"In {case.id}, NEW stalls now and then, so both times are means.")
        if case.on_gpu and not all(time.gated for time in case.times.values()):
            told.append("* An op waits or allocates, so both times include the host's work.")
        if any(time.throttled_mhz is not None for time in case.times.values()):
            told.append(tables.THROTTLED.format("a power or thermal limit"))
    return list(dict.fromkeys(told))


def doubts_about_old(pair: CheckedPair) -> Iterator[Block]:
    """Where NEW has a finding because it differs from OLD."""
    if pair.old is None or pair.new is None or not pair.old_is_reference:
        return
    if {finding.kind for finding in pair.findings} & {"wrong-values", "error"}:
        told = [
            "With no reference, OLD's results are the expected ones. If they are the wrong ones, "
            "give --reference."
        ]
        outputs = {
            matching.inputs_of(c): matching.outputs_of(c) for c in pair.old.cases if c.outputs
        }
        for failure in pair.new.failures:
            olds = outputs.get(matching.inputs_of(failure.cases[0]))
            if olds and failure.finding.kind == "error" and not failure.finding.is_refusal:
                told.append(f"OLD's outputs are {olds}.")
        yield Paragraph(labelled(pair.name, " ".join(told)))


def old_check(pair: CheckedPair) -> list[ReportData]:
    return [] if pair.old is None else [replace(pair.old, name=labelled(pair.name, "OLD"))]


def origin(report: ComparisonData) -> Iterator[Block]:
    if where := "; and ".join(map(tables.describe, report.environments)):
        yield Paragraph(f"Run on {where}, in {report.seconds:.1f} s.")


def every_ratio(report: ComparisonData) -> Iterator[Block]:
    rows = [_row(report, *one) for one in report.ratios]
    hosts = [case for case in report.timed if case.host_seconds]
    for case in hosts:
        of_old, of_new = map(format_seconds, case.host_seconds)
        rows.append({"case": case.id, "time": "host", "OLD": of_old, "NEW": of_new})
    if rows:
        told = [f"{new.label}: {check_report.answer(new)}." for new in checks_in(report)]
        if hosts:
            told.append("`host` is the CPU's time in the op's call. It is not judged.")
        yield filled_table(rows)
        yield Bullets([*told, *caveats(report)])


def details(report: ComparisonData) -> Iterator[Block]:
    yield from origin(report)
    yield from every_ratio(report)
    results = {case.id: case.result for case in report.timed}
    yield from roofline.write_up(results, "NEW's distance from the limit")
    yield from section("Notes", report.notes)
