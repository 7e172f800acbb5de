"""Shares out the machine's cards among one user's plugbench processes.

Another process's kernels would show in a time, its memory in the search for leaks, and its time
slices in the order of streams. So all work on a card is done in turns. A lock is a file's, and so
ends with the process that holds it.
"""

import contextlib
import fcntl
import itertools
import os
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from plugbench.core import progress
from plugbench.core.errors import UsageError
from plugbench.device.discovery import DeviceInfo

FOLDER = "PLUGBENCH_LOCKS"
"""The variable that names another folder than /tmp."""


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.cards: set[str] = set()
        self.waited_seconds = 0.0


_own = _OfThread()
_claimed: dict[tuple[DeviceInfo, ...], DeviceInfo] = {}


def _open(name: str) -> int:
    path = Path(os.environ.get(FOLDER) or "/tmp", f"plugbench-{os.getuid()}-{name}.lock")
    try:
        return os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise UsageError(
            f"Cannot open {path}: {error.strerror}. Set {FOLDER} to a folder that you can write to."
        ) from error


def _takes_at_once(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def turn(device: DeviceInfo | None) -> Iterator[None]:
    """Waits until the card is this thread's alone. Turns nest, and host memory needs none."""
    if not (device and device.card) or device.card in _own.cards:
        yield
        return
    with contextlib.ExitStack() as life:
        life.callback(os.close, descriptor := _open(device.card))
        if not _takes_at_once(descriptor):
            began = time.monotonic()
            with progress.step(f"waiting for {device.label}, which another plugbench is using"):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            _own.waited_seconds += time.monotonic() - began
        life.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a fork may keep the file open
        life.callback(_own.cards.remove, device.card)
        _own.cards.add(device.card)
        yield


def has_waited() -> bool:
    return _own.waited_seconds > 0


def clock() -> float:
    """For budgets of time. It stands still while this thread waits for its turn."""
    return time.monotonic() - _own.waited_seconds


def claim(devices: Sequence[DeviceInfo]) -> DeviceInfo:
    """The one that the fewest processes have claimed. It is this process's from then on."""
    if (key := tuple(devices)) not in _claimed:
        for seat, device in ((seat, one) for seat in itertools.count() for one in devices):
            descriptor = _open(f"{device.card or 'cpu'}-{device.slot or 0}-seat{seat}")
            if _takes_at_once(descriptor):
                _claimed[key] = device
                break
            os.close(descriptor)
    return _claimed[key]
