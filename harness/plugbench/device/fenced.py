"""Buffers with unmapped pages behind them or in front, where a read past that end faults."""

from plugbench.device.base import Device
from plugbench.device.memory import Buffer, Memory

ALIGNMENT_BYTES = 256
"""TensorRT's. A buffer keeps it, so up to 255 bytes after its end are still mapped."""


class FencedMemory(Memory):
    def __init__(
        self,
        device: Device,
        only: str = "",
        *,
        in_front: bool = False,
        alignment_bytes: int = ALIGNMENT_BYTES,
    ) -> None:
        """`only` fences the buffers of that name alone; `allocation` names every loan."""
        super().__init__(device)
        self._only, self._in_front, self._alignment_bytes = only, in_front, alignment_bytes

    def guarded(
        self, name: str, nbytes: int, overrun_bytes: int = 0, *, on_peer: bool = False
    ) -> Buffer:
        if self._only not in ("", name, name.partition(" ")[0]):
            return super().guarded(name, nbytes, overrun_bytes, on_peer=on_peer)
        padded = nbytes + -nbytes % self._alignment_bytes
        if self._in_front:
            address = self._cleanup.enter_context(self.device.fenced_in_front(padded))
        else:
            address = self._cleanup.enter_context(self.device.fenced(padded)) - padded
        return Buffer(
            name=name,
            address=address,
            nbytes=nbytes,
            before_bytes=0,
            after_bytes=0,
            marker=0,
        )
