"""The element types: their spellings, their numbers in TensorRT, and their tolerances."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from plugbench.core.errors import UsageError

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
    rtol: float = 0.0
    """The relative tolerance of arithmetic. Moves, and all integers, are compared bit for bit."""
    tensorrt: int | None = None
    """Its number in TensorRT's DataType. Version 8.5 has those below 6."""
    bits: int
    """Of an element in a tensor's storage."""
    unpacked: "DType | None" = None
    """Of a coded type: the narrowest that numpy and torch compute with, and that holds it."""

    @property
    def itemsize(self) -> int:
        """Of an element of numpy's array, and of the least piece of storage that holds one."""
        return self.numpy.itemsize

    def nbytes(self, elements: int) -> int:
        """
        >>> FP16.nbytes(3), INT4.nbytes(3)
        (6, 2)
        """
        return -(-elements * self.bits // 8)

    def elements_in(self, nbytes: int) -> int:
        return 8 * nbytes // self.bits

    @property
    def is_packed(self) -> bool:
        return self.bits < 8

    @property
    def multiple(self) -> int:
        """The fewest elements that fill whole bytes. A callable's last axis needs a multiple."""
        return max(self.elements_in(1), 1)

    @property
    def storage(self) -> np.dtype[Any]:
        return UINT8.numpy if self.is_packed else self.numpy

    @property
    def is_coded(self) -> bool:
        """Whether its few values are exact data: never indices, and never rounded arithmetic."""
        return self.unpacked is not None

    @property
    def is_float(self) -> bool:
        """Not of fp4 and e8m0, which say nothing of an op's precision, and no builder converts."""
        return self.has_fractions and not self.is_coded

    @property
    def has_fractions(self) -> bool:
        return self.exponent_bits > 0

    @property
    def limits(self) -> tuple[float, float]:
        """Its least and its greatest finite value."""
        info: Any = ml_dtypes.finfo if self.has_fractions else ml_dtypes.iinfo
        return float(info(self.numpy).min), float(info(self.numpy).max)

    def special_values(self) -> bytes:
        """16 bytes of -0, a NaN with a payload, a subnormal and +0, cut to fit; 0 for integers."""
        if not self.is_float:
            return bytes(16)
        mantissa_bits = self.bits - 1 - self.exponent_bits
        sign = 1 << (self.bits - 1)
        nan = sign - (1 << mantissa_bits) + 1 if self.has_infinity else sign - 1
        values = b"".join(v.to_bytes(self.itemsize, "little") for v in (sign, nan, 1, 0))
        return (values * 4)[:16]

    def fixed_bits(self, noise: Noise) -> tuple[int, int]:
        """The bits that are 0, and those that are 1, in every element of such noise.

        >>> [hex(mask) for mask in (*FP16.fixed_bits("convertible"), *FP32.fixed_bits("positive"))]
        ['0x4000', '0x2000', '0xc0001fff', '0x3c000000']
        """
        if noise == "bits" or not self.is_float:
            return 0, 0
        sign = 1 << (self.bits - 1)
        mantissa_bits = self.bits - 1 - self.exponent_bits
        cleared = sign >> 1 | (1 << max(mantissa_bits - 10, 0)) - 1
        if noise == "positive":
            cleared |= sign
        return cleared, (sign >> 1) - (8 << mantissa_bits)


def _dtype(name: str, numpy: Any, tensorrt: int | None, aliases: str = "", **rest: Any) -> DType:
    own, spellings = np.dtype(numpy), tuple(aliases.split())
    rest.setdefault("bits", 8 * own.itemsize)
    return DType(name=name, numpy=own, tensorrt=tensorrt, aliases=spellings, **rest)


FP64 = _dtype("fp64", np.float64, None, "float64 double f64", exponent_bits=11, rtol=1e-7)
FP32 = _dtype("fp32", np.float32, 0, "float32 float single f32", exponent_bits=8, rtol=1e-5)
FP16 = _dtype("fp16", np.float16, 1, "float16 half f16", exponent_bits=5, rtol=4e-3)
BF16 = _dtype("bf16", ml_dtypes.bfloat16, 7, "bfloat16", exponent_bits=8, rtol=3.2e-2)
_E4M3 = "float8 float8_e4m3fn float8_e4m3 fp8_e4m3 f8_e4m3 e4m3 f8"
FP8 = _dtype(
    "fp8", ml_dtypes.float8_e4m3fn, 6, _E4M3, exponent_bits=4, rtol=0.125, has_infinity=False
)
INT8 = _dtype("int8", np.int8, 2, "i8")
INT32 = _dtype("int32", np.int32, 3, "i32")
INT64 = _dtype("int64", np.int64, 8, "i64 long")
BOOL = _dtype("bool", np.bool_, 4)
UINT8 = _dtype("uint8", np.uint8, 5)
_E5M2 = "float8_e5m2 float8e5m2 fp8_e5m2 f8_e5m2"
E5M2 = _dtype("e5m2", ml_dtypes.float8_e5m2, None, _E5M2, exponent_bits=5, rtol=0.25)
_E8M0 = "float8_e8m0fnu float8_e8m0 float8e8m0 fp8_e8m0 f8_e8m0 ue8m0"
E8M0 = _dtype("e8m0", ml_dtypes.float8_e8m0fnu, 11, _E8M0, exponent_bits=8, unpacked=FP32)
_E2M1 = "float4 float4_e2m1fn float4_e2m1fn_x2 float4_e2m1 float4e2m1 fp4_e2m1 e2m1"
FP4 = _dtype("fp4", ml_dtypes.float4_e2m1fn, 10, _E2M1, exponent_bits=2, bits=4, unpacked=FP32)
INT4 = _dtype("int4", ml_dtypes.int4, 9, bits=4, unpacked=INT8)
UINT4 = _dtype("uint4", ml_dtypes.uint4, None, bits=4, unpacked=UINT8)

NATIVE = (FP16, BF16, FP32, FP8, INT8, INT32, INT64)
"""Those that the suite's variants take, in the order of the native DType enum."""

_OTHER_INTEGERS = (_dtype(name, name, None) for name in ("int16", "uint16", "uint32", "uint64"))
ALL = (*NATIVE, FP64, BOOL, UINT8, *_OTHER_INTEGERS, E5M2, E8M0, FP4, INT4, UINT4)
NAMES = " ".join(dtype.name for dtype in ALL)
FLOATS = tuple(dtype.name for dtype in ALL if dtype.is_float)
BY_TENSORRT_NUMBER = {dtype.tensorrt: dtype for dtype in ALL if dtype.tensorrt is not None}
_BY_SPELLING = {spelling: d for d in ALL for spelling in (d.name, *d.aliases)}


def parse(given: Any) -> DType:
    """From a name, or from numpy's, torch's or TensorRT's own object.

    >>> parse("Half").name, parse("torch.bfloat16").name, parse(np.float64).name
    ('fp16', 'bf16', 'fp64')
    """
    spelling = given.__name__ if isinstance(given, type) else str(given)
    if dtype := named(spelling):
        return dtype
    raise UsageError(f"Unknown dtype {spelling!r}. Use one of: {NAMES}.")


def named(spelling: str) -> DType | None:
    return _BY_SPELLING.get(bare_name(spelling))


def bare_name(spelling: str) -> str:
    """Without a module or a C++ scope, and without the k of TensorRT's constants.

    >>> bare_name("nvinfer1::DataType::kHALF"), bare_name("torch.float16"), bare_name("kchw2")
    ('half', 'float16', 'chw2')
    """
    return re.split("[.:]", spelling.strip().lower())[-1].removeprefix("k")


def in_tensorrt(major_version: int) -> frozenset[DType]:
    return frozenset(d for n, d in BY_TENSORRT_NUMBER.items() if major_version >= 10 or n < 6)


def respell(pattern: str) -> str:
    """Rewrites each whole word that spells one of the suite's dtypes as the name that case ids use.

    >>> respell("int32_size/.*/(HALF|float32)/")
    'int32_size/.*/(fp16|fp32)/'
    """

    def canonical(word: re.Match[str]) -> str:
        dtype = _BY_SPELLING.get(word[0].lower())
        return dtype.name if dtype and dtype in NATIVE else word[0]

    return re.sub(r"\\.|\w+", canonical, pattern)
