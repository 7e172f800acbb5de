"""The sidecar's own side: it loads a user's functions, and tidies up after each call."""

import contextlib
import copy
import ctypes
import functools
import pickle
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from plugbench.core import arrays, functions
from plugbench.core.errors import OverCap, SidecarLost, UsageError
from plugbench.core.ops import Function
from plugbench.core.units import format_bytes
from plugbench.execute import host_memory
from plugbench.hosts.loading import Step

_STICKY_ERRORS = range(700, 720)
_ALWAYS_SENT_BYTES = 1 << 20
_RESULT_SHARE = 0.25
"""Of the memory that a call may take. The caller keeps several results of each case."""


def steps(named: Sequence[Function]) -> list[Step]:
    """They find what this process would."""
    found: list[Step] = [partial(set_up, list(sys.path))]
    for one in named:
        found += [*functions.import_steps(one.place)[:-1], partial(_load, pickle.dumps(one))]
    return found


def set_up(search_path: list[str], *_: object) -> None:
    sys.path[:] = dict.fromkeys([*search_path, *sys.path])
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if the kernel must kill, then this


@functools.cache
def _load(pickled: bytes) -> Callable[..., Any]:
    """Pickled, since two copies of a loader need not be equal."""
    return functions.load(pickle.loads(pickled))


def load(function: bytes, *_: object) -> None:
    """Raises UsageError."""
    _load(function)


def do(
    function: bytes, work: Callable[[Any], object], most_bytes: float, *_: object
) -> tuple[object, SidecarLost | None]:
    """The result, or why this process is to be replaced. Raises UsageError."""
    result, failure = None, None
    try:
        result = work(_load(function))
    except UsageError as error:
        failure = copy.copy(error)  # without its frames, which hold tensors
    sys.stdout.flush()
    if has_lost_context() or "device-side assert" in str(failure):
        return None, SidecarLost("faulted on the GPU, by a device-side assert or a bad access")
    _release_pools()
    if failure:
        raise failure
    size = sum(getattr(one, "nbytes", 0) for one in arrays.flattened(result) or ())
    is_large = size > _ALWAYS_SENT_BYTES
    if is_large and size > _RESULT_SHARE * min(most_bytes, host_memory.free_bytes()):
        return None, OverCap(f"returned {format_bytes(size)}, which is too much to compare")
    return result, None


def has_lost_context() -> bool:
    """This starts no CUDA, and waits for nothing."""
    driver = _driver()
    return driver is not None and driver.cuStreamQuery(None) in _STICKY_ERRORS


@functools.cache
def _driver() -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        return ctypes.CDLL("libcuda.so.1")
    return None


def _release_pools() -> None:
    """The op may need all of the GPU's memory."""
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        with contextlib.suppress(RuntimeError):  # there is no GPU
            cupy.get_default_memory_pool().free_all_blocks()
