"""Puts a function with a fault in the place of a package's own, in this process."""

import ast
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mutants import copies
from mutants.catalogue import KERNELS, Kernel


def definitions(kernel: Kernel) -> dict[str, tuple[int, str]]:
    """For each of its functions: the line at which it starts, and its source."""
    text = Path(str(importlib.import_module(kernel.source).__file__)).read_text()
    lines, found = text.splitlines(keepends=True), {}
    for node in ast.parse(text).body:
        if isinstance(node, ast.FunctionDef) and node.name in kernel.functions.split():
            first = node.decorator_list[0].lineno
            found[node.name] = first, "".join(lines[first - 1 : node.end_lineno])
    return found


def op(name: str, mutated: Path | str, device: str = "cpu") -> Callable[..., Any]:
    """`mutated` is a file with one function, or a whole header. For the original it is empty."""
    kernel = KERNELS[name]
    if kernel.is_cuda:
        return copies.op(kernel, Path(mutated), device)
    own = vars(importlib.import_module(kernel.source))
    exec(compile(Path(mutated).read_text(), mutated, "exec"), own)
    for function in kernel.functions.split():
        wrapper = own[function]
        while wrapper := _with_one_configuration(wrapper):
            pass
    return getattr(importlib.import_module("mutants.calls"), name)  # type: ignore[no-any-return]


def _with_one_configuration(wrapper: Any) -> Any:
    """An autotuner could choose a size at which the fault does nothing. Gives what it wraps."""
    if hasattr(wrapper, "configs"):
        wrapper.configs = wrapper.configs[:1]
    return getattr(wrapper, "fn", None)
