"""Runs a user's reference, generator or canonical function, which is code beside the op.

Those that are named by file or module share a process, whose time and memory are capped, and which
is replaced when it is lost. A Python object runs in the caller's process, with no cap.
"""

import contextlib
import math
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from plugbench.core import functions
from plugbench.core.errors import MachineLimit, OverCap, SidecarLost, UsageError
from plugbench.core.finding import Fault
from plugbench.core.job import Settings
from plugbench.core.ops import Function
from plugbench.core.units import format_bytes
from plugbench.device import discovery
from plugbench.execute import host_memory, in_sidecar
from plugbench.execute.patience import LOAD_SECONDS, SECONDS_PER_GIB, Patience
from plugbench.execute.processes import ForkServer, WorkerProcess

_Result = TypeVar("_Result")

_ADDED_SHARE, _LEAST_ADDED_SECONDS = 0.1, 3
"""Of the timeout, for one call in an added case, which makes a dozen or more."""
_WARM_UP_SECONDS = 5
"""For a process's first call, which may start CUDA and its libraries."""
_ADDED_BYTES, _BYTES_AN_INPUT_BYTE = 4 << 30, 16
_HELD_TO_FREE = 3
"""So it is stopped with a quarter left of the memory that it could have."""
_WATCH_SECONDS = 0.01


class Sidecar:
    def __init__(self, settings: Settings) -> None:
        self.has_cost_context = False
        """Whether a Python object has cost this process its CUDA context."""
        self._timeout = settings.timeout_seconds
        self._named: list[Function] = []
        self._server: ForkServer | None = None
        self._process: WorkerProcess | None = None
        self._loaded: set[bytes] = set()
        self._asked = _Watch()

    def expect(self, *given: object) -> None:
        """Starts to import the named functions among these, while this process goes on."""
        self._named += [one for one in given if isinstance(one, Function)]
        if self._named and not self._server:
            self._server = ForkServer(in_sidecar.steps(self._named), may_fork=True)

    def call(
        self,
        function: Function | Callable[..., Any],
        work: Callable[[Callable[..., Any]], _Result],
        *,
        is_added: bool = False,
        input_bytes: int = 0,
        more_seconds: float = 0,
    ) -> _Result:
        """Does `work(function)` where the function is, and passes on UsageError.

        Pickle must be able to name the work. `is_added` says that nobody asked for this case.
        Raises SidecarLost.
        """
        if not isinstance(function, Function):
            return self._here(partial(work, function))
        seconds, most_bytes = self._timeout, math.inf
        if is_added:
            seconds = max(_ADDED_SHARE * seconds, _LEAST_ADDED_SECONDS)
            most_bytes = _ADDED_BYTES + _BYTES_AN_INPUT_BYTE * input_bytes
        seconds += round(more_seconds + SECONDS_PER_GIB * input_bytes / 2**30)
        seconds += _WARM_UP_SECONDS if is_added and not self._process else 0
        process, pickled = self._process or self._start(function), pickle.dumps(function)
        if pickled not in self._loaded:
            with self._guarded(load_seconds := self._timeout + LOAD_SECONDS):
                process.patience = _Watch()
                process.send(partial(in_sidecar.load, pickled))
                process.receive(load_seconds, is_first=True)
            self._loaded.add(pickled)
        held = host_memory.held_bytes(process.pid)
        # With `has_hung`, only a compiler that is known by name holds the clock.
        added = _Watch(has_hung=True, most_bytes=held + most_bytes)
        process.patience = added if is_added else self._asked
        with self._guarded(seconds):
            process.send(partial(in_sidecar.do, pickled, work, most_bytes))
            answer, lost = process.receive(seconds)
            if lost:
                raise lost
        return answer  # type: ignore[no-any-return]

    def imported_files(self) -> set[Path]:
        with contextlib.suppress(SidecarLost):
            return self.call(self._named[0], functions.imported_files) if self._named else set()
        return set()

    def close(self) -> None:
        self._drop(gently=True)
        if server := self._server:
            self._server = None
            server.close()

    def _here(self, work: Callable[[], _Result]) -> _Result:
        had_context = not in_sidecar.has_lost_context()
        try:
            return work()
        except MemoryError as error:
            raise OverCap("ran out of memory") from error
        finally:
            self.has_cost_context |= had_context and in_sidecar.has_lost_context()

    def _start(self, function: Function) -> WorkerProcess:
        if self._server and not self._server.is_alive:
            self.close()
        self.expect(None if function in self._named else function)
        assert self._server
        seconds = self._timeout + LOAD_SECONDS
        with self._guarded(seconds):
            self._process = self._server.start_worker(seconds, _Watch())
            self._process.send((discovery.CPU, Settings()))
            self._process.receive(seconds)
            self._process.send(partial(in_sidecar.set_up, list(sys.path)))
            self._process.receive(seconds)
        self._loaded.clear()
        return self._process

    @contextlib.contextmanager
    def _guarded(self, seconds: float) -> Iterator[None]:
        """After anything but a UsageError, the process may be in any state."""
        try:
            yield
        except UsageError:
            raise
        except BaseException as error:
            if not self._process:
                self.close()  # its server is in mid-import
            self._drop(gently=False)
            if isinstance(error, Fault) and error.finding.kind == "crash":
                raise SidecarLost(f"crashed. {error.finding.symptom.rstrip('.')}") from None
            if isinstance(error, Fault):
                raise OverCap(f"took over {seconds:g} s; `--timeout` raises that") from None
            if isinstance(error, MachineLimit):
                raise OverCap(f"was stopped. {str(error).rstrip('.')}") from None
            raise

    def _drop(self, *, gently: bool) -> None:
        if process := self._process:
            self._process = None
            process.stop(gently=gently)


@dataclass
class _Watch(Patience):
    """Also raises OverCap, well before the host or a cgroup runs out of memory."""

    most_bytes: float = math.inf

    def wait(
        self,
        poll: Callable[[float], bool],
        seconds: float,
        pid: int,
        stacks: IO[bytes],
        *,
        is_first: bool,
    ) -> None:
        def watching(span: float) -> bool:
            deadline = time.monotonic() + span
            while not poll(_WATCH_SECONDS):
                held = host_memory.held_bytes(pid)
                if held > min(self.most_bytes, _HELD_TO_FREE * host_memory.free_bytes()):
                    raise OverCap(f"was stopped at {format_bytes(held)} of memory")
                if time.monotonic() > deadline:
                    return False
            return True

        super().wait(watching, seconds, pid, stacks, is_first=is_first)
