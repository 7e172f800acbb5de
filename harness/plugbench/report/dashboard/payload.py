"""All that the dashboard knows, as one JSON object. Times are in seconds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from plugbench.core.result import NVML_SLACK_BYTES, Result
from plugbench.core.trace import Profiled
from plugbench.report.dashboard import history, parts, shared_commits
from plugbench.report.dashboard.collect import MachineResults, commits_of
from plugbench.report.dashboard.headline import headline, is_a_check
from plugbench.report.dashboard.history import HistoryPoint, Shifts
from plugbench.report.dashboard.parts import Json
from plugbench.report.dashboard.shared_commits import Key
from plugbench.storage import differences
from plugbench.suite import catalog


def of_results(
    sources: Sequence[MachineResults], repository: Path, problems: Sequence[str]
) -> Json:
    """The first of its sources is the one that the page opens on."""
    commits = commits_of(sources, repository)
    standings = shared_commits.standings(sources, commits)
    shown = [
        _source(source, [c for c in commits if c in source.first_measured], standings)
        for source in sorted(sources, key=_has_to_show, reverse=True)
    ]
    return {"sources": shown, "problems": problems, "nvmlSlack": NVML_SLACK_BYTES}


def _has_to_show(source: MachineResults) -> tuple[bool, bool, int]:
    return source.on_gpu, bool(source.traces), len(source.points)


def _source(source: MachineResults, commits: list[str], standings: Mapping[Key, Json]) -> Json:
    order = {case.id: position for position, case in enumerate(catalog.all_cases())}
    results = sorted(source.latest.values(), key=lambda r: order.get(r.case.id, len(order)))
    families: dict[str, list[Result]] = {}
    for result in results:
        families.setdefault(result.case.family, []).append(result)
    traces = sorted(source.traces.values(), key=lambda p: order.get(p.result.case.id, len(order)))
    used = (result.environment for result in (*results, *(one.result for one in traces)))
    numbers = {environment: number for number, environment in enumerate(dict.fromkeys(used))}
    is_users = {name: is_a_check(own) for name, own in families.items()}
    shifts = history.launch_shifts(_controls(source, commits)) if source.on_gpu else {}
    return {
        "machine": source.machine,
        "stack": source.stack,
        "environments": [parts.of_environment(environment) for environment in numbers],
        "commits": [{"hash": commit, "at": source.first_measured[commit]} for commit in commits],
        "launchShifts": [[position, shares["graph"]] for position, shares in shifts.items()],
        "families": [
            {"name": name, **asdict(headline(own)), "rooflineRemarks": parts.roofline_remarks(own)}
            for name, own in families.items()
        ],
        "cases": [
            {
                **parts.of_case(result, is_users=is_users[result.case.family]),
                **standings.get((source.machine, source.stack, result.case.id), {}),
                "environment": numbers[result.environment],
                "history": _history(
                    _points(source, result.case.id, commits),
                    result,
                    shifts,
                    is_users=is_users[result.case.family],
                ),
            }
            for result in results
        ],
        "traces": [{**_trace(p), "environment": numbers[p.result.environment]} for p in traces],
    }


def _controls(
    source: MachineResults, commits: Sequence[str]
) -> Iterator[list[HistoryPoint | None]]:
    for name, result in source.latest.items():
        if result.case.variant == "memcpy":
            yield _points(source, name, commits)
        elif "control_graph_time" in result.outcome.metrics:
            yield [point and point.as_control() for point in _points(source, name, commits)]


def _points(source: MachineResults, name: str, commits: Sequence[str]) -> list[HistoryPoint | None]:
    return list(map(source.points.get(name, {}).get, commits))


def _history(
    points: Sequence[HistoryPoint | None], result: Result, shifts: Shifts, *, is_users: bool
) -> Json:
    """Its lists of times have an item for each commit, in µs, which are shorter to write."""
    on_gpu = result.environment.gpu_index is not None
    found = history.regressions(points, shifts, on_gpu=on_gpu)
    changes = history.last_changes(points, shifts, on_gpu=on_gpu) if is_users else []
    lists: dict[str, list[Any]] = {
        "regressions": [regression._asdict() for regression in found],
        "changes": [change._asdict() for change in changes],
        "busy": [position for position, point in enumerate(points) if point and point.busy],
    }
    for figure in differences.FIGURES:
        times = [point.times.get(figure) if point else None for point in points]
        lists[figure] = [t and float(f"{t.median * 1e6:.6g}") for t in times] if any(times) else []
    return {key: value for key, value in lists.items() if value}


def _trace(profiled: Profiled) -> Json:
    assert profiled.trace
    trace = asdict(profiled.trace)
    # Only the cold launch is stored with its wrong lengths. A graph replays the same copies.
    needs = defaultdict(list)
    for one in trace["cold"]["operations"]:
        needs[one["kind"], one["bytes"], one["own"]].append(one["bytes_needed"])
    for one in trace["graph"]["operations"] if trace["graph"] else ():
        if alike := needs[one["kind"], one["bytes"], one["own"]]:
            one["bytes_needed"] = alike.pop(0)
    return {**vars(profiled.result.case), **trace}
