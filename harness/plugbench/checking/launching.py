"""The launches of one trial, in the process that runs the op."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from plugbench import judging, pipeline, ranges
from plugbench.checking import mismatches, ops
from plugbench.checking.ops import creators
from plugbench.checking.ops.base import PluginSubject, Question, Reshapable, Survey
from plugbench.checking.request import Plugin, Target
from plugbench.checking.trial import Trial
from plugbench.device.base import Device, Gpu
from plugbench.device.fenced import ALIGNMENT_BYTES, FencedMemory
from plugbench.device.memory import Memory
from plugbench.errors import CaptureError, VariantError
from plugbench.families import baseline
from plugbench.families.base import Prediction
from plugbench.hosts.base import Instance
from plugbench.hosts.direct import DirectInstance
from plugbench.measure.timer import Timer
from plugbench.pipeline import Settings
from plugbench.plan import Array, Plan
from plugbench.result import Finding, Outcome
from plugbench.verify.bench import Bench, Draw
from plugbench.verify.checks import Verifier

_NUMPY_ALIGNMENT_BYTES = 16
_MANY_REPEATS, _FEW_REPEATS = 15, 1
"""Besides the five launches that every case has."""
_SMALL_BYTES = 4 << 20


@dataclass(frozen=True)
class Seen:
    outcome: Outcome
    not_run: dict[str, str] = field(default_factory=dict)
    """Checks, with the reasons."""
    strays: tuple[Finding, ...] = ()
    """Those of the findings that only the fences showed."""
    is_complete: bool = True
    is_alike_on_decoys: bool = False
    """Whether other inputs gave the same result, which only the reference can call wrong."""

    @classmethod
    def of(cls, *findings: Finding) -> "Seen":
        """Of a trial that these cut short."""
        outcome = Outcome(verdict="faulty", as_predicted=False, findings=findings)
        return cls(outcome, is_complete=False)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.outcome.findings

    def with_findings(self, *findings: Finding) -> "Seen":
        """In place of its own, and of any time."""
        faulty = replace(self.outcome, verdict="faulty", as_predicted=False, findings=findings)
        return replace(self, outcome=replace(faulty, reason=None, timings={}, metrics={}))


@dataclass(frozen=True)
class Fences:
    trial: Trial
    in_front: tuple[bool, ...] = (False, True)
    """One launch for each."""
    only: str = ""
    """The buffer to fence: all if it is empty, and none if it names none."""


def failure(error: Exception) -> Finding:
    return Finding(kind="error", message=f"The op failed: {str(error).rstrip('.')}.")


def load(target: Target, in_worker: bool, device: Device, settings: Settings) -> None:
    if in_worker:
        os.chdir(target.folder)
    ops.subject_of(target, device)


def list_creators(
    target: Target, _: object, device: Device, settings: Settings
) -> list[creators.Creator]:
    assert isinstance(target.op, Plugin)
    is_engine, nvidias = target.host == "engine", not target.op.library
    found = creators.listed(target.op, device.native, is_engine, nvidias=nvidias)
    return [replace(creator, handle=None) for creator in found]


def survey(
    target: Target, question: Question, device: Device, settings: Settings
) -> Survey | Finding:
    subject = ops.subject_of(target, device)
    assert isinstance(subject, PluginSubject)
    try:
        return subject.survey(question)
    except VariantError as error:
        return failure(error)


def create(target: Target, trial: Trial, device: Device, settings: Settings) -> None:
    """Raises CannotRun if it is refused. Any other failure is left for the trial to report."""
    with contextlib.suppress(VariantError):
        ops.subject_of(target, device).create(trial).close()


@contextlib.contextmanager
def on_a_bench(
    target: Target, trial: Trial, memory: Memory, seed: int
) -> Iterator[tuple[Bench, Instance]]:
    device = memory.device
    memory.least_overrun_bytes = trial.room_bytes

    def bench_for(own: Trial, instance: Reshapable, memory: Memory) -> Bench:
        bench = Bench(
            own.plan(), device, memory, seed=seed, workspace_bytes=instance.workspace_bytes
        )
        instance.bind(bench.addresses, bench.workspace.address)
        return bench

    with contextlib.closing(memory), contextlib.ExitStack() as life:
        first = trial.before and replace(trial.before, life=trial.life)
        with ranges.nvtx_range("create"):
            instance = ops.subject_of(target, device).create(first or trial)
        life.callback(instance.close)
        if first:
            earlier = life.enter_context(contextlib.closing(Memory(device)))
            earlier.least_overrun_bytes = trial.room_bytes
            launch_once(bench_for(first, instance, earlier), instance)
            instance.reshape(trial)
        yield bench_for(trial, instance, memory), instance


def launch_once(bench: Bench, instance: Instance, draw: Draw = "decoy") -> None:
    """On decoys unless its result counts, so that an op that keeps a result keeps a wrong one."""
    bench.load(draw)
    bench.device.synchronize()
    instance.enqueue()
    bench.device.synchronize()


def survives(target: Target, fences: Fences, device: Device, settings: Settings) -> bool:
    """Reads past an end take the process down, or its context. CUDA refuses such a copy."""
    is_numpy = target.host == "callable" and not isinstance(device, Gpu)
    alignment = _NUMPY_ALIGNMENT_BYTES if is_numpy else ALIGNMENT_BYTES
    for in_front in fences.in_front:
        memory = FencedMemory(device, fences.only, in_front=in_front, alignment_bytes=alignment)
        try:
            with on_a_bench(target, fences.trial, memory, settings.seed) as (bench, instance):
                launch_once(bench, instance)
        except VariantError:
            return not isinstance(device, Gpu)
    return True


def outputs_of(trial: Trial, bench: Bench) -> list[Array]:
    stored = (bench.device.download(bench.addresses[t.name], t.nbytes) for t in trial.outputs)
    return [
        trial.elements_in(tensor, raw.view(tensor.dtype.numpy))
        for tensor, raw in zip(trial.outputs, stored, strict=True)
    ]


def results_of(
    target: Target, trial: Trial, device: Device, settings: Settings
) -> list[Array] | Finding:
    """What one launch leaves in the outputs."""
    try:
        with on_a_bench(target, trial, Memory(device), settings.seed) as (bench, instance):
            launch_once(bench, instance, "real")
            return outputs_of(trial, bench)
    except VariantError as error:
        return failure(error)


def _launch_on_poison(bench: Bench, instance: Instance, draw: Draw) -> None:
    bench.prepare(draw=draw)
    bench.device.synchronize()
    instance.enqueue()
    bench.device.synchronize()


def takes_late_inputs(target: Target, trial: Trial, device: Device, settings: Settings) -> bool:
    """Whether one such launch is right, however the others go. True if they cannot be held back."""
    assert isinstance(device, Gpu)
    try:
        with on_a_bench(target, trial, Memory(device), settings.seed) as (bench, instance):
            _launch_on_poison(bench, instance, "decoy")
            with device.gate() as gate:
                bench.prepare()
                instance.enqueue()
                device.let_other_streams_run()
            return not bench.look().bad_output_bytes or bool(gate.timed_out)
    except VariantError:
        return False


def verify(target: Target, trial: Trial, device: Device, settings: Settings) -> Seen:
    """Also times it, if nothing is found."""
    written = sum(tensor.elements * tensor.dtype.itemsize for tensor in trial.outputs)
    found: list[Finding] = []
    trial = replace(trial, is_traced=settings.traced)
    try:
        with (
            ranges.nvtx_range(trial.range_name, written, ranges.COLOURS["corrected"]),
            on_a_bench(target, trial, Memory(device), settings.seed) as (bench, instance),
        ):
            instance.is_capturable = "graph" not in trial.skip
            verifier = Verifier(bench, instance)
            found = verifier.findings
            is_small = trial.nbytes <= _SMALL_BYTES
            repeats = (_MANY_REPEATS if is_small else _FEW_REPEATS) * ("repeats" not in trial.skip)
            with ranges.nvtx_range("verify", written):
                _launch_on_poison(bench, instance, "real")
                first = bench.look()
                _launch_on_poison(bench, instance, "decoy")
                is_alike = bool(written) and all(map(bench.holds, bench.plan.writes))
                verifier.verify(late_inputs="late-inputs" not in trial.skip, repeats=repeats)
            if not found:
                verifier.require_as_usual(first, "in its first launch, and all of it later")
            if trial.expected and any(finding.kind == "wrong-values" for finding in found):
                _launch_on_poison(bench, instance, "real")
                results = outputs_of(trial, bench)
                found[:] = [mismatches.with_values(one, trial, results) for one in found]
            is_timed = bool(written) and "timing" not in trial.skip
            outcome = _judge(bench.plan, verifier, instance, device, settings if is_timed else None)
            return Seen(outcome, dict(_not_run(verifier, device)), is_alike_on_decoys=is_alike)
    except (CaptureError, VariantError) as error:
        return Seen.of(*found, failure(error))


def _judge(
    plan: Plan, verifier: Verifier, instance: Instance, device: Device, timed: Settings | None
) -> Outcome:
    def so_far() -> Outcome:
        right = Prediction(bytes_correct=plan.bytes_written())
        outcome = judging.judge(plan, right, verifier.findings, verifier.bytes_correct)
        return replace(outcome, strips=verifier.strips())

    if verifier.findings or not timed:
        return so_far()
    timer = Timer(
        device, instance.enqueue, plan.traffic_bytes, quick=timed.quick, traced=timed.traced
    )
    timings = pipeline.time_verified(plan, verifier, timer, graph=verifier.tried_a_graph)
    if verifier.findings:
        return so_far()
    return judging.with_figures(replace(so_far(), gpu_state=timer.gpu_state()), plan, timings, {})


def _not_run(verifier: Verifier, device: Device) -> Iterator[tuple[str, str]]:
    kinds = {finding.kind for finding in verifier.findings}
    why = "its results are unsteady already" if kinds & {"nondeterministic", "stream-order"} else ""
    if not isinstance(device, Gpu):
        why = "only a GPU has streams and graphs"
    if not verifier.had_late_inputs and "stream-order" not in kinds:
        yield "late-inputs", why or "it waits for the stream, so the inputs cannot be held back"
    if not verifier.tried_a_graph:
        yield "graph", why


def time_memcpy(_: Target, traffic_bytes: int, device: Device, settings: Settings) -> Outcome:
    """One flat copy with the same traffic, verified like any case."""
    plan = baseline.plan_of(traffic_bytes)
    with (
        contextlib.closing(Memory(device)) as memory,
        contextlib.closing(DirectInstance(baseline.NATIVE_NAME, plan, device, memory)) as instance,
    ):
        verifier = Verifier(Bench(plan, device, memory, seed=settings.seed), instance)
        verifier.verify()
        return _judge(plan, verifier, instance, device, settings)
