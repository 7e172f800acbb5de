"""Guard bands around what an op allocates from its array library, during one launch."""

import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from plugbench.device.base import Device
from plugbench.device.memory import GUARD_BYTES, Buffer, Side
from plugbench.device.tasks import Count

_MOST_BLOCKS = 1024
_LIBRARIES = ("plugbench", "torch", "cupy", "cupyx", "triton")
_MARKER, _MARKERS = 0x11, 31
"""With either mask, a band holds finite floats, and differs from those of the harness's buffers."""


class Overrun(NamedTuple):
    address: int
    label: str
    """The allocation's size, and where it was made."""
    side: Side
    damage: Count


class Margins:
    """It holds every block, so that a temporary's bands can still be read after the launch."""

    def __init__(self, device: Device, mask: int) -> None:
        self.device, self._mask = device, mask
        self.held_bytes = 0
        self.is_full = False
        """Whether an allocation went without bands, for lack of room."""
        self._most_bytes = device.free_bytes() // 4
        self._blocks: list[tuple[Buffer, object]] = []

    def block_bytes(self, nbytes: int) -> int | None:
        """The size of a block for this allocation and its bands; None if it is to get none."""
        if not nbytes:
            return None
        if len(self._blocks) == _MOST_BLOCKS or self.held_bytes + nbytes > self._most_bytes:
            self.is_full = True
            return None
        return nbytes + 2 * GUARD_BYTES

    def add(self, block: object, start: int, nbytes: int, what: str) -> int:
        """Returns the byte for the block's bands. The caller writes it, on the op's stream."""
        buffer = Buffer(
            name=what + _place_in_op(),
            address=start + GUARD_BYTES,
            nbytes=nbytes,
            after_bytes=GUARD_BYTES,
            marker=_MARKER + len(self._blocks) % _MARKERS,
        )
        self._blocks.append((buffer, block))
        self.held_bytes += nbytes
        return buffer.guard_byte(self._mask)

    def overruns(self) -> Iterator[Overrun]:
        self.device.synchronize()
        buffers = [buffer for buffer, _ in self._blocks]
        sides: tuple[Side, ...] = ("before", "after")
        bands = [(buffer, side) for buffer in buffers for side in sides]
        scans = [task for buffer in buffers for task in buffer.guard_tasks(self._mask)]
        for (buffer, side), tally in zip(bands, self.device.scan(scans), strict=True):
            if tally.wrong.bytes:
                yield Overrun(buffer.address, buffer.name, side, tally.wrong)

    def close(self) -> None:
        self._blocks.clear()


def _place_in_op() -> str:
    for frame, line in traceback.walk_stack(None):
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("plugbench.hosts"):
            break
        if module.partition(".")[0] not in _LIBRARIES:
            return f", allocated in {Path(frame.f_code.co_filename).name}, line {line}"
    return ""
