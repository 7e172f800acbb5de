"""A release of TensorRT, and the types and formats that its builder can give a plugin."""

import re
from typing import NamedTuple

from plugbench.core import dtypes
from plugbench.core.dtypes import BF16, E8M0, FP4, FP8, FP16, FP32, INT8, INT32, UINT8, DType
from plugbench.core.errors import UsageError
from plugbench.device.base import Device
from plugbench.trt.interface import MAJORS

_LATEST_MINOR = 99
_KNOWN = "plugbench knows the plugin interfaces of TensorRT 8, 10 and 11"


class Release(NamedTuple):
    major: int
    minor: int = _LATEST_MINOR

    @classmethod
    def parse(cls, given: object) -> "Release":
        found = re.fullmatch(r"v?([0-9]{1,3})(?:\.([0-9]{1,2})(?:\.[0-9]+)*)?", str(given).strip())
        if not found or int(found[1]) not in MAJORS:
            raise UsageError(f"tensorrt is {given!r:.40}. {_KNOWN}. Give one, such as 10 or 10.3.")
        return cls(int(found[1]), int(found[2] or _LATEST_MINOR))

    @classmethod
    def of_number(cls, number: int, what: str) -> "Release":
        """From the number that a library gives, in which the major version moved up with 10."""
        major, rest = divmod(number, 10000 if number >= 100000 else 1000)
        return cls(major, rest // 100).known(what)

    def known(self, what: str) -> "Release":
        if self.major not in MAJORS:
            raise UsageError(
                f"{what} was built for TensorRT {self}, and {_KNOWN}. Build it for one of those."
            )
        return self

    def __str__(self) -> str:
        return str(self.major) if self.minor == _LATEST_MINOR else f"{self.major}.{self.minor}"

    @property
    def converts_types(self) -> bool:
        """Whether it has weakly typed networks, whose builder may choose a float's type."""
        return self.major < 11

    def defines(self, dtype: DType, format_name: str) -> bool:
        if dtype not in dtypes.in_tensorrt(self.major) or self < _SINCE.get(dtype, _FIRST):
            return False
        spans = _DEFINED.get(format_name, {})
        return format_name == "linear" or (
            dtype in spans and spans[dtype][0] <= self < spans[dtype][1]
        )


def lacking_on(device: Device) -> frozenset[DType]:
    """The types that no builder uses on this card."""
    firsts = {BF16: (8, 0), FP8: (8, 9)}
    own = device.compute_capability
    return frozenset(dtype for dtype, first in firsts.items() if own and own < first)


V3_RELEASES = (Release(10, 3), Release(10), Release(11))
"""A V3 plugin does not say which of these it was built for, and they call it alike."""

_FIRST, _NONE_YET = Release(0), Release(1000)
_ALWAYS = _FIRST, _NONE_YET
_SINCE = {FP4: Release(10, 8), E8M0: Release(10, 12)}
_DEFINED: dict[str, dict[DType, tuple[Release, Release]]] = {
    "chw2": {FP16: _ALWAYS, BF16: _ALWAYS},
    "hwc8": {FP16: _ALWAYS, BF16: _ALWAYS},
    "chw4": {
        INT8: _ALWAYS,
        FP16: (_FIRST, Release(10, 12)),
        BF16: (Release(10, 9), Release(10, 12)),
    },
    "chw16": {FP16: (_FIRST, Release(10, 12)), INT8: (Release(10, 0), Release(10, 5))},
    "chw32": dict.fromkeys((FP32, FP16, INT8, INT32), _ALWAYS),
    "dhwc8": {FP16: _ALWAYS, BF16: _ALWAYS},
    "cdhw32": {FP16: _ALWAYS, INT8: _ALWAYS},
    "hwc": {FP32: _ALWAYS, UINT8: _ALWAYS},
    "hwc16": {FP16: _ALWAYS, INT8: (Release(10, 5), _NONE_YET), FP8: (Release(10, 8), _NONE_YET)},
    "dhwc": {FP32: (Release(8, 6), _NONE_YET)},
}
"""For each format on a GPU and each type: the first release that has it, and the first without."""

FORMATS = ("linear", *_DEFINED)
