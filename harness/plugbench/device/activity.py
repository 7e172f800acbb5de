"""When each kernel and copy ran, from CUPTI, which comes with the CUDA toolkit and with torch."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable

import numpy as np
from cuda import pathfinder
from numpy.typing import NDArray

KINDS = {"MEMCPY": 1, "MEMSET": 2, "CONCURRENT_KERNEL": 10}
_FLUSH_FORCED = 1
_SET_BY_PROFILERS = ("CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH")


@functools.cache
def _cupti() -> ctypes.CDLL | None:
    """A process has only one reader of its records, so they are left to any profiler."""
    if any(map(os.environ.get, _SET_BY_PROFILERS)):
        return None
    with contextlib.suppress(OSError, RuntimeError):
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cupti").abs_path)
    return None


def spans_of(work: Callable[[], None], native: ctypes.CDLL) -> NDArray[np.int64] | None:
    """The start and end in ns of all that the work runs and waits for, in order of start.

    None, with the work not done, if CUPTI is missing or refuses this GPU.
    """
    if not (cupti := _cupti()):
        return None
    native.pb_read_activity_with(cupti.cuptiActivityGetNextRecord)
    callbacks = native.pb_lend_activity_buffer, native.pb_read_activity_buffer
    if cupti.cuptiActivityRegisterCallbacks(*callbacks):
        return None
    count = ctypes.c_size_t()
    try:
        if any(map(cupti.cuptiActivityEnable, KINDS.values())):
            return None
        work()
    finally:
        for kind in KINDS.values():
            cupti.cuptiActivityDisable(kind)
        cupti.cuptiActivityFlushAll(_FLUSH_FORCED)
        times = native.pb_take_activity(count)
    spans = np.array(times[: count.value], np.int64).reshape(-1, 2)
    return spans[np.argsort(spans[:, 0])]
