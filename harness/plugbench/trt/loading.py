"""Imports TensorRT, and finds out whether its parts and the adapter go together."""

import ctypes
import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar, cast

from plugbench.core.errors import HOW_TO_GET_EXTRA, CannotRun
from plugbench.device.base import Device, Gpu
from plugbench.trt import adapter, objects
from plugbench.trt.bindings import library_behind

if TYPE_CHECKING:
    from plugbench.trt.engine_adapter import EngineAdapter
    from plugbench.trt.engines import Engines

_Opened = TypeVar("_Opened")


def engines(device: Device) -> "Engines":
    """This process's builder and its engines, or CannotRun."""
    return _opened(_open_engines, device)


def engine_adapter(device: Device) -> "EngineAdapter":
    """Raises CannotRun."""
    return _opened(_open_adapter, device)


def _opened(open_: Callable[[ctypes.CDLL], _Opened], device: Device) -> _Opened:
    if not isinstance(device, Gpu):
        raise CannotRun("Only a GPU runs a TensorRT engine.")
    if isinstance(opened := _once(open_, device.native), CannotRun):
        raise CannotRun(*opened.args)
    return cast(_Opened, opened)


@functools.cache
def _once(open_: Callable[[ctypes.CDLL], object], native: ctypes.CDLL) -> object:
    """A failure is kept too, since it may take seconds."""
    try:
        return open_(native)
    except CannotRun as error:
        return error


def _open_engines(native: ctypes.CDLL) -> "Engines":
    import_bindings()
    from plugbench.trt.engines import Engines

    return Engines(native)


def _open_adapter(native: ctypes.CDLL) -> "EngineAdapter":
    is_registered = register_adapter(import_bindings(), native)
    from plugbench.trt.engine_adapter import EngineAdapter

    return EngineAdapter(native, in_python=not is_registered)


def import_bindings() -> ModuleType:
    try:
        bindings = importlib.import_module("tensorrt")
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "tensorrt":
            raise CannotRun(f"TensorRT is not installed. {HOW_TO_GET_EXTRA}") from error
        raise CannotRun(
            f"TensorRT is installed, but does not load: {error}. Install it again, or add the "
            "folder of its libraries to LD_LIBRARY_PATH."
        ) from error
    if not hasattr(getattr(bindings, "IExecutionContext", None), "execute_async_v3"):
        raise CannotRun(
            f"The `tensorrt` at {bindings.__file__} is not TensorRT 8.5 or later. "
            + HOW_TO_GET_EXTRA
        )
    return bindings


def register_adapter(bindings: ModuleType, native: ctypes.CDLL) -> bool:
    """Adds the C++ adapter to the registry of the full or the lean runtime, if it fits that."""
    if not adapter.headers(native):
        return False
    library = library_behind(bindings)
    objects.complaints(native)
    if not native.pb_tensorrt_fits(library.getInferLibVersion()):
        objects.complaints(native)
        return False
    if not native.pb_tensorrt_register(library.getPluginRegistry()):
        raise CannotRun(f"Another library has already registered a plugin named {adapter.NAME}.")
    return True
