"""The worker's side: a process that does the work that it is sent, and may be lost to any of it.

It talks to its parent over an inherited socket pair, which has no name or address, so nothing
else on the machine can connect to it.
"""

import ctypes
import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection
from operator import methodcaller
from typing import Any, TypeVar

from plugbench.core.errors import (
    CannotRun,
    CaptureError,
    DeviceLost,
    HarnessError,
    MachineLimit,
    OpError,
    UsageError,
)
from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Settings
from plugbench.core.judge import DrawKey, Judge, presiding
from plugbench.core.plan import Array
from plugbench.device import ranges
from plugbench.device.base import Device
from plugbench.execute.channel import Channel
from plugbench.execute.judging import error_finding
from plugbench.execute.patience import show_stack

Answer = TypeVar("Answer")
Work = Callable[[Device, Settings], Answer]

_PR_SET_PDEATHSIG = 1


def die_with(parent_pid: int) -> None:
    """The kernel does it, so it also works while an op hangs in native code."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here
    if os.getppid() != parent_pid:
        os._exit(1)


class ParentsJudge(Judge):
    """Passes each question on to the process at the other end."""

    def __init__(self, parent: Connection) -> None:
        self._parent = parent

    def inputs(self, draw: DrawKey) -> Any:
        return self._ask("inputs", draw)

    def rule(self, draw: DrawKey, outputs: Sequence[Array]) -> Any:
        return self._ask("rule", draw, outputs)

    def _ask(self, method: str, *arguments: object) -> Any:
        self._parent.send(methodcaller(method, *arguments))
        return self._parent.recv()


def do(work: Work[Answer], device: Device, settings: Settings) -> Answer:
    """Raises Fault for what is the op's doing, and CannotRun for a lack of memory."""
    try:
        return work(device, settings)
    except (CaptureError, OpError) as error:
        raise Fault(error_finding(error)) from error
    except DeviceLost as error:
        symptom = f"A kernel faulted with {error}, and the CUDA context was lost."
        raise Fault(Finding(kind="crash", symptom=symptom)) from error
    except MemoryError as error:
        raise MachineLimit("There is not enough memory for it.") from error


def answer_of(call: Callable[[], object]) -> object:
    """What it returns or raises, for another process."""
    try:
        return call()
    except (CannotRun, Fault, UsageError) as error:
        return error
    except Exception:
        return HarnessError(f"plugbench's worker failed:\n{traceback.format_exc()}")


def serve(parent: Connection) -> None:
    """Answers each message: first a device to open, and then work. Ends with the connection."""
    try:
        info, settings = parent.recv()
        if settings.traced:
            ranges.mark(ranges.WORKER_MARK + info.label)
        try:
            device = info.open()
        except (DeviceLost, HarnessError, MemoryError) as error:
            advice = (
                "If nvidia-smi shows it full or taken, choose another with CUDA_VISIBLE_DEVICES."
            )
            parent.send(UsageError(f"Cannot open {info.name}: {error}. {advice}"))
            return
        device.is_traced = settings.traced
        parent.send(None)
        while True:
            with presiding(ParentsJudge(parent)):
                answer = answer_of(partial(do, parent.recv(), device, settings))
            if settings.traced:
                device.flush_trace()
            parent.send(answer)
    except (ConnectionError, EOFError):
        pass


if __name__ == "__main__":
    show_stack(int(sys.argv[2]))
    os.chdir(sys.argv[3])
    serve(Channel(int(sys.argv[1])))
