"""One case's inputs and expected outputs, as they are sent to a worker; and their plan."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from plugbench.core import arrays, formats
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


@dataclass(frozen=True, kw_only=True, eq=False)
class CaseArrays:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    """One that is in place has its input's name."""
    values: tuple[Array, ...] | None
    """Unscaled. None for noise that is made on the device, and that outputs get bit for bit."""
    decoys: tuple[Array, ...] = ()
    expected: tuple[Array, ...] = ()
    """Until the judge accepts something else."""
    may_leave_unwritten: tuple[str, ...] = ()

    def plan(self, _: Terms | None = None) -> Plan:
        """It is quick to make, since no array is touched until it is needed."""
        tensors = {tensor.name: replace(tensor, free_padding=True) for tensor in self.outputs}
        for position, tensor in enumerate(self.inputs):
            direction: Literal["in", "in-out"] = "in-out" if tensor.name in tensors else "in"
            tensors[tensor.name] = replace(tensor, direction=direction, noise="convertible")
            if self.values:
                values, decoys = (
                    partial(_stored, tensor, own[position]) for own in (self.values, self.decoys)
                )
                drawn = (
                    {"host_values": values}
                    if tensor.on_host
                    else {"values": values, "decoys": decoys}
                )
                tensors[tensor.name] = replace(tensors[tensor.name], **drawn)  # type: ignore[arg-type]
        names = [tuple(tensor.name for tensor in side) for side in (self.inputs, self.outputs)]
        return Plan(
            tensors=tuple(tensors.values()),
            steps=(Step(inputs=names[0], outputs=names[1]),),
            writes=tuple(self._writes()),
            bytes_read=sum(t.dtype.nbytes(t.elements) for t in self.inputs if not t.on_host),
            redraws=self.values is None or bool(self.expected),
            is_judged=bool(self.expected),
            may_leave_unwritten=self.may_leave_unwritten,
        )

    def _writes(self) -> Iterator[Write]:
        if self.values is None:
            for source, output in zip(self.inputs, self.outputs, strict=True):
                yield Write(output.name, Region(output.nbytes), Moved(source.name))
        for output, array in zip(self.outputs, self.expected, strict=False):
            computed = Computed(partial(_stored, output, array), (0, 0))
            yield from (Write(output.name, region, computed) for region in _regions(output))


def _stored(tensor: Tensor, array: Array, _: object) -> Array:
    return tensor.stored(arrays.stored_as(array, tensor.dtype, tensor.scale))


def _regions(tensor: Tensor) -> Iterator[Region]:
    """All but the padding of its format."""
    size = tensor.dtype.itemsize
    if tensor.nbytes == tensor.dtype.nbytes(tensor.elements) or tensor.format == formats.LINEAR:
        yield Region(tensor.nbytes)
        return
    outer, groups, inner, lanes, channels = formats.storage_of(tensor.format, tensor.shape)
    group_bytes, (full, rest) = inner * lanes * size, divmod(channels, lanes)
    if full:
        yield Region(full * group_bytes, (outer,), Layout(0, (groups * group_bytes,)))
    strides = (groups * group_bytes, lanes * size)
    yield Region(rest * size, (outer, inner), Layout(full * group_bytes, strides))
