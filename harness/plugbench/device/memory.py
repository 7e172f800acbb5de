"""The owner of one case's device memory. Every buffer that an op sees is guarded.

Memory that an op frees is poisoned again, never reused, and scanned after every launch. A later
write is `out-of-bounds` if it was freed on the stream, `stale-capture` if a capture had held it,
and `stream-order` if it was freed outside the stream's order.
"""

import contextlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from plugbench.core.plan import Array, Region
from plugbench.device import abi, tasks
from plugbench.device.base import Device

GUARD_BYTES = 64 * 1024
"""Before and after each buffer. It keeps the alignment of the device's own allocations."""

AllocatorName = Literal["plain", "pool", "torch"]
"""As cudaMalloc; a stream-ordered pool; PyTorch's caching allocator."""

Side = Literal["before", "after"]

Release = Literal["ordered", "under-a-graph", "unordered"]
"""On the stream; the same, of memory that was held during a capture; not on the stream."""


@dataclass(frozen=True, kw_only=True)
class Buffer:
    name: str
    address: int
    nbytes: int
    after_bytes: int = 0
    marker: int = 0
    """Differs between buffers, so that a copy from one guard band into another shows."""
    before_bytes: int = GUARD_BYTES

    def guard_byte(self, mask: int) -> int:
        """Between passes it changes otherwise than poison, so a copy of it is never "unwritten"."""
        return self.marker ^ mask >> 1

    def guard_tasks(self, mask: int) -> tuple[abi.Task, abi.Task]:
        """The bands before and after. Each task's offsets count from the start of its band."""
        content = tasks.constant(self.guard_byte(mask))
        return (
            tasks.task(self.address - self.before_bytes, Region(self.before_bytes), content),
            tasks.task(self.address + self.nbytes, Region(self.after_bytes), content),
        )

    def poison_task(self, mask: int) -> abi.Task:
        """For lent memory; the byte is never that of this buffer's guard bands."""
        content = tasks.constant(self.guard_byte(mask) ^ 0x40)
        return tasks.task(self.address, Region(self.nbytes), content)


@dataclass(kw_only=True)
class _Loan:
    buffer: Buffer
    is_scratch: bool
    captures_before: int
    mask: int
    """Of its latest poison. Memory that was given back has 0 in every pass, as a graph keeps it."""
    release: Release | None = None


class Memory:
    """What a variant gives back is poisoned and never lent again, so that any later use shows."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.buffers: list[Buffer] = []
        self.loans = 0
        """How often the variant has asked for memory."""
        self.loan_overrun_bytes = 0
        """Widens the guard band after each loan."""
        self.least_overrun_bytes = 0
        """Widens the one after every buffer."""
        self.bytes_on_wrong_device = 0
        self.scratch_poison = 0
        """The byte for a workspace or a context's memory in this pass."""
        self._mask = 0
        self._cleanup = contextlib.ExitStack()
        self._lent: dict[int, _Loan] = {}
        self._names: dict[int, str] = {}

    def close(self) -> None:
        self._cleanup.close()

    def plain(self, nbytes: int, *, on_peer: bool = False) -> int:
        """Memory for the harness's own use."""
        address = (self.device.allocate_on_peer if on_peer else self.device.allocate)(nbytes)
        self._cleanup.callback(self.device.release, address)
        return address

    def on_host(self, array: Array) -> int:
        """A copy that host code can read."""
        return self._cleanup.enter_context(self.device.on_host(array))

    def guarded(
        self,
        name: str,
        nbytes: int,
        overrun_bytes: int = 0,
        *,
        on_peer: bool = False,
        shift_bytes: int = 0,
    ) -> Buffer:
        """It starts `shift_bytes` past a multiple of 256."""
        if (start := self._without_guards(name, shift_bytes + nbytes)) is not None:
            return Buffer(name=name, address=start + shift_bytes, nbytes=nbytes, before_bytes=0)
        before_bytes = GUARD_BYTES + shift_bytes
        after_bytes = GUARD_BYTES + max(overrun_bytes, self.least_overrun_bytes)
        buffer = Buffer(
            name=name,
            address=self.plain(before_bytes + nbytes + after_bytes, on_peer=on_peer) + before_bytes,
            nbytes=nbytes,
            after_bytes=after_bytes,
            marker=0x81 + len(self.buffers) % 62,
        )
        self.buffers.append(buffer)
        return buffer

    def _without_guards(self, name: str, nbytes: int) -> int | None:
        """The address of a buffer whose overruns something other than guard bands is to find."""
        return None

    def guard_scans(self, mask: int) -> tuple[list[tuple[str, Side]], list[abi.Task]]:
        """Each guard band's buffer and side, and in the same order its task."""
        sides: tuple[Side, ...] = ("before", "after")
        bands = [(buffer.name, side) for buffer in self.buffers for side in sides]
        return bands, [task for buffer in self.buffers for task in buffer.guard_tasks(mask)]

    def arm_guards(self, mask: int) -> list[abi.Task]:
        """The tasks that write every guard band for a pass, and poison loans that hold nothing."""
        self._mask = mask
        _, armed = self.guard_scans(mask)
        for loan in self._lent.values():
            if loan.release or loan.is_scratch:
                loan.mask = 0 if loan.release else mask
                armed.append(loan.buffer.poison_task(loan.mask))
        return armed

    def released_tasks(self) -> list[tuple[Release, abi.Task]]:
        """Scans that find what was written to memory after it was given back."""
        loans = self._lent.values()
        return [(one.release, one.buffer.poison_task(one.mask)) for one in loans if one.release]

    def scratch_task(self, address: int, nbytes: int) -> abi.Task:
        return tasks.task(address, Region(nbytes), tasks.constant(self.scratch_poison))

    def lend(
        self, nbytes: int, allocator: AllocatorName = "pool", *, is_scratch: bool = False
    ) -> int:
        """The variant's allocator; raises MemoryError. Scratch keeps nothing between launches."""
        self.loans += 1
        # Loans of one size share a name, so that a fault in each launch's is found once.
        name = self._names.setdefault(nbytes, f"allocation {len(self._names) + 1}")
        buffer = self.guarded(name, nbytes, self.loan_overrun_bytes)
        self._lent[buffer.address] = _Loan(
            buffer=buffer,
            is_scratch=is_scratch,
            captures_before=self.device.captures_ended,
            mask=self._mask,
        )
        armed = [*buffer.guard_tasks(self._mask), buffer.poison_task(self._mask)]
        self.device.outside_capture(partial(self.device.fill, armed))
        return buffer.address

    def take_back(self, address: int | None, *, ordered: bool = True) -> None:
        """Only scratch may be given back out of the stream's order.

        Such a release can overtake all the work of its launch, and is taken to have done so.
        """
        loan, device = self._lent.get(address or 0), self.device
        if not loan or loan.release:
            return
        if not ordered:
            loan.release = "unordered"
            return
        was_captured = device.captures_ended > loan.captures_before
        loan.release, loan.mask = "under-a-graph" if was_captured else "ordered", 0
        poison = partial(device.fill, [loan.buffer.poison_task(0)])
        if device.is_capturing and not was_captured:
            poison()  # lent within this graph, so each replay takes it and gives it back
        device.outside_capture(poison)

    def end_step(self, key: Hashable) -> None:
        """A host says so after each step. A replay has the key of its capture."""
