"""One object of a native variant, and what it declares."""

import ctypes
import weakref
from collections.abc import Sequence

from plugbench.core import dtypes
from plugbench.core.dtypes import INT64, DType
from plugbench.core.errors import CannotRun, OpError, UsageError
from plugbench.core.plan import Tensor
from plugbench.device import abi


def _describe(tensors: Sequence[Tensor]) -> "ctypes.Array[abi.Tensor]":
    """With no addresses."""
    described = (
        abi.Tensor(
            None,
            dtypes.NATIVE.index(t.dtype),
            t.format,
            len(t.shape),
            t.shape,
            t.element_strides,
            t.offset,
        )
        for t in tensors
    )
    return (abi.Tensor * len(tensors))(*described)


def call_of(inputs: Sequence[Tensor], outputs: Sequence[Tensor], stream: int = 0) -> abi.Call:
    return abi.Call(_describe(inputs), _describe(outputs), len(inputs), len(outputs), stream=stream)


def _padded(numbers: Sequence[int]) -> "ctypes.Array[ctypes.c_int32]":
    """A variant may look at an input that a network does not have."""
    return (ctypes.c_int32 * abi.MAX_TENSORS)(*numbers)


class NativeVariant:
    def __init__(self, native: ctypes.CDLL, name: str, widest_int: DType = INT64) -> None:
        self._native = native
        self.handle: int = native.pb_create(name.encode())
        if not self.handle:
            raise UsageError(
                f"The native library has no variant {name!r}. Register it with add_variant, "
                "and install plugbench again."
            )
        self.close = weakref.finalize(self, native.pb_destroy, self.handle)
        native.pb_set_index_type(self.handle, dtypes.NATIVE.index(widest_int))
        self.output_count: int = native.pb_output_count(self.handle)
        self.is_capturable: bool = native.pb_is_capturable(self.handle)

    def output_types(self, input_types: Sequence[DType]) -> list[DType]:
        numbers = _padded([dtypes.NATIVE.index(dtype) for dtype in input_types])
        outputs = range(self.output_count)
        return [
            dtypes.NATIVE[self._native.pb_output_type(self.handle, i, numbers)] for i in outputs
        ]

    def output_shape(self, output: int, input_ranks: Sequence[int]) -> list[abi.Extent]:
        shape = abi.Shape()
        self._native.pb_output_shape(self.handle, output, _padded(input_ranks), shape)
        return list(shape.dims[: shape.rank])

    def accepts_last(self, tensors: Sequence[Tensor], input_count: int) -> bool:
        """Whether the last tensor's type and format go with those before it, inputs first."""
        position, described = len(tensors) - 1, _describe(tensors)
        return bool(self._native.pb_accepts(self.handle, position, described, input_count))

    def workspace_bytes(self, call: abi.Call) -> int:
        """Raises CannotRun if it refuses the call."""
        if refusal := self._native.pb_refusal(self.handle, call):
            raise CannotRun(f"The variant refuses: {refusal.decode()}.")
        return int(self._native.pb_workspace_bytes(self.handle, call))

    def launch(self, call: abi.Call) -> None:
        if status := self._native.pb_enqueue(self.handle, call):
            raise self.failure(status, self._native.pb_complaint(self.handle))

    def failure(self, status: int, complaint: bytes | None = None) -> OpError:
        why = f": {complaint.decode(errors='replace')}" if complaint else ""
        return OpError(f"enqueue returned {self._native.pb_status_name(status).decode()}{why}")
