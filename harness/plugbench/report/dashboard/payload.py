"""All that the page knows, as one JSON object. Times are in seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from plugbench.core.result import Environment, Outcome, Result
from plugbench.core.trace import Profiled
from plugbench.families import catalog
from plugbench.report import comparison, tables
from plugbench.report.dashboard import history
from plugbench.report.dashboard.collect import MachineResults
from plugbench.report.dashboard.headline import headline
from plugbench.storage import differences

Json = dict[str, Any]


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
    return {
        "machine": source.machine,
        "stack": source.stack,
        "environments": [_environment(environment) for environment in numbers],
        "commits": [{"hash": commit, "at": source.first_measured[commit]} for commit in commits],
        "families": [{"name": name, **asdict(headline(own))} for name, own in families.items()],
        "cases": [
            {
                **_case(result),
                **flags[id(result)],
                "environment": numbers[result.environment],
                "history": _history(source, result, commits),
            }
            for result in results
        ],
        "traces": [{**_trace(p), "environment": numbers[p.result.environment]} for p in traces],
    }


def _environment(environment: Environment) -> Json:
    return {**asdict(environment), "description": tables.describe(environment)}


def _short(seconds: float) -> float:
    return float(f"{seconds:.4g}")


def _memory(outcome: Outcome) -> Json | None:
    metrics = {
        **{key: outcome.metric(f"memory_{key}") for key in ("peak", "mean", "reserved", "nvml")},
        **{key: outcome.metric(f"allocations_{key}") for key in ("first", "warm")},
    }
    known = {key: value for key, value in metrics.items() if value is not None}
    return {**known, "disagrees": outcome.nvml_disagrees} if "peak" in known else None


def _case(result: Result) -> Json:
    """Keys that would be empty are left out."""
    outcome = result.outcome
    sparse = {
        "reason": outcome.reason,
        "findings": [
            {"kind": f.kind, "cause": f.cause, "message": f.message}
            for f in sorted(outcome.findings, key=lambda f: -(f.bytes_affected or 0))
        ],
        "strips": [asdict(strip) for strip in outcome.strips],
        "traffic": outcome.metric("traffic"),
        "memcpy": outcome.metric("memcpy_throughput"),
        "memory": _memory(outcome),
        "busy": outcome.was_busy,
        "ungated": any(tables.is_ungated(result, t) for t in outcome.timings.values()),
        "throttled": " ".join(
            f"The {name} time met a power or thermal limit: {tables.time_text(timing)}."
            for name, timing in outcome.timings.items()
            if timing.throttled_mhz is not None
        ),
        "given": outcome.hosting and outcome.hosting.given and outcome.hosting.summary,
        **{name: max(outcome.seconds(name) or 0, 0) for name in ("cold", "graph")},
    }
    return {
        **vars(result.case),
        "verdict": outcome.verdict,
        "predicted": outcome.as_predicted,
        "expected": outcome.bytes_expected,
        "right": outcome.bytes_correct,
        "at": result.measured_at,
        **{key: value for key, value in sparse.items() if value},
    }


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
