"""A process that imports an op once, and forks a new worker for it whenever one is needed.

A fork is sound only while the op has not started CUDA, a thread or a process, and has no file open
for reading. So the server takes the import step by step, and keeps a step only if it leaves that
so. Each worker does the rest.
"""

import atexit
import contextlib
import ctypes
import fcntl
import functools
import gc
import io
import mmap
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path

from plugbench.execute import patience, serving
from plugbench.execute.channel import Channel

_CUDA_ERROR_NOT_INITIALIZED = 3
_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
_NEEDLESS_THREAD = "jemalloc_bg_thd"
"""pyarrow starts it, and a fork works without it. NVML's thread is not so: after it, driver 575 and
later kill a fork at its first failed CUDA call."""


def fork() -> int:
    """The child dies with this process."""
    parent = os.getpid()
    sys.stdout.flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of threads, which the callers have thought of
        child = os.fork()
    if not child:
        serving.die_with(parent)
    return child


def _has_started_cuda() -> bool:
    with contextlib.suppress(OSError):
        status = ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p()))
        return bool(status != _CUDA_ERROR_NOT_INITIALIZED)
    return False


def _can_fork() -> bool:
    if _has_started_cuda() or _children() or any(_files_being_read()):
        return False
    # Thread pools that are made to survive a fork, as OpenBLAS's are, end their threads at one.
    if not (child := fork()):
        os._exit(0)
    os.waitpid(child, 0)
    return set(_other_threads()) <= {_NEEDLESS_THREAD}


def _other_threads() -> Iterator[str]:
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # it has just ended
            if task.name != str(os.getpid()):
                yield (task / "comm").read_text().strip()


def _children() -> list[int]:
    """A fork could not wait for them, and would take them for ended."""
    return [one.pid for one in patience.living() if one.parent == os.getpid()]


def _files_being_read() -> Iterator[Path]:
    """Forks share a file's position, so each would start where the last one stopped."""
    for link in Path("/proc/self/fd").iterdir():
        is_own = int(link.name) > 2 and link.is_file()
        if is_own and fcntl.fcntl(int(link.name), fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY:
            yield link


@contextlib.contextmanager
def _counting_gpus_in_a_fork() -> Iterator[None]:
    """Many libraries call torch.cuda.is_available() on import. That must start no CUDA or NVML."""
    if not (cuda := sys.modules.get("torch.cuda")):
        yield
        return
    usual = cuda.device_count

    @functools.cache
    @functools.wraps(usual)
    def count() -> int:
        if not (child := fork()):
            with contextlib.suppress(BaseException):
                os._exit(usual())
            os._exit(0)
        return max(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 0)

    vars(cuda)["device_count"] = count
    yield
    vars(cuda)["device_count"] = usual


def _take(step: Callable[[], object], parent: Connection) -> bool:
    """Tries the step in a fork. Returns True there if it can fork on, and else False here."""
    taken = mmap.mmap(-1, 1)  # shared with the fork
    if not (child := fork()):
        with contextlib.suppress(BaseException):  # a worker will meet it again, and report it
            parent.send(os.getpid())
            with _counting_gpus_in_a_fork():
                step()
            if _can_fork():
                taken[0] = True
                return True
        with contextlib.suppress(OSError):
            for pid in _children():  # they may hold what a worker's own will need
                os.kill(pid, signal.SIGKILL)
        os._exit(0)
    os.waitpid(child, 0)
    if taken[0]:
        os._exit(0)  # the fork was the server, and has ended
    return False


def end(pid: int, grace_seconds: float) -> int:
    """Gives a worker some time to exit, kills it, and returns its status."""
    deadline, flags = time.monotonic() + grace_seconds, os.WEXITED | os.WNOHANG | os.WNOWAIT
    while time.monotonic() < deadline and not os.waitid(os.P_PID, pid, flags):
        time.sleep(0.002)
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _exit_quickly() -> None:
    """Runs what was left for exit time. Taking Python apart would cost a third of a check."""
    atexit._run_exitfuncs()
    for one in (sys.stdout, sys.stderr, *gc.get_objects()):
        if issubclass(type(one), io.IOBase):
            with contextlib.suppress(Exception):
                one.flush()
    ctypes.CDLL(None).exit(0)


def _fork_server(parent: Connection, stacks: int) -> None:
    """The fork becomes a server of its own, as if it had just been started, and never returns."""
    descriptor, own_stacks = reduction.recv_handle(parent), reduction.recv_handle(parent)
    if not (pid := fork()):
        os.setsid()
        parent.close()
        os.close(stacks)
        main(descriptor, own_stacks, os.getppid())
        _exit_quickly()
    os.close(descriptor)
    os.close(own_stacks)
    parent.send(pid)


def _serve(parent: Connection, stacks: int) -> int:
    """Returns only in a new worker, with the descriptor of its channel."""
    folder, steps, may_fork = parent.recv()
    os.chdir(folder)
    may_fork = may_fork and _can_fork()
    # With this, torch.cuda.is_available() only counts the GPUs.
    is_ours = _ASK_NVML not in os.environ
    os.environ.setdefault(_ASK_NVML, "1")
    parent.send(all(may_fork and _take(step, parent) for step in steps))
    if is_ours:
        os.environ.pop(_ASK_NVML, None)
    while True:
        if (asked := parent.recv()) == "server":
            _fork_server(parent, stacks)
            continue
        if asked:
            parent.send(end(*asked))
            continue
        descriptor = reduction.recv_handle(parent)
        if not (pid := fork()):
            if may_fork:
                return descriptor
            os.set_inheritable(descriptor, True)
            os.set_inheritable(stacks, True)
            os.chdir("/")
            command = [sys.executable, "-m", serving.__name__, str(descriptor), str(stacks), folder]
            os.execv(sys.executable, command)
        os.close(descriptor)
        parent.send(pid)


def main(descriptor: int, stacks: int, parent_pid: int) -> None:
    serving.die_with(parent_pid)
    patience.show_stack(stacks)
    os.set_inheritable(descriptor, False)
    try:
        with Connection(descriptor) as parent:
            own = _serve(parent, stacks)
    except (ConnectionError, EOFError):
        os._exit(0)  # what the op left for exit time is the last worker's to do
    os.set_inheritable(own, False)
    serving.serve(Channel(own))


if __name__ == "__main__":
    import plugbench.execute.pipeline  # noqa: F401, so that every worker has it already

    main(*map(int, sys.argv[1:]))
