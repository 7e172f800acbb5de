"""Draws inputs of the coded types, and tells their scales from the activations."""

import math

import numpy as np

from plugbench.cases.point import Point
from plugbench.core.dtypes import E8M0, FP4, FP8
from plugbench.core.errors import UsageError
from plugbench.core.plan import Array

_USUAL_RANGES = {E8M0: (2**-4, 2**2)}
"""No block is lost in a sum of others, and the codes lie on both sides of 128."""
_OF_BLOCKS_IN_A_ROW = 2


def draw(point: Point, position: int, generator: np.random.Generator) -> Array:
    """Every code in the range appears, if there is room. Raises UsageError."""
    dtype, shape = point.dtypes[position], point.shapes[position]
    low, high = point.bounds(position) or _USUAL_RANGES.get(dtype, dtype.limits)
    codes = np.arange(2**dtype.bits, dtype=np.uint8)
    worth = codes.view(dtype.numpy).astype(np.float64)
    if not (codes := codes[(low <= worth) & (worth <= high)]).size:
        raise UsageError(
            f"The range {low}..{high} holds no value of {dtype.name} input "
            f"'{point.inputs[position].name}'. Widen it."
        )
    drawn: Array = codes[generator.integers(0, codes.size, math.prod(shape), np.uint8)]
    places = generator.choice(drawn.size, min(drawn.size, codes.size), replace=False)
    drawn[places] = generator.permutation(codes)[: places.size]
    return drawn.view(dtype.numpy).reshape(shape)


def likeness_to_scales(point: Point, position: int) -> int:
    """Scales have a packed input's shape, with one axis shorter. That is most often the last, while
    activations may have fewer rows."""
    own, found = point.shapes[position], 0
    for dtype, shape in zip(point.dtypes, point.shapes, strict=True):
        if dtype.is_packed and len(shape) == len(own):
            axes = [axis for axis, size in enumerate(shape) if size != own[axis]]
            if len(axes) == 1 and own[axes[0]] < shape[axes[0]]:
                found = max(found, _OF_BLOCKS_IN_A_ROW if axes[0] == len(own) - 1 else 1)
    return found


def is_unsigned(point: Point, position: int) -> bool:
    """Whether it has the fp8 block scales of fp4, whose sign the hardware ignores."""
    is_fp8_of_fp4 = point.dtypes[position] == FP8 and FP4 in point.dtypes
    return is_fp8_of_fp4 and likeness_to_scales(point, position) == _OF_BLOCKS_IN_A_ROW
