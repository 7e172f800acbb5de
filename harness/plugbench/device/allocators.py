"""Allocators that any device can have."""

from collections import defaultdict
from functools import partial

from plugbench.device.base import Device, DeviceAllocator


class Plain(DeviceAllocator):
    """As cudaMalloc and cudaFree, which waits for the device."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._sizes: dict[int, int] = {}

    def allocate(self, nbytes: int) -> int:
        address = self._device.allocate(nbytes)
        self._sizes[address] = nbytes
        return address

    def release(self, address: int) -> None:
        self._device.outside_capture(partial(self._free, address))

    def _free(self, address: int) -> None:
        self._device.synchronize()
        self._device.release(address)
        del self._sizes[address]

    def reserved_bytes(self) -> int:
        return sum(self._sizes.values())

    def close(self) -> None:
        for address in list(self._sizes):
            self._free(address)


class Reusing(Plain):
    """The pool of a device that has none: a block is used again at the same size."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._spare: dict[int, list[int]] = defaultdict(list)

    def allocate(self, nbytes: int) -> int:
        return self._spare[nbytes].pop() if self._spare[nbytes] else super().allocate(nbytes)

    def release(self, address: int) -> None:
        self._spare[self._sizes[address]].append(address)
