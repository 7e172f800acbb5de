"""The JSON of what every page shows: cases, their hardware, and text. Times are in seconds."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from plugbench.core.result import Environment, Outcome, Result
from plugbench.report import roofline, tables
from plugbench.report.document import Block

Json = dict[str, Any]


def of_environment(environment: Environment) -> Json:
    return {**asdict(environment), "description": tables.describe(environment)}


def of_blocks(blocks: Iterable[Block]) -> list[Json]:
    return [{"kind": type(block).__name__, **asdict(block)} for block in blocks]


def roofline_remarks(results: Iterable[Result]) -> list[Json]:
    sources = roofline.sources(results)
    return of_blocks([sources] if sources.items else [])


def of_case(result: Result, *, is_users: bool) -> Json:
    """Keys that would be empty are left out. A user's op has no predictions, unlike a variant."""
    outcome = result.outcome
    # A check puts the likeliest root cause first. A variant's largest damage is its lesson.
    findings = sorted(outcome.findings, key=lambda f: 0 if is_users else -(f.bytes_affected or 0))
    times = {name: max(outcome.seconds(name) or 0, 0) for name in ("cold", "graph", "kernels")}
    sparse = {
        "isUsers": is_users,
        "reason": outcome.reason,
        "findings": [{"kind": f.kind, "cause": f.cause, "message": f.message} for f in findings],
        "notes": [{"kind": note.kind, "message": note.message} for note in outcome.notes],
        "trialsNotRun": list(outcome.trials_not_run.items()),
        "strips": [asdict(strip) for strip in outcome.strips],
        "accuracy": outcome.accuracy and asdict(outcome.accuracy),
        "roofline": outcome.roofline and asdict(outcome.roofline),
        "reference": outcome.metric("reference_time"),
        "referenceUngated": outcome.metric("reference_time_ungated"),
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
        "reformats": outcome.hosting and len(outcome.hosting.reformats or ()),
        **times,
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


def _memory(outcome: Outcome) -> Json | None:
    metrics = {
        **{key: outcome.metric(f"memory_{key}") for key in ("peak", "mean", "reserved", "nvml")},
        **{key: outcome.metric(f"allocations_{key}") for key in ("first", "warm")},
    }
    known = {key: value for key, value in metrics.items() if value is not None}
    return {**known, "disagrees": outcome.nvml_disagrees} if "peak" in known else None
