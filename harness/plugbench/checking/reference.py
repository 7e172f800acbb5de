"""A case's input values, what its reference makes of them, and how close is close enough."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from plugbench.checking.request import IDENTITY, Request
from plugbench.checking.sweep import Point
from plugbench.core import arrays, dtypes, functions
from plugbench.core.dtypes import INT8, DType
from plugbench.core.errors import ReferenceFailed, UsageError
from plugbench.core.ops import Function
from plugbench.core.plan import Array

_FLOATS, _FLOATS_AS_INT8, _INTEGERS = (-1, 1), (-10, 10), (0, 100)
_MOST_SAMPLED = 1 << 14
_LARGEST = 1e38
"""A scan holds its tolerances in fp32."""


def values_of(point: Point, position: int, dtype: DType, seed: int) -> Array:
    spec, shape = point.inputs[position], point.shapes[position]
    if spec.array is not None:
        corner: Any = (*map(slice, shape), ...)
        return arrays.convert(spec.array[corner], dtype)
    if 0 in shape:
        return np.empty(shape, dtype.numpy)
    generator = np.random.default_rng([seed % 2**64, zlib.crc32(spec.name.encode())])
    bounds = point.bounds(position)
    if point.dtypes[position].is_float:
        low, high = bounds or (_FLOATS_AS_INT8 if dtype == INT8 else _FLOATS)
        precision: Any = np.float64 if dtype == dtypes.FP64 else np.float32
        drawn: Array = np.asarray(generator.random(shape, precision))
        drawn *= high - low
        drawn += low
        return arrays.convert(drawn, dtype)
    low, high = bounds or ((0, 1) if dtype == dtypes.BOOL else _INTEGERS)
    try:
        if low % 1 or high % 1:
            raise ValueError("its ends are not whole numbers")
        return np.asarray(
            generator.integers(int(low), int(high), shape, dtype.numpy, endpoint=True)
        )
    except ValueError as error:
        raise UsageError(
            f"The range {low}..{high} does not suit {dtype.name} input '{spec.name}': {error}."
        ) from error


def callable_of(request: Request) -> Callable[..., Any] | None:
    reference = request.reference
    if isinstance(reference, Function):
        return functions.load(reference)
    return (lambda *inputs: inputs) if reference == IDENTITY else reference  # type: ignore[return-value]


def results_of(reference: Callable[..., Any], point: Point, values: Sequence[Array]) -> list[Array]:
    """It gets copies, so that it may change them."""
    copies = [arrays.copy_for(v, s.torch_device) for v, s in zip(values, point.inputs, strict=True)]
    try:
        with np.errstate(all="ignore"):
            returned = reference(*copies)
    except (Exception, SystemExit) as error:
        raise ReferenceFailed(
            f"The reference, not the op, failed at {point}: it raised {functions.describe(error)}."
        ) from error
    results = list(returned) if isinstance(returned, (list, tuple)) else [returned]
    if not results or not all(
        arrays.is_array(one) or isinstance(one, (int, float)) for one in results
    ):
        raise ReferenceFailed(
            f"The reference returned {returned!r:.60}. It must return an array, or a tuple of them."
        )
    return [arrays.to_numpy(one, "The reference's result") for one in results]


def tolerance(
    request: Request, exact: Array, output: DType, values: Sequence[Array], *, is_move: bool
) -> tuple[float, float]:
    """Relative and absolute: those of the coarsest float that the numbers pass through."""
    own = arrays.dtype_of(exact)
    if not output.is_float:
        is_rounded = output == INT8 and own.is_float and bool((exact != np.rint(exact)).any())
        return 0.0, float(is_rounded)
    floats = [output, own, *(arrays.dtype_of(array) for array in values)]
    floats = [dtype for dtype in floats if dtype.is_float]
    relative = max(request.rtol.get(d, 0.0 if is_move else d.rtol) for d in floats)
    if given := [request.atol[dtype] for dtype in floats if dtype in request.atol]:
        return relative, max(given)
    # A sum that cancels is off by a share of the usual result, not of its own.
    usual = _usual_size(exact) or max(map(_usual_size, values))
    step = float(ml_dtypes.finfo(output.numpy).smallest_subnormal)  # type: ignore[no-untyped-call]
    return relative, relative and min(max(relative * usual, step), _LARGEST)


def is_far(result: Array, expected: Array, within: tuple[float, float]) -> bool:
    """So far that no output could be within the tolerance of both."""
    if result.size != expected.size:
        return False
    with np.errstate(all="ignore"):
        rounded = arrays.convert(result, arrays.dtype_of(expected)).ravel()
        one, other = (array.astype(np.float64) for array in (rounded, expected.ravel()))
        return not np.allclose(one, other, 3 * within[0], 3 * within[1], equal_nan=True)


def _usual_size(array: Array) -> float:
    """The median of a sample's distinct values, so that padding or a mask counts once."""
    sizes = np.abs(array.flat[:: array.size // _MOST_SAMPLED | 1].astype(np.float64))
    sizes = np.unique(sizes[(sizes > 0) & np.isfinite(sizes)])
    return float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0.0
