"""A job inside its worker: create the op, verify it, hold it to the prediction, then time it."""

import contextlib
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from plugbench import hosts
from plugbench.core.errors import CannotRun, CaptureError, MachineLimit, OpError
from plugbench.core.finding import Finding, Kind
from plugbench.core.job import Job, Prediction, Settings
from plugbench.core.judge import DrawKey
from plugbench.core.plan import Array, Plan
from plugbench.core.result import Metric, Outcome, Timing
from plugbench.core.units import format_bytes
from plugbench.device import ranges
from plugbench.device.base import Device, Gpu
from plugbench.device.memory import Memory
from plugbench.device.metered import MeteredMemory, Usage
from plugbench.device.pair import pair_of
from plugbench.device.ranges import nvtx_range
from plugbench.execute import judging, remembering
from plugbench.hosts.base import Host
from plugbench.measure.timer import Timer
from plugbench.verify import findings
from plugbench.verify.buffers import Buffers, Draw, memory_needed
from plugbench.verify.verifier import Verifier

_GPU_ONLY_KINDS: frozenset[Kind] = frozenset(
    {"stream-order", "not-capturable", "stale-capture", "wrong-device"}
)
_WIDEST_GUARD_BYTES = 256 << 20


@dataclass(frozen=True)
class Prepared:
    """A job's op, created and bound to its buffers."""

    host: Host
    buffers: Buffers
    life: contextlib.ExitStack
    """Closes the host."""

    def launch(self, draw: Draw) -> None:
        """Once, with no poison and no scan."""
        self.buffers.load(draw)
        self.buffers.device.synchronize()
        self.host.enqueue()
        self.buffers.device.synchronize()


@contextlib.contextmanager
def prepared(
    job: Job, device: Device, settings: Settings, memory_on: Callable[[Device], Memory] = Memory
) -> Iterator[Prepared]:
    """Raises CannotRun or OpError."""
    if job.needs_peer:
        pair = pair_of(device)
        # The baseline is one device's copy, though it is of use only beside the others.
        device = device if job.case.role == "baseline" else pair
    terms = hosts.terms_of(job, device)
    plan, earlier = job.plan(terms), job.before and job.before(terms)
    prediction = job.predict(plan)
    _require_runnable(job, plan, prediction, device)
    largest = max(plan.largest_bytes, earlier.largest_bytes if earlier else 0)

    def bound(own: Plan, memory: Memory) -> Prepared:
        if job.wide_guards:  # enough for a copy that is sized for elements four times as wide
            memory.least_overrun_bytes = min(3 * largest, _WIDEST_GUARD_BYTES)
        memory.loan_overrun_bytes = prediction.loan_overrun_bytes
        sizes = {"workspace_bytes": host.workspace_bytes, "overrun_bytes": prediction.overrun_bytes}
        needed = memory_needed(own, **sizes) + own.loan_bytes
        needed += own.bytes_written() if prediction.kinds & judging.TIMED_KINDS else 0
        if needed > (free := device.free_bytes()):
            raise MachineLimit(
                f"It needs {format_bytes(needed)} of memory, and {format_bytes(free)} is free."
            )
        buffers = Buffers(own, device, memory, seed=settings.seed, **sizes)
        host.bind(buffers.addresses, buffers.workspace.address)
        return Prepared(host, buffers, life)

    with (
        contextlib.closing(memory_on(device)) as memory,
        contextlib.closing(Memory(device)) as earlier_memory,
        contextlib.ExitStack() as life,
    ):
        host = _create(job, earlier or plan, memory, life)
        if earlier:
            bound(earlier, earlier_memory).launch("decoy")
            host.reshape(plan)
        yield bound(plan, memory)


def _create(job: Job, plan: Plan, memory: Memory, life: contextlib.ExitStack) -> Host:
    with nvtx_range("create"):
        return life.enter_context(contextlib.closing(hosts.create(job, plan, memory)))


def _require_runnable(job: Job, plan: Plan, prediction: Prediction, device: Device) -> None:
    unseen = prediction.kinds & _GPU_ONLY_KINDS
    if unseen and not isinstance(device, Gpu) and not prediction.shows_on_cpu:
        raise CannotRun(f"Only a GPU can show {' or '.join(sorted(unseen))}.")
    if (limit := job.max_tensor_bytes) and plan.largest_bytes > limit:
        raise CannotRun(
            f"A tensor of {format_bytes(plan.largest_bytes)} is over the limit of "
            f"{format_bytes(limit)}; `--max-mib` raises it for `run` and `diagnose`."
        )


def outputs_of(
    job: Job, draws: Sequence[Draw], device: Device, settings: Settings
) -> list[list[Array]]:
    """What a launch on each draw returns, or leaves in the outputs."""
    with prepared(job, device, settings) as op:
        found = []
        for draw in draws:
            op.launch(draw)
            names = op.buffers.plan.steps[-1].outputs
            found.append(op.host.results() or list(map(op.buffers.read, names)))
        return found


def on_other_values(
    job: Job, draws: Sequence[DrawKey], device: Device, settings: Settings
) -> list[Finding]:
    """Launches on each draw of the judge's, until one has findings."""
    with prepared(job, device, settings) as op:
        verifier = Verifier(op.buffers, op.host)
        for draw in draws:
            if op.buffers.redraw(draw):
                verifier.launch(draw="decoy")
                if found := findings.describe(op.buffers.plan, verifier.scan()):
                    return found
    return []


def run(job: Job, fenced: Sequence[Finding] | None, device: Device, settings: Settings) -> Outcome:
    """`fenced` is what the fences showed, if they were run."""
    plan, found, verifier = job.nominal_plan, list[Finding](), None
    try:
        with (
            nvtx_range(job.case.id, plan.bytes_written(), ranges.COLOURS[job.case.role]),
            prepared(job, device, settings) as op,
        ):
            if settings.counted:
                _count(job, op)
                return judging.skipped("It was only counted.")
            verifier = Verifier(op.buffers, op.host)
            plan, found = op.buffers.plan, verifier.findings
            outcome = _verify_and_time(job, op, verifier, fenced, settings)
            for one in outcome.findings:
                text = f"{one.kind}: {one.message}"
                ranges.mark(text, one.bytes_affected, ranges.COLOURS["faulty"])
            return replace(outcome, hosting=verifier.host.hosting(), fenced=fenced is not None)
    except (CaptureError, OpError) as error:
        failure = judging.error_finding(error)
        if verifier and verifier.has_launched:
            failure = replace(failure, is_refusal=False)
        return judging.cut_short(job, plan, *found, failure)
    except CannotRun as error:
        return judging.skipped(error, plan.bytes_written())


def kernels_time(job: Job, cold: Timing, device: Device, settings: Settings) -> Timing | None:
    """Of a job that has been verified and timed."""
    device.take_last_failure()  # which an earlier variant may have ignored
    with prepared(job, device, settings, MeteredMemory) as op:
        for _ in range(2):  # an op may set itself up in the first
            op.launch("real")
        return Timer(device, op.host.enqueue, op.buffers.plan.traffic_bytes).kernels(cold)


def _count(job: Job, op: Prepared) -> None:
    op.launch("real")
    op.buffers.load("real")
    if isinstance(gpu := op.buffers.device, Gpu):
        gpu.synchronize()
        with ranges.counted_range(job.case), gpu.counted():
            op.host.enqueue()


def _verify_and_time(
    job: Job, op: Prepared, verifier: Verifier, fenced: Sequence[Finding] | None, settings: Settings
) -> Outcome:
    buffers, found = op.buffers, verifier.findings
    with nvtx_range("verify", buffers.plan.bytes_written()):
        verifier.verify(job.skip, job.probes)
    plan = buffers.plan  # now with what an engine really gave the op
    prediction = job.predict(plan)
    overrun = {finding.tensor for finding in found if finding.kind == "out-of-bounds"}
    found += [finding for finding in fenced or () if finding.tensor not in overrun]
    if fenced is not None and prediction.reads_outside:
        prediction = replace(prediction, kinds=prediction.kinds | {"out-of-bounds"})

    outcome = judging.of_verifier(verifier, prediction)
    if job.inspect:
        outcome = replace(outcome, inspected=job.inspect(verifier))
    if outcome.reason or "timing" in job.skip:
        return outcome
    usage = _meter(job, op, verifier) if buffers.memory.loans else {}
    on_host: list[float] = []

    def enqueue() -> None:
        verifier.host.enqueue()
        if not buffers.device.is_capturing:
            on_host.append(verifier.host.op_seconds)

    timer = Timer(
        buffers.device,
        enqueue,
        plan.traffic_bytes,
        quick=settings.quick,
        traced=settings.traced,
        audit=verifier.audit,
    )
    timings = _time(verifier, timer)
    if isinstance(buffers.device, Gpu):
        usage["host_time"] = Metric(float(f"{statistics.median(on_host):.4g}"), "s")
    untimed, state = None, timer.gpu_state()
    if plan.redraws and not found and not settings.traced:
        untimed = remembering.why_untimed(verifier, timer, timings["cold"])
        if timings["cold"] and not (untimed or found or settings.quick):
            usage |= _sustained(verifier, timer, timings["cold"])
        buffers.load("real")  # an op may have kept its inputs, and their owner may look
    outcome = judging.of_verifier(verifier, prediction)  # the timed launches were checked too
    if outcome.reason:
        return outcome
    if untimed:
        return replace(outcome, reason=untimed, remembers=True)
    return judging.with_figures(replace(outcome, gpu_state=state), plan, timings, usage)


def _sustained(verifier: Verifier, timer: Timer, cold: Timing) -> dict[str, Metric]:
    """It comes last, since it heats the card."""
    verifier.buffers.prepare()
    if not (found := timer.sustained(cold)):
        return {}
    verifier.after_timing()
    return {"sustained_time": Metric(found[0], "s"), "sustained_clock": Metric(found[1], "MHz")}


def _meter(job: Job, op: Prepared, verifier: Verifier) -> dict[str, Metric]:
    """Guards and poison would be timed with an op that allocates, so it starts anew on real
    allocators. The old one goes first: TensorRT 8.5 gives a profile to one context at a time."""
    op.life.close()
    memory = op.life.enter_context(contextlib.closing(MeteredMemory(op.buffers.device)))
    verifier.switch_to(_create(job, op.buffers.plan, memory, op.life))

    def launch() -> Usage:
        verifier.buffers.prepare()
        memory.device.synchronize()
        memory.start_metering()
        verifier.host.enqueue()
        usage = memory.stop_metering()
        verifier.after_timing()
        return usage

    with nvtx_range("meter"):
        return judging.memory_metrics(first=launch(), warm=launch())


def _time(verifier: Verifier, timer: Timer) -> dict[str, Timing | None]:
    """What the timed launches leave is checked too, and may add to the verifier's findings."""
    plan, timings = verifier.buffers.plan, dict[str, Timing | None]()
    for name in ("cold", "graph") if "graph" in verifier.ran else ("cold",):
        verifier.buffers.prepare()
        with nvtx_range(f"time {name}", plan.traffic_bytes):
            if name == "cold":
                timings[name] = timer.cold(gate=not verifier.allocates)
            else:
                timings[name] = timer.graph(timings["cold"])
        with nvtx_range("verify", plan.bytes_written()):
            verifier.after_timing()
    return timings
