"""Brings a judge's rulings into the scans.

An element that the judge accepts becomes the expected one. So a scan stays a comparison of bytes,
which also tells unwritten from wrong, and the judge is asked only when a launch gives other bytes.
"""

from collections.abc import Sequence

import numpy as np

from plugbench.core import judge
from plugbench.core.judge import Ruling
from plugbench.core.plan import Array, Region, Tensor
from plugbench.device import tasks
from plugbench.device.base import Device
from plugbench.device.tasks import Count, Tally


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


class Rulings:
    def __init__(self) -> None:
        self._latest: tuple[str, Sequence[Array], Ruling] | None = None
        self.has_seen_real = False

    def on(self, draw: str, outputs: Sequence[Array]) -> Ruling:
        self.has_seen_real |= draw == judge.REAL
        if self._latest and self._latest[0] == draw:
            pairs = zip(outputs, self._latest[1], strict=True)
            if all(np.array_equal(_bits(now), _bits(before)) for now, before in pairs):
                return self._latest[2]
        self._latest = None
        self._latest = draw, outputs, judge.current().rule(draw, outputs)
        return self._latest[2]


def tally_of(tensor: Tensor, accepted: Array | bool) -> Tally:
    is_wrong = ~np.asarray(accepted)
    if not is_wrong.any():
        return Tally()
    is_wrong = np.broadcast_to(is_wrong, tensor.shape)
    first = int(np.argmax(tensor.stored(is_wrong, gap=0))) * tensor.dtype.itemsize
    return Tally(wrong=Count(int(np.count_nonzero(is_wrong)) * tensor.dtype.itemsize, first))


def amend(
    device: Device,
    tensor: Tensor,
    got: Array,
    accepted: Array | bool,
    *,
    address: int,
    expected_address: int,
    poison_mask: int,
) -> None:
    """With a `poison_mask`, an element that still holds that poison stays as unwritten."""
    if np.all(accepted) and not poison_mask and tensor.strides is None:
        device.fill([tasks.task(expected_address, Region(tensor.nbytes), tasks.stored_at(address))])
    elif np.any(accepted):
        stored = device.download(expected_address, tensor.nbytes).view(tensor.dtype.numpy)
        expected = tensor.elements_in(stored)
        if poison_mask:
            spread = np.full(got.itemsize, poison_mask, np.uint8).view(_bits(got).dtype)[0]
            accepted = accepted & (_bits(got) != _bits(expected) ^ spread)
        amended = np.where(accepted, _bits(got), _bits(expected)).view(got.dtype)
        device.upload(expected_address, np.ascontiguousarray(tensor.stored(amended)))
