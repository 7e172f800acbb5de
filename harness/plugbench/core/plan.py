"""What a case does: its tensors, its steps, and what must end up in the outputs.

A plan says nothing about which op runs it, or about what is expected to go wrong.
"""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plugbench.core import formats
from plugbench.core.dtypes import INT64, UINT8, DType, Noise
from plugbench.core.errors import CannotRun
from plugbench.core.extents import Extent

Array = NDArray[Any]

_GAP = 77
"""Between the elements of a strided tensor."""


class Profile(NamedTuple):
    """The shapes that one engine serves; its builder tunes for `opt`."""

    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]

    def holds(self, shape: tuple[int, ...]) -> bool:
        bounds = zip(self.min, shape, self.max, strict=False)
        return len(shape) == len(self.max) and all(low <= n <= high for low, n, high in bounds)


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What a host and its set-up ask of a family's plan."""

    widest_int: DType = INT64
    """No tensor has a wider integer type. TensorRT 8.5 has no int64."""
    index_type: DType | None = None
    """For ids and indices, in place of the widest."""
    format: int = formats.LINEAR
    """For the tensors of the case's dtype."""
    noise: Noise = "bits"


@dataclass(frozen=True, kw_only=True)
class Tensor:
    name: str
    dtype: DType
    shape: tuple[int, ...]
    direction: Literal["in", "out", "in-out"]
    strides: tuple[int, ...] | None = None
    """In elements; None for row-major with no gaps."""
    flipped: tuple[int, ...] = ()
    """The axes that a numpy op sees backwards, with negative strides."""
    format: int = 0
    """TensorRT's number for the layout; 0 is linear."""
    values: Callable[[np.random.Generator], Array] | None = None
    """Draws the whole storage, where random bits will not do: indices, or operands."""
    decoys: Callable[[np.random.Generator], Array] | None = None
    """Draws what stands in for the values until they arrive, if `values` gives but one array."""
    noise: Noise = "bits"
    free_padding: bool = False
    """Of an output: whether the bytes that no write covers may be written all the same."""
    profile: Profile | None = None
    """None for an engine that takes this shape alone."""
    on_peer: bool = False
    """On the second device, in a family that has one."""
    on_host: bool = False
    """Of a plugin's input: whether it is in host memory."""
    scale: float | None = None
    """Of an int8 or fp8 tensor that stands for floats: what a stored 1 is worth."""
    network_dtype: DType | None = None
    """Of a plugin's input: its type in the network, if a builder would convert it from that."""
    extents: tuple[Extent, ...] | None = None
    """Of an output whose size depends on the data. `shape` is then its upper bound."""
    offset: int = 0
    """Of a view's first element in its storage, in elements."""
    shift_bytes: int = 0
    """How far its storage starts past a multiple of 256."""
    host_values: Callable[[Mapping[str, int]], Array] | None = None
    """Makes it a table in host memory, the same in every launch, from the other tensors' addresses.
    A tensor that is in no step is reached through such a table."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bounds(self) -> Profile:
        return self.profile or Profile(self.shape, self.shape, self.shape)

    @property
    def element_strides(self) -> tuple[int, ...]:
        dense = (math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        return self.strides or tuple(dense)

    @functools.cached_property
    def nbytes(self) -> int:
        """Of the storage, gaps included."""
        if not self.elements:
            return 0
        if self.format != formats.LINEAR:
            return self.dtype.nbytes(formats.stored_elements(self.format, self.shape))
        last = sum((n - 1) * s for n, s in zip(self.shape, self.element_strides, strict=True))
        return self.dtype.nbytes(self.offset + last + 1)

    def in_whole_bytes(self) -> "Tensor":
        """As a callable gets it: if packed, as uint8 with a shorter last axis. Raises CannotRun."""
        if not self.dtype.is_packed:
            return self
        *outer, last = self.shape or (1,)
        if last % self.dtype.multiple:
            raise CannotRun(f"a callable gets {self} two to a byte, so its last axis must be even")
        return replace(self, dtype=UINT8, shape=(*outer, self.dtype.nbytes(last)))

    def index_at(self, byte_offset: int, in_byte: int = 0) -> list[int]:
        """The index of the element stored at, or last before, this offset."""
        position = self.dtype.elements_in(byte_offset) + in_byte
        if self.format != formats.LINEAR:
            return formats.index_at(self.format, self.shape, position)
        index = [0] * len(self.shape)
        rest = max(position - self.offset, 0)
        for axis, stride in sorted(enumerate(self.element_strides), key=lambda item: -item[1]):
            if stride:
                index[axis] = min(rest // stride, self.shape[axis] - 1)
                rest -= index[axis] * stride
        return index

    def elements_in(self, storage: Array) -> Array:
        """The tensor that its flat storage holds; a view, if it is linear and not packed."""
        if self.dtype.is_packed:
            return formats.unpack_nibbles(storage, self.shape, self.dtype.numpy)
        if self.format != formats.LINEAR:
            return formats.unpack(self.format, self.shape, storage)
        if not self.elements:
            return storage.reshape(self.shape)
        size, raw = storage.itemsize, storage.view(np.uint8)
        strides = [step * size for step in self.element_strides]
        view: Array = np.ndarray(self.shape, storage.dtype, raw, self.offset * size, strides)
        return np.flip(view, self.flipped) if self.flipped else view

    def stored(self, elements: Array, gap: int = _GAP) -> Array:
        """The flat storage that holds these."""
        if self.dtype.is_packed:
            return formats.pack_nibbles(np.asarray(elements))
        if self.strides is None:
            return formats.pack(self.format, np.asarray(elements))
        storage = np.full(self.dtype.elements_in(self.nbytes), gap).astype(elements.dtype)
        self.elements_in(storage)[...] = elements
        return storage

    @property
    def type_and_format(self) -> str:
        return formats.label(self.dtype.name, formats.NAMES[self.format])

    def __str__(self) -> str:
        return f"'{self.name}' ({self.type_and_format} {list(self.shape)})"


@dataclass(frozen=True)
class Layout:
    """Where the runs of a region start: at `offset`, plus a stride an outer axis. In bytes."""

    offset: int = 0
    strides: tuple[int, ...] = ()


@dataclass(frozen=True)
class Region:
    """Contiguous runs of bytes, repeated along up to four outer axes."""

    run_bytes: int
    counts: tuple[int, ...] = ()
    layout: Layout = Layout()

    def __post_init__(self) -> None:
        if not len(self.counts) == len(self.layout.strides) <= 4:
            raise ValueError(f"{self} needs one stride a count, and at most four of each.")

    @property
    def nbytes(self) -> int:
        return self.run_bytes * math.prod(self.counts)


@dataclass(frozen=True)
class Moved:
    """The bytes of an input, bit for bit."""

    tensor: str
    layout: Layout = Layout()


@dataclass(frozen=True)
class Computed:
    """Arithmetic, held to a tolerance.

    `reference` may look up any input's storage by name, and returns the output's whole storage.
    """

    reference: Callable[[Mapping[str, Array]], Array]
    tolerance: tuple[float, float] | None = None
    """Relative and absolute; by default the dtype's `rtol`, and 1e-5."""


@dataclass(frozen=True)
class Write:
    """A region of an output and what belongs in it. Bytes in no Write must not change."""

    tensor: str
    region: Region
    source: Moved | Computed | Literal["zeros"]


@dataclass(frozen=True, kw_only=True)
class Step:
    """One call of the variant.

    A capture is made once, in the first launch of the plan, and its graph is kept. A replay runs
    the graph last captured with the same tensors.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    action: Literal["launch", "capture", "replay"] = "launch"


@dataclass(frozen=True, kw_only=True)
class Plan:
    tensors: tuple[Tensor, ...]
    steps: tuple[Step, ...]
    writes: tuple[Write, ...]
    bytes_read: int
    terms: Terms = Terms()
    staged: tuple[Tensor, ...] = ()
    """Known once an engine has run: tensors that it hands the variant in buffers of its own, in
    types and formats of its choice, and converts from or to those of the same name here."""
    scratch_traffic_bytes: int = 0
    """Written to and read from a workspace, where that is the operation itself."""
    loan_bytes: int = 0
    """A bound on what a variant allocates while it is verified, when nothing is used twice."""
    cpu_max_tensor_bytes: int | None = None
    """A lower limit than the usual, for an operation that is slow on cpu."""
    invalid: str | None = None
    """What is wrong with the inputs. The variant must then fail, and change nothing."""
    redraws: bool = False
    """Whether a launch on decoys, or on inputs that are drawn later, can be verified too."""
    is_judged: bool = False
    """Whether the job's judge gives those inputs, and says which values are right."""
    may_leave_unwritten: Collection[str] = ()
    """The outputs in which an element that the judge accepts need not have been written."""

    def tensor(self, name: str) -> Tensor:
        return self._by_name[name]

    @functools.cached_property
    def _by_name(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in self.tensors}

    def arguments(self, step: Step) -> list[Tensor]:
        """The step's inputs, then its outputs."""
        return [self.tensor(name) for name in step.inputs + step.outputs]

    def given(self, name: str) -> Tensor:
        """As the variant sees it."""
        return {tensor.name: tensor for tensor in self.tensors + self.staged}[name]

    def is_staged(self, name: str) -> bool:
        return any(tensor.name == name for tensor in self.staged)

    def bytes_written(self, tensor: str | None = None) -> int:
        return sum(w.region.nbytes for w in self.writes if tensor in (None, w.tensor))

    @property
    def largest_bytes(self) -> int:
        return max(tensor.nbytes for tensor in self.tensors)

    @property
    def traffic_bytes(self) -> int:
        return self.bytes_read + self.bytes_written() + self.scratch_traffic_bytes

    @property
    def uses_graphs(self) -> bool:
        return any(step.action != "launch" for step in self.steps)

    def is_in_place(self, write: Write) -> bool:
        """Whether the old value is an operand, so that the region cannot be poisoned."""
        in_out = self.tensor(write.tensor).direction == "in-out"
        return in_out and isinstance(write.source, Computed)
