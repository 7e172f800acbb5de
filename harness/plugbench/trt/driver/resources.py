"""What an execution context lends a plugin: its allocator, and cuBLAS and cuDNN handles."""

import contextlib

from plugbench.core.errors import DeviceLost, OpError
from plugbench.device.base import Gpu
from plugbench.device.memory import AllocatorName, Memory
from plugbench.trt import handles
from plugbench.trt.objects import Provided

_USUAL_ALIGNMENT_BYTES = 256


class GpuAllocator(Provided):
    """Its memory is guarded and poisoned like any other. It cannot grow a block, and need not."""

    INTERFACE = "IGpuAllocator"

    def __init__(self, memory: Memory, major: int) -> None:
        super().__init__(major)
        self._memory, self._device = memory, memory.device
        self._starts: dict[int, int] = {}
        """Of each loan, by the address that the plugin got."""
        self._is_launching = False
        self._misuse: str | None = None

    def __enter__(self) -> None:
        """Around each enqueue."""
        self._is_launching = True

    def __exit__(self, *_: object) -> None:
        self._is_launching = False
        self.require_fair_use()

    def require_fair_use(self) -> None:
        misuse, self._misuse = self._misuse, None
        if misuse:
            raise OpError(misuse)

    def _lend(self, nbytes: int, alignment: int, allocator: AllocatorName) -> int | None:
        if not nbytes:
            return None
        spare = alignment if alignment > _USUAL_ALIGNMENT_BYTES else 0
        try:
            start = self._memory.lend(nbytes + spare, allocator)
            if not self._is_launching:  # it may fill the memory on any stream, after the poison
                self._device.synchronize()
        except Exception:  # one that left a C callback would hand the plugin a wild pointer
            return None
        address = start + -start % (spare or 1)
        self._starts[address] = start
        return address

    def _waits(self, method: str) -> None:
        if self._device.is_capturing:
            self._misuse = f"enqueue calls the allocator's {method}, which waits for the device"

    def allocate(self, nbytes: int, alignment: int, flags: int) -> int | None:
        self._waits("allocate")
        return self._lend(nbytes, alignment, "plain")

    def allocateAsync(self, nbytes: int, alignment: int, flags: int, stream: int) -> int | None:
        return self._lend(nbytes, alignment, "pool")

    def deallocate(self, address: int | None) -> bool:
        self._waits("deallocate")
        return self.deallocateAsync(address, 0)

    free = deallocate

    def deallocateAsync(self, address: int | None, stream: int) -> bool:
        if address and address not in self._starts:
            self._misuse = "it gave the allocator memory that it had not got there, or had freed"
            return False
        with contextlib.suppress(DeviceLost):  # the next wait for the device raises it again
            self._memory.take_back(self._starts.pop(address or 0, None))
        return True


class Resources(Provided):
    INTERFACE = "IPluginResourceContext"

    def __init__(self, memory: Memory, library: str | None, major: int) -> None:
        super().__init__(major)
        self.allocator = GpuAllocator(memory, major)
        self._device, self._library = memory.device, library

    def getGpuAllocator(self) -> int:
        return self.allocator.address

    def handles(self, major: int) -> list[int | None]:
        """cuDNN's, then cuBLAS's. TensorRT 11 gives neither."""
        if major >= 11 or not isinstance(self._device, Gpu):
            return [None, None]
        return [handles.on_stream(self._library, n, self._device.stream) for n in handles.NAMES]
