"""Two devices as one, for a family whose tensors lie on both."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from numpy.typing import NDArray

from plugbench.core.errors import CannotRun, CaptureError
from plugbench.core.plan import Array
from plugbench.core.result import GpuState
from plugbench.device import abi
from plugbench.device.base import Device, DeviceAllocator, Enqueue, Gpu, Graph
from plugbench.device.tasks import Tally


def pair_of(device: Device) -> "Pair":
    """Opens the device's peer, or raises CannotRun."""
    if device.open_peer is None:
        raise CannotRun(
            "It needs two devices, as `asv run` and `--device all` have where there are two GPUs. "
            "`--device cpu:2` or `0,0` tries it without a second one."
        )
    peer = device.open_peer()
    if isinstance(device, Gpu) and isinstance(peer, Gpu):
        return GpuPair(device, peer)
    return Pair(device, peer)


class Pair(Device):
    """Work goes to the device that owns its address, in the order of the first one's stream."""

    def __init__(self, first: Device, second: Device) -> None:
        self.native, self.stream = first.native, first.stream
        self.ordinal, self.peer_ordinal = first.ordinal, second.ordinal
        if not isinstance(first, Gpu):
            self.peer_ordinal = 1
        self._first, self._second = first, second
        self._on_second: dict[int, int] = {}

    def _owner(self, address: int) -> Device:
        is_there = any(0 <= address - start < size for start, size in self._on_second.items())
        return self._second if is_there else self._first

    def _using(self, device: Device) -> AbstractContextManager[object]:
        return nullcontext() if device is self._first else device.in_order_with(self._first)

    def _shares(self, tasks: Sequence[abi.Task]) -> Iterator[tuple[Device, list[int]]]:
        """Each device that has tasks, and their positions."""
        owners = [self._owner(task.data) for task in tasks]
        for device in (self._first, self._second):
            if positions := [n for n, owner in enumerate(owners) if owner is device]:
                yield device, positions

    def allocate(self, nbytes: int) -> int:
        return self._first.allocate(nbytes)

    def allocate_on_peer(self, nbytes: int) -> int:
        with self._using(self._second):
            address = self._second.allocate(nbytes)
        self._on_second[address] = max(nbytes, 1)
        return address

    def release(self, address: int) -> None:
        device = self._second if self._on_second.pop(address, None) else self._first
        with self._using(device):
            device.release(address)

    def free_bytes(self) -> int:
        with self._using(self._second):
            there = self._second.free_bytes()
        return min(self._first.free_bytes(), there)

    def used_bytes(self) -> int | None:
        return self._first.used_bytes()

    def open_pool(self) -> DeviceAllocator | None:
        return self._first.open_pool()

    def upload(self, address: int, array: Array) -> None:
        device = self._owner(address)
        with self._using(device):
            device.upload(address, array)

    def download(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        device = self._owner(address)
        with self._using(device):
            return device.download(address, nbytes)

    def synchronize(self) -> None:
        with self._using(self._second):
            self._second.synchronize()
        self._first.synchronize()

    def capture(self, enqueue: Enqueue) -> Graph:
        raise CaptureError("work on two devices is not captured")

    def fill(self, tasks: Sequence[abi.Task]) -> None:
        for device, positions in self._shares(tasks):
            with self._using(device):
                device.fill([tasks[position] for position in positions])

    def scan(self, tasks: Sequence[abi.Task]) -> list[Tally]:
        tallies: dict[int, Tally] = {}
        for device, positions in self._shares(tasks):
            with self._using(device):
                found = device.scan([tasks[position] for position in positions])
            tallies.update(zip(positions, found, strict=True))
        return [tallies[position] for position in range(len(tasks))]


class GpuPair(Pair, Gpu):
    """Held and timed on the first GPU's stream, which the variant's work must rejoin."""

    _first: Gpu
    _second: Gpu

    def gate(self) -> AbstractContextManager[abi.GateFlags]:
        return self._first.gate()

    def let_other_streams_run(self) -> None:
        self._first.let_other_streams_run()

    def flush_cache(self) -> None:
        self._first.flush_cache()
        with self._using(self._second):
            self._second.flush_cache()

    def fill_shared(self, byte: int) -> None:
        self._first.fill_shared(byte)

    def time(self, enqueue: Enqueue, *, gated: bool) -> float | None:
        return self._first.time(enqueue, gated=gated)

    def throttle_reasons(self) -> list[str] | None:
        first, second = self._first.throttle_reasons(), self._second.throttle_reasons()
        return None if first is second is None else sorted({*(first or ()), *(second or ())})

    def is_busy(self, *, afresh: bool = False) -> bool | None:
        with self._using(self._second):
            there = self._second.is_busy(afresh=afresh)
        return self._first.is_busy(afresh=afresh) or there

    def state(self) -> GpuState:
        return self._first.state()
