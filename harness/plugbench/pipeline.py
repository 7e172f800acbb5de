"""The one path of every case: create, verify, hold against the prediction, and only then time."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from plugbench import hosts, ranges
from plugbench.case import Case
from plugbench.device.base import Device, Gpu
from plugbench.device.memory import Memory
from plugbench.device.pair import pair_of
from plugbench.errors import BuildError, CannotRun, CaptureError, VariantError
from plugbench.families import catalog
from plugbench.families.base import Prediction
from plugbench.hosts import HOSTS
from plugbench.hosts.base import Instance
from plugbench.measure.timer import Timer
from plugbench.plan import Plan
from plugbench.ranges import nvtx_range
from plugbench.result import Finding, Kind, Metric, Outcome, Timing
from plugbench.units import format_bytes
from plugbench.verify.bench import Bench, memory_needed
from plugbench.verify.checks import Verifier

TIMED_KINDS: frozenset[Kind] = frozenset({"unwritten", "wrong-values"})
"""A case with no other findings is timed, because its false speed is the lesson."""

_GPU_ONLY_KINDS: frozenset[Kind] = frozenset(
    {"stream-order", "not-capturable", "stale-capture", "wrong-device"}
)
CPU_MAX_TENSOR_BYTES = 384 << 20

Examine = Callable[[Bench, Instance, Verifier], None]


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: int = 0
    quick: bool = False
    """One sample a figure. Verification is never shortened."""
    timeout_seconds: float = 30.0
    max_tensor_bytes: int | None = None
    """None for no limit on a GPU, and CPU_MAX_TENSOR_BYTES on cpu."""
    traced: bool = False
    """Under a profiler: few samples, and the trace is saved after each case."""


def run_case(
    case: Case, device: Device, settings: Settings, examine: Examine | None = None
) -> Outcome:
    """Raises DeviceLost if the variant leaves the CUDA context unusable.

    With `examine`, that is called once the case is verified, whatever was found; nothing is timed.
    """
    plan = catalog.plan(case)
    try:
        if catalog.needs_peer(case):
            pair = pair_of(device)
            # The yardstick is one device's copy, though it is of use only beside the others.
            device = device if case.role == "baseline" else pair
        plan = catalog.plan(case, hosts.terms_of(case.host, device))
        _check_runnable(plan, catalog.predict(case, plan), device, settings)
        with (
            ranges.case_range(case, plan.bytes_written()),
            contextlib.closing(Memory(device)) as memory,
            contextlib.closing(_create(case, plan, device, memory)) as instance,
        ):
            outcome = _verify_and_time(case, plan, device, memory, instance, settings, examine)
            for found in outcome.findings:
                text = f"{found.kind}: {found.message}"
                ranges.mark(text, found.bytes_affected, ranges.COLOURS["faulty"])
            return replace(outcome, hosting=instance.hosting())
    except BuildError as error:
        return _failed(case, plan, Finding(kind="error", message=str(error)))
    except CannotRun as error:
        return Outcome(
            verdict="skipped",
            as_predicted=True,
            reason=str(error),
            bytes_expected=plan.bytes_written(),
        )


def _create(case: Case, plan: Plan, device: Device, memory: Memory) -> Instance:
    with nvtx_range("create"):
        return HOSTS[case.host](catalog.native_name(case), plan, device, memory)


def lost(case: Case, finding: Finding) -> Outcome:
    """The outcome of a case that took its worker with it."""
    return _failed(case, catalog.plan(case), finding)


def _failed(case: Case, plan: Plan, finding: Finding) -> Outcome:
    return _judge(plan, catalog.predict(case, plan), [finding], bytes_correct=0)


def _check_runnable(plan: Plan, prediction: Prediction, device: Device, settings: Settings) -> None:
    limit = settings.max_tensor_bytes
    if not isinstance(device, Gpu):
        if unseen := prediction.kinds & _GPU_ONLY_KINDS:
            raise CannotRun(f"Only a GPU can show {' or '.join(sorted(unseen))}.")
        if plan.uses_graphs:
            raise CannotRun("Only a GPU has CUDA graphs.")
        limit = limit or CPU_MAX_TENSOR_BYTES
    largest = max(tensor.nbytes for tensor in plan.tensors)
    if limit and largest > limit:
        raise CannotRun(
            f"A tensor of {format_bytes(largest)} is over the limit of {format_bytes(limit)}; "
            "`--max-mib` raises it for `run` and `diagnose`."
        )


def _verify_and_time(
    case: Case,
    plan: Plan,
    device: Device,
    memory: Memory,
    instance: Instance,
    settings: Settings,
    examine: Examine | None,
) -> Outcome:
    prediction = catalog.predict(case, plan)
    sizes = {"workspace_bytes": instance.workspace_bytes, "overrun_bytes": prediction.overrun_bytes}
    needed = memory_needed(plan, **sizes)
    if prediction.kinds & TIMED_KINDS:
        needed += plan.bytes_written()
    free = device.free_bytes()
    too_large = f"It needs {format_bytes(needed)} of memory, and {format_bytes(free)} is free."
    if needed > free:
        raise CannotRun(too_large)

    try:
        bench = Bench(plan, device, memory, seed=settings.seed, **sizes)
        verifier = Verifier(bench, instance)
        with nvtx_range("verify", plan.bytes_written()):
            verifier.verify()
        prediction = catalog.predict(case, bench.plan)  # now with what an engine really gave it
        outcome = _judge_verified(plan, prediction, verifier)
        if examine:
            examine(bench, instance, verifier)
        if examine or outcome.reason:
            return outcome
        timer = Timer(
            device,
            instance.enqueue,
            plan.traffic_bytes,
            quick=settings.quick,
            traced=settings.traced,
        )
        in_a_graph = isinstance(device, Gpu) and instance.is_capturable
        timings = _time(plan, verifier, timer, graph=in_a_graph)
    except (VariantError, CaptureError) as error:
        message = f"The variant failed: {str(error).rstrip('.')}."
        return _failed(case, plan, Finding(kind="error", message=message))
    except MemoryError as error:
        raise CannotRun(f"{too_large} An allocation failed all the same.") from error

    # The timed launches were checked too.
    outcome = _judge_verified(plan, prediction, verifier)
    if outcome.reason:
        return outcome
    return _with_figures(replace(outcome, gpu_state=timer.gpu_state()), plan, timings)


def _judge_verified(plan: Plan, prediction: Prediction, verifier: Verifier) -> Outcome:
    outcome = _judge(plan, prediction, verifier.findings, verifier.bytes_correct)
    return replace(outcome, strips=verifier.strips())


def _judge(
    plan: Plan, prediction: Prediction, findings: Sequence[Finding], bytes_correct: int
) -> Outcome:
    """An outcome with a `reason` gets no time."""
    kinds = frozenset(finding.kind for finding in findings)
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


def _time(plan: Plan, verifier: Verifier, timer: Timer, *, graph: bool) -> dict[str, Timing | None]:
    figures: dict[str, Callable[[], Timing | None]] = {
        "cold": partial(timer.cold, gate=not verifier.allocates)
    }
    if graph:
        figures["graph"] = timer.graph
    timings = {}
    for name, measure in figures.items():
        verifier.before_timing()
        with nvtx_range(f"time {name}", plan.traffic_bytes):
            timings[name] = measure()
        with nvtx_range("verify", plan.bytes_written()):
            verifier.after_timing()
    return timings


def _with_figures(outcome: Outcome, plan: Plan, figures: dict[str, Timing | None]) -> Outcome:
    timings = {name: timing for name, timing in figures.items() if timing}
    metrics = {"traffic": Metric(plan.traffic_bytes, "bytes")}
    if "cold" in timings:
        share_right = outcome.bytes_correct / max(outcome.bytes_expected, 1)
        gb_per_s = plan.traffic_bytes * share_right / timings["cold"].median / 1e9
        metrics["throughput"] = Metric(float(f"{gb_per_s:.5g}"), "GB/s")
    reason = None
    if missing := " and ".join(name for name in figures if name not in timings):
        reason = f"No {missing} time: every sample was throttled, or outlasted the gate."
    return replace(outcome, timings=timings, metrics=metrics, reason=reason)
