"""Where jobs run: in a process that is replaced when it is lost, or in the caller's own.

A worker keeps a crash from the caller where it can. It is no guard against hostile code.
"""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from plugbench.core.errors import CannotRun, HarnessError, UsageError
from plugbench.core.finding import Fault
from plugbench.core.job import Job, Settings
from plugbench.core.judge import LENIENT, Judge
from plugbench.core.result import Environment
from plugbench.device import locks
from plugbench.device.discovery import DeviceInfo
from plugbench.execute.patience import LOAD_SECONDS, Patience, StillCompiling
from plugbench.execute.processes import ForkServer, WorkerProcess
from plugbench.execute.serving import Answer, Work
from plugbench.execute.sidecar import Sidecar
from plugbench.storage import provenance

_OPEN_SECONDS = 120.0
_Self = TypeVar("_Self", bound="Worker")


class Worker(ABC):
    """Use it in a `with` block, which no process of its outlives."""

    survives_crashes = True
    can_restart = False
    """Whether `restart` makes the op forget all earlier calls."""
    has_restarted = False
    understudy: "ProcessWorker | None" = None
    """Has a copy of an op that runs in the caller's process."""

    def __init__(self, device: DeviceInfo, settings: Settings) -> None:
        self.device, self.settings = device, settings
        self.history: list[Job] = []
        """Jobs that have run since it last restarted."""
        self.control: Job | None = None
        """One that has passed, and so can show whether the worker is still sound."""
        self.sidecar = Sidecar(settings)
        self._patience = Patience()

    @functools.cached_property
    def environment(self) -> Environment:
        return provenance.environment(self.device)

    def call(
        self,
        work: Work[Answer],
        seconds: float | None = None,
        *,
        risky: bool = False,
        judge: Judge = LENIENT,
    ) -> Answer:
        """Does `work(device, settings)` where the op is, by default within the settings' timeout.

        Raises Fault if the op fails, crashes or hangs, and passes on CannotRun and UsageError.
        The work may put questions to the judge. Its answers take none of that time, and nor does
        a compiler or the wait for the card.
        """
        self._import()
        with locks.turn(self.device):
            return self._call(work, seconds or self.settings.timeout_seconds, judge, risky=risky)

    def _import(self) -> None:  # noqa: B027
        """Waits for what needs no card."""

    @abstractmethod
    def _call(self, work: Work[Answer], seconds: float, judge: Judge, *, risky: bool) -> Answer: ...

    def portable(self, given: Any) -> Any:
        """How a job names a callable, so that the understudy can find it too."""
        return given

    def rehearse(self, work: Work[Answer], seconds: float, judge: Judge) -> Answer:
        """Does it in the understudy. Raises Fault for a crash or a hang, and else CannotRun."""
        raise CannotRun("it has no copy in a worker")

    def restart(self) -> None:  # noqa: B027
        pass

    def wait_until_quiet(self) -> None:  # noqa: B027
        """Until nothing that it has started would disturb a timing."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.sidecar.close()


class ProcessWorker(Worker):
    can_restart = True

    def __init__(
        self,
        device: DeviceInfo,
        settings: Settings,
        load: Work[None] | None = None,
        slow_steps: Sequence[Callable[[], object]] = (),
    ) -> None:
        """Each new process does `load` first. The fork server does `slow_steps` for them all."""
        super().__init__(device, settings)
        self.load, self._load_seconds = load, settings.timeout_seconds + LOAD_SECONDS
        # A profiler does not follow a fork.
        self._new_server = functools.partial(ForkServer, slow_steps, may_fork=not settings.traced)
        self._server = self._new_server()
        self._process: WorkerProcess | None = None
        self._spare: WorkerProcess | None = None
        self._starting: set[WorkerProcess] = set()
        self._may_have_spare = self._may_have_twin = True
        self._slow_steps = slow_steps
        self._twin: ProcessWorker | None = None

    def _call(self, work: Work[Answer], seconds: float, judge: Judge, *, risky: bool) -> Answer:
        process = self.start()
        process.send(work)
        try:
            answer: Answer = process.receive(seconds, judge, is_first=len(self.history) <= 1)
        except StillCompiling:
            self._drop(gently=False)
            raise
        except Fault as fault:
            if fault.finding.kind in ("crash", "timeout"):
                self._drop(gently=self.settings.traced and fault.finding.kind == "crash")
            raise
        return answer

    def start(self) -> WorkerProcess:
        """Waits until a process has the op loaded. Raises Fault, UsageError or CannotRun."""
        if self._process:
            return self._process
        self._import()
        # Where each process must import the op for itself, the next one does so meanwhile. That
        # would be during the turn of another process, if any shares the card.
        is_slow = not (self._server.took_every_step or self.settings.traced)
        with locks.turn(self.device):
            if self.has_restarted and is_slow and self._may_have_spare and not locks.has_waited():
                with contextlib.suppress(CannotRun, Fault, UsageError):
                    return self._start(with_spare=True)
                self._give_up_spares()
            return self._start(with_spare=False)

    def _import(self) -> None:
        if not (self._process or self._spare):
            with self._loading():
                self._live_server().takes_steps(self._load_seconds, self._patience)

    def twin(self) -> "ProcessWorker | None":
        """A second worker for the same op, which ends with this one; None if it does not start."""
        if not self._may_have_twin:
            return None
        if not self._twin:
            self._twin = ProcessWorker(self.device, self.settings, self.load, self._slow_steps)
            self._twin._may_have_spare = False
        try:
            self._twin.start()
        except (CannotRun, Fault, UsageError):
            self._may_have_twin = False
            return None
        return self._twin

    def _start(self, *, with_spare: bool) -> WorkerProcess:
        with self._loading():
            self._process, self._spare = self._spare or self._launch(), None
            if with_spare:
                self._spare = self._launch()
            self._wait_for(self._process)
            return self._process

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self._end_all(gently=False)
            symptom = f"While it was loaded: {fault.finding.symptom}"
            raise Fault(replace(fault.finding, symptom=symptom)) from None
        except StillCompiling:
            self._end_all(gently=False)
            raise
        except BaseException:
            self._drop(gently=False)
            raise

    def _give_up_spares(self) -> None:
        """The op may need what only one process can have, such as most of the GPU's memory."""
        spare, self._spare, self._may_have_spare = self._spare, None, False
        if spare:
            spare.stop(gently=False)

    def _live_server(self) -> ForkServer:
        if not self._server.is_alive:
            self._server = self._new_server()
        return self._server

    def _launch(self) -> WorkerProcess:
        process = self._live_server().start_worker(self._load_seconds, self._patience)
        process.send((self.device, self.settings))
        if self.load:
            process.send(self.load)
        self._starting.add(process)
        return process

    def _wait_for(self, process: WorkerProcess) -> None:
        if process not in self._starting:
            return
        self._starting.remove(process)
        try:
            process.receive(_OPEN_SECONDS)
        except Fault as fault:
            what = UsageError if fault.finding.kind == "timeout" else HarnessError
            told = fault.finding.message
            raise what(f"A worker could not open {self.device.name}. {told}") from None
        if self.load:
            process.receive(self._load_seconds, is_first=True)

    def wait_until_quiet(self) -> None:
        if spare := self._spare:
            try:
                self._wait_for(spare)
            except (CannotRun, Fault, UsageError):
                self._give_up_spares()

    def restart(self) -> None:
        self._drop(gently=self.settings.traced)

    def _drop(self, *, gently: bool) -> None:
        process, self._process, self.history = self._process, None, []
        if process:
            self.has_restarted = True
            process.stop(gently=gently)

    def _end_all(self, *, gently: bool) -> None:
        try:
            self._drop(gently=gently)
        finally:
            self._spare = None
            self._server.close()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            with locks.turn(None if error_type or not self._process else self.device):
                self._end_all(gently=error_type is None)
        finally:
            self.sidecar.close()
            if self._twin:
                self._twin.__exit__(error_type)
