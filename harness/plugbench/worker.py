"""The process that runs cases on one device, and may be lost to any of them.

It talks to its parent over an inherited socket pair, which has no name or address, so nothing
else on the machine can connect to it.
"""

import ctypes
import os
import resource
import signal
import sys
import traceback
from multiprocessing.connection import Connection

from plugbench import ranges
from plugbench.errors import DeviceLost, HarnessError, UsageError

_PR_SET_PDEATHSIG = 1


def die_with(parent_pid: int) -> None:
    """The kernel does it, so it also works while a variant hangs in native code."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:
        sys.exit(1)


def _serve(parent: Connection) -> None:
    info, settings = parent.recv()
    ranges.mark(ranges.WORKER_MARK + info.label)
    try:
        device = info.open()
    except (DeviceLost, HarnessError, MemoryError) as error:
        raise UsageError(
            f"Cannot open {info.name}: {error}. If nvidia-smi shows it full or taken, choose "
            "another with CUDA_VISIBLE_DEVICES."
        ) from error
    parent.send(None)
    while True:
        work, case = parent.recv()
        answer = work(case, device, settings)
        if settings.traced:
            device.flush_trace()
        parent.send(answer)


def main(descriptor: int, parent_pid: int) -> None:
    die_with(parent_pid)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here
    parent = Connection(descriptor)
    try:
        _serve(parent)
    except EOFError:
        pass
    except (DeviceLost, UsageError) as error:
        parent.send(error)
    except Exception:
        parent.send(HarnessError(f"plugbench's worker failed:\n{traceback.format_exc()}"))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
