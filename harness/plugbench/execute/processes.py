"""The parent's side of a fork server, and of the worker processes that it starts."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from plugbench.core.finding import Fault, Finding
from plugbench.core.judge import LENIENT, Judge, JudgeCall
from plugbench.execute.channel import Channel
from plugbench.storage import git

_EXIT_SECONDS = 10


def receive(
    connection: Connection, seconds: float, status: Callable[[], int | None], judge: Judge = LENIENT
) -> Any:
    """Raises what the other process raised; or Fault, if that hangs or ends with this `status`."""
    while isinstance(answer := _next_message(connection, seconds, status), JudgeCall):
        reply = answer.put_to(judge)
        with contextlib.suppress(ConnectionError):  # the next message will say how it ended
            connection.send(reply)
    if isinstance(answer, Exception):
        raise answer
    return answer


def _next_message(connection: Connection, seconds: float, status: Callable[[], int | None]) -> Any:
    try:
        if not connection.poll(seconds):
            symptom = f"No answer in {seconds:g} s: it hangs, or needs a longer `--timeout`."
            raise Fault(Finding(kind="timeout", symptom=symptom))
        return connection.recv()
    except (EOFError, OSError):
        raise Fault(Finding(kind="crash", symptom=f"The process {_ending(status())}.")) from None


def _ending(status: int | None) -> str:
    if status is None:
        return "was lost"
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


class ForkServer:
    """It starts its steps at once, while this process goes on."""

    def __init__(self, steps: Sequence[Callable[[], object]], *, may_fork: bool) -> None:
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        module, numbers = "plugbench.execute.fork_server", (theirs.fileno(), os.getpid())
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", module, *map(str, numbers)],
                pass_fds=[theirs.fileno()],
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

    def start_worker(self, load_seconds: float) -> "WorkerProcess":
        """Raises Fault if the steps hang."""
        if self.took_every_step is None:
            self.took_every_step = receive(self._connection, load_seconds, self._process.wait)
        ours, theirs = socket.socketpair()
        with theirs:
            self._connection.send(None)
            reduction.send_handle(self._connection, theirs.fileno(), self._process.pid)
        return WorkerProcess(self, self._connection.recv(), Channel(ours.detach()))

    def end_worker(self, pid: int, grace_seconds: float) -> int | None:
        """Its exit status; None if the server has gone, and taken it along."""
        try:
            self._connection.send((pid, grace_seconds))
            return int(self._connection.recv())
        except (EOFError, OSError):
            self.close()
            return None

    def close(self) -> None:
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if self.took_every_step is None else 1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # with whatever an op has left running
        self._process.wait()


class WorkerProcess:
    def __init__(self, server: ForkServer, pid: int, connection: Connection) -> None:
        self._server, self._pid, self._connection = server, pid, connection

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` will say how it ended
            self._connection.send(message)

    def receive(self, seconds: float, judge: Judge = LENIENT) -> Any:
        return receive(self._connection, seconds, lambda: self.stop(gently=True), judge)

    def stop(self, *, gently: bool) -> int | None:
        """Closing the channel lets an idle worker exit by itself, and a profiler save its trace."""
        if self._connection.closed:
            return None
        self._connection.close()
        return self._server.end_worker(self._pid, _EXIT_SECONDS * gently)
