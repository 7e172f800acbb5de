"""The files of SOL-ExecBench and flashinfer-bench: a definition in JSON, and workloads as JSONL."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from plugbench.core.errors import UsageError
from plugbench.tasks import task

_Size = Annotated[int, msgspec.Meta(ge=0)]


class Axis(msgspec.Struct):
    type: Literal["const", "var", "expr"]
    value: _Size | None = None
    expression: str = ""


class TensorEntry(msgspec.Struct):
    shape: list[str | _Size] | None
    """None for a Python scalar."""
    dtype: str


class Definition(msgspec.Struct):
    axes: dict[str, Axis]
    inputs: dict[str, TensorEntry]
    outputs: dict[str, TensorEntry]
    reference: str
    name: str = ""
    op_type: str | None = None
    constraints: list[str] | None = None
    custom_inputs_entrypoint: str | None = None


class InputSource(msgspec.Struct):
    type: Literal["random", "scalar", "safetensors", "custom"]
    value: bool | int | float | None = None
    path: str = ""
    tensor_key: str = ""


class WorkloadTolerance(msgspec.Struct):
    max_atol: float = 1e-2
    max_rtol: float = 1e-2
    required_matched_ratio: float = 0.99
    max_error_cap: float | None = None


class Workload(msgspec.Struct):
    axes: dict[str, _Size]
    inputs: dict[str, InputSource] = {}
    tolerance: WorkloadTolerance | None = None


def definition_at(path: Path) -> Definition:
    """Raises UsageError."""
    try:
        found = msgspec.json.decode(task.text_of(path), type=Definition)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise UsageError(f"The task {path} is not a definition in JSON: {error}.") from error
    listed = re.search(r"^def run\(([^)]*)", found.reference, re.MULTILINE)
    names = re.findall(r"(?:^|,)\s*(\w+)", listed[1] if listed else "")
    if sorted(names) == sorted(found.inputs):  # a program may have sorted the keys
        found.inputs = {name: found.inputs[name] for name in names}
    return found


def workloads_beside(path: Path, name: str) -> Path | None:
    """Where each of the two projects keeps them."""
    roots = (folder.parent for folder in path.parents if folder.name == "definitions")
    traces = (one for root in roots for one in (root / "workloads").rglob("*.jsonl"))
    found = [path.with_name("workload.jsonl"), *(one for one in traces if one.stem == name)]
    return next(filter(Path.is_file, found), None)


def workloads_at(path: Path, name: str) -> dict[int, Workload]:
    """By their line. Those of other definitions are left out. Raises UsageError."""
    found = {}
    for number, line in enumerate(task.text_of(path).split("\n"), 1):
        try:
            entry = msgspec.json.decode(line, type=dict[str, Any]) if line.strip() else None
            if entry is not None and "workload" in entry:  # a trace of flashinfer-bench
                own = {"tolerance": {"required_matched_ratio": 1}}
                own |= msgspec.convert(entry["workload"], dict[str, Any])
                entry = own if entry.get("definition", name) == name else None
            if entry is not None:
                found[number] = msgspec.convert(entry, Workload)
        except (msgspec.MsgspecError, RecursionError) as error:
            raise UsageError(
                f"Line {number} of {path} is no workload: {error}. Each line holds one JSON object."
            ) from error
    if not found:
        raise UsageError(f"{path} has no workload for the definition {name!r}.")
    return found
