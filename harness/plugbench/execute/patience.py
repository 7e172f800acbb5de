"""Waits for a worker's answer, and tells a busy compiler from a hang.

A worker that is late is sampled: its Python stack, its descendants, and what they all consume.
The clock starts again whenever a compiler or an autotuner is seen. An unknown compiler looks like
an endless loop, so for one that may be either, the clock only runs slowly.
"""

import contextlib
import faulthandler
import linecache
import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from plugbench.core.errors import MachineLimit
from plugbench.core.finding import Fault, Finding

LOAD_SECONDS = 60.0
SECONDS_PER_GIB = 30
"""These are added to the timeout: for an import, and for large tensors."""
_MOST_TIMEOUTS = 20
_SLOW_CLOCK = 0.1
_BUSY_CORES = 0.1
_NEW_PAGES_A_SECOND = 100
"""A compiler touches new memory, as an endless loop seldom does."""
_ASK, _FORCE = signal.SIGURG, signal.SIGWINCH
"""A process that has no handler for them ignores them."""
_HANDLER = re.compile(r".* in _dump_stack\n")

_PROGRAMS = re.compile(r"nvcc|ptxas|nvlink|ninja|c?make|g?cc|[cg]\+\+|cc1.*|clang.*|rustc")
_PACKAGES = "triton|torch|numba|cupy|cuda|cutlass|jax|tilelang|tvm|helion|flashinfer|warp"
_COMPILING = re.compile(
    # faulthandler ends a deep stack with dots, and leaves out the frame that began the compilation.
    rf"/({_PACKAGES})/.*( in \w*(compile(?!d|_wrapper)|bench|tune|_init_handles)|\n  \.\.\.)"
)
_WAITING = re.compile(r"plugbench/device/cuda|synchronize|\.(item|cpu|tolist)\(", re.IGNORECASE)


class StillCompiling(MachineLimit):
    """The worker has not answered, and must be ended."""


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    is_running: bool
    cpu_seconds: float
    page_faults: int
    """Like `cpu_seconds`, with those of its children that have ended."""


def living() -> Iterator[Process]:
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # it has just ended
            head, _, tail = file.read_text(errors="replace").rpartition(")")
            (pid, _, name), (state, *rest) = head.partition(" ("), tail.split()
            parent, *numbers = map(int, rest[:14])
            seconds = sum(numbers[9:13]) / os.sysconf("SC_CLK_TCK")
            if state != "Z":
                yield Process(int(pid), parent, name, state == "R", seconds, sum(numbers[5:7]))


def stack_pipe() -> tuple[IO[bytes], IO[bytes]]:
    """The end that `Patience.wait` reads, and the one for `show_stack`."""
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    return os.fdopen(reading, "rb", 0), os.fdopen(writing, "wb", 0)


def show_stack(descriptor: int) -> None:
    """Lets the parent sample this process and its forks, even while native code holds the GIL."""

    def _dump_stack(*_: object) -> None:
        faulthandler.dump_traceback(descriptor, all_threads=False)

    os.set_inheritable(descriptor, False)
    signal.signal(_ASK, _dump_stack)
    signal.siginterrupt(_ASK, False)
    faulthandler.register(_FORCE, descriptor, all_threads=False)


@dataclass
class Patience:
    """With one op. It shrinks, so that no long wait is spent in vain twice."""

    has_hung: bool = False
    most_timeouts: int = _MOST_TIMEOUTS

    def wait(
        self,
        poll: Callable[[float], bool],
        seconds: float,
        pid: int,
        stacks: IO[bytes],
        *,
        is_first: bool,
    ) -> None:
        """Until `poll` is true. Raises Fault or StillCompiling.

        `is_first` says that the op is being loaded, or launched for the first time.
        """
        began, counted, step = time.monotonic(), seconds / 4, max(seconds / 20, 0.02)
        if poll(counted):
            return
        before, was_asked = _Sample.of(pid, stacks), False
        while not poll(step):
            now = _Sample.of(pid, stacks)
            if now.is_compiling(before):
                counted = 0
                if (spent := time.monotonic() - began) > self.most_timeouts * seconds:
                    self.most_timeouts = 1
                    raise StillCompiling(
                        f"It was still compiling or autotuning after {spent:.0f} s. "
                        "A longer `--timeout` gives it more time."
                    )
            elif now.may_be_compiling(before, step, is_first=is_first) and not self.has_hung:
                counted += _SLOW_CLOCK * step
            else:
                counted += step
            if counted >= seconds:
                self.has_hung = True
                symptom = f"No answer in {seconds:g} s: it hangs, or needs a longer `--timeout`."
                raise Fault(Finding(kind="timeout", symptom=symptom))
            # A signal would cut short a sleep in native code, and so cure that hang.
            if now.is_busy(before, step) or now.switches != before.switches:
                # Forcing can crash Python 3.12 as it enters a function. So that is only for a
                # worker that has not answered, and so is in native code.
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, _FORCE if was_asked and not now.has_answered else _ASK)
                was_asked = True
            else:
                was_asked &= not now.has_answered
            before = now


class _Sample(NamedTuple):
    family: list[Process]
    """The worker and its descendants."""
    switches: list[str]
    """How often its main thread has been scheduled."""
    stack: str
    """At the last signal, if there was one since the sample before. The innermost frame first."""
    has_answered: bool
    """Whether it has run any Python since it was asked."""

    @classmethod
    def of(cls, pid: int, stacks: IO[bytes]) -> "_Sample":
        everyone, switches = list(living()), []
        family = [one for one in everyone if one.pid == pid]
        for member in family:
            family.extend(one for one in everyone if one.parent == member.pid)
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_text(errors="replace")
            switches = re.findall(r"ctxt_switches.*", status)
        stack, answers = _HANDLER.subn("", (stacks.read() or b"").decode())
        return cls(family, switches, stack, bool(answers))

    def is_busy(self, before: "_Sample", seconds: float) -> bool:
        then, now = (sum(one.cpu_seconds for one in own.family) for own in (before, self))
        return now - then > _BUSY_CORES * seconds or any(one.is_running for one in self.family)

    def is_compiling(self, before: "_Sample") -> bool:
        """An autotuner that stays in one wait has launched a kernel that never ends."""
        is_stuck = self._waits_for_device() and self.stack == before.stack
        has_compiler = any(_PROGRAMS.fullmatch(one.name) for one in self.family[1:])
        return has_compiler or (bool(_COMPILING.search(self.stack)) and not is_stuck)

    def may_be_compiling(self, before: "_Sample", seconds: float, *, is_first: bool) -> bool:
        then, now = (sum(one.page_faults for one in own.family) for own in (before, self))
        is_likely = is_first or now - then > _NEW_PAGES_A_SECOND * seconds
        return is_likely and self.is_busy(before, seconds) and not self._waits_for_device()

    def _waits_for_device(self) -> bool:
        """CUDA spins while it waits, so that looks like work."""
        frame = re.search(r'File "(.*)", line (\d+).*', self.stack)
        return bool(
            frame and _WAITING.search(frame[0] + linecache.getline(frame[1], int(frame[2])))
        )
