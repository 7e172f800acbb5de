"""Fills and scans for tensors that are too large for a copy, on the host or on the device."""

import math
from typing import NamedTuple

import numpy as np

from plugbench.core.plan import Array, Layout, Region, Tensor
from plugbench.device import abi, tasks
from plugbench.device.base import Device
from plugbench.device.tasks import Count

_PARTS = 256


class Repeated(NamedTuple):
    """A large tensor that is a small one, `times` over along one axis."""

    address: int
    outer: int
    """The product of the sizes before that axis."""
    run_bytes: int
    """Of the small tensor, from that axis on."""
    times: int

    @property
    def nbytes(self) -> int:
        return self.outer * self.times * self.run_bytes

    def of(self, small: int) -> abi.Task:
        """Fills it from the small tensor at that address, or compares it with that."""
        run = self.run_bytes
        region = Region(run, (self.outer, self.times), Layout(0, (self.times * run, run)))
        return tasks.task(self.address, region, tasks.stored_at(small), source=Layout(0, (run, 0)))

    def copy(self, number: int, small: int) -> abi.Task:
        """Fills the small tensor from one repeat."""
        run = self.run_bytes
        region = Region(run, (self.outer,), Layout(0, (run,)))
        source = Layout(number * run, (self.times * run,))
        return tasks.task(small, region, tasks.stored_at(self.address), source=source)

    def offset(self, number: int, in_small: int) -> int:
        outer, rest = divmod(in_small, self.run_bytes)
        return (outer * self.times + number) * self.run_bytes + rest

    def number_at(self, offset: int) -> int:
        return offset // self.run_bytes % self.times


class Unwritten:
    """The elements of an output that hold a poison. It is false if there are none."""

    def __init__(self, device: Device, tensor: Tensor, address: int, poison: int) -> None:
        self._device, self._size = device, tensor.dtype.itemsize
        step = 8 * math.ceil(tensor.nbytes / 8 / _PARTS) or 8
        parts = [
            Region(min(step, tensor.nbytes - at), layout=Layout(at))
            for at in range(0, tensor.nbytes, step)
        ]
        content = tasks.constant(poison)
        tallies = device.scan(
            [tasks.task(address, part, content, dtype=tensor.dtype) for part in parts]
        )
        counts = [part.nbytes - t.wrong.bytes for part, t in zip(parts, tallies, strict=True)]
        by_chance = min(counts[:-1], default=0)
        self._bytes = sum(max(count - by_chance, 0) for count in counts)
        stands_out = (n for n, count in enumerate(counts) if count > 2 * by_chance)
        # Only these parts are read: the first that stands out, the worst, and the last.
        chosen = (
            {next(stands_out, 0), counts.index(max(counts)), len(parts) - 1} if counts else set()
        )
        self._held = {
            parts[n]: np.packbits(self._holds(address, parts[n], poison))
            for n in sorted(chosen)
            if counts[n]
        }

    def __bool__(self) -> bool:
        return bool(self._held)

    def _holds(self, address: int, part: Region, poison: int) -> Array:
        stored = self._device.download(address + part.layout.offset, part.nbytes)
        word = int.from_bytes(bytes([poison]) * self._size, "little")
        return np.asarray(stored.view(f"u{self._size}") == word)

    def confirmed(self, address: int, poison: int) -> Count:
        """After a launch on another poison. The count is an estimate, unless it is 0."""
        for part, before in self._held.items():
            both = np.unpackbits(before & np.packbits(self._holds(address, part, poison)))
            if count := int(np.count_nonzero(both)):
                first = part.layout.offset + int(both.argmax()) * self._size
                return Count(max(count * self._size, self._bytes), first)
        return Count()
