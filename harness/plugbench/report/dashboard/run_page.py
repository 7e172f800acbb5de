"""The page of one run of `check` or `compare`. Its words are those of the terminal's report."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from plugbench.checking import stored
from plugbench.checking.results import ReportData
from plugbench.checking.tree import ReportTree
from plugbench.comparing.old_as_reference import naming_old
from plugbench.comparing.results import CheckedPair, ComparedCase, ComparisonData
from plugbench.models.results import ModelData, NodeRun
from plugbench.report import (
    check_report,
    compare_report,
    engine_report,
    json_form,
    known_findings,
    model_report,
    outline,
    own_folders,
)
from plugbench.report.dashboard import compared, page, parts
from plugbench.report.dashboard.parts import Json
from plugbench.report.document import Block, Paragraph, section
from plugbench.whole.results import WholeData


def of_report(report: ReportTree) -> str:
    """A check's findings go with that check, and all other problems head the page."""
    if isinstance(report, ComparisonData):
        report = compared.for_page(report)
    checks, olds, problems, more = [], [], list[Block](), dict[str, Any]()
    for node in report.walk():
        if isinstance(node, ReportData):
            checks.append(_check(node, report.timed if isinstance(report, ComparisonData) else ()))
        else:
            problems += outline.faults(node)
        if isinstance(node, CheckedPair):
            olds += [{**_check(old), "isOld": True} for old in compare_report.old_check(node)]
    problems += known_findings.no_longer_found(report)
    if not isinstance(report, ReportData):
        problems += section("Incomplete", report.incomplete)
        problems += section("Notes", [] if report.strict else list(map(str, report.notes)))
    if isinstance(report, ComparisonData):
        more["lead"] = parts.of_blocks(
            [_sides(report.old, report.new), *compare_report.origin(report)]
        )
        more["comparison"] = {
            "ratios": [{"name": c, "figure": n, **json_form.of(t)} for c, n, t in report.ratios],
            "thresholds": report.thresholds_percent,
            "blocks": parts.of_blocks(compare_report.every_ratio(report)),
        }
    if isinstance(report, ModelData):
        more["lead"] = parts.of_blocks(model_report.in_brief(report))
        runs = [_run(run) for run in report.runs if run.error_so_far is not None]
        more["nodes"] = {"runs": runs, "blocks": parts.of_blocks(model_report.errors(report))}
        more["names"] = {name for check in report.checks for name in check.nodes}
    if isinstance(report, WholeData):
        more |= _of_engines(report)
    summary = outline.summary(report)
    return _page(report.label, report.status, summary, problems, checks=checks + olds, **more)


def of_error(message: str) -> str:
    return _page("No verdict", "error", "The run gave no verdict.", [Paragraph(message)], checks=[])


def _page(title: str, status: str, summary: str, problems: Iterable[Block], **more: Any) -> str:
    reword = partial(own_folders.cut, names=more.pop("names", ()))
    data = {"title": title, "status": status, "summary": summary, **more}
    data["problems"] = parts.of_blocks(problems)
    return page.html("run", _reworded(data, reword), has_charts=bool(more["checks"]))


def _sides(old: str, new: str) -> Paragraph:
    return Paragraph(f"OLD is `{old}`. NEW is `{new}`.")


def _of_engines(report: WholeData) -> Json:
    engines = engine_report.engines(report)
    times = report.times.items()
    told = (*engine_report.differences(report), *engine_report.stand_ins(report))
    sides = [_sides(report.old.name, report.new.name)] if report.old and report.new else []
    return {
        "lead": parts.of_blocks(
            [*sides, engine_report.origin(report), *engine_report.judges(report)]
        ),
        "comparison": {
            "ratios": [{"name": "engine", "figure": n, **json_form.of(t)} for n, t in times],
            "thresholds": [] if report.threshold_percent is None else [report.threshold_percent],
            "blocks": parts.of_blocks(engine_report.ratios(report)),
        },
        "whole": {
            "blocks": parts.of_blocks(told),
            "engines": [
                {"summary": engine_report.summary(one), "layers": engine_report.layer_records(one)}
                for one in engines
            ],
        },
        "names": {node for engine in engines for one in engine.layers for node in one.nodes},
    }


def _run(run: NodeRun) -> Json:
    """Its errors are held to the ends of a logarithmic axis."""
    each = {"own": run.error, "soFar": run.error_so_far, "allowed": run.allowed}
    errors = {key: min(max(one, 1e-9), 100) for key, one in each.items() if one is not None}
    return {"node": run.node, "isFaulty": bool(run.report.findings), **errors}


def _check(report: ReportData, timed: Sequence[ComparedCase] = ()) -> Json:
    findings = [
        *outline.faults(report),
        *section("Incomplete", report.gaps),
        *section("Notes", [] if report.strict else check_report.notes(report)),
        *check_report.suspects(report),
    ]
    check = {
        "name": report.label,
        "op": report.op,
        "status": report.status,
        "summary": outline.summary(report),
        "origin": parts.of_blocks([check_report.origin(report)]),
        "environment": parts.of_environment(report.environment),
        "cases": list(_cases(report, timed)),
        "findings": parts.of_blocks(findings),
        "rooflineRemarks": parts.roofline_remarks(report.cases),
        "rest": parts.of_blocks(check_report.cases_and_checks(report)),
    }
    return _reworded(check, naming_old) if report.judged_by == "OLD" else check


def _cases(report: ReportData, timed: Sequence[ComparedCase]) -> Iterator[Json]:
    ratios = {id(case.result): case.times for case in timed}
    repeats = {id(case): failure.repeat for failure in report.failures for case in failure.cases}
    seen = Counter[str]()
    for case in report.cases:
        seen[case.id] += 1  # two examples may have the same types and shape
        again = f" ({seen[case.id]})" if seen[case.id] > 1 else ""
        outcome = stored.outcome_of(case)
        fails = report.strict and any(case.id in note.cases for note in report.notes)
        is_unmet = fails or case.findings or case.outcome.unmet or case.is_unjudged
        outcome = replace(outcome, as_predicted=not is_unmet)
        yield {
            **parts.of_case(replace(case, outcome=outcome), is_users=True),
            "id": case.id + again,
            "dtype": case.types,
            "shape": case.shape + again,
            "edge": check_report.edge_of(case),
            "repeat": None if report.judged_by == "OLD" else repeats.get(id(case)),
            "ratios": json_form.of(ratios.get(id(case))),
            "noReference": not report.has_reference,
        }


def _reworded(value: Any, reword: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _reworded(one, reword) for key, one in value.items()}
    if isinstance(value, (list, tuple)):
        return [_reworded(one, reword) for one in value]
    return reword(value) if isinstance(value, str) else value
