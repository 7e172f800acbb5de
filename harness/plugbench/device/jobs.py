"""Work for the device's fill and scan kernels, and the summaries that come back."""

import struct
from typing import NamedTuple

from plugbench.device import abi
from plugbench.dtypes import DType, Noise
from plugbench.plan import Layout, Region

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


def job(
    address: int,
    region: Region,
    content: abi.Content,
    *,
    source: Layout | None = None,
    mask: int = 0,
    earlier: int | None = None,
    earlier_mask: int = 0,
    dtype: DType | None = None,
    tolerant: bool = False,
    residues: tuple[int, int] = (0, 0),
    scale: float = 0.0,
    within: tuple[float, float] | None = None,
) -> abi.Job:
    """A fill writes `content` XOR `mask`; a scan expects `content`, and calls that XOR unwritten.

    `source` places the region within the content; by default, as it lies in memory. `earlier` is a
    copy of the memory from a pass that was poisoned with `earlier_mask`. With a `dtype`, a scan
    judges whole elements, and with `tolerant` it allows the dtype's tolerance, also relative to
    `scale`; or else the relative and absolute one in `within`. `residues` are the top bytes, in
    this pass and the earlier, that mark a whole element as unwritten.
    """
    source = source or region.layout
    tolerance = abi.Tolerance()
    if dtype and tolerant:
        relative = dtype.relative_tolerance
        within = within or (relative, max(dtype.absolute_tolerance, relative * scale))
        tolerance = abi.Tolerance(dtype.exponent_bits, dtype.has_infinity, *within)
    return abi.Job(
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
        tolerance,
        *residues,
    )


class Count(NamedTuple):
    """How many bytes, and the offset of the first."""

    bytes: int = 0
    first: int = NOWHERE

    def merge(self, other: "Count") -> "Count":
        return Count(self.bytes + other.bytes, min(self.first, other.first))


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
