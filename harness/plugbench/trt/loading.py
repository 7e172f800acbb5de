"""Imports TensorRT, and finds out whether its parts and the adapter go together."""

import ctypes
import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

from plugbench.core.errors import HOW_TO_GET_EXTRA, CannotRun
from plugbench.device.base import Device, Gpu
from plugbench.trt import adapter, objects
from plugbench.trt.bindings import library_behind

if TYPE_CHECKING:
    from plugbench.trt.engine_adapter import EngineAdapter
    from plugbench.trt.engines import Engines

_Opened = TypeVar("_Opened")


def _once_on_a_gpu(open_: Callable[[ctypes.CDLL], _Opened]) -> Callable[[Device], _Opened]:
    """It then takes a device, and raises CannotRun. A failure is kept too: it may take seconds."""

    @functools.cache
    def attempt(native: ctypes.CDLL) -> _Opened | CannotRun:
        try:
            return open_(native)
        except CannotRun as error:
            return error

    def opened(device: Device) -> _Opened:
        if not isinstance(device, Gpu):
            raise CannotRun("Only a GPU runs a TensorRT engine.")
        if isinstance(found := attempt(device.native), CannotRun):
            raise CannotRun(*found.args)
        return found

    return opened


@_once_on_a_gpu
def engines(native: ctypes.CDLL) -> "Engines":
    """This process's builder and its engines."""
    import_bindings()
    from plugbench.trt.engines import Engines

    return Engines(native)


@_once_on_a_gpu
def engine_adapter(native: ctypes.CDLL) -> "EngineAdapter":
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
