"""Buffers that touch unmapped pages at one end, so that any access past that end faults."""

from typing import NamedTuple

from plugbench.device.base import Device
from plugbench.device.memory import Memory, Side


class Room(NamedTuple):
    """Mapped bytes between each buffer and its fences, so that a stray access does not fault."""

    nbytes: int = 0
    but_for: str | None = None
    """The buffer that still touches the fence at one end. `allocation` names every loan."""


class FencedMemory(Memory):
    def __init__(
        self,
        device: Device,
        side: Side,
        room: Room,
        alignment_bytes: int,
        *,
        of_engine: bool = False,
    ) -> None:
        """A buffer keeps its alignment, so a few bytes after its end are still mapped."""
        super().__init__(device)
        self._side, self._room, self._alignment_bytes = side, room, alignment_bytes
        self._scratch_alignment_bytes = device.alignment_bytes if of_engine else alignment_bytes

    def _without_guards(self, name: str, nbytes: int) -> int:
        name = "allocation" if name.startswith("allocation ") else name
        is_scratch = name in ("workspace", "allocation")
        alignment = self._scratch_alignment_bytes if is_scratch else self._alignment_bytes
        padded = nbytes + -nbytes % alignment
        gap = 0 if name == self._room.but_for else self._room.nbytes
        mapped = self.device.fenced(self._room.nbytes + padded + gap)
        start, end = self._cleanup.enter_context(mapped)
        return start + gap if self._side == "before" else end - gap - padded
