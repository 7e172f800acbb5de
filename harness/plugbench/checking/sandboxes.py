"""Where a user's op runs: in a worker that may be lost, or in the caller's own process."""

import faulthandler
import functools
import multiprocessing
import os
import resource
import signal
import sys
import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from plugbench import worker
from plugbench.checking import launching
from plugbench.checking.request import Target
from plugbench.device.base import Device
from plugbench.device.discovery import DeviceInfo
from plugbench.errors import CannotRun, DeviceLost, HarnessError, UsageError
from plugbench.pipeline import Settings
from plugbench.result import Finding
from plugbench.runner import Runner, context_lost, describe_exit

_LOAD_SECONDS = 60
_BUILD_SECONDS = 90
_SECONDS_PER_GIB = 30

_About = TypeVar("_About")
_Answer = TypeVar("_Answer")
Work = Callable[[Target, _About, Device, Settings], _Answer]


class Sandbox(ABC):
    """It keeps a crash from the caller where it can. It is no guard against hostile code."""

    can_isolate = True
    starts_anew = False
    """Whether `renew` makes the op forget all earlier calls."""

    def __init__(self, target: Target, timeout_seconds: float) -> None:
        self.target, self._timeout_seconds = target, timeout_seconds

    def ask(
        self, work: Work[_About, _Answer], about: _About, *, nbytes: int = 0, risky: bool = False
    ) -> _Answer | Finding:
        """A Finding if the process is lost. Raises CannotRun. `nbytes` lengthens the timeout."""
        seconds = self._timeout_seconds + round(_SECONDS_PER_GIB * nbytes / 2**30)
        seconds += _BUILD_SECONDS * (self.target.host == "engine")
        answer = self._ask(functools.partial(_answer, work, self.target), about, seconds, risky)
        if isinstance(answer, _Refusal):
            raise CannotRun(answer.reason)
        return answer  # type: ignore[no-any-return]

    @abstractmethod
    def _ask(self, work: Callable[..., Any], about: object, seconds: float, risky: bool) -> Any: ...

    def renew(self) -> None:  # noqa: B027
        pass


class _Refusal:
    def __init__(self, reason: str) -> None:
        self.reason = reason


def _answer(
    work: Work[Any, Any], target: Target, about: object, device: Device, settings: Settings
) -> Any:
    """An exception would end a worker."""
    try:
        return work(target, about, device, settings)
    except CannotRun as error:
        return _Refusal(str(error))
    except MemoryError:
        return _Refusal("there is not enough memory for it")


class InWorker(Sandbox):
    starts_anew = True

    def __init__(self, target: Target, runner: Runner, timeout_seconds: float) -> None:
        super().__init__(target, timeout_seconds)
        self._runner, self._is_loaded = runner, False

    def load(self) -> Finding | None:
        """Raises UsageError. It has a longer time limit, since a framework is slow to import."""
        work = functools.partial(launching.load, self.target)
        lost: Finding | None = self._send(work, True, self._timeout_seconds + _LOAD_SECONDS)
        self._is_loaded = not lost
        return lost and Finding(kind=lost.kind, message=f"While it was loaded: {lost.message}")

    def _ask(self, work: Callable[..., Any], about: object, seconds: float, risky: bool) -> Any:
        return (None if self._is_loaded else self.load()) or self._send(work, about, seconds)

    def _send(self, work: Callable[..., Any], about: object, seconds: float) -> Any:
        try:
            answer = self._runner.ask(work, about, seconds)
        except UsageError:
            self.renew()
            raise
        if isinstance(answer, Finding) and answer.kind in ("crash", "timeout"):
            self._is_loaded = False
        return answer

    def renew(self) -> None:
        self._runner.replace_worker()
        self._is_loaded = False


@functools.cache
def _opened(info: DeviceInfo) -> Device:
    return info.open()


class InProcess(Sandbox):
    """For a closure, which no worker could find. On cpu, risky work is done in a forked copy."""

    def __init__(
        self, target: Target, info: DeviceInfo, settings: Settings, *, forks: bool
    ) -> None:
        super().__init__(target, settings.timeout_seconds)
        self._settings = settings
        self.can_isolate = forks and not info.is_gpu
        self._is_lost = False
        try:
            self.device = _opened(info) if info.is_gpu else info.open()
            self.device.make_current()
        except (DeviceLost, HarnessError, MemoryError) as error:
            raise UsageError(f"Cannot open {info.name}: {error}. Start Python again.") from error
        launching.load(target, False, self.device, settings)

    def _ask(self, work: Callable[..., Any], about: object, seconds: float, risky: bool) -> Any:
        call = functools.partial(work, about, self.device, self._settings)
        if self._is_lost:
            raise CannotRun(
                "this process has lost its CUDA context; name the op as file.py:function"
            )
        if risky and self.can_isolate:
            return _in_a_copy(call, seconds)
        try:
            return call()
        except DeviceLost as error:
            self._is_lost = True
            return context_lost(error)


def _in_a_copy(call: Callable[[], Any], seconds: float) -> Any:
    ours, theirs = multiprocessing.Pipe(duplex=False)
    parent = os.getpid()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of threads; a copy that deadlocks meets the timeout
        child = os.fork()
    if not child:
        try:
            _serve_once(call, theirs, parent)
        finally:
            os._exit(0)
    theirs.close()
    try:
        if not ours.poll(seconds):
            return Finding(
                kind="timeout",
                message=f"No answer in {seconds:g} s: it hangs, or needs a longer timeout. If it "
                "needs threads, which a forked process lacks, skip the fences.",
            )
        answer = ours.recv()
    except (EOFError, OSError):
        status, child = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 0
        return Finding(kind="crash", message=f"The process {describe_exit(status)}.")
    finally:
        ours.close()
        if child:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    if isinstance(answer, HarnessError):
        raise answer
    return answer


def _serve_once(call: Callable[[], Any], parent: Connection, parent_pid: int) -> None:
    worker.die_with(parent_pid)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.disable()  # pytest's would print a stack for each fault
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads are not in the copy
    try:
        answer = call()
    except Exception:
        answer = HarnessError(f"plugbench failed:\n{traceback.format_exc()}")
    except BaseException as error:  # such as pytest.fail
        answer = launching.failure(RuntimeError(f"it raised {error!r}"))
    parent.send(answer)
