"""Turns `--task` into the values of the options that it stands for."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from plugbench.cases.sweep import MOST_TENSOR_BYTES
from plugbench.core.errors import UsageError
from plugbench.core.ops import Function, Op, Plugin
from plugbench.spec.declaration import is_given
from plugbench.spec.options import OF_A_TASK, OPTIONS
from plugbench.tasks import definitions, kernelbench, task
from plugbench.trt import fields

_ENTRIES = ("ModelNew", "Model", "run")


def entry_in(file: str) -> str:
    """Names what a solution's file or the task's own has to run, as `solution.py:ModelNew`."""
    if not file.endswith(".py"):
        return f"{file}:run"
    text = task.text_of(Path(file).expanduser())
    for name in _ENTRIES:
        if re.search(rf"^(class |def |from .* import .*)?\b{name}\b", text, re.MULTILINE):
            return f"{file}:{name}"
    raise UsageError(f"{file} has none of {', '.join(_ENTRIES)}. Name the op as {file}:FUNCTION.")


def values_of(op: Op, values: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """`values` are those of the other options, and `settings` as they were given."""
    for option in (OPTIONS[key] for key in OF_A_TASK if is_given(settings.get(key))):
        raise UsageError(f"The task says what {option.flags[0]} would. Drop one of them.")
    path, workloads, sizes = values["task"], values.get("workloads"), settings.get("sizes")
    most, is_plugin = values.get("max_tensor_bytes") or MOST_TENSOR_BYTES, isinstance(op, Plugin)
    if is_problem := path.suffix.lower() == ".py":
        if workloads:
            raise UsageError(
                "--workloads is for a definition in JSON. A problem has its own inputs."
            )
        found = kernelbench.read(path, sizes, most, for_plugin=is_plugin)
    else:
        given = (op.fields if isinstance(op, Plugin) else None) or settings.get("fields") or ()
        found = definitions.read(path, workloads, sizes, most, [fields.split(k)[0] for k in given])
    if isinstance(op, Function) and Path(op.place).absolute() == path:
        op = found.reference
    elif isinstance(op, Function) and is_problem:
        op = replace(op, loader=found.reference.loader)  # which builds a class as the problem's
    elif is_problem and isinstance(op, type):
        op = kernelbench.like_problems(op, found.reference)
    return {
        "op": op,
        "examples": tuple(found.examples),
        "sizes": found.sizes,
        "reference": found.reference,
        "generator": found.generator,
        "outputs": () if is_plugin else tuple(found.outputs),
        "left_out": tuple(found.left_out),
        "uses_cudnn": found.uses_cudnn,
    }
