"""A GPU's stream-ordered pool, and its memory with unmapped pages beside it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from plugbench.core.errors import CannotRun
from plugbench.device.base import FENCE_BYTES, DeviceAllocator
from plugbench.device.driver import attribute, checked, cu

_MOST_SPARE = 64
_Made = TypeVar("_Made")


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


class _Mapping(NamedTuple):
    start: int
    nbytes: int
    undo: contextlib.ExitStack


class FencedPages:
    """Mapping is slow, and the next launch mostly needs the same sizes, so some are kept."""

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._spare: list[_Mapping] = []
        """The one that has been idle longest comes first."""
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
            if found := next((one for one in self._spare if one.nbytes == size), None):
                self._spare.remove(found)
            mapping = found or self.making_room(lambda: self._map(size))
        try:
            yield mapping.start, mapping.start + size
        finally:
            self._spare.append(mapping)
            self._keep_at_most(self._most_spare_bytes)

    @functools.cached_property
    def _most_spare_bytes(self) -> int:
        return int(checked(cu.cuMemGetInfo())[0]) // 8

    def _keep_at_most(self, nbytes: int) -> None:
        while len(self._spare) > _MOST_SPARE or self.spare_bytes > nbytes:
            cu.cuCtxSynchronize()  # unmapping does not wait for queued work
            self._spare.pop(0).undo.close()

    @property
    def spare_bytes(self) -> int:
        return sum(one.nbytes for one in self._spare)

    def making_room(self, allocate: Callable[[], _Made]) -> _Made:
        """The kept pages give way to an allocation that would otherwise fail."""
        try:
            return allocate()
        except MemoryError:
            self._keep_at_most(0)
            return allocate()

    def _map(self, size: int) -> _Mapping:
        with contextlib.ExitStack() as undo:
            reserved = checked(cu.cuMemAddressReserve(size + 2 * FENCE_BYTES, 0, 0, 0))
            undo.callback(cu.cuMemAddressFree, reserved, size + 2 * FENCE_BYTES)
            start = int(reserved) + FENCE_BYTES
            pages = checked(cu.cuMemCreate(size, self._properties, 0))
            undo.callback(cu.cuMemRelease, pages)
            checked(cu.cuMemMap(start, size, 0, pages, 0))
            undo.callback(cu.cuMemUnmap, start, size)
            checked(cu.cuMemSetAccess(start, size, [self._access], 1))
            return _Mapping(start, size, undo.pop_all())
