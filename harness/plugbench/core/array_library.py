"""Tells from a function's code what it uses, such as PyTorch, numpy or CuPy."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, Literal

Library = Literal["numpy", "torch", "cupy"]

_DEPTH = 4
_LIBRARIES: dict[str, Library] = {
    **dict.fromkeys(("numpy", "scipy"), "numpy"),
    **dict.fromkeys(("torch", "triton"), "torch"),
    **dict.fromkeys(("cupy", "cupyx"), "cupy"),
}


def is_torch_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def own_library(value: Any) -> Library | None:
    """Of a library's own function, module or array."""
    if is_torch_module(value):
        return "torch"
    places = [value.__name__] if isinstance(value, ModuleType) else [type(value).__module__]
    places.append(str(getattr(value, "__module__", "")) if callable(value) else "")
    return next(filter(None, (_LIBRARIES.get(one.partition(".")[0]) for one in places)), None)


def used_by(function: Any, depth: int = _DEPTH) -> set[Library]:
    """Those that it names, itself or through the functions that it calls."""
    if library := own_library(function):
        return {library}
    return {one for part in (_parts(function) if depth else ()) for one in used_by(part, depth - 1)}


def names_in(function: Any, depth: int = _DEPTH) -> set[str]:
    """Of the attributes and globals that it uses, itself or through the functions that it calls."""
    if own_library(function) or not depth:
        return set()
    own = set(_names(function.__code__)) if isinstance(function, FunctionType) else set()
    return own.union(*(names_in(part, depth - 1) for part in _parts(function)))


def _parts(function: Any) -> Iterator[object]:
    if isinstance(function, functools.partial):
        yield from (function.func, *function.args, *function.keywords.values())
    elif inspect.ismethod(function):
        yield from (function.__self__, function.__func__)
    elif isinstance(function, FunctionType):
        names = function.__globals__
        yield from (names[name] for name in _names(function.__code__) if name in names)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is not set yet
                yield cell.cell_contents
    elif callable(function):
        yield type(function).__call__


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
