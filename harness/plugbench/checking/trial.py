"""One case with its arrays, as it is handed to the process that runs it; and its plan."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from plugbench import formats
from plugbench.checking import elements
from plugbench.plan import Array, Computed, Layout, Moved, Plan, Region, Step, Tensor, Write

Life = Literal["created", "cloned", "reloaded"]
"""What a plugin has been through when it runs. An engine's has been cloned and reloaded."""

_MOST_ROOM_BYTES = 256 << 20
_GAP = 77
"""Between the elements of a strided input."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Trial:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    """One that is in place has its input's name."""
    values: tuple[Array, ...] | None
    """None for noise that is made on the device, and that each output must get bit for bit."""
    expected: tuple[Array, ...] = ()
    tolerances: tuple[tuple[float, float], ...] = ()
    backwards: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The axes of an input that have negative strides."""
    drawn: frozenset[str] = frozenset()
    """The inputs whose values were not given, and so are as valid in any order."""
    before: "Trial | None" = None
    """The same instance runs this first."""
    life: Life = "reloaded"
    skip: frozenset[str] = frozenset()
    room_bytes: int = 0
    """Widens every guard band, for an op that may write far."""
    on_default_stream: bool = False
    """There, work that strays onto the default stream is in order."""
    is_traced: bool = False
    range_name: str = "check"
    """In a trace."""

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.inputs + self.outputs

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)

    def with_room(self) -> "Trial":
        """Enough for a copy that is sized for elements four times as wide."""
        tensors = self.tensors + (self.before.tensors if self.before else ())
        return replace(self, room_bytes=min(3 * max(t.nbytes for t in tensors), _MOST_ROOM_BYTES))

    def elements_in(self, tensor: Tensor, storage: Array) -> Array:
        """For a linear tensor, a view."""
        if tensor.format != formats.LINEAR:
            return formats.unpack(tensor.format, tensor.shape, storage)
        if not tensor.elements:
            return storage.reshape(tensor.shape)
        strides = [step * tensor.dtype.itemsize for step in tensor.element_strides]
        view: Array = np.ndarray(tensor.shape, storage.dtype, storage.view(np.uint8), 0, strides)
        axes = self.backwards.get(tensor.name)
        return np.flip(view, axes) if axes else view

    def _stored(self, tensor: Tensor, array: Array) -> Array:
        if tensor.strides is None:
            return formats.pack(tensor.format, array)
        storage = np.full(tensor.nbytes // tensor.dtype.itemsize, _GAP).astype(array.dtype)
        self.elements_in(tensor, storage)[...] = array
        return storage

    def plan(self) -> Plan:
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
        if not elements.is_float(tensor.dtype):
            return np.roll(array, 1) if tensor.name in self.drawn else array
        with np.errstate(all="ignore"):
            return np.asarray(array * 0.5).astype(array.dtype, copy=False)

    def _with_values(self, tensor: Tensor, array: Array) -> Tensor:
        real, decoy = self._stored(tensor, array), self._stored(tensor, self.decoys(tensor, array))
        return replace(tensor, values=lambda _: real, decoys=lambda _: decoy)

    def _writes(self) -> Iterator[Write]:
        if self.values is None:
            for source, output in zip(self.inputs, self.outputs, strict=True):
                yield Write(output.name, Region(output.nbytes), Moved(source.name))
        for output, array, within in zip(
            self.outputs, self.expected, self.tolerances, strict=False
        ):
            stored = self._stored(output, array)
            computed = Computed(lambda _, own=stored: own, tolerance=within)  # type: ignore[misc]
            yield from (Write(output.name, region, computed) for region in _regions(output))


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
