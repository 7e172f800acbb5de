"""What a task's reader gives, and what the readers share."""

import functools
import linecache
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from plugbench.core import functions
from plugbench.core.errors import UsageError, listing
from plugbench.core.ops import Function
from plugbench.spec import parsers, shapes
from plugbench.spec.examples import Example
from plugbench.spec.inputs import InputSpec
from plugbench.spec.shapes import Limits

Sizes = Mapping[str, tuple[int, ...] | Limits]


@dataclass(frozen=True, kw_only=True)
class Task:
    examples: Sequence[Example]
    sizes: Sizes
    """Those that the user gave, by a check's names."""
    reference: Function
    generator: Function | None
    outputs: Sequence[InputSpec] = ()
    left_out: Sequence[str] = ()
    """What it asks for and cannot be run, in sentences."""
    uses_cudnn: bool = False


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        near = functions.nearby(path, f"*{path.suffix}")
        raise UsageError(f"Cannot read {path}: {error.strerror}. {near}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 ({error}). Save it as that.") from error


def symbols_of(names: Collection[str]) -> dict[str, str]:
    """A check's name for each of a task's sizes.

    >>> symbols_of(["m", "M", "batch_size"])
    {'M': 'M', 'm': 'M_', 'batch_size': 'Batch_size'}
    """
    found: dict[str, str] = {}
    for name in sorted(names, key=lambda one: one != shapes.symbol(one)):
        found[name] = shapes.symbol(name)
        while list(found.values()).count(found[name]) > 1:
            found[name] += "_"
    return found


def sizes_of(given: Any, symbols: Mapping[str, str]) -> Sizes:
    """`--size` takes the task's own names too."""
    found = {}
    for name, values in parsers.table("sizes", given or {}, "B = [1, 8]").items():
        if (own := symbols.get(name, name)) not in symbols.values():
            raise UsageError(f"The task has no size {name!r} to set. It has: {listing(symbols)}.")
        found[own] = parsers.size(own, values)
    return found


def module_of(code: CodeType) -> ModuleType:
    module = ModuleType(f"plugbench_task_{len(sys.modules)}")
    sys.modules[module.__name__], module.__file__ = module, code.co_filename
    try:
        exec(code, vars(module))
    except (Exception, SystemExit) as error:
        raise UsageError(f"Cannot run {code.co_filename}: {functions.describe(error)}") from error
    return module


@functools.cache
def module_from(source: str, name: str) -> ModuleType:
    """For code that is in no file of its own. Triton and tracebacks still find its lines."""
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    try:
        return module_of(compile(source, name, "exec"))
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{name} is not valid Python: {error}.") from error
