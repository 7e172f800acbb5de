"""Runs cases on one device, through a worker that is replaced whenever a case takes it down."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from plugbench import fence, pipeline, provenance, setups
from plugbench.case import Case
from plugbench.device.base import Device
from plugbench.device.discovery import DeviceInfo
from plugbench.errors import DeviceLost, HarnessError, UsageError
from plugbench.families import catalog
from plugbench.pipeline import Settings
from plugbench.result import Finding, Metric, Outcome, Result

_START_SECONDS = 120.0
_CPU_SECONDS_PER_GIB = 20
_BUILD_SECONDS = 90

_About = TypeVar("_About")
_Answer = TypeVar("_Answer")

# After these, or any surprise, the process or its stream may be damaged.
_TAINTING_KINDS = ("crash", "timeout", "error", "not-capturable")


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def context_lost(error: DeviceLost) -> Finding:
    message = f"A kernel faulted with {error}, and the CUDA context was lost."
    return Finding(kind="crash", message=message)


class _Worker:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "plugbench.worker", str(theirs.fileno()), str(os.getpid())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # a variant's prints must not mix with JSON
                cwd="/",  # `-m` would import from the user's folder
                start_new_session=True,  # Ctrl-C reaches the parent alone, which ends the worker
            )

    def ask(self, message: object, timeout_seconds: float) -> Any:
        """Raises TimeoutError, ChildProcessError, or whatever the worker raised."""
        try:
            self._connection.send(message)
            answered = self._connection.poll(timeout_seconds)
            answer = self._connection.recv() if answered else TimeoutError()
        except (EOFError, ConnectionError) as error:
            raise ChildProcessError(self._describe_exit()) from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _describe_exit(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return describe_exit(self._process.wait(timeout=10))
        return "closed its channel"

    def stop(self, *, gently: bool) -> None:
        """Closing the channel lets an idle worker exit by itself, and a profiler save its trace."""
        self._connection.close()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=10 if gently else 0)
        finally:
            self._process.kill()
            self._process.wait()


class Runner:
    """Use it in a `with` block: no worker outlives that."""

    def __init__(self, device: DeviceInfo, settings: Settings | None = None) -> None:
        self.environment = provenance.environment(device)
        self.device, self.settings = device, settings or Settings()
        self._worker: _Worker | None = None
        self._baselines: dict[Case, Outcome] = {}
        self._fenced: dict[Case, list[Finding] | Outcome | None] = {}

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._stop_worker(gently=error_type is None)

    def run(self, case: Case) -> Result:
        """A timed result also carries the throughput of its `memcpy`, from this same run.

        One from an engine carries what that adds to `direct`, which is timed just after it.
        """
        own = catalog.own_family(case)
        outcome = own.run(case, self) if own and own.run else self._of_suite(case)
        now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        environment, peer = self.environment, self.device.peer
        if peer and catalog.needs_peer(case):
            is_same = peer.is_gpu and peer.uuid == self.device.uuid
            environment = replace(environment, peer="the same GPU" if is_same else peer.label)
        return Result(case=case, outcome=outcome, environment=environment, measured_at=now)

    def _of_suite(self, case: Case) -> Outcome:
        baseline = catalog.baseline_of(case)
        outcome = self._baseline(case) if case == baseline else self._in_worker(case)
        if baseline and "throughput" in outcome.metrics:
            yardstick = self._baseline(baseline).metrics.get("throughput")
            if yardstick:
                metrics = {**outcome.metrics, "memcpy_throughput": yardstick}
                outcome = replace(outcome, metrics=metrics)
        twin = catalog.direct_twin_of(case)
        if twin and outcome.timings:
            outcome = _with_cost_over(self._in_worker(twin), outcome)
        return outcome

    def seconds_allowed(self, case: Case) -> float:
        """Before the case counts as hung. A large one on cpu is slow, and so is a build."""
        seconds = self.settings.timeout_seconds
        if self.device.is_gpu:
            return seconds + _BUILD_SECONDS * (setups.of(case.host).host == "engine")
        nbytes = sum(tensor.nbytes for tensor in catalog.plan(case).tensors)
        return seconds + round(_CPU_SECONDS_PER_GIB * nbytes / 2**30)

    def call(
        self, work: Callable[[Case, Device, Settings], _Answer], case: Case
    ) -> _Answer | Outcome:
        """Runs a module's function in the worker. If that is lost, the Outcome says how."""
        answer = self.ask(work, case, self.seconds_allowed(case))
        return pipeline.lost(case, answer) if isinstance(answer, Finding) else answer

    def ask(
        self, work: Callable[[_About, Device, Settings], _Answer], about: _About, limit: float
    ) -> _Answer | Finding:
        """As `call`, about anything, and with a limit in seconds."""
        worker = self._worker or self._start_worker()
        try:
            answer: _Answer = worker.ask((work, about), limit)
        except TimeoutError:
            message = f"No answer in {limit:g} s: it hangs, or needs a longer `--timeout`."
            finding = Finding(kind="timeout", message=message)
        except ChildProcessError as error:
            finding = Finding(kind="crash", message=f"The worker {error}.")
        except DeviceLost as error:
            finding = context_lost(error)
        else:
            return answer
        self._stop_worker(gently=self.settings.traced and finding.kind != "timeout")
        return finding

    def replace_if_tainted(self, outcome: Outcome) -> None:
        if any(finding.kind in _TAINTING_KINDS for finding in outcome.findings):
            self.replace_worker()

    def replace_worker(self) -> None:
        self._stop_worker(gently=self.settings.traced)

    def _baseline(self, case: Case) -> Outcome:
        if case not in self._baselines:
            self._baselines[case] = self._in_worker(case)
        return self._baselines[case]

    def _in_worker(self, case: Case) -> Outcome:
        if case not in self._fenced:
            self._fenced[case] = self._behind_fences(case) if fence.applies_to(case) else None
        fenced = self._fenced[case]
        if isinstance(fenced, Outcome):
            return fenced
        outcome = self.call(partial(pipeline.run_case, fenced=fenced), case)
        self.replace_if_tainted(outcome)
        if not outcome.as_predicted:
            self.replace_worker()
        return outcome

    def _behind_fences(self, case: Case) -> list[Finding] | Outcome | None:
        """None if that cannot be run; an Outcome if it hangs, which need not be seen twice."""
        answer = self.call(fence.survives, case)
        if isinstance(answer, Outcome) and answer.findings[0].kind == "timeout":
            return answer
        if answer is None or answer is True:
            return [] if answer else None
        # A fault does not say where it was. One with another cause recurs in the case's own run.
        for name in fence.buffers_of(case):
            if self.call(partial(fence.survives, only=name), case) not in (True, None):
                return [fence.finding(case, name)]
        return [fence.finding(case, None)]

    def _start_worker(self) -> _Worker:
        self._worker = _Worker()
        try:
            self._worker.ask((self.device, self.settings), _START_SECONDS)
        except TimeoutError as error:
            raise UsageError(
                f"{self.device.name} did not open in {_START_SECONDS:g} s. Check nvidia-smi."
            ) from error
        except ChildProcessError as error:
            raise HarnessError(f"The worker {error} before its first case.") from error
        return self._worker

    def _stop_worker(self, *, gently: bool) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.stop(gently=gently)


def _with_cost_over(direct: Outcome, outcome: Outcome) -> Outcome:
    costs = {
        f"{name}_over_direct": Metric(round(timing.median - direct.timings[name].median, 12), "s")
        for name, timing in outcome.timings.items()
        if name in direct.timings
    }
    return replace(outcome, metrics={**outcome.metrics, **costs})


def exit_status(results: Sequence[Result]) -> int:
    """0 only if something ran, and all that ran was as predicted."""
    outcomes = [result.outcome for result in results]
    ran = any(outcome.verdict != "skipped" for outcome in outcomes)
    return 0 if ran and all(outcome.as_predicted for outcome in outcomes) else 1
