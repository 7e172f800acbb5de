"""Makes one of the suite's variants a plugin for an engine."""

import ctypes
from collections.abc import Sequence

import tensorrt as trt

from plugbench.core import dtypes
from plugbench.core.errors import CannotRun
from plugbench.trt import adapter, creators, fields, versions
from plugbench.trt.builder import FromCreator
from plugbench.trt.network import Pin, PluginRecipe


class EngineAdapter:
    """Through the C++ adapter, which must be in the registry; or else through its Python twin."""

    def __init__(self, native: ctypes.CDLL, *, in_python: bool = False) -> None:
        self._native = native
        self.headers = None if in_python else adapter.headers(native)
        self.interface = "IPluginV2DynamicExt" if self.headers else "IPluginV3"
        known = adapter.dtypes_of(native) if self.headers else frozenset(dtypes.NATIVE)
        self.dtypes = known.intersection(versions.TYPES)
        if not (self.headers or versions.has_python_plugins()):
            raise CannotRun(
                f"TensorRT {trt.__version__} has no Python plugins, and plugbench was not built "
                f"with its headers. {adapter.HOW_TO_GET}"
            )

    def recipe(self, variant: str, pins: Sequence[Pin] = ()) -> PluginRecipe:
        if not self.headers:
            from plugbench.trt.python_plugin import Recipe

            return Recipe(self._native, variant, tuple(pins))
        creator = creators.of_adapter(self._native)
        numbers = [
            number for pin in pins for number in (dtypes.NATIVE.index(pin.dtype), pin.format)
        ]
        given = {"variant": variant, "pins": numbers} if pins else {"variant": variant}
        return FromCreator(creator, fields.typed(given, creator))
