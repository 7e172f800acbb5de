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
        for output in outputs:
            self._clear_padding(output)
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
            tensor, tally = output.tensor, after[output.tensor.name]
            if not tally.bad.bytes:  # the judge may reject what was expected
                after[tensor.name] = _tally_of(tensor, accepted)
            elif tensor.dtype.is_packed:  # a scan sees whole bytes
                ruled = _tally_of(tensor, accepted).wrong
                if ruled.first == tally.wrong.first:
                    after[tensor.name] = tally._replace(wrong=Count(tally.wrong.bytes, *ruled[1:]))
        return after

    def _clear_padding(self, output: JudgedOutput) -> None:
        """After an odd count, half a byte is free. A byte that is all poison stays unwritten."""
        tensor, address, expected_address, mask = output
        if tensor.elements % tensor.dtype.multiple:
            last = tensor.nbytes - 1
            got, wanted = (self._device.download(a + last, 1) for a in (address, expected_address))
            if got != wanted ^ mask:
                self._device.upload(address + last, got & 15)

    def _read(self, tensor: Tensor, address: int, mask: int = 0) -> Array:
        stored = self._device.download(address, tensor.nbytes)
        return tensor.elements_in((stored ^ mask if mask else stored).view(tensor.dtype.storage))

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
                poison = arrays.bits(self._read(tensor, expected_address, mask))
                accepted = accepted & (found != poison)
            amended = np.where(accepted, found, expected).view(got.dtype)
            self._device.upload(expected_address, np.ascontiguousarray(tensor.stored(amended)))


def _tally_of(tensor: Tensor, accepted: Array | bool) -> Tally:
    if np.all(accepted):
        return Tally()
    is_wrong = tensor.stored(np.broadcast_to(np.logical_not(accepted), tensor.shape), gap=0)
    first, size = int(np.argmax(is_wrong != 0)), tensor.dtype.itemsize
    in_byte = 0 if int(is_wrong[first]) & 1 else 1
    return Tally(wrong=Count(int(np.count_nonzero(is_wrong)) * size, first * size, in_byte))
