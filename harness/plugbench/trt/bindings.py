"""What TensorRT's Python bindings expect of whoever calls a plugin that is written in Python."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeVar

_NAMES = ("tensorrt", "tensorrt_lean", "tensorrt_bindings", "tensorrt_lean_bindings")
_Result = TypeVar("_Result")


def imported() -> Any:
    """The module; None if this process has not imported it."""
    modules = map(sys.modules.get, _NAMES)
    return next((module for module in modules if hasattr(module, "PluginField")), None)


def library_behind(module: ModuleType) -> ctypes.CDLL:
    """The very libnvinfer that the bindings loaded: a handle finds its dependencies' symbols."""
    library = ctypes.CDLL(sys.modules[module.Logger.__module__].__file__)
    library.getPluginRegistry.restype = ctypes.c_void_p
    return library


def inside_a_call(work: Callable[[], _Result]) -> _Result:
    """pybind11 converts what a Python plugin returns only during a call of its own, as a build is.
    So the work is done from inside one: a constructor, as it draws on an empty generator."""
    if not (module := imported()):
        return work()
    results, errors = [], []

    def no_fields() -> Iterator[None]:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        yield from ()

    module.PluginFieldCollection(no_fields())
    if errors:
        raise errors.pop()
    return results[0]


@contextlib.contextmanager
def keeping_fields() -> Iterator[None]:
    """A plugin's fields are freed as it returns them. TensorRT copies them before their memory is
    used again, which Python code cannot do."""
    if not (module := imported()):
        yield
        return
    kept, usual = [], module.PluginField.__init__

    def keeping(field: object, *arguments: object, **named: object) -> None:
        usual(field, *arguments, **named)
        kept.append((field, arguments, named))

    module.PluginField.__init__ = keeping
    try:
        yield
    finally:
        module.PluginField.__init__ = usual
