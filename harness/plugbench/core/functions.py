"""Finds and imports the callable that `file.py:name` or `module:name` stands for."""

import ast
import contextlib
import functools
import importlib
import importlib.util
import inspect
import itertools
import sys
import traceback
from collections.abc import Callable, Sequence
from inspect import Parameter
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from plugbench.core import array_library
from plugbench.core.errors import UsageError, listing
from plugbench.core.ops import Function

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def parse(text: str, what: str, *, must_exist: bool = True) -> Function:
    place, _, name = text.strip().rpartition(":")
    if not (place and name):
        raise UsageError(f"{what} {text!r} names no function. Write it as file.py:function.")
    if not place.endswith(".py"):
        return Function(place, name)
    path = Path(place).expanduser().absolute()
    if must_exist and not path.is_file():
        raise UsageError(f"There is no file {path}. {nearby(path, '*.py')}")
    return Function(str(path), name)


def nearby(missing: Path, pattern: str) -> str:
    names = sorted(path.name for path in missing.parent.glob(pattern))[:12]
    return f"Its folder has: {', '.join(names)}." if names else "Check the path."


def load(function: Function) -> Callable[..., Any]:
    if function.loader:
        return function.loader(function)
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
            f"{function.place} has no function {function.name!r}. It has: {listing(own)}."
        )
    return found  # type: ignore[no-any-return]


def resolved(function: Function | Callable[..., Any]) -> Callable[..., Any]:
    return load(function) if isinstance(function, Function) else function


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
    _reach_neighbours(path)
    spec.loader.exec_module(module)
    return module


def _reach_neighbours(path: Path) -> None:
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))


def import_steps(place: str) -> list[Callable[[], object]]:
    """Each import statement that the file starts with, and then the file or module itself."""
    statements: list[ast.stmt] = []
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # the last step meets these too
        statements = ast.parse(Path(place).read_bytes()).body if place.endswith(".py") else []
    code = (
        s for s in statements if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))
    )
    imports = itertools.takewhile(lambda s: isinstance(s, (ast.Import, ast.ImportFrom)), code)
    steps = (functools.partial(_import_for, Path(place), ast.unparse(s)) for s in imports)
    return [*steps, functools.partial(module_at, place)]


def _import_for(path: Path, statement: str) -> None:
    _reach_neighbours(path)
    exec(statement, {})


def files_of_modules() -> dict[str, str]:
    """Of every module in this process, by its name."""
    # Through `vars`, since asking a lazy module for an attribute may import it.
    modules = {n: one for n, one in list(sys.modules.items()) if isinstance(one, ModuleType)}
    files = {name: vars(module).get("__file__") for name, module in modules.items()}
    return {name: file for name, file in files.items() if isinstance(file, str)}


def imported_files(*_: object) -> set[Path]:
    return set(map(Path, files_of_modules().values()))


def describe(error: BaseException) -> str:
    """With the line of the user's code that raised it. A compiler gives its reason last.

    >>> told = describe(ValueError("at 4:2: " + "x = y; " * 100 + "no tanh for fp16"))
    >>> told[:20], told[-20:], len(told)
    ('ValueError: at 4:2: ', ' y; no tanh for fp16', 412)
    """
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    text = " ".join(str(error).split())
    text = text if len(text) <= 400 else f"{text[:195]} ... {text[-200:]}"
    return type(error).__name__ + (f": {text}" if text else "") + where


def is_class(function: Any) -> bool:
    """Whose instances are the callables. One of numpy's types converts what it is called with."""
    return inspect.isclass(function) and not issubclass(function, np.generic)


def is_module(function: Any) -> bool:
    """Whether it is a torch module, or the class of one."""
    return array_library.is_torch_module(function) or (
        is_class(function)
        and any(one.__module__.startswith("torch.nn") for one in function.__mro__)
    )


def signature_of(function: Any) -> inspect.Signature | None:
    """Of a call: for a class, of a call of its instance."""
    if is_module(own := inspect.unwrap(function)) or is_class(own):
        own = getattr(own, "_orig_mod", own)  # of `torch.compile`
        function = own.forward if is_module(own) else own.__call__
        function = MethodType(function, own) if is_class(own) else function
    elif array_library.own_library(own) == "torch" and (schema := _schema_of(own)):
        return _of_schema(schema)
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _schema_of(op: Any) -> Any:
    """Of one of `torch.ops`, if it has no other overloads, or of a `torch.library.custom_op`."""
    op = getattr(op, "_opoverload", op)
    names = op.overloads() if hasattr(op, "overloads") else []
    return getattr(getattr(op, names[0]) if len(names) == 1 else op, "_schema", None)


def _of_schema(schema: Any) -> inspect.Signature | None:
    with contextlib.suppress(ValueError):  # a name may be one of Python's keywords
        return inspect.Signature(
            [
                Parameter(
                    one.name,
                    Parameter.KEYWORD_ONLY if one.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                    default=one.default_value if one.has_default_value() else Parameter.empty,
                    annotation=str(one.type),
                )
                for one in schema.arguments
            ]
        )
    return None


def parameters_of(function: Any) -> dict[str, Parameter]:
    """Without `*args` and `**kwargs`."""
    own = signature.parameters.values() if (signature := signature_of(function)) else ()
    return {one.name: one for one in own if one.kind in (*_POSITIONAL, Parameter.KEYWORD_ONLY)}


def required_names(function: Any) -> list[str]:
    own = parameters_of(function).values()
    return [one.name for one in own if one.kind in _POSITIONAL and one.default is one.empty]


def constructor_names(function: Any) -> list[str]:
    return list(parameters_of(function.__init__))[1:] if is_class(function) else []


class Outline(NamedTuple):
    """What another process may need to know of a callable."""

    names: Sequence[str] = ()
    """Of its parameters, and of its constructor's."""
    takes_any: bool = False
    is_class: bool = False
    is_module: bool = False
    """Whether it is a torch module, or the class of one."""
    has_weights: bool = False

    def takes(self, name: str) -> bool:
        return self.takes_any or name in self.names


def outline(function: Any) -> Outline:
    signature = signature_of(function)
    kinds = [one.kind for one in signature.parameters.values()] if signature else None
    names = [*constructor_names(function), *parameters_of(function)]
    takes_any = kinds is None or Parameter.VAR_KEYWORD in kinds
    has_weights = is_module(function) or hasattr(function, "shaken")
    return Outline(names, takes_any, is_class(function), is_module(function), has_weights)
