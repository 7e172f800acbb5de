"""The owner of one case's device memory. Every buffer that a variant sees is guarded."""

from dataclasses import dataclass

from plugbench.device import abi, jobs
from plugbench.device.base import Device
from plugbench.plan import Region

GUARD_BYTES = 64 * 1024
"""Before and after each buffer. A multiple of 256, which keeps TensorRT's alignment."""


@dataclass(frozen=True, kw_only=True)
class Buffer:
    name: str
    address: int
    nbytes: int
    after_bytes: int
    marker: int
    """Differs between buffers, so that a copy from one guard band into another shows."""

    def guard_jobs(self, mask: int) -> tuple[abi.Job, abi.Job]:
        """The bands before and after. Each job's offsets count from the start of its band."""
        content = jobs.constant(self.marker ^ mask)
        return (
            jobs.job(self.address - GUARD_BYTES, Region(GUARD_BYTES), content),
            jobs.job(self.address + self.nbytes, Region(self.after_bytes), content),
        )

    def poison_job(self, mask: int) -> abi.Job:
        """For lent memory; the byte is never that of this buffer's guard bands."""
        content = jobs.constant(self.marker ^ mask ^ 0x40)
        return jobs.job(self.address, Region(self.nbytes), content)


class Memory:
    def __init__(self, device: Device) -> None:
        self.buffers: list[Buffer] = []
        self.loans = 0
        """How often the variant has asked for memory."""
        self.scratch_poison = 0
        """The byte for a workspace or a context's memory in this pass."""
        self._device = device
        self._mask = 0
        self._owned: list[int] = []
        self._lent: dict[int, Buffer] = {}
        self._taken_back: list[Buffer] = []

    def close(self) -> None:
        while self._owned:
            self._device.release(self._owned.pop())

    def plain(self, nbytes: int, *, on_peer: bool = False) -> int:
        """Memory for the harness's own use."""
        allocate = self._device.allocate_on_peer if on_peer else self._device.allocate
        self._owned.append(allocate(nbytes))
        return self._owned[-1]

    def guarded(
        self, name: str, nbytes: int, overrun_bytes: int = 0, *, on_peer: bool = False
    ) -> Buffer:
        after_bytes = GUARD_BYTES + overrun_bytes
        buffer = Buffer(
            name=name,
            address=self.plain(GUARD_BYTES + nbytes + after_bytes, on_peer=on_peer) + GUARD_BYTES,
            nbytes=nbytes,
            after_bytes=after_bytes,
            marker=0x81 + len(self.buffers) % 62,
        )
        self.buffers.append(buffer)
        return buffer

    def arm_guards(self, mask: int) -> list[abi.Job]:
        """The jobs that write every guard band for a pass, and poison what was given back."""
        self._mask = mask
        guards = [job for buffer in self.buffers for job in buffer.guard_jobs(mask)]
        return guards + [buffer.poison_job(mask) for buffer in self._taken_back]

    def scratch_job(self, address: int, nbytes: int) -> abi.Job:
        return jobs.job(address, Region(nbytes), jobs.constant(self.scratch_poison))

    def lend(self, nbytes: int) -> int:
        """The variant's allocator. A block that was given back is used again at the same size."""
        self.loans += 1
        buffer = next((b for b in self._taken_back if b.nbytes == nbytes), None)
        if buffer:
            self._taken_back.remove(buffer)
        else:
            buffer = self.guarded(f"allocation {len(self._lent) + 1}", nbytes)
            self._device.fill([*buffer.guard_jobs(self._mask), buffer.poison_job(self._mask)])
            self._lent[buffer.address] = buffer
        return buffer.address

    def take_back(self, address: int | None) -> None:
        buffer = self._lent.get(address or 0)
        if buffer and buffer not in self._taken_back:
            self._taken_back.append(buffer)
