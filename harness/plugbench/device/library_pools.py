"""The memory pools of PyTorch and CuPy, in a process whose op has imported them."""

import contextlib
import ctypes
import functools
import sys
from contextlib import AbstractContextManager
from typing import Any

from plugbench.device.base import Device, Gpu


def _in_use(device: Device) -> tuple[Any, Any]:
    """`torch.cuda` and `cupy`, or None for each."""
    if not isinstance(device, Gpu):
        return None, None
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None, sys.modules.get("cupy")


def held_bytes(device: Device) -> int:
    """Of the arrays that are alive."""
    cuda, cupy = _in_use(device)
    in_torch = cuda.memory_allocated(device.ordinal) if cuda else 0
    return int(in_torch + (cupy.get_default_memory_pool().used_bytes() if cupy else 0))


def held_blocks(device: Device) -> set[range]:
    """The addresses of PyTorch's live tensors, but for graphs' own. CuPy lists no arrays."""
    cuda, _ = _in_use(device)
    return {
        range(block["address"], block["address"] + block["requested_size"])
        for segment in (cuda.memory_snapshot() if cuda else ())
        if not any(segment["segment_pool_id"])
        for block in segment["blocks"]
        if block["state"] == "active_allocated"
    }


def release_spare(device: Device) -> None:
    cuda, cupy = _in_use(device)
    with contextlib.suppress(RuntimeError):  # the context is lost, which the harness reports
        if cuda:
            cuda.empty_cache()
        if cupy:
            cupy.get_default_memory_pool().free_all_blocks()


@functools.cache
def _lasting_pool(cuda: Any, _ordinal: int) -> Any:
    """It is never freed, even at exit: on a lost context, its destructor aborts the process."""
    pool = cuda.MemPool()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))
    return pool


def for_a_graph(device: Device) -> AbstractContextManager[object]:
    """As in PyTorch's own captures, no tensor outside ever gets the memory of one inside."""
    cuda, _ = _in_use(device)
    if not (cuda and hasattr(cuda, "MemPool") and cuda.get_allocator_backend() == "native"):
        return contextlib.nullcontext()
    pool: AbstractContextManager[object] = cuda.use_mem_pool(_lasting_pool(cuda, device.ordinal))
    return pool


def beside_a_graph(device: Device) -> AbstractContextManager[object]:
    """CuPy cannot fill a new pool during a capture. So the work after one gets the new pool."""
    _, cupy = _in_use(device)
    return (
        cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc)
        if cupy
        else contextlib.nullcontext()
    )
