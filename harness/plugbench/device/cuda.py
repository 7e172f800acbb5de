"""A CUDA GPU, through the driver API and the device's primary context."""

import contextlib
import copy
import ctypes
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import NDArray

from plugbench.core.errors import CaptureError
from plugbench.core.plan import Array, Region
from plugbench.core.result import GpuState
from plugbench.device import abi, activity, cuda_memory, tasks
from plugbench.device.base import Device, DeviceAllocator, Enqueue, Gpu
from plugbench.device.cuda_graph import CudaGraph
from plugbench.device.driver import attribute, checked, cu, elapsed_seconds
from plugbench.device.error_log import ErrorLog
from plugbench.device.nvml import Monitor

GATE_TIMEOUT_SECONDS = 0.25

# A process's turn on a shared GPU lasts about 2 ms.
_WATCH_NS = 6_000_000
_PAUSE_NS = 100_000
_WATCH_EVERY_SECONDS = 0.5


class CudaGpu(Gpu):
    def __init__(self, ordinal: int, uuid: str) -> None:
        checked(cu.cuInit(0))
        self.ordinal = ordinal
        self._context = checked(cu.cuDevicePrimaryCtxRetain(checked(cu.cuDeviceGet(ordinal))))
        self.make_current()
        self._fenced_pages = cuda_memory.FencedPages(ordinal)
        self._stream = checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        super().__init__(abi.library("cuda"), int(self._stream))
        self._monitor, self._error_log = Monitor(uuid), ErrorLog()
        major, minor = (attribute(ordinal, f"COMPUTE_CAPABILITY_{n}") for n in ("MAJOR", "MINOR"))
        self.compute_capability = major, minor
        self.alignment_bytes = max(attribute(ordinal, "TEXTURE_ALIGNMENT"), self.alignment_bytes)
        self._start, self._stop = checked(cu.cuEventCreate(0)), checked(cu.cuEventCreate(0))
        self._reached = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        self._busy, self._next_watch = False, 0.0
        self._l2_bytes = attribute(ordinal, "L2_CACHE_SIZE")
        self._has_persisting_lines = bool(attribute(ordinal, "MAX_PERSISTING_L2_CACHE_SIZE"))
        self._second: CudaGpu | None = None
        self._flush_buffer = self.allocate(self._l2_bytes)
        size = ctypes.sizeof(abi.GateFlags)
        pinned = checked(cu.cuMemHostAlloc(size, cu.CU_MEMHOSTALLOC_DEVICEMAP))
        self._flags = abi.GateFlags.from_address(int(pinned))

    def make_current(self) -> None:
        checked(cu.cuCtxSetCurrent(self._context))

    def on_second_stream(self) -> "CudaGpu":
        """It shares this one's gate, so that opening either lets both streams go at once."""
        if not self._second:
            second = self._second = copy.copy(self)
            second._stream = checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
            second.stream = int(second._stream)
        return self._second

    @contextlib.contextmanager
    def in_order_with(self, other: Device) -> Iterator[None]:
        assert isinstance(other, CudaGpu)
        self._take_over_from(other)
        try:
            yield
        finally:
            other._take_over_from(self)

    def _take_over_from(self, other: "CudaGpu") -> None:
        recorded = cu.cuEventRecord(other._reached, other._stream)
        self.make_current()
        checked(recorded)
        checked(cu.cuStreamWaitEvent(self._stream, other._reached, 0))

    def flush_trace(self) -> None:
        cu.cuProfilerStop()  # it fails on a lost context, whose answer must still be sent

    def warm_up(self) -> None:
        """Loads the harness's kernels, and brings the clocks up from idle."""
        task = tasks.task(self._flush_buffer, Region(self._l2_bytes), tasks.constant(0))
        # Cold launches take a little longer once the process has used a second stream. Some
        # variants use one, so every worker does, before its first case.
        self._check(self.native.pb_fill(task, 1, None))
        self.synchronize()
        with self.gate():
            pass
        self.fill_shared(0)
        self.fill_late([])
        deadline = time.perf_counter() + 0.1
        while time.perf_counter() < deadline:
            self.flush_cache()
            self.fill([task])
            self.scan([task])

    def allocate(self, nbytes: int) -> int:
        with cuda_memory.even_while_capturing():
            return self._fenced_pages.making_room(lambda: int(checked(cu.cuMemAlloc(nbytes or 1))))

    def release(self, address: int) -> None:
        checked(cu.cuMemFree(address))

    def free_bytes(self) -> int:
        return int(checked(cu.cuMemGetInfo())[0]) + self._fenced_pages.spare_bytes

    def take_refused_launch(self) -> str | None:
        return self._error_log.take_refused_launch()

    def used_bytes(self) -> int | None:
        return self._monitor.used_bytes()

    def pooled_bytes(self) -> int:
        status, pool = cu.cuDeviceGetMemPool(checked(cu.cuDeviceGet(self.ordinal)))
        used = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
        return 0 if status else int(checked(cu.cuMemPoolGetAttribute(pool, used)))

    def allocation_at(self, address: int) -> int | None:
        number = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID
        status, found = cu.cuPointerGetAttribute(number, address)
        return None if status else int(found)

    def open_pool(self) -> DeviceAllocator:
        return cuda_memory.Pool(self.ordinal, self._stream)

    def fenced(self, nbytes: int) -> AbstractContextManager[tuple[int, int]]:
        return self._fenced_pages.lend(nbytes)

    @contextlib.contextmanager
    def on_host(self, array: Array) -> Iterator[int]:
        # Pinned, so that it has TensorRT's alignment, and a device may read it too.
        address = int(
            checked(cu.cuMemHostAlloc(max(array.nbytes, 1), cu.CU_MEMHOSTALLOC_DEVICEMAP))
        )
        try:
            ctypes.memmove(address, array.tobytes(), array.nbytes)
            yield address
        finally:
            cu.cuMemFreeHost(address)

    def upload(self, address: int, array: Array) -> None:
        # From pageable memory, this has read the array by the time it returns.
        checked(cu.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, self._stream))

    def download(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        array = np.empty(nbytes, np.uint8)
        checked(cu.cuMemcpyDtoHAsync(array.ctypes.data, address, nbytes, self._stream))
        checked(cu.cuStreamSynchronize(self._stream))
        return array

    def synchronize(self) -> None:
        checked(cu.cuCtxSynchronize())

    @contextlib.contextmanager
    def gate(self) -> Iterator[abi.GateFlags]:
        checked(cu.cuStreamSynchronize(self._stream))  # the last gate has read its flags
        self._flags.open = self._flags.timed_out = 0
        flags, timeout_ns = ctypes.addressof(self._flags), int(GATE_TIMEOUT_SECONDS * 1e9)
        self._check(self.native.pb_gate(flags, timeout_ns, self.stream))
        try:
            yield self._flags
        finally:
            self._flags.open = 1

    def let_other_streams_run(self) -> None:
        # A private stream cannot be asked, but need only have started.
        time.sleep(200e-6)
        deadline = time.perf_counter() + GATE_TIMEOUT_SECONDS / 2
        default_stream = cu.CUstream(0)
        while time.perf_counter() < deadline:
            if cu.cuStreamQuery(default_stream)[0] != cu.CUresult.CUDA_ERROR_NOT_READY:
                return

    def capture(self, enqueue: Enqueue) -> CudaGraph:
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        checked(cu.cuStreamBeginCapture(self._stream, mode))
        with self._capturing(), contextlib.ExitStack() as cleanup:
            try:
                enqueue()
            finally:
                status, graph = cu.cuStreamEndCapture(self._stream)
                if not status:
                    cleanup.callback(cu.cuGraphDestroy, graph)
            if not status:
                status, executable = cu.cuGraphInstantiate(graph, 0)
            if status:
                raise CaptureError(status.name)
            cleanup.pop_all()
        return CudaGraph(graph, executable, self._stream)

    def fill_late(self, tasks: Sequence[abi.Task]) -> None:
        array = (abi.Task * len(tasks))(*tasks)
        self._check(self.native.pb_fill_late(array, len(tasks), self.stream))

    def fill_shared(self, byte: int) -> None:
        self._check(self.native.pb_fill_shared(byte, self.stream))

    def flush_cache(self) -> None:
        if self._has_persisting_lines:  # no other data would evict them
            checked(cu.cuCtxResetPersistingL2Cache())
        checked(cu.cuMemsetD8Async(self._flush_buffer, 0, self._l2_bytes, self._stream))

    def time(self, enqueue: Enqueue, *, gated: bool) -> float | None:
        checked(cu.cuStreamSynchronize(self._stream))
        with self.gate() if gated else contextlib.nullcontext():
            checked(cu.cuEventRecord(self._start, self._stream))
            enqueue()
            checked(cu.cuEventRecord(self._stop, self._stream))
        checked(cu.cuEventSynchronize(self._stop))
        if gated and self._flags.timed_out:
            return None
        return elapsed_seconds(self._start, self._stop)

    def throttle_reasons(self) -> list[str] | None:
        return self._monitor.throttle_reasons()

    def is_busy(self, *, afresh: bool = False) -> bool:
        """NVML cannot tell: it counts our own work, and in a container may hide the others'."""
        if afresh or time.monotonic() >= self._next_watch:
            self._busy = all(self.longest_pause_ns() > _PAUSE_NS for _ in range(2))
            self._next_watch = time.monotonic() + _WATCH_EVERY_SECONDS
        return self._busy

    def longest_pause_ns(self) -> int:
        self._check(self.native.pb_longest_pause(_WATCH_NS, self._flush_buffer, self.stream))
        return int(self.download(self._flush_buffer, 8).view(np.uint64)[0])

    def state(self) -> GpuState:
        return self._monitor.state()

    def spans_of(self, work: Enqueue) -> NDArray[np.int64] | None:
        self.synchronize()
        return activity.spans_of(work, self.native)

    def persisting_bytes(self) -> int:
        status, nbytes = cu.cuCtxGetLimit(cu.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE)
        return 0 if status else int(nbytes)

    @contextlib.contextmanager
    def counted(self) -> Iterator[None]:
        checked(cu.cuProfilerStart())
        try:
            yield
            self.synchronize()
        finally:
            cu.cuProfilerStop()
