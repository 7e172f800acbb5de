"""Memory for a variant that is being timed: from real allocators, and counted."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

from plugbench.device import torch_bridge
from plugbench.device.base import Device, DeviceAllocator
from plugbench.device.memory import AllocatorName, Memory


class _Plain(DeviceAllocator):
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


class _Reusing(_Plain):
    """The pool of a device that has none: a block is used again at the same size."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._spare: dict[int, list[int]] = defaultdict(list)

    def allocate(self, nbytes: int) -> int:
        return self._spare[nbytes].pop() if self._spare[nbytes] else super().allocate(nbytes)

    def release(self, address: int) -> None:
        self._spare[self._sizes[address]].append(address)


_ALLOCATORS: dict[AllocatorName, Callable[[Device], DeviceAllocator]] = {
    "plain": _Plain,
    "pool": lambda device: device.open_pool() or _Reusing(device),
    "torch": torch_bridge.Cache,
}


class Usage(NamedTuple):
    """Of one launch."""

    allocations: int
    peak_bytes: int
    mean_bytes: int
    """Over its steps, of the most held in each."""
    reserved_bytes: int
    """The most that the allocators had taken from the device, by their own account."""
    nvml_bytes: int | None
    """The most by which the device's used memory had grown; None without NVML."""


class MeteredMemory(Memory):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._allocators: dict[AllocatorName, DeviceAllocator] = {}
        self._held: dict[int, tuple[DeviceAllocator, int]] = {}
        self._in_graphs: dict[Hashable, tuple[int, int]] = {}
        """By step: how many allocations each replay makes, and their bytes."""
        self._is_metering = False
        self._idle_nvml: int | None = None
        self._reset()

    def _reset(self) -> None:
        self._steps: list[int] = []
        self._allocations = self._reserved = self._nvml = self._step_peak = 0
        self._captured = (0, 0)

    def held_bytes(self) -> int:
        return sum(nbytes for _, nbytes in self._held.values())

    def _allocator(self, name: AllocatorName) -> DeviceAllocator:
        if name not in self._allocators:
            self._allocators[name] = _ALLOCATORS[name](self.device)
        return self._allocators[name]

    def close(self) -> None:
        for address in list(self._held):
            self.take_back(address)
        self.device.synchronize()
        for allocator in self._allocators.values():
            allocator.close()
        super().close()

    def lend(
        self, nbytes: int, allocator: AllocatorName = "pool", *, is_scratch: bool = False
    ) -> int:
        self.loans += 1
        address = self._allocator(allocator).allocate(nbytes)
        self._held[address] = self._allocator(allocator), nbytes
        if self._is_metering and self.device.is_capturing and allocator == "pool":
            self._captured = self._captured[0] + 1, self._captured[1] + nbytes
        elif self._is_metering:
            self._allocations += 1
            self._step_peak = max(self._step_peak, self.held_bytes())
            self._read_gauges()
        return address

    def take_back(self, address: int | None, *, ordered: bool = True) -> None:
        if address in self._held:
            allocator, _ = self._held.pop(address)
            allocator.release(address)

    def end_step(self, key: Hashable) -> None:
        if not self._is_metering:
            return
        if self._captured[0]:
            self._in_graphs[key], self._captured = self._captured, (0, 0)
            return
        count, nbytes = self._in_graphs.get(key, (0, 0))
        self._allocations += count
        self._steps.append(max(self._step_peak, self.held_bytes()) + nbytes)
        self._step_peak = 0
        self._read_gauges()

    def _read_gauges(self) -> None:
        reserved = sum(allocator.reserved_bytes() for allocator in self._allocators.values())
        self._reserved = max(self._reserved, reserved)
        used = self.device.used_bytes()
        if used is not None and self._idle_nvml is not None:
            self._nvml = max(self._nvml, used - self._idle_nvml)

    def start_metering(self) -> None:
        """The first call comes before any loan, and sets NVML's zero."""
        if not self.loans:
            self._idle_nvml = self.device.used_bytes()
        self._reset()
        self._is_metering = True

    def stop_metering(self) -> Usage:
        self._is_metering = False
        steps = self._steps or [max(self._step_peak, self.held_bytes())]
        return Usage(
            allocations=self._allocations,
            peak_bytes=max(steps),
            mean_bytes=round(statistics.fmean(steps)),
            reserved_bytes=self._reserved,
            nvml_bytes=None if self._idle_nvml is None else self._nvml,
        )


class ExactMemory(MeteredMemory):
    """For compute-sanitizer, from which a guard band would hide an overrun."""

    def _without_guards(self, name: str, nbytes: int) -> int:
        return self.plain(nbytes)
