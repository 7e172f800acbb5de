"""The element types, and their usual spellings."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from plugbench.errors import UsageError

Noise = Literal["bits", "convertible", "positive"]
"""What an input may hold: any bits; only floats that survive a round trip through fp16 or fp32,
which are those of 11 significant bits from 2⁻⁷ to 2; or only the positive ones among those."""


@dataclass(frozen=True, kw_only=True)
class DType:
    name: str
    numpy: np.dtype[Any]
    aliases: tuple[str, ...] = ()
    exponent_bits: int = 0
    has_infinity: bool = True
    relative_tolerance: float = 0.0
    """For arithmetic. Moves, and all integers, are compared bit for bit."""
    absolute_tolerance: float = 0.0

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    def special_values(self) -> bytes:
        """16 bytes of -0, a NaN with a payload, a subnormal and +0, cut to fit; 0 for integers."""
        if not self.exponent_bits:
            return bytes(16)
        width = 8 * self.itemsize
        mantissa_bits = width - 1 - self.exponent_bits
        sign = 1 << (width - 1)
        nan = sign - (1 << mantissa_bits) + 1 if self.has_infinity else sign - 1
        values = b"".join(v.to_bytes(self.itemsize, "little") for v in (sign, nan, 1, 0))
        return (values * 4)[:16]

    def fixed_bits(self, noise: Noise) -> tuple[int, int]:
        """The bits that are 0, and those that are 1, in every element of such noise.

        >>> [hex(mask) for mask in (*FP16.fixed_bits("convertible"), *FP32.fixed_bits("positive"))]
        ['0x4000', '0x2000', '0xc0001fff', '0x3c000000']
        """
        if noise == "bits" or not self.exponent_bits:
            return 0, 0
        sign = 1 << (8 * self.itemsize - 1)
        mantissa_bits = 8 * self.itemsize - 1 - self.exponent_bits
        cleared = sign >> 1 | (1 << max(mantissa_bits - 10, 0)) - 1 | sign * (noise == "positive")
        return cleared, (sign >> 1) - (8 << mantissa_bits)


FP16 = DType(
    name="fp16",
    numpy=np.dtype(np.float16),
    aliases=("float16", "half", "f16"),
    exponent_bits=5,
    relative_tolerance=2e-3,
    absolute_tolerance=1e-5,
)
BF16 = DType(
    name="bf16",
    numpy=np.dtype(ml_dtypes.bfloat16),
    aliases=("bfloat16",),
    exponent_bits=8,
    relative_tolerance=1.6e-2,
    absolute_tolerance=1e-5,
)
FP32 = DType(
    name="fp32",
    numpy=np.dtype(np.float32),
    aliases=("float32", "float", "single", "f32"),
    exponent_bits=8,
    relative_tolerance=1.3e-6,
    absolute_tolerance=1e-5,
)
FP8 = DType(
    name="fp8",
    numpy=np.dtype(ml_dtypes.float8_e4m3fn),
    aliases=("float8", "float8_e4m3fn", "float8_e4m3", "fp8_e4m3", "e4m3", "f8"),
    exponent_bits=4,
    has_infinity=False,
    relative_tolerance=0.125,
    absolute_tolerance=2**-9,
)
INT8 = DType(name="int8", numpy=np.dtype(np.int8), aliases=("i8",))
INT32 = DType(name="int32", numpy=np.dtype(np.int32), aliases=("i32",))
INT64 = DType(name="int64", numpy=np.dtype(np.int64), aliases=("i64", "long"))

ALL = (FP16, BF16, FP32, FP8, INT8, INT32, INT64)
"""In the order of the native DType enum."""

NAMES = " ".join(dtype.name for dtype in ALL)
_BY_SPELLING = {spelling: d for d in ALL for spelling in (d.name, *d.aliases)}


def parse(spelling: str) -> DType:
    """
    >>> parse("Half").name, parse("torch.bfloat16").name
    ('fp16', 'bf16')
    """
    key = re.sub(r"^(torch|numpy|np|trt)\.", "", spelling.strip().lower())
    if key not in _BY_SPELLING:
        raise UsageError(f"Unknown dtype {spelling!r}. Use one of: {NAMES}.")
    return _BY_SPELLING[key]


def respell(pattern: str) -> str:
    """Rewrites each whole word that spells a dtype as the name that case ids use.

    >>> respell("int32_size/.*/(HALF|float32)/")
    'int32_size/.*/(fp16|fp32)/'
    """

    def canonical(word: re.Match[str]) -> str:
        dtype = _BY_SPELLING.get(word[0].lower())
        return dtype.name if dtype else word[0]

    return re.sub(r"\\.|\w+", canonical, pattern)
