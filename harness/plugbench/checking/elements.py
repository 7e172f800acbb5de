"""Element types: the suite's, and the others that a user's arrays may have."""

from typing import Any

import ml_dtypes
import numpy as np

from plugbench import dtypes
from plugbench.dtypes import BF16, FP8, FP16, FP32, INT8, INT32, INT64, DType
from plugbench.errors import UsageError
from plugbench.plan import Array

FP64 = DType(
    name="fp64", numpy=np.dtype(np.float64), aliases=("float64", "double", "f64"), exponent_bits=11
)
BOOL, UINT8, *_OTHER_INTEGERS = (
    DType(name=name, numpy=np.dtype(name))
    for name in ("bool", "uint8", "int16", "uint16", "uint32", "uint64")
)
_MORE = (FP64, BOOL, UINT8, *_OTHER_INTEGERS)
ALL = (*dtypes.ALL, *_MORE)
NAMES = " ".join(dtype.name for dtype in ALL)

FLOATS = tuple(dtype.name for dtype in ALL if dtype.exponent_bits)

IN_TENSORRT = (FP32, FP16, INT8, INT32, BOOL, UINT8, FP8, BF16, INT64)
"""By TensorRT's number. Version 8.5 has the first six."""

_FP8_LARGEST = 448


def is_float(dtype: DType) -> bool:
    return dtype.exponent_bits > 0


def parse(spelling: str) -> DType:
    """
    >>> parse("Half").name, parse("np.float64").name
    ('fp16', 'fp64')
    """
    word = spelling.strip().lower().rpartition(".")[2]
    for dtype in ALL:
        if word in (dtype.name, *dtype.aliases):
            return dtype
    raise UsageError(f"Unknown dtype {spelling!r}. Use one of: {NAMES}.")


def named(value: Any) -> DType:
    """From a name, or from numpy's or torch's own object."""
    return parse(value.__name__ if isinstance(value, type) else str(value))


def of_array(array: Array, what: str) -> DType:
    for dtype in ALL:
        if dtype.numpy == array.dtype.newbyteorder("=") or dtype.numpy == array.dtype:
            return dtype
    raise UsageError(f"{what} has dtype {array.dtype}. Use one of: {NAMES}.")


def convert(array: Array, dtype: DType) -> Array:
    """Floats are rounded and saturate, as in TensorRT.

    >>> convert(np.array([1.6, -300.0]), INT8).tolist()
    [2, -128]
    """
    if array.dtype == dtype.numpy:
        return array
    with np.errstate(all="ignore"):
        if dtype == INT8 and is_float(of_array(array, "An array")):
            array = np.clip(np.rint(array.astype(np.float32)), -128, 127)
        elif dtype == FP8:
            array = np.clip(array.astype(np.float32), -_FP8_LARGEST, _FP8_LARGEST)
        elif array.dtype in (BF16.numpy, FP8.numpy):
            array = array.astype(np.float32)  # ml_dtypes lacks some casts between its types
        return np.asarray(array).astype(dtype.numpy)


def smallest_step(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).smallest_subnormal)  # type: ignore[no-untyped-call]
