"""Finds the callable that `file.py:name` or `module:name` stands for."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from plugbench.checking.request import Function
from plugbench.errors import UsageError


def parse(text: str, folder: Path, what: str) -> Function:
    place, _, name = text.strip().rpartition(":")
    if not (place and name):
        raise UsageError(f"{what} {text!r} names no function. Write it as file.py:function.")
    if not place.endswith(".py"):
        return Function(place, name)
    path = (folder / Path(place).expanduser()).absolute()
    if not path.is_file():
        raise UsageError(f"There is no file {path}. {nearby(path, '*.py')}")
    return Function(str(path), name)


def nearby(missing: Path, pattern: str) -> str:
    names = sorted(path.name for path in missing.parent.glob(pattern))[:12]
    return f"Its folder has: {', '.join(names)}." if names else "Check the path."


def load(function: Function) -> Callable[..., Any]:
    module = module_at(function.place)
    found: Any = module
    for name in function.name.split("."):
        found = getattr(found, name, None)
    if not callable(found):
        own = [
            name
            for name, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        raise UsageError(
            f"{function.place} has no function {function.name!r}. "
            f"It has: {', '.join(own[:20]) or 'none'}."
        )
    return found  # type: ignore[no-any-return]


def module_at(place: str) -> ModuleType:
    try:
        if not place.endswith(".py"):
            return importlib.import_module(place)
        return _run(Path(place), Path(place).stat().st_mtime_ns)
    except (Exception, SystemExit) as error:
        raise UsageError(f"Cannot import {place}: {type(error).__name__}: {error}") from error


@functools.cache
def _run(path: Path, version: int) -> ModuleType:
    name = f"plugbench_user_{len(sys.modules)}_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # it may import its neighbours
    spec.loader.exec_module(module)
    return module
