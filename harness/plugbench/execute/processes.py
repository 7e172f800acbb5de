"""The parent's side of a fork server, and of the worker processes that it starts."""

import contextlib
import gc
import importlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from multiprocessing import reduction
from multiprocessing.connection import Connection, Pipe
from operator import methodcaller
from pathlib import Path
from typing import IO, Any

from plugbench.core.finding import Fault, Finding
from plugbench.core.judge import LENIENT, Judge
from plugbench.execute.channel import Channel
from plugbench.execute.patience import LOAD_SECONDS, Patience, stack_pipe
from plugbench.storage import git

_EXIT_SECONDS = 10
_IN_EVERY_CHECK = ("plugbench.checking.runner", "numpy.ma", "numpy.random")
_origin = ContextVar["ForkServer | None"]("origin", default=None)


@dataclass(eq=False)
class WorkerProcess:
    pid: int
    connection: Connection
    stacks: IO[bytes]
    patience: Patience
    end: Callable[[int, float], int | None]
    """Takes the pid and the seconds that it gets to exit, and gives its status."""

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` will say how it ended
            self.connection.send(message)

    def receive(self, seconds: float, judge: Judge = LENIENT, *, is_first: bool = False) -> Any:
        """Raises what the process raised; Fault, if it hangs or ends; or StillCompiling."""
        while isinstance(answer := self._next_message(seconds, is_first), methodcaller):
            self.send(answer(judge))
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _next_message(self, seconds: float, is_first: bool) -> Any:
        try:
            poll = self.connection.poll
            self.patience.wait(poll, seconds, self.pid, self.stacks, is_first=is_first)
            return self.connection.recv()
        except (EOFError, OSError):
            status = self.stop(gently=True)
            killer = -status if status and status < 0 else None
            symptom = f"The process {_ending(status)}."
            raise Fault(Finding(kind="crash", symptom=symptom, signal=killer)) from None

    def stop(self, *, gently: bool) -> int | None:
        """Closing the channel lets an idle worker exit by itself, and a profiler save its trace."""
        if self.connection.closed:
            return None
        self.connection.close()
        return self.end(self.pid, _EXIT_SECONDS if gently else 0)


def _ending(status: int | None) -> str:
    if status is None:
        return "was lost"
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def with_checks_imported() -> "ForkServer":
    steps = [partial(importlib.import_module, name) for name in _IN_EVERY_CHECK]
    # What is frozen is not copied by a fork's collector, which would slow each exit.
    return ForkServer([*steps, gc.freeze], may_fork=True)


@contextlib.contextmanager
def quick_starts() -> Iterator[None]:
    """Inside, each fork server is itself a fork, of a process that has imported only plugbench.

    That import goes on beside whatever this process does until it needs the first.
    """
    if _origin.get():
        yield
        return
    with contextlib.closing(with_checks_imported()) as origin:
        token = _origin.set(origin)
        try:
            yield
        finally:
            _origin.reset(token)


@dataclass
class _Forked:
    """Stands in for the Popen of a server that another has forked."""

    pid: int
    end: Callable[[int, float], int | None]
    status: int | None = None

    def poll(self) -> int | None:
        with contextlib.suppress(OSError):
            state = Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
            if self.status is None and state != b"Z":
                return None
        return self.wait()

    def wait(self, timeout: float = _EXIT_SECONDS) -> int:
        if self.status is None:
            self.status = self.end(self.pid, timeout) or 0
        return self.status


class ForkServer:
    """It starts its steps at once, while this process goes on."""

    def __init__(self, steps: Sequence[Callable[[], object]], *, may_fork: bool) -> None:
        self._connection, theirs = Pipe()
        self._stacks, shown = stack_pipe()
        module, passed = "plugbench.execute.fork_server", (theirs.fileno(), shown.fileno())
        origin = _origin.get() if may_fork else None
        with theirs, shown:
            self._process = (origin and origin._fork_server(passed)) or subprocess.Popen(
                [sys.executable, "-m", module, *map(str, (*passed, os.getpid()))],
                pass_fds=passed,
                env=git.clean_environment(),
                stdin=subprocess.DEVNULL,
                stdout=2,  # an op's prints must not mix with JSON
                cwd="/",  # `-m` would import from the user's folder
                start_new_session=True,  # Ctrl-C reaches the parent alone, which ends the rest
            )
        self._connection.send((str(Path.cwd()), steps, may_fork))
        self.took_every_step: bool | None = None
        """None until it has tried them."""

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def _fork_server(self, descriptors: Sequence[int]) -> _Forked | None:
        """None if this one has gone, or cannot fork."""
        with contextlib.suppress(EOFError, Fault, OSError):
            if not self.takes_steps(LOAD_SECONDS, Patience()):
                return None
            self._connection.send("server")
            for descriptor in descriptors:
                reduction.send_handle(self._connection, descriptor, self._process.pid)
            return _Forked(self._connection.recv(), self._end_worker)
        return None

    def takes_steps(self, load_seconds: float, patience: Patience) -> bool:
        """Raises Fault if they hang, or StillCompiling."""
        taker = WorkerProcess(
            self._process.pid,
            self._connection,
            self._stacks,
            patience,
            lambda *_: self._process.wait(),
        )
        while self.took_every_step is None:
            if isinstance(told := taker.receive(load_seconds, is_first=True), bool):
                self.took_every_step = told
            else:
                taker.pid = told  # of the fork that takes the next step
        return self.took_every_step

    def start_worker(self, load_seconds: float, patience: Patience) -> WorkerProcess:
        """Raises as `takes_steps` does."""
        self.takes_steps(load_seconds, patience)
        channel, theirs = Channel.pair()
        with theirs:
            self._connection.send(None)
            reduction.send_handle(self._connection, theirs.fileno(), self._process.pid)
        pid = self._connection.recv()
        return WorkerProcess(pid, channel, self._stacks, patience, self._end_worker)

    def _end_worker(self, pid: int, grace_seconds: float) -> int | None:
        """Its exit status; None if the server has gone, and taken it along."""
        try:
            self._connection.send((pid, grace_seconds))
            return int(self._connection.recv())
        except (EOFError, OSError):
            self.close()
            return None

    def close(self) -> None:
        self._connection.close()
        self._stacks.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if self.took_every_step is None else 1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # with whatever an op has left running
        self._process.wait()
