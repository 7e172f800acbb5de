"""Runs a failed job again with one thing changed, to tell one fault from another."""

import contextlib
from dataclasses import replace
from functools import partial

from plugbench.core.errors import CannotRun
from plugbench.core.finding import Fault, Finding, Kind, in_order
from plugbench.core.job import Job, Settings
from plugbench.device.base import Device, Gpu
from plugbench.execute import executor, pipeline
from plugbench.execute.workers import Worker
from plugbench.properties import late_inputs
from plugbench.verify.verifier import Verifier

KINDS: tuple[Kind, ...] = ("state-lost", "stream-order", "stale-capture", "uninitialized")
"""What a finding may become."""

_OF_LOST_STATE = {"crash", "error", "unwritten", "out-of-bounds", "wrong-values"}


def _with_only(job: Job, *checks: str) -> Job:
    return replace(job.brief(*checks), wide_guards=True)


def _out_of_order(when: str, seen: Finding) -> Finding:
    finding = Finding(kind="stream-order", symptom=f"{when}: {seen.symptom}")
    return finding.because(*late_inputs.OFF_STREAM)


def takes_late_inputs(job: Job, device: Device, settings: Settings) -> bool:
    """Whether one such launch is right, however the others go. True if they cannot be held back."""
    assert isinstance(device, Gpu)
    with pipeline.prepared(job, device, settings) as op:
        verifier = Verifier(op.buffers, op.host)
        verifier.launch(draw="decoy")
        scan, were_late = late_inputs.launch(verifier, device)
        return not (scan.bad_output_bytes and were_late)


class Experiments:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._not_lost_state: set[object] = set()

    def explain(self, job: Job, findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        """The one fault behind them, if an experiment shows it; or else the same findings."""
        seen = in_order(findings)[0]
        with contextlib.suppress(CannotRun):
            if not seen.needs_earlier and (
                found := self._of_order(job, seen) or self._of_state(_with_only(job), seen)
            ):
                return (found,)
        return findings

    def _is_right(self, job: Job) -> bool:
        outcome = executor.execute(job, self._worker).outcome
        if outcome.verdict == "skipped":
            raise CannotRun(outcome.reason)
        return not outcome.findings

    def _of_order(self, job: Job, seen: Finding) -> Finding | None:
        """Indices or pointers that are written on another stream turn late inputs into a crash."""
        if not self._worker.device.is_gpu or seen.kind not in ("crash", "nondeterministic"):
            return None
        may_be_late = "late-inputs" not in job.skip
        if seen.kind != "crash" or not self._is_right(_with_only(job)):
            if may_be_late and self._needs_default_stream(job):
                return _out_of_order("It is right only on the default stream. On another", seen)
            return None
        if may_be_late and not self._is_right(_with_only(job, "late-inputs", "joined")):
            return _out_of_order("It is right until its inputs arrive late. Then", seen)
        if "graph" not in job.skip and not self._is_right(_with_only(job, "graph")):
            symptom = f"It is right until it is captured and replayed. Then: {seen.symptom}"
            return Finding(kind="stale-capture", symptom=symptom)
        if "shared-memory" not in job.skip and not self._is_right(_with_only(job, "shared-memory")):
            symptom = f"It is right until shared memory starts out dirty. Then: {seen.symptom}"
            return Finding(kind="uninitialized", symptom=symptom)
        return None

    def _needs_default_stream(self, job: Job) -> bool:
        """A race within a kernel would hardly spare every launch there, and hit both late ones."""
        control = replace(_with_only(job, "repeats"), on_default_stream=True)
        return self._is_right(control) and not any(self._takes_late_inputs(job) for _ in range(2))

    def _takes_late_inputs(self, job: Job) -> bool:
        with contextlib.suppress(Fault):
            plain = _with_only(job)
            return executor.call(partial(takes_late_inputs, plain), plain, self._worker)
        return False

    def _of_state(self, plain: Job, seen: Finding) -> Finding | None:
        if plain.case.host != "plugin" or seen.kind not in _OF_LOST_STATE:
            return None
        key = seen.kind, plain.case.dtype
        if key in self._not_lost_state or not self._is_right(replace(plain, lifecycle="created")):
            self._not_lost_state.add(key)
            return None
        if self._is_right(plain):
            return None  # it comes and goes, or only the fences show it
        survives_cloning = self._is_right(replace(plain, lifecycle="cloned"))
        step = "serialized and created again" if survives_cloning else "cloned"
        symptom = f"It is right as created, and not once it has been {step}. Then: {seen.symptom}"
        lost = replace(seen, kind="state-lost", symptom=symptom, check=None)
        return lost.because(None, None)
