"""Predicts what one flat copy of raw bytes leaves in an output, whatever the types and formats."""

import math

import numpy as np

from plugbench.core import formats
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Kind
from plugbench.core.job import Prediction
from plugbench.core.plan import Plan, Tensor

_CHUNK_ELEMENTS = 1 << 20


def predict_flat(plan: Plan, source_name: str, output_name: str, nbytes: int) -> Prediction:
    """For an output that should equal the source, when the variant copies `nbytes` between them."""
    source, target = plan.given(source_name), plan.given(output_name)
    output, is_staged = plan.tensor(output_name), plan.is_staged(output_name)
    overrun = max(nbytes - target.nbytes, 0)
    if overrun and is_staged:
        raise CannotRun(
            "It overruns a buffer inside the engine, so its outcome cannot be predicted."
        )

    if not is_staged and source.type_and_format == target.type_and_format:
        right, misplaced, is_short = nbytes - overrun, 0, nbytes < target.nbytes
    else:
        written, in_place = _count(source, target, nbytes // target.dtype.itemsize)
        right, misplaced = in_place * output.dtype.itemsize, written - in_place
        is_short = written < output.elements
    shown: dict[Kind, object] = {
        "unwritten": is_short,
        "wrong-values": misplaced,
        "out-of-bounds": overrun,
    }
    return Prediction(
        kinds=frozenset(kind for kind, does_show in shown.items() if does_show),
        bytes_correct=right,
        overrun_bytes=overrun,
        lucky_bytes=lucky_bytes(misplaced, output),
    )


def _count(source: Tensor, target: Tensor, reached: int) -> tuple[int, int]:
    """How many of the target's elements are among the first `reached` stored, and get their own."""
    alike = source.dtype == target.dtype
    if source.format == target.format == formats.LINEAR:
        written = min(reached, target.elements)
        return written, written if alike else 0
    written = in_place = 0
    for start in range(0, target.elements, _CHUNK_ELEMENTS):
        flat = np.arange(start, min(start + _CHUNK_ELEMENTS, target.elements))
        to = formats.offsets(target.format, target.shape, flat)
        written += int(np.count_nonzero(to < reached))
        if alike:
            same = to == formats.offsets(source.format, source.shape, flat)
            in_place += int(np.count_nonzero(same & (to < reached)))
    return written, in_place


def lucky_bytes(misplaced: int, output: Tensor) -> int:
    """Of this many wrong elements, those that match by chance: the mean and six deviations."""
    if not misplaced:
        return 0
    cleared, set_ = output.dtype.fixed_bits(output.noise)
    mean = misplaced / (1 << 8 * output.dtype.itemsize - (cleared | set_).bit_count())
    return (math.ceil(mean + 6 * math.sqrt(mean)) + 4) * output.dtype.itemsize
