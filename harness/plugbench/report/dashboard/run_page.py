"""The page of one run of `check` or `compare`. Its words are those of the terminal's report."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from plugbench.cases.edges import describe_edge
from plugbench.checking import stored
from plugbench.checking.results import ReportData
from plugbench.comparing.old_as_reference import naming_old
from plugbench.comparing.results import CheckedPair, ComparisonData, TimeRatio
from plugbench.report import check_report, compare_report, model_report, roofline
from plugbench.report.dashboard import page, parts
from plugbench.report.dashboard.parts import Json
from plugbench.report.document import Block, Heading, Paragraph
from plugbench.storage import paths

_ROOTED = re.compile(r"""(?<![\w./~…)\]])(/[^\s/'"():]+)/[^\s'"():]*""")


def of_checks(
    title: str,
    checks: Sequence[tuple[str, ReportData]],
    incomplete: Sequence[str] = (),
    notes: Sequence[str] = (),
    *,
    fails_on_notes: bool = False,
) -> str:
    """`checks` has each one's name. `incomplete` says what the run as a whole could not check."""
    counts = Counter(report.status for _, report in checks)
    is_short = counts["incomplete"] or incomplete
    status = (
        "faulty" if counts["faulty"] or fails_on_notes else "incomplete" if is_short else "passed"
    )
    if len(checks) == 1 and not incomplete and checks[0][1].op == title:
        summary = check_report.summary(checks[0][1])
    else:
        each = ", ".join(f"{count} {word}" for word, count in counts.items())
        told = f"of {len(checks)} check{'s' * (len(checks) > 1)}, {each}"
        more = "; more could not be checked" * bool(incomplete)
        more += model_report.STRICT * fails_on_notes
        summary = f"{title}: {told + more if checks else 'nothing was checked'}."
    problems = model_report.remarks(incomplete, notes)
    return _page(title, status, summary, problems, checks=[_check(*one) for one in checks])


def of_comparison(report: ComparisonData) -> str:
    problems = list(compare_report.problems(report))
    limits = roofline.write_up({case.id: case.result for case in report.cases if case.times}, "")
    _, *told = _without(compare_report.write_up(report), [*problems, *limits])
    return _page(
        f"{report.new} against {report.old}",
        report.status,
        compare_report.summary(report),
        problems,
        lead=parts.of_blocks(block for block in told if isinstance(block, Paragraph)),
        comparison={
            "ratios": list(_ratios(report)),
            "thresholds": report.thresholds_percent,
            "blocks": parts.of_blocks(b for b in told if not isinstance(b, (Heading, Paragraph))),
        },
        checks=[check for pair in report.checks for check in _sides(pair)],
    )


def of_error(message: str) -> str:
    return _page("No verdict", "error", "The run gave no verdict.", [Paragraph(message)], checks=[])


def _page(title: str, status: str, summary: str, problems: Iterable[Block], **more: Any) -> str:
    data = {"title": title, "status": status, "summary": summary, **more}
    data["problems"] = parts.of_blocks(problems)
    return page.html("run", _reworded(data, _without_own_folders), has_charts=bool(more["checks"]))


def _without(blocks: Iterable[Block], shown: Sequence[Block]) -> list[Block]:
    return [block for block in blocks if block not in shown]


def _check(name: str, report: ReportData) -> Json:
    """What the page draws no part of its own for is shown as the terminal would."""
    findings = list(check_report.failures(report))
    limits = roofline.write_up({case.id: case for case in report.cases})
    _, origin, *rest = _without(check_report.write_up(report, verbose=True), [*findings, *limits])
    return {
        "name": name,
        "status": report.status,
        "summary": check_report.summary(report),
        "origin": parts.of_blocks([origin]),
        "environment": parts.of_environment(report.environment),
        "cases": list(_cases(report)),
        "findings": parts.of_blocks(findings),
        "rooflineRemarks": parts.roofline_remarks(report.cases),
        "rest": parts.of_blocks(rest),
    }


def _cases(report: ReportData) -> Iterator[Json]:
    repeats = {id(case): failure.repeat for failure in report.failures for case in failure.cases}
    seen = Counter[str]()
    for case in report.cases:
        seen[case.id] += 1  # two examples may have the same types and shape
        again = f" ({seen[case.id]})" * (seen[case.id] > 1)
        outcome = stored.outcome_of(case)
        fails = report.strict and any(case.id in note.cases for note in report.notes)
        is_unmet = fails or case.findings or case.outcome.unmet or case.is_unjudged
        outcome = replace(outcome, as_predicted=not is_unmet)
        yield {
            **parts.of_case(replace(case, outcome=outcome), is_users=True),
            "id": case.id + again,
            "dtype": case.types,
            "shape": case.shape + again,
            "edge": "" if case.swept.after else describe_edge(case.swept.point.edge),
            "repeat": repeats.get(id(case)),
        }


def _sides(pair: CheckedPair) -> Iterator[Json]:
    """NEW's failures head the page, so its check does not tell of them again."""
    prefix = compare_report.prefix(pair.name)
    if pair.new:
        others = check_report.failures(replace(pair.new, failures=()))
        new = {**_check(f"{prefix}NEW", pair.new), "findings": parts.of_blocks(others)}
        if pair.old_is_reference:  # which no command can name
            new = _reworded(new, naming_old)
            new["cases"] = [{**case, "repeat": None} for case in new["cases"]]
        yield new
    if pair.old:
        yield {**_check(f"{prefix}OLD", pair.old), "isOld": True}


def _ratios(report: ComparisonData) -> Iterator[Json]:
    def row(name: str, figure: str, time: TimeRatio) -> Json:
        return {"name": name, "figure": figure, **time.to_json()}

    timed = [case for case in report.cases if case.times]
    yield from (row(case.id, *one) for case in timed for one in case.times.items())
    if len(timed) > 1:
        yield from (row("geometric mean", *one) for one in report.geometric_means.items())


def _reworded(value: Any, reword: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _reworded(one, reword) for key, one in value.items()}
    if isinstance(value, (list, tuple)):
        return [_reworded(one, reword) for one in value]
    return reword(value) if isinstance(value, str) else value


def _without_own_folders(text: str) -> str:
    """A model's names look like paths. They stay whole, since no such folder is on this machine.

    >>> _without_own_folders("/layers.0/attn/Rope: cannot load /usr/lib/librope.so")
    '/layers.0/attn/Rope: cannot load …/librope.so'
    """
    if "/" not in text:
        return text
    kept, start = [], 0
    for found in _ROOTED.finditer(text):
        is_inside_a_path = "/" in text[start : found.start()].rpartition(" ")[2]
        if not (is_inside_a_path or os.path.exists(found[1])):  # noqa: PTH110, as for a long name
            kept += [paths.without_folders(text[start : found.start()]), found[0]]
            start = found.end()
    return "".join([*kept, paths.without_folders(text[start:])])
