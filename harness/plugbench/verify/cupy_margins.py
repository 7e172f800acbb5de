"""Gives guard bands to all that an op allocates with CuPy."""

from contextlib import AbstractContextManager
from typing import Any

from plugbench.core.units import format_bytes
from plugbench.device.memory import GUARD_BYTES
from plugbench.verify.margins import Margins


def guarding(cupy: Any, margins: Margins) -> AbstractContextManager[object]:
    cuda, ordinal = cupy.cuda, margins.device.ordinal
    usual = cuda.get_allocator()

    def allocate(nbytes: int) -> Any:
        # In a graph of the op's own, the bands would be written only by a replay.
        is_plain = cuda.get_device_id() == ordinal and not _is_capturing(cuda)
        if not (is_plain and (block_bytes := margins.block_bytes(nbytes))):
            return usual(nbytes)
        block = usual(block_bytes)
        byte = margins.add(block, block.ptr, nbytes, format_bytes(nbytes))
        block.memset_async(byte, GUARD_BYTES)
        (block + GUARD_BYTES + nbytes).memset_async(byte, GUARD_BYTES)
        middle = cuda.UnownedMemory(block.ptr + GUARD_BYTES, nbytes, block, ordinal)
        return cuda.MemoryPointer(middle, 0)

    around: AbstractContextManager[object] = cuda.using_allocator(allocate)
    return around


def _is_capturing(cuda: Any) -> bool:
    stream = cuda.get_current_stream()
    return bool(stream.ptr and stream.is_capturing())
