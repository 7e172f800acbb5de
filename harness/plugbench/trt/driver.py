"""One plugin object, whose methods the native driver calls with no builder and no TensorRT."""

import ctypes
import sys
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from plugbench.core import dtypes, formats
from plugbench.core.errors import CannotRun, OpError, WrongResult
from plugbench.core.job import Lifecycle
from plugbench.core.plan import Tensor
from plugbench.device import abi
from plugbench.trt import adapter
from plugbench.trt.creators import Creator
from plugbench.trt.fields import Field

DYNAMIC_INTERFACES = ("IPluginV2DynamicExt", "IPluginV3")
"""One object of these takes several shapes. The others have an implicit batch axis."""

_ONE_FORMAT = ("IPluginV2", "IPluginV2Ext")
"""These have one type and format for all their float tensors."""


def _describe(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> abi.TensorDescs:
    each = [
        abi.TensorDesc(
            t.dtype.tensorrt,
            t.format,
            len(t.shape),
            t.shape,
            t.profile.min if t.profile else t.shape,
            t.profile.max if t.profile else t.shape,
        )
        for t in (*inputs, *outputs)
    ]
    return abi.TensorDescs((abi.TensorDesc * len(each))(*each), len(inputs), len(outputs))


class Driver:
    """Each method raises OpError if one of the plugin's fails."""

    def __init__(self, creator: Creator, fields: Sequence[Field], native: ctypes.CDLL) -> None:
        self._native = native
        # A plugin may keep pointers into these.
        self._fields = (abi.PluginField * len(fields))(
            *(abi.PluginField(f.name.encode(), f.data, f.type, f.length) for f in fields)
        )
        adapter.take_error(native)
        self._handle = native.pb_driver_create(creator.handle, self._fields, len(fields))
        if not self._handle:
            missing = [name for name in creator.fields if name not in {f.name for f in fields}]
            hint = f"; it may need a field that was not given: {', '.join(missing)}"
            raise OpError(adapter.take_error(native) + hint * bool(missing))
        self.interface: str = native.pb_driver_interface(self._handle).decode()

    def _call(self, function: Callable[..., bool], *arguments: object) -> None:
        """pybind11 converts what a Python plugin returns only during a call of its own, as a build
        is. So this is made from inside one: a constructor, as it draws on an empty generator."""
        answers = []

        def no_fields() -> Iterator[None]:
            answers.append(function(self._handle, *arguments))
            yield from ()

        getattr(sys.modules.get("tensorrt"), "PluginFieldCollection", list)(no_fields())
        if not answers[0]:
            raise OpError(adapter.take_error(self._native) or "it cannot be set up")

    def output_count(self) -> int:
        count: int = self._native.pb_driver_output_count(self._handle)
        if not 0 < count <= 1024:
            raise OpError(adapter.take_error(self._native) or f"it declares {count} outputs")
        return count

    def declared(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs that it declares for these inputs."""
        descs, outputs = _describe(inputs, [inputs[0]] * self.output_count()), []
        self._call(self._native.pb_driver_output_types, descs)
        for number in range(descs.output_count):
            type_ = descs.all[len(inputs) + number].type
            if not (dtype := dtypes.BY_TENSORRT_NUMBER.get(type_)):
                raise CannotRun(f"output {number} has type {type_}, which cannot be compared")
            outputs.append(replace(inputs[0], name=f"output{number}", dtype=dtype, direction="out"))
        return self.with_declared_shapes(inputs, outputs)

    def with_declared_shapes(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> list[Tensor]:
        descs, shaped = _describe(inputs, outputs), []
        self._call(self._native.pb_driver_output_dims, descs)
        for number, tensor in enumerate(outputs):
            desc = descs.all[len(inputs) + number]
            shape = tuple(desc.dims[: max(desc.rank, 0)])
            if desc.rank < 0 or min(shape, default=0) < 0:
                raise WrongResult(f"it declares no valid dimensions for output {number}")
            shaped.append(replace(tensor, shape=shape))
        return shaped

    def accepts(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], position: int) -> bool:
        """Whether that tensor's type and format go with those of the tensors before it."""
        tensors = [*inputs, *outputs]
        own = tensors[position]
        floats = [t for t in tensors if t.dtype.is_float or t.dtype == dtypes.INT8]
        if self.interface in _ONE_FORMAT and floats:
            if own not in floats:
                return own.format == formats.LINEAR
            if own.type_and_format != floats[0].type_and_format:
                return False
        descs = _describe(inputs, outputs)
        return bool(self._native.pb_driver_supports(self._handle, position, descs))

    def start(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], life: Lifecycle) -> int:
        """Makes it ready to enqueue, and gives the size of the workspace that it asks for."""
        size, steps = ctypes.c_size_t(), typing.get_args(Lifecycle).index(life)
        self._call(self._native.pb_driver_start, _describe(inputs, outputs), steps, size)
        return size.value

    def reshape(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self._call(self._native.pb_driver_reshape, _describe(inputs, outputs))

    def enqueue(self, addresses: object, workspace: int, stream: int) -> None:
        if status := self._native.pb_driver_enqueue(self._handle, addresses, workspace, stream):
            raise OpError(f"enqueue returned {status}")

    def close(self) -> None:
        self._native.pb_driver_close(self._handle)
