"""Any native variant as an IPluginV3, for TensorRT 10 and later where there are no headers.

It is the twin of plugin_src/tensorrt/adapter.cpp. Its one field has the variant's name as its own
name, because under NumPy 2 the bindings of 10.3 return a field's first element for all of its data.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import NamedTuple

import tensorrt as trt

from plugbench.core import dtypes
from plugbench.core.errors import CannotRun
from plugbench.core.plan import Tensor
from plugbench.device import abi
from plugbench.device.variant import NativeVariant, call_of
from plugbench.trt import versions
from plugbench.trt.network import Pin

NAME = "PlugbenchPythonVariant"
VERSION = "1"

_DTYPES = {theirs: ours for ours, theirs in versions.TYPES.items() if ours in dtypes.NATIVE}


def _tensor(desc: trt.PluginTensorDesc, *, shaped: bool = True) -> Tensor:
    shape = tuple(desc.dims[axis] for axis in range(len(desc.dims))) if shaped else ()
    dtype = _DTYPES[desc.type]
    return Tensor(name="", dtype=dtype, shape=shape, direction="in", format=int(desc.format))


class _Fields:
    """TensorRT's collection only points at its fields, and they at their data."""

    def __init__(self, *names: str) -> None:
        self._each = [trt.PluginField(name, b"1", trt.PluginFieldType.INT8) for name in names]
        self._vector = trt.PluginFieldCollection(self._each)
        self.collection = trt.PluginFieldCollection_(self._vector)


class VariantPlugin(
    trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime
):
    """An exception here reaches TensorRT as a failure, and is printed on standard error."""

    def __init__(self, native: ctypes.CDLL, variant_name: str, pins: Sequence[Pin] = ()) -> None:
        trt.IPluginV3.__init__(self)
        trt.IPluginV3OneCore.__init__(self)
        trt.IPluginV3OneBuild.__init__(self)
        trt.IPluginV3OneRuntime.__init__(self)
        # Only TensorRT may delete a plugin: in 10.3, one that Python frees is freed twice.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._native, self._variant_name, self._pins = native, variant_name, pins
        self._variant = NativeVariant(native, variant_name)
        native.pb_make_plugin(self._variant.handle)
        self._fields = _Fields(variant_name)
        self.plugin_name, self.plugin_version, self.plugin_namespace = NAME, VERSION, ""
        self.num_outputs = self._variant.output_count

    def get_capability_interface(self, capability: trt.PluginCapabilityType, /) -> "VariantPlugin":
        return self

    def clone(self) -> "VariantPlugin":
        return VariantPlugin(self._native, self._variant_name, self._pins)

    def destroy(self) -> None:
        self._variant.close()

    def get_output_data_types(self, input_types: Sequence[trt.DataType]) -> list[trt.DataType]:
        known = [_DTYPES.get(type_, dtypes.FP32) for type_ in input_types]  # others are refused
        return [versions.TYPES[dtype] for dtype in self._variant.output_types(known)]

    def get_output_shapes(
        self,
        inputs: Sequence[trt.DimsExprs],
        shape_inputs: Sequence[trt.DimsExprs],
        expr_builder: trt.IExprBuilder,
    ) -> list[trt.DimsExprs]:
        ranks = [len(dims) for dims in inputs]

        def expression(extent: abi.Extent) -> trt.IDimensionExpr:
            plus = expr_builder.constant(extent.plus)
            if extent.input < 0 or extent.axis >= ranks[extent.input]:  # past a rank is 0
                return plus
            base: trt.IDimensionExpr = inputs[extent.input][extent.axis]
            return (
                expr_builder.operation(trt.DimensionOperation.SUM, base, plus)
                if extent.plus
                else base
            )

        shapes = (self._variant.output_shape(i, ranks) for i in range(self._variant.output_count))
        return [trt.DimsExprs([expression(extent) for extent in shape]) for shape in shapes]

    def supports_format_combination(
        self, pos: int, in_out: Sequence[trt.DynamicPluginTensorDesc], num_inputs: int
    ) -> bool:
        descs = [dynamic.desc for dynamic in in_out[: pos + 1]]
        if any(desc.type not in _DTYPES for desc in descs):
            return False
        tensors = [_tensor(desc, shaped=False) for desc in descs]
        if pos < len(self._pins) and self._pins[pos] != (tensors[pos].dtype, tensors[pos].format):
            return False
        return self._variant.accepts_last(tensors, num_inputs)

    def get_workspace_size(
        self,
        inputs: Sequence[trt.DynamicPluginTensorDesc],
        outputs: Sequence[trt.DynamicPluginTensorDesc],
        /,
    ) -> int:
        def largest(dynamic: trt.DynamicPluginTensorDesc) -> Tensor:
            desc = trt.PluginTensorDesc()
            desc.dims, desc.type, desc.format = dynamic.max, dynamic.desc.type, dynamic.desc.format
            return _tensor(desc)

        call = call_of([*map(largest, inputs)], [*map(largest, outputs)])
        return int(self._native.pb_workspace_bytes(self._variant.handle, call))

    # A variant has no tactics, and sizes its work from each launch's descriptors.

    def configure_plugin(self, inputs: object, outputs: object, /) -> None:
        pass

    def on_shape_change(self, inputs: object, outputs: object, /) -> None:
        pass

    def set_tactic(self, tactic: object) -> None:
        pass

    def get_fields_to_serialize(self) -> trt.PluginFieldCollection_:
        return self._fields.collection

    def attach_to_context(self, resource_context: trt.IPluginResourceContext) -> "VariantPlugin":
        return self.clone()

    def enqueue(
        self,
        input_desc: Sequence[trt.PluginTensorDesc],
        output_desc: Sequence[trt.PluginTensorDesc],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None:
        call = call_of([*map(_tensor, input_desc)], [*map(_tensor, output_desc)], stream)
        call.workspace = workspace
        for tensors, addresses in ((call.inputs, inputs), (call.outputs, outputs)):
            for position, address in enumerate(addresses):
                tensors[position].data = address
        if status := self._native.pb_enqueue_as_plugin(self._variant.handle, call):
            raise self._variant.failure(status)


class VariantCreator(trt.IPluginCreatorV3One):
    def __init__(self, native: ctypes.CDLL) -> None:
        trt.IPluginCreatorV3One.__init__(self)
        self._native = native
        self.name, self.plugin_version, self.plugin_namespace = NAME, VERSION, ""
        self._fields = _Fields()
        self.field_names = self._fields.collection

    def create_plugin(
        self, name: str, field_collection: trt.PluginFieldCollection_, phase: trt.TensorRTPhase
    ) -> VariantPlugin:
        return VariantPlugin(
            self._native, field_collection[0].name if len(field_collection) else ""
        )


class Recipe(NamedTuple):
    native: ctypes.CDLL
    variant: str
    pins: tuple[Pin, ...]

    def create(self) -> VariantPlugin:
        registered(self.native)
        return VariantPlugin(*self)


_only_creator = functools.cache(VariantCreator)


def registered(native: ctypes.CDLL) -> VariantCreator:
    """The creator, which loading an engine looks for in the registry."""
    creator = _only_creator(native)
    is_known = versions.find_creator(NAME, VERSION) is creator
    if not is_known and not trt.get_plugin_registry().register_creator(creator, ""):
        raise CannotRun(f"Another plugin named {NAME} is registered already.")
    return creator
