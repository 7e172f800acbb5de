"""The `cpu` device: the same variant sources, over host memory."""

import contextlib
import ctypes
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plugbench.core.plan import Array
from plugbench.device import abi
from plugbench.device.base import FENCE_BYTES, Device, Enqueue, Graph


class HostGraph(Graph):
    """Recorded calls, with the addresses that they had then."""

    def __init__(self, native: ctypes.CDLL, handle: int) -> None:
        self._native, self._handle = native, handle

    def replay(self) -> None:
        self._native.pb_replay_host_graph(self._handle)

    def close(self) -> None:
        self._native.pb_destroy_host_graph(self._handle)


class Cpu(Device):
    def __init__(self, native: ctypes.CDLL | None = None) -> None:
        self._mappings: dict[int, mmap.mmap] = {}
        super().__init__(native or abi.library("cpu"), stream=0)

    def allocate(self, nbytes: int) -> int:
        try:
            mapping = mmap.mmap(-1, max(nbytes, 1), flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            raise MemoryError(str(error)) from error
        with contextlib.suppress(OSError):  # large pages only save page faults
            mapping.madvise(mmap.MADV_HUGEPAGE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        self._mappings[address] = mapping
        return address

    def release(self, address: int) -> None:
        with contextlib.suppress(BufferError):  # the last view of it will unmap it
            self._mappings.pop(address).close()

    def view(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        """The memory itself, which stays mapped for as long as anyone keeps the array."""
        start = max(start for start in self._mappings if start <= address)
        return np.frombuffer(self._mappings[start], np.uint8, nbytes, address - start)

    @contextlib.contextmanager
    def fenced(self, nbytes: int) -> Iterator[tuple[int, int]]:
        mapped = max(nbytes + -nbytes % mmap.PAGESIZE, mmap.PAGESIZE)
        first, libc = self.allocate(mapped + 2 * FENCE_BYTES), ctypes.CDLL(None)
        start = first + FENCE_BYTES
        try:
            for fence in (first, start + mapped):
                if libc.mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(FENCE_BYTES), 0):
                    raise MemoryError("mprotect failed")
            yield start, start + mapped
        finally:
            self.release(first)

    def capture(self, enqueue: Enqueue) -> HostGraph:
        with self._capturing(), contextlib.ExitStack() as on_failure:
            self.native.pb_begin_host_graph()
            try:
                enqueue()
            finally:
                graph = HostGraph(self.native, self.native.pb_end_host_graph())
                on_failure.callback(graph.close)
            on_failure.pop_all()
        return graph

    def free_bytes(self) -> int:
        found = re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
        assert found
        return int(found[1]) * 1024

    def upload(self, address: int, array: Array) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        array = np.empty(nbytes, np.uint8)
        ctypes.memmove(array.ctypes.data, address, nbytes)
        return array

    def synchronize(self) -> None:
        """Host work is done when its call returns."""
