"""Runs a user's build command, and leaves none of its processes behind."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from plugbench.core.errors import UsageError
from plugbench.storage import git

_LINES_SHOWN = 20
_GRACE_SECONDS = 2
_WATCHED = 'exec 3<&0 </dev/null; (read _ <&3; kill 0) & /bin/sh -c "$1" 3<&-'
"""Ends the command when its input closes, as that does even if plugbench is killed outright."""


def run(command: str, folder: Path) -> None:
    """Raises UsageError with the end of its output."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            ["/bin/sh", "-c", _WATCHED, "sh", command],
            cwd=folder,
            env=git.clean_environment(),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as shell,
    ):
        try:
            status = shell.wait()
        finally:
            _end_session(shell.pid)
        log.seek(0)
        said = "\n".join(log.read().splitlines()[-_LINES_SHOWN:])
    if status:
        output = f" It said:\n{said}" if said else ""
        raise UsageError(f"`{command}` exited with status {status}.{output}")


def _end_session(session: int) -> None:
    """A compiler gets time to delete its own scratch files. Ninja's are each in another group."""
    for pid in _running_in(session):
        _send(pid, signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    while (left := [*_running_in(session)]) and time.monotonic() < deadline + _GRACE_SECONDS:
        if time.monotonic() > deadline:
            for pid in left:
                _send(pid, signal.SIGKILL)
        time.sleep(0.01)


def _send(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):  # it has just ended, or is another user's
        os.kill(pid, number)


def _running_in(session: int) -> Iterator[int]:
    for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with contextlib.suppress(OSError):  # it has just ended
            stat = Path(f"/proc/{pid}/stat").read_bytes()
            state, _, _, own = stat.rpartition(b")")[2].split()[:4]
            if int(own) == session and state != b"Z":
                yield pid
