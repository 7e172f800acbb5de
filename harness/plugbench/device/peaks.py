"""The most arithmetic that a GPU can do, from its generation, its SMs and its top clock.

The roofline takes the rate of the narrowest type among the inputs, or of --precision. Its bandwidth
is the memory's clock times the width of its bus.
"""

from typing import NamedTuple


class _Rates(NamedTuple):
    """Of one SM in one clock, with dense operands. A multiply-add counts as two."""

    fp64: int
    fp32: int
    tf32: int
    fp16: int
    """On tensor cores, like tf32. Those take bf16 as fast, and int8 and fp8 twice as fast."""


_BY_CAPABILITY = {
    (7, 5): _Rates(4, 128, 128, 1024),
    (8, 0): _Rates(128, 128, 1024, 2048),
    (8, 6): _Rates(4, 256, 512, 1024),
    (8, 7): _Rates(4, 256, 1024, 2048),
    (8, 9): _Rates(4, 256, 512, 1024),
    (9, 0): _Rates(256, 256, 2048, 4096),
    (10, 0): _Rates(128, 256, 4096, 8192),
    (12, 0): _Rates(4, 256, 512, 1024),
}


class Processors(NamedTuple):
    capability: tuple[int, int]
    sms: int
    clock_hz: float

    def flops_a_clock(self, arithmetic: str) -> int | None:
        """Of one SM; None for a generation or a type that is not known here.

        >>> h100 = Processors((9, 0), 132, 1.98e9)
        >>> h100.flops_a_clock("bf16"), h100.flops_a_clock("fp8"), h100.flops_a_clock("bool")
        (4096, 8192, None)
        """
        if not (rates := _BY_CAPABILITY.get(self.capability)):
            return None
        more = {"bf16": rates.fp16, "fp8": 2 * rates.fp16, "int8": 2 * rates.fp16}
        return {**rates._asdict(), **more}.get(arithmetic)
