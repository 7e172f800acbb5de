"""Runs cases on one device, through a worker that is replaced whenever a case takes it down."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone
from multiprocessing.connection import Connection
from typing import Any

from plugbench import pipeline, provenance
from plugbench.case import Case
from plugbench.device.discovery import DeviceInfo
from plugbench.errors import DeviceLost, HarnessError, UsageError
from plugbench.families import catalog
from plugbench.pipeline import Settings
from plugbench.result import Finding, Outcome, Result

_START_SECONDS = 120.0
_CPU_SECONDS_PER_GIB = 20

# After these, or any surprise, the process or its stream may be damaged.
_TAINTING_KINDS = ("crash", "timeout", "error", "not-capturable")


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
            status = self._process.wait(timeout=10)
            if status >= 0:
                return f"exited with status {status}"
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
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
        self._device, self._settings = device, settings or Settings()
        self._worker: _Worker | None = None
        self._baselines: dict[Case, Outcome] = {}

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._stop_worker(gently=error_type is None)

    def run(self, case: Case) -> Result:
        """A timed result also carries the throughput of its `memcpy`, from this same run."""
        baseline = catalog.baseline_of(case)
        outcome = self._baseline(case) if case == baseline else self._in_worker(case)
        if baseline and "throughput" in outcome.metrics:
            yardstick = self._baseline(baseline).metrics.get("throughput")
            if yardstick:
                metrics = {**outcome.metrics, "memcpy_throughput": yardstick}
                outcome = replace(outcome, metrics=metrics)
        now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        return Result(case=case, outcome=outcome, environment=self.environment, measured_at=now)

    def seconds_allowed(self, case: Case) -> float:
        """Before the case counts as hung. On cpu, a large one is slow without hanging."""
        nbytes = 0 if self._device.is_gpu else sum(t.nbytes for t in catalog.plan(case).tensors)
        return self._settings.timeout_seconds + round(_CPU_SECONDS_PER_GIB * nbytes / 2**30)

    def _baseline(self, case: Case) -> Outcome:
        if case not in self._baselines:
            self._baselines[case] = self._in_worker(case)
        return self._baselines[case]

    def _in_worker(self, case: Case) -> Outcome:
        worker = self._worker or self._start_worker()
        limit = self.seconds_allowed(case)
        outcome: Outcome
        try:
            outcome = worker.ask(case, limit)
        except TimeoutError:
            message = f"No answer in {limit:g} s: it hangs, or needs a longer `--timeout`."
            outcome = pipeline.lost(case, Finding(kind="timeout", message=message))
        except ChildProcessError as error:
            outcome = pipeline.lost(case, Finding(kind="crash", message=f"The worker {error}."))
        except DeviceLost as error:
            message = f"A kernel faulted with {error}, and the CUDA context was lost."
            outcome = pipeline.lost(case, Finding(kind="crash", message=message))
        tainted = any(finding.kind in _TAINTING_KINDS for finding in outcome.findings)
        if tainted or not outcome.as_predicted:
            self._stop_worker(gently=False)
        return outcome

    def _start_worker(self) -> _Worker:
        self._worker = _Worker()
        try:
            self._worker.ask((self._device, self._settings), _START_SECONDS)
        except TimeoutError as error:
            raise UsageError(
                f"{self._device.name} did not open in {_START_SECONDS:g} s. Check nvidia-smi."
            ) from error
        except ChildProcessError as error:
            raise HarnessError(f"The worker {error} before its first case.") from error
        return self._worker

    def _stop_worker(self, *, gently: bool) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.stop(gently=gently)


def exit_status(results: Sequence[Result]) -> int:
    """0 only if something ran, and all that ran was as predicted."""
    outcomes = [result.outcome for result in results]
    ran = any(outcome.verdict != "skipped" for outcome in outcomes)
    return 0 if ran and all(outcome.as_predicted for outcome in outcomes) else 1
