"""The memory pools of PyTorch and CuPy, in a process whose op has imported them."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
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
    """The addresses of PyTorch's tensors that are alive. CuPy does not list its arrays."""
    cuda, _ = _in_use(device)
    return {
        range(block["address"], block["address"] + block["requested_size"])
        for segment in (cuda.memory_snapshot() if cuda else ())
        for block in segment["blocks"]
        if block["state"] == "active_allocated"
    }


def release_spare(device: Device) -> None:
    cuda, cupy = _in_use(device)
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


@contextlib.contextmanager
def apart(device: Device) -> Iterator[None]:
    """Arrays that are made inside get none of the memory that earlier ones gave back."""
    cuda, cupy = _in_use(device)
    with contextlib.ExitStack() as pools:
        if cuda and hasattr(cuda, "MemPool") and cuda.get_allocator_backend() == "native":
            pools.enter_context(cuda.use_mem_pool(_lasting_pool(cuda, device.ordinal)))
        if cupy:
            pools.enter_context(cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc))
        yield
