"""Buffers that touch unmapped pages at one end, so that any access past that end faults."""

from plugbench.device.base import Device
from plugbench.device.memory import Memory, Side


class FencedMemory(Memory):
    def __init__(
        self,
        device: Device,
        side: Side,
        only: str,
        alignment_bytes: int,
        *,
        of_engine: bool = False,
    ) -> None:
        """`only` fences the buffers of that name alone, unless it is empty; `allocation` names
        every loan. A buffer keeps its alignment, so a few bytes after its end are still mapped."""
        super().__init__(device)
        self._side, self._only, self._alignment_bytes = side, only, alignment_bytes
        self._scratch_alignment_bytes = device.alignment_bytes if of_engine else alignment_bytes

    def _without_guards(self, name: str, nbytes: int) -> int | None:
        if self._only not in ("", name, name.partition(" ")[0]):
            return None
        is_scratch = name.partition(" ")[0] in ("workspace", "allocation")
        alignment = self._scratch_alignment_bytes if is_scratch else self._alignment_bytes
        padded = nbytes + -nbytes % alignment
        start, end = self._cleanup.enter_context(self.device.fenced(padded))
        return start if self._side == "before" else end - padded
