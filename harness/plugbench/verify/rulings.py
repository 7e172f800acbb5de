"""Brings a judge's rulings into the scans.

An element that the judge accepts becomes the expected one. So a scan stays a comparison of bytes,
which also tells unwritten from wrong, and the judge is asked only when a launch gives other bytes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from plugbench.core import arrays, judge
from plugbench.core.judge import DrawKey, Ruling
from plugbench.core.plan import Array, Region, Tensor
from plugbench.device import tasks
from plugbench.device.base import Device
from plugbench.device.tasks import Count, Tally


class JudgedOutput(NamedTuple):
    tensor: Tensor
    address: int
    expected_address: int
    poison_mask: int
    """An element that still holds this poison stays unwritten, whatever the judge says. Or 0."""


class Rulings:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._latest: tuple[DrawKey, Sequence[Array], Ruling] | None = None
        self._has_seen_real = False

    def on_other_inputs(self, draw: DrawKey, outputs: Sequence[JudgedOutput]) -> dict[str, Tally]:
        _, ruling = self._ask(draw, outputs)
        return {
            o.tensor.name: _tally_of(o.tensor, own) for o, own in zip(outputs, ruling, strict=True)
        }

    def on_real_inputs(
        self, outputs: Sequence[JudgedOutput], scan: Callable[[], dict[str, Tally]]
    ) -> dict[str, Tally]:
        before = scan()
        if self._has_seen_real and not any(tally.bad.bytes for tally in before.values()):
            return before
        self._has_seen_real = True
        results, ruling = self._ask(judge.REAL, outputs)
        for output, got, accepted in zip(outputs, results, ruling, strict=True):
            if (tally := before[output.tensor.name]).bad.bytes:
                self._amend(
                    output if tally.unwritten.bytes else output._replace(poison_mask=0),
                    got,
                    accepted,
                )
        after = scan()
        for output, accepted in zip(outputs, ruling, strict=True):
            if not after[output.tensor.name].bad.bytes:  # the judge may reject what was expected
                after[output.tensor.name] = _tally_of(output.tensor, accepted)
        return after

    def _read(self, tensor: Tensor, address: int) -> Array:
        return tensor.elements_in(
            self._device.download(address, tensor.nbytes).view(tensor.dtype.numpy)
        )

    def _ask(
        self, draw: DrawKey, outputs: Sequence[JudgedOutput]
    ) -> tuple[Sequence[Array], Ruling]:
        results = [self._read(output.tensor, output.address) for output in outputs]
        if not (
            self._latest
            and self._latest[0] == draw
            and arrays.have_same_bits(results, self._latest[1])
        ):
            self._latest = None  # it holds large arrays
            self._latest = draw, results, judge.current().rule(draw, results)
        return results, self._latest[2]

    def _amend(self, output: JudgedOutput, got: Array, accepted: Array | bool) -> None:
        tensor, address, expected_address, mask = output
        if np.all(accepted) and not mask and tensor.strides is None:
            self._device.fill(
                [tasks.task(expected_address, Region(tensor.nbytes), tasks.stored_at(address))]
            )
        elif np.any(accepted):
            found, expected = arrays.bits(got), arrays.bits(self._read(tensor, expected_address))
            if mask:
                poison = expected ^ np.full(got.itemsize, mask, np.uint8).view(found.dtype)[0]
                accepted = accepted & (found != poison)
            amended = np.where(accepted, found, expected).view(got.dtype)
            self._device.upload(expected_address, np.ascontiguousarray(tensor.stored(amended)))


def _tally_of(tensor: Tensor, accepted: Array | bool) -> Tally:
    if np.all(accepted):
        return Tally()
    is_wrong = np.broadcast_to(np.logical_not(accepted), tensor.shape)
    first, size = int(np.argmax(tensor.stored(is_wrong, gap=0))), tensor.dtype.itemsize
    return Tally(wrong=Count(int(np.count_nonzero(is_wrong)) * size, first * size))
