"""One case's inputs and expected outputs, as they are sent to a worker; and their plan."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from plugbench.core import formats
from plugbench.core.plan import (
    Array,
    Computed,
    Layout,
    Moved,
    Plan,
    Region,
    Step,
    Tensor,
    Terms,
    Write,
)

_GAP = 77
"""Between the elements of a strided input."""


@dataclass(frozen=True, kw_only=True, eq=False)
class CaseArrays:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    """One that is in place has its input's name."""
    values: tuple[Array, ...] | None
    """None for noise that is made on the device, and that each output must get bit for bit."""
    expected: tuple[Array, ...] = ()
    tolerances: tuple[tuple[float, float], ...] = ()
    drawn: frozenset[str] = frozenset()
    """The inputs whose values were not given, and so are as valid in any order."""

    def plan(self, _: Terms | None = None) -> Plan:
        """It is quick to make, since no array is touched until it is needed."""
        tensors = {tensor.name: replace(tensor, free_padding=True) for tensor in self.outputs}
        for position, tensor in enumerate(self.inputs):
            filled = self._with_values(tensor, self.values[position]) if self.values else tensor
            direction: Literal["in", "in-out"] = "in-out" if tensor.name in tensors else "in"
            tensors[tensor.name] = replace(filled, direction=direction, noise="convertible")
        names = [tuple(tensor.name for tensor in side) for side in (self.inputs, self.outputs)]
        return Plan(
            tensors=tuple(tensors.values()),
            steps=(Step(inputs=names[0], outputs=names[1]),),
            writes=tuple(self._writes()),
            bytes_read=sum(tensor.elements * tensor.dtype.itemsize for tensor in self.inputs),
        )

    def decoys(self, tensor: Tensor, array: Array) -> Array:
        """They must be valid too. Halved floats keep their signs; given integers may be indices."""
        if not tensor.dtype.is_float:
            return np.roll(array, 1) if tensor.name in self.drawn else array
        with np.errstate(all="ignore"):
            return np.asarray(array * 0.5).astype(array.dtype, copy=False)

    def _with_values(self, tensor: Tensor, array: Array) -> Tensor:
        return replace(
            tensor,
            values=partial(_stored, tensor, array),
            decoys=lambda _: _stored(tensor, self.decoys(tensor, array)),
        )

    def _writes(self) -> Iterator[Write]:
        if self.values is None:
            for source, output in zip(self.inputs, self.outputs, strict=True):
                yield Write(output.name, Region(output.nbytes), Moved(source.name))
        for output, array, within in zip(
            self.outputs, self.expected, self.tolerances, strict=False
        ):
            computed = Computed(partial(_stored, output, array), within)
            yield from (Write(output.name, region, computed) for region in _regions(output))


def _stored(tensor: Tensor, array: Array, _: object = None) -> Array:
    if tensor.strides is None:
        return formats.pack(tensor.format, array)
    storage = np.full(tensor.nbytes // tensor.dtype.itemsize, _GAP).astype(array.dtype)
    tensor.elements_in(storage)[...] = array
    return storage


def _regions(tensor: Tensor) -> Iterator[Region]:
    """All but the padding of its format."""
    size = tensor.dtype.itemsize
    if tensor.nbytes == tensor.elements * size or tensor.format == formats.LINEAR:
        yield Region(tensor.nbytes)
        return
    outer, groups, inner, lanes, channels = formats.storage_of(tensor.format, tensor.shape)
    group_bytes, (full, rest) = inner * lanes * size, divmod(channels, lanes)
    if full:
        yield Region(full * group_bytes, (outer,), Layout(0, (groups * group_bytes,)))
    strides = (groups * group_bytes, lanes * size)
    yield Region(rest * size, (outer, inner), Layout(full * group_bytes, strides))
