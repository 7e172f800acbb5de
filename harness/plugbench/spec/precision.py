"""The kinds of arithmetic, and how far one rounding in each moves a number."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from plugbench.core import dtypes
from plugbench.core.dtypes import DType
from plugbench.core.errors import UsageError
from plugbench.core.plan import Array

_EXPONENT_BITS = np.uint64(0x7FF << 52)


@dataclass(frozen=True)
class Precision:
    name: str
    rounding: float
    """Relative to the number."""
    dtype: DType
    """The type whose range it has."""
    approximation: float = 0.0
    """What a fast exp, erf or sine may be off by, as a share of its usual result. In the coarse
    types that is lost in one rounding."""
    truncation: float = 0.0
    """The share that results may lose because bits are cut off, and not rounded."""


# Division and library functions are good to a few units in the last place, not to half of one, so
# the two fine types get room for that.
FP64 = Precision("fp64", 2**-36, dtypes.FP64)
FP32 = Precision("fp32", 2**-22, dtypes.FP32, approximation=2**-18)
FP16 = Precision("fp16", 2**-11, dtypes.FP16)
TF32 = Precision("tf32", 2**-11, dtypes.FP32, truncation=2**-11)
BF16 = Precision("bf16", 2**-8, dtypes.BF16)
FP8 = Precision("fp8", 2**-4, dtypes.FP8)

ALL = (FP64, FP32, FP16, TF32, BF16, FP8)
"""From the finest."""
FINE = (FP64, FP32)
NAMES = " ".join(one.name for one in ALL)


def parse(given: Any) -> Precision:
    """
    >>> parse("TF32").name, parse("half").name
    ('tf32', 'fp16')
    """
    name = str(given).strip().lower()
    try:
        name = name if name == TF32.name else dtypes.parse(given).name
        return {one.name: one for one in ALL}[name]
    except (KeyError, UsageError):
        raise UsageError(f"Unknown precision {given!r}. Use one of: {NAMES}.") from None


def implied_by(types: Iterable[DType]) -> Precision:
    """That of the coarsest float. One of 8 bits only stores numbers, and counts as fp16.

    >>> implied_by([dtypes.FP8, dtypes.FP32]).name, implied_by([dtypes.INT8]).name
    ('fp16', 'fp32')
    """
    each = [FP16 if t.bits == 8 else parse(t.name) for t in types if t.is_float]
    return max(each, key=ALL.index, default=FP32)


def largest(dtype: DType) -> float:
    return dtype.limits[1]


def least_step(dtype: DType) -> float:
    return float(_info(dtype).smallest_subnormal)


def underflow(precision: Precision) -> float:
    """The absolute error of tiny numbers. In the wide types, kernels flush subnormals to zero."""
    info = _info(precision.dtype)
    return 2 * least_step(precision.dtype) if info.nexp < 8 else float(info.smallest_normal)


def half_step(values: Array, dtype: DType) -> Array | float:
    """How far rounding to the type can move each of these fp64 numbers."""
    if not dtype.is_float:
        return 0.5
    steps: Array = (values.view(np.uint64) & _EXPONENT_BITS).view(np.float64)
    steps *= 2.0 ** -(_info(dtype).nmant + 1)
    return np.maximum(steps, least_step(dtype) / 2, out=steps)


def _info(dtype: DType) -> Any:
    return ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
