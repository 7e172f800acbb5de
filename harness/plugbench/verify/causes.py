"""Names the likely cause of a copy of the wrong length, or from the wrong place.

It sees the tensors and the damage, and never the variant's name or what was predicted.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plugbench.core import formats
from plugbench.core.finding import Suspect
from plugbench.core.plan import Layout, Moved, Plan, Region, Tensor, Write
from plugbench.core.units import format_bytes
from plugbench.device.tasks import Count, Tally

_TYPES_OF_SIZE = {1: "int8 or fp8", 2: "fp16 or bf16", 4: "fp32 or int32", 8: "int64"}


class Cause(NamedTuple):
    suspect: Suspect | None
    explanation: str


def infer_in(
    plan: Plan, name: str, tally: Tally, *, overrun_bytes: int, ignored_failure: str | None
) -> Cause | None:
    """From the tensors as the variant saw them, which an engine may have converted."""
    outer, output = plan.tensor(name), plan.given(name)
    for write in plan.writes:
        if write.tensor == name and isinstance(write.source, Moved) and tally.wrong.bytes:
            source = plan.given(write.source.tensor)
            if source.type_and_format != output.type_and_format:
                return Cause("formats", f"it was given {source} and {output}, and moved raw bytes")
    if cause := _of_sibling_type(plan, output, tally):
        return cause
    if output.direction == "in-out":
        return None  # the rest reasons from its whole size
    if plan.is_staged(name):
        tally = _as_stored(tally, outer, output)
    inputs = [plan.given(tensor.name) for tensor in plan.tensors if tensor.direction != "out"]
    cause = infer(
        output, inputs, tally, overrun_bytes=overrun_bytes, ignored_failure=ignored_failure
    )
    if cause and output.type_and_format != outer.type_and_format:
        given = f"the builder gave it {output.type_and_format}"
        return Cause(cause.suspect, f"{given}; {cause.explanation}")
    return cause


def _of_sibling_type(plan: Plan, output: Tensor, tally: Tally) -> Cause | None:
    """For a tensor that is written in blocks, each of which stops short."""
    writes = [write for write in plan.writes if write.tensor == output.name]
    if tally.wrong.bytes or not all(write.region.counts for write in writes):
        return None
    expected, size = plan.bytes_written(output.name), output.dtype.itemsize
    for other in plan.tensors:
        is_float = other.dtype.is_float and output.dtype.is_float
        short = expected // size * (size - other.dtype.itemsize)
        if is_float and 0 < short == tally.unwritten.bytes:
            return Cause(
                "formats",
                f"each copy is sized for the {other.dtype.itemsize}-byte elements of {other}, and "
                f"{output.dtype.name} has {size}-byte elements",
            )
    return None


def _as_stored(tally: Tally, outer: Tensor, inner: Tensor) -> Tally:
    """Moves a count of unwritten bytes from the network's output to the buffer behind it."""
    if not tally.unwritten.bytes:
        return tally
    first = np.array([outer.dtype.elements_in(tally.unwritten.first)])
    first_byte = inner.dtype.nbytes(int(formats.offsets(inner.format, inner.shape, first)[0]))
    nbytes = inner.dtype.nbytes(outer.dtype.elements_in(tally.unwritten.bytes))
    is_linear = inner.format == formats.LINEAR
    return tally._replace(
        unwritten=Count(nbytes if is_linear else inner.nbytes - first_byte, first_byte)
    )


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
            how = " in one block, though their rows differ in length" if tally.wrong.bytes else ""
            yield Cause("buffer-sizing", f"only as much as input {other} holds was written{how}")


def _of_dimensions(output: Tensor, inputs: Sequence[Tensor], written: int) -> Iterator[Cause]:
    rank, rows = len(output.shape), math.prod(output.shape[:-1])
    if rank < 2 or output.format != formats.LINEAR:
        return
    row_bytes = output.dtype.nbytes(output.shape[-1])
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
    itemsize, bits = output.dtype.itemsize, output.dtype.bits
    own = f"{bits}-bit" if output.dtype.is_packed else f"{itemsize}-byte"
    for size, names in _TYPES_OF_SIZE.items():
        sized = output.elements * size
        # After a conversion, an element that was written in part counts as unwritten.
        if not written or written not in (sized, sized - sized % itemsize):
            continue
        if 8 * size != bits:
            yield Cause(
                "formats",
                f"the copy is sized for {size}-byte elements ({names}), and "
                f"{output.dtype.name} has {own} elements",
            )
        elif output.format != formats.LINEAR:
            yield Cause(
                "formats",
                f"the copy is sized for the linear format, and {formats.NAMES[output.format]} "
                f"pads the tensor to {format_bytes(output.nbytes)}",
            )


def of_misread(plan: Plan, name: str, holds: Callable[[Write], bool]) -> Cause | None:
    """By scanning for what the output's first damaged move did take.

    `holds` says whether the output holds just what a write describes.
    """
    moves = (w for w in plan.writes if w.tensor == name and isinstance(w.source, Moved))
    damaged = next((write for write in moves if not holds(write)), None)
    if damaged is None or plan.staged or not damaged.region.counts:
        return None
    guesses = _guesses(plan, damaged)
    return next((Cause("dimensions", why) for guess, why in guesses if holds(guess)), None)


def _guesses(plan: Plan, write: Write) -> Iterator[tuple[Write, str]]:
    assert isinstance(write.source, Moved)
    source, region, layout = plan.tensor(write.source.tensor), write.region, write.source.layout

    def from_offset(offset: int) -> Write:
        return replace(write, source=Moved(source.name, replace(layout, offset=offset)))

    if source.offset:
        start = format_bytes(source.dtype.nbytes(source.offset))
        yield (
            from_offset(0),
            f"{source} starts {start} into its storage, and that offset was left out",
        )
    if source.strides and region.nbytes == plan.tensor(write.tensor).nbytes:
        flat = Region(min(region.nbytes, source.nbytes - layout.offset))
        yield (
            Write(write.tensor, flat, Moved(source.name, Layout(layout.offset))),
            f"{source} has strides {list(source.strides)}, and was read as if it were contiguous",
        )
    for shift, when in ((-region.run_bytes, "early"), (region.run_bytes, "late")):
        if 0 <= layout.offset + shift <= source.nbytes - region.run_bytes and not source.values:
            step = format_bytes(region.run_bytes)
            yield (
                from_offset(layout.offset + shift),
                f"{source} was read one block of {step} too {when}",
            )
    if len(region.counts) == 1 and region.counts[0] > 1:
        yield (
            replace(write, region=replace(region, counts=(1,))),
            f"the first of {region.counts[0]} blocks is right, so the stride in {source} is wrong",
        )
