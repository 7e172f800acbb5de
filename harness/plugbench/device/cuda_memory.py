"""A GPU's stream-ordered pool, and its memory with unmapped pages beside it."""

import contextlib
from collections.abc import Iterator
from typing import Any

from plugbench.device.base import FENCE_BYTES, Source
from plugbench.device.driver import attribute, checked, cu
from plugbench.errors import CannotRun


@contextlib.contextmanager
def even_while_capturing() -> Iterator[None]:
    """Lets this thread make calls that a capture forbids, and that are not recorded."""
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    usual = checked(cu.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        cu.cuThreadExchangeStreamCaptureMode(usual)


def _locate(location: Any, ordinal: int) -> None:
    location.type, location.id = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, ordinal


class Pool(Source):
    """Keeps what is freed. In a capture, memory comes from the device's store for graphs."""

    def __init__(self, ordinal: int, stream: Any) -> None:
        self._handle, self._stream = checked(cu.cuDeviceGet(ordinal)), stream
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        _locate(properties.location, ordinal)
        with even_while_capturing():
            self._pool = checked(cu.cuMemPoolCreate(properties))
            threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            checked(cu.cuMemPoolSetAttribute(self._pool, threshold, cu.cuuint64_t(2**64 - 1)))

    def allocate(self, nbytes: int) -> int:
        return int(checked(cu.cuMemAllocFromPoolAsync(max(nbytes, 1), self._pool, self._stream)))

    def release(self, address: int) -> None:
        checked(cu.cuMemFreeAsync(address, self._stream))

    def reserved_bytes(self) -> int:
        own = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
        graphs = cu.CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT
        with even_while_capturing():
            in_pool = checked(cu.cuMemPoolGetAttribute(self._pool, own))
            return int(in_pool) + int(
                checked(cu.cuDeviceGetGraphMemAttribute(self._handle, graphs))
            )

    def close(self) -> None:
        checked(cu.cuMemPoolDestroy(self._pool))
        checked(cu.cuDeviceGraphMemTrim(self._handle))


@contextlib.contextmanager
def fenced(ordinal: int, nbytes: int, *, in_front: bool = False) -> Iterator[int]:
    """Gives the address at which the memory and the unmapped pages meet."""
    if not attribute(ordinal, "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED"):
        raise CannotRun("This GPU cannot leave pages unmapped.")
    properties, access = cu.CUmemAllocationProp(), cu.CUmemAccessDesc()
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    _locate(properties.location, ordinal)
    _locate(access.location, ordinal)
    smallest = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    with contextlib.ExitStack() as cleanup:
        with even_while_capturing():
            page = checked(cu.cuMemGetAllocationGranularity(properties, smallest))
            mapped = max(nbytes + -nbytes % page, page)
            reserved = checked(cu.cuMemAddressReserve(mapped + FENCE_BYTES, 0, 0, 0))
            cleanup.callback(cu.cuMemAddressFree, reserved, mapped + FENCE_BYTES)
            start = int(reserved) + FENCE_BYTES * in_front
            pages = checked(cu.cuMemCreate(mapped, properties, 0))
            cleanup.callback(cu.cuMemRelease, pages)
            checked(cu.cuMemMap(start, mapped, 0, pages, 0))
            cleanup.callback(cu.cuMemUnmap, start, mapped)
            checked(cu.cuMemSetAccess(start, mapped, [access], 1))
        cleanup.callback(cu.cuCtxSynchronize)  # unmapping does not wait for queued work
        yield start if in_front else start + mapped
