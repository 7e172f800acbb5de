"""Work for the device's fill and scan kernels, and the summaries that come back."""

import struct
from typing import NamedTuple

from plugbench.core.dtypes import DType, Noise
from plugbench.core.plan import Layout, Region
from plugbench.device import abi

NOWHERE = 2**64 - 1


def constant(byte: int) -> abi.Content:
    return abi.Content(0, byte * 0x0101010101010101)


def noise(seed: int, dtype: DType, kind: Noise = "bits") -> abi.Content:
    """Seeded random bits; if all are free, with a float type's special values near the start."""
    if kind == "bits":
        return abi.Content(1, seed, struct.unpack("<2Q", dtype.special_values()))
    cleared, set_ = (
        int.from_bytes(mask.to_bytes(dtype.itemsize, "little") * (8 // dtype.itemsize), "little")
        for mask in dtype.fixed_bits(kind)
    )
    return abi.Content(1, seed, (0, 0), cleared, set_)


def stored_at(address: int) -> abi.Content:
    return abi.Content(2, address)


def task(
    address: int,
    region: Region,
    content: abi.Content,
    *,
    source: Layout | None = None,
    mask: int = 0,
    earlier: int | None = None,
    earlier_mask: int = 0,
    dtype: DType | None = None,
    residues: tuple[int, int] = (0, 0),
    tolerance: tuple[float, float] | None = None,
) -> abi.Task:
    """A fill writes `content` XOR `mask`; a scan expects `content`, and calls that XOR unwritten.

    `source` places the region within the content; by default, as it lies in memory. `earlier` is a
    copy of the memory from a pass that was poisoned with `earlier_mask`. With a `dtype`, a scan
    judges whole elements, and allows them the relative and absolute `tolerance`. `residues` are
    the top bytes, in this pass and the earlier, that mark a whole element as unwritten.
    """
    source = source or region.layout
    allowed = abi.Tolerance()
    if dtype and tolerance and not dtype.is_coded:
        allowed = abi.Tolerance(dtype.exponent_bits, dtype.has_infinity, *tolerance)
    return abi.Task(
        address,
        earlier,
        region.run_bytes,
        len(region.counts),
        region.counts,
        (region.layout.offset, region.layout.strides),
        (source.offset, source.strides),
        content,
        mask,
        earlier_mask,
        dtype.itemsize if dtype else 1,
        allowed,
        *residues,
    )


class Count(NamedTuple):
    """How many bytes, and the offset of the first."""

    bytes: int = 0
    first: int = NOWHERE
    in_byte: int = 0
    """Of a packed type: which element of that byte is the first, where that is known."""

    def merge(self, other: "Count") -> "Count":
        return Count(self.bytes + other.bytes, *min(self[1:], other[1:]))


class Tally(NamedTuple):
    unwritten: Count = Count()
    wrong: Count = Count()
    unsteady: Count = Count()
    """Among the wrong bytes, those that differ between two passes."""

    @property
    def bad(self) -> Count:
        return self.unwritten.merge(self.wrong)

    def merge(self, other: "Tally") -> "Tally":
        return Tally(
            self.unwritten.merge(other.unwritten),
            self.wrong.merge(other.wrong),
            self.unsteady.merge(other.unsteady),
        )
