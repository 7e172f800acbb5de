"""The plugin that does nothing. It is made of virtual tables, so it needs no TensorRT headers."""

import ctypes as c
import functools
from collections.abc import Sequence

from plugbench.core import dtypes, extents, formats
from plugbench.core.extents import Combined, Extent, OpenAxis
from plugbench.trt import fields, interface
from plugbench.trt.interface import DimsExprs
from plugbench.trt.objects import CppObject, Provided, lasting_text
from plugbench.trt.release import Release
from plugbench.trt.whole.recipe import StandInNode

NAME, FIELD = "PlugbenchStandIn", "number"

_DYNAMIC_EXT = interface.V2_INTERFACES.index("IPluginV2DynamicExt") << 24
_OFFERED = ("linear", "hwc", "hwc8", "chw32", "dhwc", "dhwc8", "cdhw32")
"""Those that TensorRT's own layers favour. A builder tries no more than 100 combinations."""
_CONVERTED = (dtypes.FP32, dtypes.FP16, dtypes.BF16, dtypes.INT8)
_IMAGE_RANK = 3
_NUMBER = c.c_int32


class _Named(Provided):
    def getPluginName(self) -> int:
        return lasting_text(NAME.encode())

    getPluginType = getPluginName

    def getPluginVersion(self) -> int:
        return lasting_text(b"1")

    def getPluginNamespace(self) -> int:
        return lasting_text(b"")


class EmptyPlugin(_Named):
    """Each method that is left out, such as enqueue, returns 0. It is its own clone."""

    INTERFACE = "IPluginV2DynamicExt"

    def __init__(self, creator: "StandInCreator", number: int) -> None:
        super().__init__(major := creator.major)
        self._own = own = creator.current[number]
        self._number, self._version, self._major = number, creator.version, major
        self._is_strong = creator.is_strong or major >= 11
        narrowed = {dtypes.FP64: dtypes.FP32} | ({dtypes.INT64: dtypes.INT32} if major < 10 else {})
        self._types = [narrowed.get(dtype, dtype) for dtype in own.types]  # as the parser does

    def getTensorRTVersion(self) -> int:
        return _DYNAMIC_EXT | self._version

    def clone(self) -> int:
        return self.address

    def getSerializationSize(self) -> int:
        return c.sizeof(_NUMBER)

    def serialize(self, buffer: int) -> None:
        _NUMBER.from_address(buffer).value = self._number

    def getNbOutputs(self) -> int:
        return len(self._own.outputs)

    def getOutputDataType(self, output: int, *_: int) -> int | None:
        return self._types[output].tensorrt

    def getOutputDimensions(self, output: int, inputs: int, count: int, builder: int) -> DimsExprs:
        given = (DimsExprs * count).from_address(inputs)
        inner = c.c_size_t.from_address(builder + c.sizeof(c.c_size_t)).value
        make = CppObject(inner, "VExprBuilder", self._major)

        def expression(extent: Extent) -> int:
            match extent:
                case OpenAxis(position, axis):
                    return int(given[position].d[axis])
                case Combined(sign, operands):
                    number = extents.OPERATIONS.index(sign)
                    return int(make.operation(number, *map(expression, operands)))
            return int(make.constant(extent))

        own = self._own.extents[output]
        return DimsExprs(len(own), tuple(map(expression, own)))

    def supportsFormatCombination(self, position: int, descs: int, inputs: int, _: int) -> bool:
        """Its floats share a format among the inputs, and again among the outputs. They share a
        type too, unless the model has chosen each."""
        layout = interface.layouts(self._major).PluginTensorDesc
        *earlier, last = (layout * (position + 1)).from_address(descs)
        dtype = dtypes.BY_TENSORRT_NUMBER.get(last.type)
        declared = self._types[position - inputs] if position >= inputs else dtype
        if dtype not in _CONVERTED or declared not in _CONVERTED:
            return dtype == declared and last.format == formats.LINEAR
        side = earlier[inputs:] if position >= inputs else earlier
        peers = [one for one in side if dtypes.BY_TENSORRT_NUMBER.get(one.type) in _CONVERTED]
        images = [one for one in (*peers, last) if one.dims.nbDims >= _IMAGE_RANK]
        wanted = images[0].format if last.dims.nbDims >= _IMAGE_RANK else formats.LINEAR
        has_their_type = self._is_strong or last.type == (*peers, last)[0].type
        return has_their_type and last.format == wanted and formats.NAMES[wanted] in _OFFERED


class StandInCreator(_Named):
    INTERFACE = "IPluginCreator"

    def __init__(self, registry: int, version: int) -> None:
        """It registers itself. `version` is the number of that registry's TensorRT."""
        self.version, self.major = version, Release.of_number(version, "TensorRT").major
        super().__init__(self.major)
        self.current: Sequence[StandInNode] = ()
        """Those of the engine that is being built or loaded. A node's field is its place here."""
        self.is_strong = False
        """Whether that engine was asked to be strongly typed."""
        self._made: list[EmptyPlugin] = []
        self._fields = fields.packed(
            [fields.Field(FIELD, b"", fields.TYPE_NAMES.index("int32"), 1)]
        )
        CppObject(registry, "IPluginRegistry", self.major).registerCreator(self.address, b"")

    def getTensorRTVersion(self) -> int:
        return self.version

    def getFieldNames(self) -> int:
        return c.addressof(self._fields)

    def createPlugin(self, name: int, given: int) -> int:
        (field,) = interface.fields_at(given)
        return self.deserializePlugin(name, field.data)

    def deserializePlugin(self, _name: int, data: int, *_: int) -> int:
        self._made.append(EmptyPlugin(self, _NUMBER.from_address(data).value))
        return self._made[-1].address

    @property
    def launching(self) -> CppObject:
        """One of its plugins, once it has made any."""
        return CppObject(self._made[-1].address, EmptyPlugin.INTERFACE, self.major)


creator_in = functools.cache(StandInCreator)
