"""TensorRT's binary interface for plugins: the slots that we call or fill, and the layouts.

This is the only place that knows them. tests/trt/test_interface.py holds each against the headers.

To add a major version, add it here and to release.py, and run that test with TENSORRT_ROOT at its
headers.
"""

import ctypes as c
import functools
from typing import NamedTuple

MAJORS = (8, 10, 11)
MAX_RANK = 8


class Method(NamedTuple):
    result: str
    arguments: str
    """A letter each, as in `Layouts.types`, after the object's own address."""
    slot: int


_Entry = tuple[str, int | None, int | None, int | None]
"""`result:arguments`, and then its slot in each of MAJORS."""

_V2: dict[str, _Entry] = {
    "getTensorRTVersion": ("i:", 0, 0, 0),
    "getPluginType": ("s:", 1, 1, 1),
    "getPluginVersion": ("s:", 2, 2, 2),
    "getNbOutputs": ("i:", 3, 3, 3),
    "getOutputDimensions": ("D:ipi", 4, 4, 4),
    "supportsFormat": ("b:ii", 5, 5, 5),
    "configureWithFormat": ("v:pipiiii", 6, 6, 6),
    "initialize": ("i:", 7, 7, 7),
    "terminate": ("v:", 8, 8, 8),
    "getWorkspaceSize": ("z:i", 9, 9, 9),
    "enqueue": ("i:ipppp", 10, 10, 10),
    "getSerializationSize": ("z:", 11, 11, 11),
    "serialize": ("v:p", 12, 12, 12),
    "destroy": ("v:", 13, 13, 13),
    "clone": ("p:", 14, 14, 14),
    "setPluginNamespace": ("v:p", 15, 15, 15),
    "getPluginNamespace": ("s:", 16, 16, 16),
}
_V2_EXT: dict[str, _Entry] = {
    **_V2,
    "getOutputDataType": ("i:ipi", 19, 19, 19),
    "configurePlugin": ("v:pipippppii", 22, 22, 20),
    "attachToContext": ("v:ppp", 23, 23, 21),
    "detachFromContext": ("v:", 24, 24, 22),
}
_VERSIONED: dict[str, _Entry] = {
    "getAPILanguage": ("i:", None, 0, 0),
    "getInterfaceInfo": ("I:", None, 1, 1),
}
_VERSIONED_FROM_11: dict[str, _Entry] = {"getInterfaceInfo": ("I:", None, None, 1)}
_V3_CREATOR: dict[str, _Entry] = {
    **_VERSIONED,
    "getFieldNames": ("p:", None, 5, 5),
    "getPluginName": ("s:", None, 6, 6),
    "getPluginVersion": ("s:", None, 7, 7),
    "getPluginNamespace": ("s:", None, 8, 8),
}

_TABLES: dict[str, dict[str, _Entry]] = {
    "IPluginV2": _V2,
    "IPluginV2Ext": _V2_EXT,
    "IPluginV2IOExt": {
        **_V2_EXT,
        "configurePlugin": ("v:pipi", 25, 25, 23),
        "supportsFormatCombination": ("b:ipii", 26, 26, 24),
    },
    "IPluginV2DynamicExt": {
        **_V2_EXT,
        "getOutputDimensions": ("E:ipip", 25, 25, 23),
        "supportsFormatCombination": ("b:ipii", 26, 26, 24),
        "configurePlugin": ("v:pipi", 27, 27, 25),
        "getWorkspaceSize": ("z:pipi", 28, 28, 26),
        "enqueue": ("i:pppppp", 29, 29, 27),
    },
    "IPluginCreator": {
        **_VERSIONED,
        "getTensorRTVersion": ("i:", 0, None, None),
        "getPluginName": ("s:", 1, 4, 4),
        "getPluginVersion": ("s:", 2, 5, 5),
        "getFieldNames": ("p:", 3, 6, 6),
        "createPlugin": ("p:pp", 4, 7, 7),
        "deserializePlugin": ("p:ppz", 5, 8, 8),
        "getPluginNamespace": ("s:", 7, 10, 10),
    },
    "IPluginCreatorV3One": {**_V3_CREATOR, "createPlugin": ("p:ppi", None, 4, 4)},
    "IPluginCreatorV3Quick": {**_V3_CREATOR, "createPlugin": ("p:pppii", None, 4, 4)},
    "IPluginV3": {
        "delete": ("v:", None, 3, 3),  # the second of a destructor's two slots
        "getCapabilityInterface": ("p:i", None, 4, 4),
        "clone": ("p:", None, 5, 5),
    },
    "IPluginV3OneCore": {
        "getPluginName": ("s:", None, 4, 4),
        "getPluginVersion": ("s:", None, 5, 5),
        "getPluginNamespace": ("s:", None, 6, 6),
    },
    "IPluginV3OneBuildV2": {
        **_VERSIONED,
        "configurePlugin": ("i:pipi", None, 4, 4),
        "getOutputDataTypes": ("i:pipi", None, 5, 5),
        "getOutputShapes": ("i:pipipip", None, 6, 6),
        "supportsFormatCombination": ("b:ipii", None, 7, 7),
        "getNbOutputs": ("i:", None, 8, 8),
        "getWorkspaceSize": ("z:pipi", None, 9, 9),
        "getValidTactics": ("i:pi", None, 10, 10),
        "getNbTactics": ("i:", None, 11, 11),
        "getAliasedInput": ("i:i", None, 15, 15),  # only if its info says version 2
    },
    "IPluginV3OneRuntime": {
        "setTactic": ("i:i", None, 4, 4),
        "onShapeChange": ("i:pipi", None, 5, 5),
        "enqueue": ("i:pppppp", None, 6, 6),
        "attachToContext": ("p:p", None, 7, 7),
        "getFieldsToSerialize": ("p:", None, 8, 8),
    },
    "IPluginV3QuickBuild": {
        **_VERSIONED,
        "getOutputDataTypes": ("i:pippi", None, 4, 4),
        "getOutputShapes": ("i:pipipip", None, 5, 5),
        "configurePlugin": ("i:pipi", None, 6, 6),
        "getNbSupportedFormatCombinations": ("i:pii", None, 7, 7),
        "getSupportedFormatCombinations": ("i:piipi", None, 8, 8),
        "getNbOutputs": ("i:", None, 9, 9),
        "getAliasedInput": ("i:i", None, 10, 10),
        "getValidTactics": ("i:pi", None, 11, 11),
        "getNbTactics": ("i:", None, 12, 12),
    },
    "IPluginV3QuickRuntime": {
        "setTactic": ("i:i", None, 4, 4),
        "enqueue": ("i:ppppppiip", None, 5, 5),
        "getFieldsToSerialize": ("p:", None, 6, 6),
    },
    "IPluginRegistry": {
        "registerCreator": ("b:pp", 0, 12, 8),
        "deregisterCreator": ("b:p", 7, 15, 11),
        "getPluginCreatorList": ("p:p", 1, None, None),
        "getAllCreators": ("p:p", None, 13, 9),
        "getPluginCreator": ("p:ppp", 2, None, None),
        "getCreator": ("p:ppp", None, 14, 10),
    },
    # The rest are ours to provide.
    "VDimensionExpr": {
        "isConstant": ("b:", 2, 2, 2),
        "getConstantValue": ("d:", 3, 3, 3),
        "isSizeTensor": ("b:", None, 4, 4),
    },
    "VExprBuilder": {
        "constant": ("p:d", 2, 2, 2),
        "operation": ("p:ipp", 3, 3, 3),
        "declareSizeTensor": ("p:ipp", None, 4, 4),
    },
    "IGpuAllocator": {
        **_VERSIONED,
        "allocate": ("p:zzi", 0, 4, 4),
        "free": ("v:p", 1, None, None),
        "reallocate": ("p:pzz", 4, 5, 5),
        "deallocate": ("b:p", 5, 6, 6),
        "allocateAsync": ("p:zzip", None, 7, 7),
        "deallocateAsync": ("b:pp", None, 8, 8),
    },
    "IPluginResourceContext": {
        "getGpuAllocator": ("p:", None, 0, 0),
        "getErrorRecorder": ("p:", None, 1, 1),
    },
    "ILogger": {**_VERSIONED_FROM_11, "log": ("v:ip", 0, 0, 4)},
    "ILoggerFinder": {**_VERSIONED_FROM_11, "findLogger": ("p:", 0, 0, 4)},
}
INTERFACES = tuple(_TABLES)

V2_INTERFACES = ("IPluginV2", "IPluginV2Ext", "IPluginV2IOExt", "IPluginV2DynamicExt")
"""By the two lowest bits of getTensorRTVersion()'s top byte."""
CREATOR_KINDS = {
    b"PLUGIN CREATOR_V1": "IPluginCreator",
    b"PLUGIN CREATOR_V3ONE": "IPluginCreatorV3One",
    b"PLUGIN CREATOR_V3QUICK": "IPluginCreatorV3Quick",
}
KINDS = {name: kind for kind, name in CREATOR_KINDS.items()}
AHEAD_OF_TIME_KIND = b"PLUGIN_V3QUICKAOT_BUILD"
PYTHON_LANGUAGE = 1
BUILD_PHASE, RUNTIME_PHASE = 0, 1
CORE_CAPABILITY, BUILD_CAPABILITY, RUNTIME_CAPABILITY = 0, 1, 2
PREFER_JIT = 1


@functools.cache
def methods(interface: str, major: int) -> dict[str, Method]:
    found = {}
    for name, (signature, *slots) in _TABLES[interface].items():
        if (slot := slots[MAJORS.index(major)]) is not None:
            result, _, arguments = signature.partition(":")
            found[name] = Method(result, arguments, slot)
    return found


class InterfaceInfo(c.Structure):
    _fields_ = (("kind", c.c_char_p), ("major", c.c_int32), ("minor", c.c_int32))


class PluginField(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("data", c.c_void_p),
        ("type", c.c_int32),
        ("length", c.c_int32),
    )


class PluginFieldCollection(c.Structure):
    _fields_ = (("nbFields", c.c_int32), ("fields", c.POINTER(PluginField)))


def fields_at(address: int | None) -> list[PluginField]:
    """Those of a collection."""
    collection = PluginFieldCollection.from_address(address) if address else None
    return (
        list(collection.fields[: collection.nbFields]) if collection and collection.fields else []
    )


class DimsExprs(c.Structure):
    _fields_ = (("nbDims", c.c_int32), ("d", c.c_void_p * MAX_RANK))


class Layouts:
    """Those that differ between versions. A dimension has 32 bits before 10, and no `opt`."""

    def __init__(self, major: int) -> None:
        dim = c.c_int64 if major >= 10 else c.c_int32
        self.not_a_constant = -(1 << 8 * c.sizeof(dim) - 1)
        self.Dims = _structure("Dims", nbDims=c.c_int32, d=dim * MAX_RANK)
        self.PluginTensorDesc = _structure(
            "PluginTensorDesc", dims=self.Dims, type=c.c_int32, format=c.c_int32, scale=c.c_float
        )
        bounds = dict.fromkeys(("min", "max", "opt")[: 3 if major >= 10 else 2], self.Dims)
        self.DynamicPluginTensorDesc = _structure(
            "DynamicPluginTensorDesc", desc=self.PluginTensorDesc, **bounds
        )
        self.types: dict[str, type | None] = {
            "v": None,
            "b": c.c_bool,
            "i": c.c_int32,
            "z": c.c_size_t,
            "d": dim,
            "p": c.c_void_p,
            "s": c.c_char_p,
            "D": self.Dims,
            "E": DimsExprs,
            "I": InterfaceInfo,
        }


layouts = functools.cache(Layouts)


def _structure(name: str, **fields: type) -> type[c.Structure]:
    return type(name, (c.Structure,), {"_fields_": tuple(fields.items())})
