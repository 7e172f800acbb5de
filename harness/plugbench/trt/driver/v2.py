"""IPluginV2DynamicExt, and the three older interfaces whose shapes are fixed."""

import ctypes as c
from collections.abc import Callable, Sequence
from functools import partial

from plugbench.core import dtypes, formats
from plugbench.core.errors import OpError
from plugbench.core.plan import Tensor
from plugbench.trt import interface
from plugbench.trt.driver.descriptors import Descriptors, integers
from plugbench.trt.driver.expressions import Declared, ExpressionBuilder
from plugbench.trt.driver.instance import (
    LAYER_NAME,
    Addresses,
    Instance,
    require_object,
    require_success,
)
from plugbench.trt.driver.resources import Resources
from plugbench.trt.objects import CppObject
from plugbench.trt.release import Release

_GUARD = b"\x5a" * 4096
_NEVER_PASSED = ("chw4", "chw16", "chw32")
"""To the two interfaces that have one type and format for all their float tensors."""


def _tagged_version(address: int) -> tuple[int, int]:
    """Every version has this in the same slot."""
    return divmod(int(CppObject(address, "IPluginV2", 8).getTensorRTVersion()), 1 << 24)


def version_number(address: int) -> int:
    """Of the headers that a plugin was built with."""
    return _tagged_version(address)[1]


def instance_at(address: int) -> "V2":
    kind, number = _tagged_version(address)
    release, name = Release.of_number(number, "The plugin"), interface.V2_INTERFACES[kind & 3]
    own = _Dynamic if name == "IPluginV2DynamicExt" else _Fixed
    return own(CppObject(address, name, release.major))


class V2(Instance):
    """The life cycle, which all four share."""

    def __init__(self, plugin: CppObject) -> None:
        self._plugin = plugin
        self.interface, self.major = plugin.interface, plugin.major
        self._is_extended = self.interface != "IPluginV2"
        self._is_initialized = self._is_attached = False

    @property
    def launching(self) -> CppObject:
        return self._plugin

    def stored_name(self) -> Sequence[bytes | None]:
        """TensorRT never calls setPluginNamespace, so that is left to the creator and to clone."""
        own = self._plugin
        return own.getPluginType(), own.getPluginVersion(), own.getPluginNamespace()

    def output_count(self) -> int:
        return int(self._plugin.getNbOutputs())

    def output_types(self, inputs: Sequence[Tensor], count: int) -> list[int]:
        types = integers(tensor.dtype.tensorrt for tensor in inputs)
        if not self._is_extended:
            return [types[0]] * count
        return [self._plugin.getOutputDataType(n, types, len(types)) for n in range(count)]

    def cloned(self) -> "V2":
        return instance_at(require_object(self._plugin.clone(), "clone"))

    def for_builder(self, resources: Resources) -> Instance:
        return self.cloned()

    def initialize(self) -> None:
        require_success(self._plugin.initialize(), "initialize")
        self._is_initialized = True

    def serialized(self, creator: CppObject) -> Callable[[], Instance]:
        if (size := self._plugin.getSerializationSize()) >= 1 << 40:
            raise OpError(f"getSerializationSize returned {size}")
        stored = c.create_string_buffer(bytes(size) + _GUARD, size + len(_GUARD))
        self._plugin.serialize(stored)
        if stored.raw[size:] != _GUARD:
            raise OpError("serialize wrote more than getSerializationSize() bytes")

        def load() -> Instance:
            again = creator.deserializePlugin(LAYER_NAME, stored, size)
            return instance_at(require_object(again, "deserializePlugin"))

        return load

    def attached(self, resources: Resources, *, is_copy: bool) -> Instance:
        """A context's clone is never initialized again."""
        own = self.cloned() if is_copy else self
        if own._is_extended:
            own._plugin.attachToContext(*resources.handles(self.major), resources.allocator.address)
            own._is_attached = True
        return own

    def close(self) -> None:
        if self._is_attached:
            self._plugin.detachFromContext()
        if self._is_initialized:
            self._plugin.terminate()
        self._plugin.destroy()


class _Dynamic(V2):
    def output_dims(self, builder: ExpressionBuilder, count: int) -> list[Declared]:
        given = builder.of_inputs(), len(builder.inputs), builder.address
        return [builder.read(self._plugin.getOutputDimensions(n, *given)) for n in range(count)]

    def supports(self, position: int, descs: Descriptors) -> bool:
        ask = self._plugin.supportsFormatCombination
        return bool(ask(position, descs.plain("building"), *descs.counts))

    def configure(self, descs: Descriptors) -> None:
        self._plugin.configurePlugin(*descs.sides(descs.with_bounds("building")))

    def workspace_bytes(self, descs: Descriptors) -> int:
        return int(self._plugin.getWorkspaceSize(*descs.sides(descs.plain("max"))))

    def reshape(self, descs: Descriptors) -> None:
        self._plugin.configurePlugin(*descs.sides(descs.with_bounds("running")))

    def launcher(
        self, descs: Descriptors, addresses: Addresses, workspace: int, stream: int
    ) -> Callable[[], int]:
        described, at = descs.sides(descs.plain("running"))[::2], descs.sides(addresses)[::2]
        return partial(self._plugin.enqueue, *described, *at, workspace, stream)


class _Fixed(V2):
    """These see a tensor without its first dimension, which they get as the batch size."""

    def output_dims(self, builder: ExpressionBuilder, count: int) -> list[Declared]:
        inputs = builder.inputs
        given = Descriptors(inputs, (), self.major).without_batch()
        each = (self._plugin.getOutputDimensions(n, given, len(inputs)) for n in range(count))
        return [
            (_batch_size(inputs), *dims.d[: dims.nbDims])
            if 0 <= dims.nbDims < interface.MAX_RANK
            else None
            for dims in each
        ]

    def supports(self, position: int, descs: Descriptors) -> bool:
        if self.interface == "IPluginV2IOExt":
            ask = self._plugin.supportsFormatCombination
            return bool(ask(position, descs.plain("running", 1), *descs.counts))
        own, floats = descs.all[position], _floats(descs)
        if own not in floats:
            return own.format == formats.LINEAR
        is_alike = own.type_and_format == floats[0].type_and_format
        is_passed = is_alike and formats.NAMES[own.format] not in _NEVER_PASSED
        return is_passed and bool(self._plugin.supportsFormat(own.dtype.tensorrt, own.format))

    def configure(self, descs: Descriptors) -> None:
        dims, first = descs.sides(descs.without_batch()), _floats(descs)[0]
        last = first.format, _batch_size(descs.inputs)
        if self.interface == "IPluginV2IOExt":
            self._plugin.configurePlugin(*descs.sides(descs.plain("running", 1)))
        elif self._is_extended:
            types = descs.sides(integers(tensor.dtype.tensorrt for tensor in descs.all))[::2]
            are_broadcast = descs.sides((c.c_bool * len(descs.all))())[::2]
            self._plugin.configurePlugin(*dims, *types, *are_broadcast, *last)
        else:
            self._plugin.configureWithFormat(*dims, first.dtype.tensorrt, *last)

    def workspace_bytes(self, descs: Descriptors) -> int:
        return int(self._plugin.getWorkspaceSize(_batch_size(descs.inputs)))

    def reshape(self, descs: Descriptors) -> None:
        """They are configured by the builder alone."""

    def launcher(
        self, descs: Descriptors, addresses: Addresses, workspace: int, stream: int
    ) -> Callable[[], int]:
        at = descs.sides(addresses)[::2]
        return partial(self._plugin.enqueue, _batch_size(descs.inputs), *at, workspace, stream)


def _batch_size(inputs: Sequence[Tensor]) -> int:
    return (*inputs[0].shape, 1)[0]


def _floats(descs: Descriptors) -> Sequence[Tensor]:
    return [t for t in descs.all if t.dtype.is_float or t.dtype == dtypes.INT8] or descs.all
