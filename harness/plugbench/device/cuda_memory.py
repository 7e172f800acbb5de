"""A GPU's stream-ordered pool, and its memory with unmapped pages beside it."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from plugbench.core.errors import CannotRun
from plugbench.device.base import FENCE_BYTES, DeviceAllocator
from plugbench.device.driver import attribute, checked, cu

_MOST_SPARE_PAGES = 64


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


class Pool(DeviceAllocator):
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


class FencedPages:
    """Mapping is slow and most buffers fit in one page, so single pages are kept for reuse."""

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._spare: list[tuple[int, contextlib.ExitStack]] = []
        self._properties, self._access = cu.CUmemAllocationProp(), cu.CUmemAccessDesc()
        self._properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self._access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        _locate(self._properties.location, ordinal)
        _locate(self._access.location, ordinal)

    @functools.cached_property
    def _page_bytes(self) -> int:
        if not attribute(self._ordinal, "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED"):
            raise CannotRun("This GPU cannot leave pages unmapped.")
        smallest = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        return int(checked(cu.cuMemGetAllocationGranularity(self._properties, smallest)))

    @contextlib.contextmanager
    def lend(self, nbytes: int) -> Iterator[tuple[int, int]]:
        with even_while_capturing():
            size = max(nbytes + -nbytes % self._page_bytes, self._page_bytes)
            is_single = size == self._page_bytes
            start, mapping = self._spare.pop() if is_single and self._spare else self._map(size)
        try:
            yield start, start + size
        finally:
            cu.cuCtxSynchronize()  # unmapping does not wait for queued work
            if is_single and len(self._spare) < _MOST_SPARE_PAGES:
                self._spare.append((start, mapping))
            else:
                mapping.close()

    def _map(self, size: int) -> tuple[int, contextlib.ExitStack]:
        with contextlib.ExitStack() as undo:
            reserved = checked(cu.cuMemAddressReserve(size + 2 * FENCE_BYTES, 0, 0, 0))
            undo.callback(cu.cuMemAddressFree, reserved, size + 2 * FENCE_BYTES)
            start = int(reserved) + FENCE_BYTES
            pages = checked(cu.cuMemCreate(size, self._properties, 0))
            undo.callback(cu.cuMemRelease, pages)
            checked(cu.cuMemMap(start, size, 0, pages, 0))
            undo.callback(cu.cuMemUnmap, start, size)
            checked(cu.cuMemSetAccess(start, size, [self._access], 1))
            return start, undo.pop_all()
