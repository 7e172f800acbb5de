"""The one path of every case: create, verify, hold against the prediction, and only then time."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from plugbench import hosts, judging, ranges
from plugbench.case import Case
from plugbench.device.base import Device, Gpu
from plugbench.device.memory import Memory
from plugbench.device.metered import MeteredMemory, Usage
from plugbench.device.pair import pair_of
from plugbench.errors import BuildError, CannotRun, CaptureError, VariantError
from plugbench.families import catalog
from plugbench.families.base import Prediction
from plugbench.hosts import HOSTS
from plugbench.hosts.base import Instance
from plugbench.judging import TIMED_KINDS as TIMED_KINDS
from plugbench.measure.timer import Timer
from plugbench.plan import Plan
from plugbench.ranges import nvtx_range
from plugbench.result import Finding, Kind, Metric, Outcome, Timing
from plugbench.units import format_bytes
from plugbench.verify.bench import Bench, memory_needed
from plugbench.verify.checks import Verifier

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
    """None for no limit on a GPU; and on cpu for the plan's, or else CPU_MAX_TENSOR_BYTES."""
    traced: bool = False
    """Under a profiler: few samples, and the trace is saved after each case."""


def run_case(
    case: Case,
    device: Device,
    settings: Settings,
    examine: Examine | None = None,
    fenced: Sequence[Finding] | None = None,
) -> Outcome:
    """Raises DeviceLost if the variant leaves the CUDA context unusable.

    With `examine`, that is called once the case is verified, whatever was found; nothing is timed.
    `fenced` is what plugbench.fence found, if it was run.
    """
    plan = catalog.plan(case)
    try:
        plan, device = set_up(case, device, settings)
        with (
            ranges.case_range(case, plan.bytes_written()),
            contextlib.closing(Memory(device)) as memory,
            contextlib.ExitStack() as life,
        ):
            instance = create(case, plan, device, memory)
            life.callback(instance.close)
            outcome = _verify_and_time(
                case, plan, memory, instance, life, settings, examine, fenced
            )
            for found in outcome.findings:
                text = f"{found.kind}: {found.message}"
                ranges.mark(text, found.bytes_affected, ranges.COLOURS["faulty"])
            return replace(outcome, hosting=instance.hosting(), fenced=fenced is not None)
    except BuildError as error:
        return _failed(case, plan, Finding(kind="error", message=str(error)))
    except CannotRun as error:
        return Outcome(
            verdict="skipped",
            as_predicted=True,
            reason=str(error),
            bytes_expected=plan.bytes_written(),
        )


def set_up(case: Case, device: Device, settings: Settings) -> tuple[Plan, Device]:
    """The plan on its host's terms, and the device that it runs on; or CannotRun."""
    if catalog.needs_peer(case):
        pair = pair_of(device)
        # The yardstick is one device's copy, though it is of use only beside the others.
        device = device if case.role == "baseline" else pair
    plan = catalog.plan(case, hosts.terms_of(case.host, device))
    _check_runnable(plan, catalog.predict(case, plan), device, settings)
    return plan, device


def create(case: Case, plan: Plan, device: Device, memory: Memory) -> Instance:
    own = catalog.all_families()[case.family].create
    with nvtx_range("create"):
        instance = own(case, plan, device, memory)
        return instance or HOSTS[case.host](catalog.native_name(case), plan, device, memory)


def lost(case: Case, finding: Finding) -> Outcome:
    """The outcome of a case that took its worker with it."""
    return _failed(case, catalog.plan(case), finding)


def _failed(case: Case, plan: Plan, finding: Finding) -> Outcome:
    return judging.judge(plan, catalog.predict(case, plan), [finding], bytes_correct=0)


def _check_runnable(plan: Plan, prediction: Prediction, device: Device, settings: Settings) -> None:
    limit = settings.max_tensor_bytes
    if not isinstance(device, Gpu):
        unseen = prediction.kinds & _GPU_ONLY_KINDS
        if unseen and not prediction.shows_on_cpu:
            raise CannotRun(f"Only a GPU can show {' or '.join(sorted(unseen))}.")
        limit = limit or plan.cpu_max_tensor_bytes or CPU_MAX_TENSOR_BYTES
    largest = max(tensor.nbytes for tensor in plan.tensors)
    if limit and largest > limit:
        raise CannotRun(
            f"A tensor of {format_bytes(largest)} is over the limit of {format_bytes(limit)}; "
            "`--max-mib` raises it for `run` and `diagnose`."
        )


def _verify_and_time(
    case: Case,
    plan: Plan,
    memory: Memory,
    instance: Instance,
    life: contextlib.ExitStack,
    settings: Settings,
    examine: Examine | None,
    fenced: Sequence[Finding] | None,
) -> Outcome:
    """`life` closes the instance."""
    device, prediction = memory.device, catalog.predict(case, plan)
    sizes = {"workspace_bytes": instance.workspace_bytes, "overrun_bytes": prediction.overrun_bytes}
    memory.loan_overrun_bytes = prediction.loan_overrun_bytes
    needed = memory_needed(plan, **sizes) + plan.loan_bytes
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
        verifier.findings += fenced or ()
        if fenced is not None and prediction.reads_past_end:
            prediction = replace(prediction, kinds=prediction.kinds | {"out-of-bounds"})
        outcome = _judge_verified(plan, prediction, verifier)
        if examine:
            examine(bench, instance, verifier)
        if examine or outcome.reason:
            return outcome
        usage: dict[str, Metric] = {}
        if memory.loans:
            # Guards and poison would be timed with it, so it starts anew on real allocators. The
            # old one goes first: TensorRT 8.5 gives an engine's profile to one context at a time.
            life.close()
            metered = life.enter_context(contextlib.closing(MeteredMemory(device)))
            instance = create(case, plan, device, metered)
            life.callback(instance.close)
            usage = _meter(verifier, instance, metered)
        timer = Timer(
            device,
            instance.enqueue,
            plan.traffic_bytes,
            quick=settings.quick,
            traced=settings.traced,
        )
        in_a_graph = isinstance(device, Gpu) and instance.is_capturable
        timings = time_verified(plan, verifier, timer, graph=in_a_graph)
    except (VariantError, CaptureError) as error:
        message = f"The variant failed: {str(error).rstrip('.')}."
        return _failed(case, plan, Finding(kind="error", message=message))
    except MemoryError as error:
        raise CannotRun(f"{too_large} An allocation failed all the same.") from error

    # The timed launches were checked too.
    outcome = _judge_verified(plan, prediction, verifier)
    if outcome.reason:
        return outcome
    return judging.with_figures(replace(outcome, gpu_state=timer.gpu_state()), plan, timings, usage)


def _judge_verified(plan: Plan, prediction: Prediction, verifier: Verifier) -> Outcome:
    outcome = judging.judge(plan, prediction, verifier.findings, verifier.bytes_correct)
    refused = (
        verifier.refusal and f"It refused, as it must, and changed nothing: {verifier.refusal}."
    )
    return replace(outcome, strips=verifier.strips(), reason=outcome.reason or refused)


def _meter(verifier: Verifier, instance: Instance, memory: MeteredMemory) -> dict[str, Metric]:
    def launch() -> Usage:
        verifier.before_timing()
        memory.device.synchronize()
        memory.start_metering()
        instance.enqueue()
        usage = memory.stop_metering()
        verifier.after_timing()
        return usage

    verifier.switch_to(instance)
    with nvtx_range("meter"):
        return judging.memory_metrics(first=launch(), warm=launch())


def time_verified(
    plan: Plan, verifier: Verifier, timer: Timer, *, graph: bool
) -> dict[str, Timing | None]:
    """What the timed launches leave is checked too, and may add to the verifier's findings."""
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
