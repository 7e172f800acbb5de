"""All that the dashboard knows, as one JSON object. Times are in seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from plugbench.core.result import Result
from plugbench.core.trace import Profiled
from plugbench.families import catalog
from plugbench.report import comparison
from plugbench.report.dashboard import history, parts
from plugbench.report.dashboard.collect import MachineResults
from plugbench.report.dashboard.headline import headline, is_a_check
from plugbench.report.dashboard.parts import Json
from plugbench.storage import differences


def of_sources(sources: Sequence[MachineResults], repository: Path) -> list[Json]:
    """The first is the one that the page opens on."""
    results = [result for source in sources for result in source.latest.values()]
    flags = dict(zip(map(id, results), comparison.flags_in_json(results), strict=True))
    measured: dict[str, str] = {}
    for source in sources:
        measured |= {c: min(at, measured.get(c, at)) for c, at in source.first_measured.items()}
    commits = history.in_order(measured, repository)
    order = {case.id: position for position, case in enumerate(catalog.all_cases())}
    return [
        _source(source, [c for c in commits if c in source.first_measured], order, flags)
        for source in sorted(sources, key=_has_to_show, reverse=True)
    ]


def _has_to_show(source: MachineResults) -> tuple[bool, bool, int]:
    on_gpu = any(result.environment.gpu_index is not None for result in source.latest.values())
    return on_gpu, bool(source.traces), len(source.points)


def _source(
    source: MachineResults, commits: list[str], order: Mapping[str, int], flags: Mapping[int, Json]
) -> Json:
    results = sorted(source.latest.values(), key=lambda r: order.get(r.case.id, len(order)))
    families: dict[str, list[Result]] = {}
    for result in results:
        families.setdefault(result.case.family, []).append(result)
    traces = sorted(source.traces.values(), key=lambda p: order.get(p.result.case.id, len(order)))
    used = (result.environment for result in (*results, *(one.result for one in traces)))
    numbers = {environment: number for number, environment in enumerate(dict.fromkeys(used))}
    is_users = {name: is_a_check(own) for name, own in families.items()}
    return {
        "machine": source.machine,
        "stack": source.stack,
        "environments": [parts.of_environment(environment) for environment in numbers],
        "commits": [{"hash": commit, "at": source.first_measured[commit]} for commit in commits],
        "families": [
            {"name": name, **asdict(headline(own)), "rooflineRemarks": parts.roofline_remarks(own)}
            for name, own in families.items()
        ],
        "cases": [
            {
                **parts.of_case(result, is_users=is_users[result.case.family]),
                **flags[id(result)],
                "environment": numbers[result.environment],
                "history": _history(source, result, commits),
            }
            for result in results
        ],
        "traces": [{**_trace(p), "environment": numbers[p.result.environment]} for p in traces],
    }


def _short(seconds: float) -> float:
    return float(f"{seconds:.4g}")


def _history(source: MachineResults, result: Result, commits: Sequence[str]) -> Json:
    """Its lists of times have an item for each commit, in µs, which are shorter to write."""
    by_commit = source.points.get(result.case.id, {})
    points = [by_commit.get(commit) for commit in commits]
    found = history.regressions(points, on_gpu=result.environment.gpu_index is not None)
    lists: dict[str, list[Any]] = {
        "regressions": [regression._asdict() for regression in found],
        "busy": [position for position, point in enumerate(points) if point and point.busy],
    }
    for figure in differences.FIGURES:
        times = [point.times.get(figure) if point else None for point in points]
        lists[figure] = [t and _short(t.median * 1e6) for t in times] if any(times) else []
    return {key: value for key, value in lists.items() if value}


def _trace(profiled: Profiled) -> Json:
    assert profiled.trace
    notes = [str(note) for note in profiled.trace.notes]
    return {**vars(profiled.result.case), **asdict(profiled.trace), "notes": notes}
