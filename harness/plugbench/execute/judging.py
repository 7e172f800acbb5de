"""From what was observed and predicted to an outcome, and from times to its figures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from plugbench.core.errors import (
    CannotRun,
    LaunchRefused,
    MachineLimit,
    OpError,
    Unbuildable,
    Unloadable,
    WrongResult,
)
from plugbench.core.finding import Finding, Kind
from plugbench.core.job import Job, Prediction
from plugbench.core.plan import Plan
from plugbench.core.result import Metric, Outcome, Timing
from plugbench.device.metered import Usage
from plugbench.verify.verifier import Verifier

TIMED_KINDS: frozenset[Kind] = frozenset({"unwritten", "wrong-values"})
"""A case with no other findings is timed, because its false speed is the lesson."""


def error_finding(error: Exception) -> Finding:
    if isinstance(error, (Unbuildable, Unloadable)):
        return Finding.of_objection(error)
    is_refusal = isinstance(error, OpError) and not isinstance(error, (WrongResult, LaunchRefused))
    symptom = f"The op failed: {str(error).rstrip('.')}."
    return Finding(kind="error", symptom=symptom, is_refusal=is_refusal)


def skipped(why: str | CannotRun, bytes_expected: int = 0) -> Outcome:
    return Outcome(
        verdict="skipped",
        as_predicted=True,
        reason=str(why),
        bytes_expected=bytes_expected,
        unmet={"runs": why} if isinstance(why, MachineLimit) else {},
    )


def faulty(outcome: Outcome, findings: Sequence[Finding]) -> Outcome:
    """That outcome with findings that were not predicted, and so without its times."""
    found = replace(outcome, verdict="faulty", as_predicted=False, findings=tuple(findings))
    return replace(found, reason=None, timings={}, metrics={})


def cut_short(job: Job, plan: Plan, *findings: Finding) -> Outcome:
    """The outcome of a job that the last of these ended."""
    return replace(_judge(plan, job.predict(plan), findings, 0), is_complete=False)


def of_verifier(verifier: Verifier, prediction: Prediction) -> Outcome:
    outcome = _judge(verifier.buffers.plan, prediction, verifier.findings, verifier.bytes_correct)
    refusal = (
        verifier.refusal and f"It refused, as it must, and changed nothing: {verifier.refusal}."
    )
    return replace(
        outcome,
        reason=outcome.reason or refusal,
        strips=verifier.strips(),
        ran=frozenset(verifier.ran),
        not_run=verifier.not_run,
        kernels=verifier.kernels,
    )


def _judge(
    plan: Plan, prediction: Prediction, findings: Sequence[Finding], bytes_correct: int
) -> Outcome:
    """An outcome with a `reason` gets no time."""
    kinds = frozenset(finding.kind for finding in findings) - prediction.tolerated
    as_predicted = prediction.allows(kinds, bytes_correct)
    reason = None
    if not as_predicted:
        predicted = _summary(prediction.kinds, prediction.bytes_correct)
        reason = f"Predicted {predicted}, but observed {_summary(kinds, bytes_correct)}."
    elif kinds - TIMED_KINDS:
        reason = f"Its findings include {' and '.join(sorted(kinds - TIMED_KINDS))}."
    return Outcome(
        verdict="faulty" if findings else "correct",
        as_predicted=as_predicted,
        reason=reason,
        findings=tuple(findings),
        bytes_expected=plan.bytes_written(),
        bytes_correct=bytes_correct,
    )


def _summary(kinds: frozenset[Kind], bytes_correct: int) -> str:
    return f"{' and '.join(sorted(kinds)) or 'no finding'} with {bytes_correct:,} bytes right"


def with_figures(
    outcome: Outcome, plan: Plan, figures: Mapping[str, Timing | None], more: Mapping[str, Metric]
) -> Outcome:
    timings = {name: timing for name, timing in figures.items() if timing}
    metrics = {"traffic": Metric(plan.traffic_bytes, "bytes")}
    if "cold" in timings:
        share_right = outcome.bytes_correct / max(outcome.bytes_expected, 1)
        gb_per_s = plan.traffic_bytes * share_right / timings["cold"].median / 1e9
        metrics["throughput"] = Metric(float(f"{gb_per_s:.5g}"), "GB/s")
    reason = None
    if missing := " and ".join(name for name in figures if name not in timings):
        reason = f"No {missing} time: every sample took too long to queue."
    return replace(outcome, timings=timings, metrics={**metrics, **more}, reason=reason)


def memory_metrics(first: Usage, warm: Usage) -> dict[str, Metric]:
    """From a new instance's first launch, and its second."""
    metrics = {
        "memory_peak": Metric(max(first.peak_bytes, warm.peak_bytes), "bytes"),
        "memory_mean": Metric(warm.mean_bytes, "bytes"),
        "memory_reserved": Metric(max(first.reserved_bytes, warm.reserved_bytes), "bytes"),
        "allocations_first": Metric(first.allocations, "allocations"),
        "allocations_warm": Metric(warm.allocations, "allocations"),
    }
    if first.nvml_bytes is not None and warm.nvml_bytes is not None:
        metrics["memory_nvml"] = Metric(max(first.nvml_bytes, warm.nvml_bytes), "bytes")
    return metrics
