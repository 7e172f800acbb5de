"""Buffers with unmapped pages behind them, where a read past the end faults."""

from plugbench.device.base import Device
from plugbench.device.memory import Buffer, Memory

ALIGNMENT_BYTES = 256
"""TensorRT's. A buffer keeps it, so up to 255 bytes after its end are still mapped."""


class FencedMemory(Memory):
    def __init__(self, device: Device, only: str = "") -> None:
        """`only` fences the buffers of that name alone; `allocation` names every loan."""
        super().__init__(device)
        self._only = only

    def guarded(
        self, name: str, nbytes: int, overrun_bytes: int = 0, *, on_peer: bool = False
    ) -> Buffer:
        if self._only not in ("", name, name.partition(" ")[0]):
            return super().guarded(name, nbytes, overrun_bytes, on_peer=on_peer)
        padded = nbytes + -nbytes % ALIGNMENT_BYTES
        fence = self._cleanup.enter_context(self.device.fenced(padded))
        return Buffer(
            name=name,
            address=fence - padded,
            nbytes=nbytes,
            before_bytes=0,
            after_bytes=0,
            marker=0,
        )
