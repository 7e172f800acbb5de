"""Names the likely cause of a copy of the wrong length.

It sees the tensors and the damage, and never the variant's name or what was predicted.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plugbench.device.jobs import Tally
from plugbench.plan import Tensor
from plugbench.result import Suspect
from plugbench.units import format_bytes

_TYPES_OF_SIZE = {1: "int8 or fp8", 2: "fp16 or bf16", 4: "fp32 or int32", 8: "int64"}


class Cause(NamedTuple):
    suspect: Suspect
    explanation: str


def infer(
    output: Tensor,
    inputs: Sequence[Tensor],
    tally: Tally,
    *,
    overrun_bytes: int = 0,
    ignored_failure: str | None = None,
) -> Cause | None:
    """The best explanation; it mentions a second one that fits the same bytes."""
    written = output.nbytes - tally.unwritten.bytes + overrun_bytes
    if written == output.nbytes or tally.unsteady.bytes:
        return None
    from_start = not tally.unwritten.bytes or tally.unwritten.first == written
    fitting = [*_of_failed_call(output, written, ignored_failure)]
    fitting = fitting or [*_of_other_size(output, inputs, written, tally)]
    if not fitting and from_start:
        fitting = [*_of_dimensions(output, inputs, written), *_of_type(output, written)]
    if not fitting:
        if not from_start or not written:
            return None
        asked = f"{format_bytes(written)} were asked for, which is not the tensor's size"
        return Cause("buffer-sizing", asked)
    best, *others = fitting
    rival = next((cause for cause in others if cause.suspect != best.suspect), None)
    if rival:
        return Cause(best.suspect, f"{best.explanation}; or else {rival.explanation}")
    return best


def _of_failed_call(output: Tensor, written: int, failure: str | None) -> Iterator[Cause]:
    if not failure or written:
        return
    ignored = f"a CUDA call failed with {failure} and its status was ignored"
    if output.nbytes >= 2**31:
        count = f"{output.elements:,} elements, {format_bytes(output.nbytes)},"
        yield Cause("buffer-sizing", f"the size of {count} overflowed 32 bits, so {ignored}")
    else:
        yield Cause("cuda-copy", ignored)


def _of_other_size(
    output: Tensor, inputs: Sequence[Tensor], written: int, tally: Tally
) -> Iterator[Cause]:
    for other in inputs:
        alike = other.dtype == output.dtype and other.shape[:-1] == output.shape[:-1]
        if alike and other.nbytes == written:
            how = " in one block, though their rows differ in length" * bool(tally.wrong.bytes)
            yield Cause("buffer-sizing", f"only as much as input {other} holds was written{how}")


def _of_dimensions(output: Tensor, inputs: Sequence[Tensor], written: int) -> Iterator[Cause]:
    rank, rows = len(output.shape), math.prod(output.shape[:-1])
    if rank < 2:
        return
    row_bytes = output.shape[-1] * output.dtype.itemsize
    for other in inputs:
        if written and len(other.shape) == rank - 1 and written == other.elements * row_bytes:
            taken = f"{other.elements} rows were copied, the count in {other}, and it has {rows}"
            yield Cause("dimensions", taken)
        if not written and len(other.shape) >= rank and other.elements == rows:
            yield Cause(
                "dimensions",
                f"it has rank {rank} where {other} suggests rank {len(other.shape) + 1}, "
                "and a dimension past the rank reads as 0",
            )


def _of_type(output: Tensor, written: int) -> Iterator[Cause]:
    for size, names in _TYPES_OF_SIZE.items():
        if written and written == output.elements * size:
            yield Cause(
                "formats",
                f"the copy is sized for {size}-byte elements ({names}), and "
                f"{output.dtype.name} has {output.dtype.itemsize}-byte elements",
            )
