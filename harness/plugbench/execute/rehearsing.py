"""For a torch module on a GPU that exists only in the caller's process.

It runs there, where its settings, its handles and whatever it records are. But an *understudy*, a
worker with a pickled copy, does each job's work first, and alone does the fences and the sanitizer.
So a crash or a hang is met where it costs the caller nothing.

The copy may lack something that the original has. So its results and its exceptions count for
nothing, and a crash only if the copy is whole or has already run.
"""

import contextlib
import importlib
import pickle
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from plugbench.core import functions, progress
from plugbench.core.errors import CannotRun, HarnessError, UsageError
from plugbench.core.finding import Fault
from plugbench.core.job import Settings
from plugbench.core.judge import DrawKey, Judge
from plugbench.core.plan import Array
from plugbench.core.result import Outcome
from plugbench.device import library_pools
from plugbench.device.base import Device
from plugbench.device.discovery import DeviceInfo
from plugbench.execute.local_worker import LocalWorker
from plugbench.execute.packing import Parcel
from plugbench.execute.serving import Answer, Work
from plugbench.execute.workers import ProcessWorker
from plugbench.hosts import loading

_FAILURES = (CannotRun, HarnessError, UsageError)


def suits(op: object, device: DeviceInfo) -> bool:
    """On cpu, a fork of the caller does the same."""
    return device.is_gpu and functions.is_module(op)


class RehearsingWorker(LocalWorker):
    def __init__(self, device: DeviceInfo, settings: Settings) -> None:
        super().__init__(device, settings, forks=False)
        self._life = contextlib.ExitStack()
        self._parcel: Parcel | None = None
        self._is_trusted = False

    def engage(self, op: Any, reference: Any) -> None:
        """Starts the understudy. If that fails, there is none."""
        has_class = functions.is_class(op) or functions.is_class(reference)
        originals = [op, reference] if has_class and functions.is_module(reference) else [op]
        folder = self._life.enter_context(tempfile.TemporaryDirectory(prefix="plugbench-"))
        with contextlib.suppress(CannotRun), progress.step("copying the op to a worker"):
            self._parcel = Parcel(originals, Path(folder, "op.pickle"))
            self._is_trusted = self._parcel.is_whole
            load = partial(loading.load, self._parcel.name(op), "callable")
            steps = [partial(importlib.import_module, "torch")]
            self.understudy = ProcessWorker(self.device, self.settings, load, steps)
            self._life.enter_context(self.understudy)
            self._started()

    def portable(self, given: Any) -> Any:
        return self._parcel.name(given) if self._parcel else given

    def rehearse(self, work: Work[Answer], seconds: float, judge: Judge) -> Answer:
        understudy = self._started()
        try:
            packed = pickle.dumps(work)
        except Exception as error:  # as for a field that is a lambda
            raise CannotRun(f"its arguments cannot be pickled: {error}") from error
        try:
            answer: Answer = understudy.call(partial(_do, packed), seconds, judge=_Silent(judge))
        except _FAILURES as error:
            raise CannotRun(f"its copy in a worker failed: {error}") from error
        except Fault as fault:
            if fault.finding.kind in ("crash", "timeout"):
                if self._is_trusted:
                    raise
                self._dismiss()
            raise CannotRun(f"its copy in a worker failed. {fault.finding.message}") from None
        self._is_trusted |= not isinstance(answer, Outcome)  # which even an exception gives
        return answer

    def _started(self) -> ProcessWorker:
        if not self.understudy:
            raise CannotRun("it has no copy in a worker")
        try:
            self.understudy.start()
        except (*_FAILURES, Fault) as error:
            self._dismiss()
            raise CannotRun(f"a worker cannot load it: {error}") from error
        return self.understudy

    def _dismiss(self) -> None:
        self.understudy = None
        self._life.close()

    def restart(self) -> None:
        if self.understudy:
            self.understudy.restart()

    def __exit__(self, error_type: type[BaseException] | None, *details: Any) -> None:
        try:
            self._life.__exit__(error_type, *details)
        finally:
            super().__exit__(error_type)


class _Silent(Judge):
    """Gives another judge's inputs, and shows it no results."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge

    def inputs(self, draw: DrawKey) -> Mapping[str, Array] | None:
        return self._judge.inputs(draw)


def _do(packed: bytes, device: Device, settings: Settings) -> Any:
    """A failure to unpickle is thus an answer, and not the end of the worker."""
    try:
        return pickle.loads(packed)(device, settings)
    finally:
        library_pools.release_spare(device)  # the caller's process needs the memory next
