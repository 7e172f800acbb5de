"""The files in results/ that hold what asv's cannot. docs/results.md describes the format."""

import functools
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from plugbench.core.errors import NewerFormat, UsageError
from plugbench.core.result import Environment, Result
from plugbench.core.trace import Profiled
from plugbench.storage import new_files, paths

FORMAT = "plugbench-results"
FORMAT_VERSION = 1
SUFFIX = ".plugbench.jsonl"
TRACE_FORMAT = "plugbench-trace"
TRACE_SUFFIX = ".trace.jsonl"

_Record = TypeVar("_Record")


def machine_name(environment: Environment, prefix: str | None = None) -> str:
    """A folder of results/: `H100-80GB-HBM3-gpu0`, or `cpu`; after `prefix-` if there is one."""
    name = environment.device
    if environment.gpu_index is not None:
        card = re.sub(r"[^A-Za-z0-9]+", "-", name.removeprefix("NVIDIA ")).strip("-")
        name = f"{card}-gpu{environment.gpu_index}"
    if environment.slot is not None:
        name = f"worker{environment.slot}-{name}"
    if prefix is None or prefix == name:
        return name
    if not re.fullmatch(r"\w[\w.-]{0,99}", prefix):
        raise UsageError(
            f"The machine prefix {prefix!r} cannot be part of a folder's name. Use up to 100 "
            "letters, digits, '.', '_' and '-', starting with a letter or digit."
        )
    return f"{prefix.removesuffix(f'-{name}')}-{name}"


@functools.cache
def stack_name(environment: Environment) -> str:
    """asv's environment name, such as `py3.12-cuda13.0-trt10.3`."""
    versions = {
        "py": environment.python,
        "cuda": environment.cuda,
        "trt": environment.tensorrt,
        "torch": environment.torch,
    }
    return "-".join(k + ".".join(v.split(".")[:2]) for k, v in versions.items() if v)


def write(path: Path, results: Iterable[Result]) -> None:
    _write(path, FORMAT, map(paths.result_without_folders, results))


def read(path: Path) -> list[Result]:
    return read_with(path, Result.from_json)


def read_traces(path: Path) -> list[Profiled]:
    return read_with(path, Profiled.from_json, TRACE_FORMAT)


def trace_path(results: Path, environment: Environment, prefix: str | None = None) -> Path:
    name = f"{(environment.commit or '')[:8]}-{stack_name(environment)}{TRACE_SUFFIX}"
    return results / machine_name(environment, prefix) / name


def add_traces(path: Path, fresh: Iterable[Profiled]) -> None:
    """To those that the file has. A case with no trace replaces nothing."""
    stored = read_traces(path) if path.exists() else []
    fresh = (replace(one, result=paths.result_without_folders(one.result)) for one in fresh)
    merged = {one.result.case.id: one for one in (*stored, *fresh) if one.trace}
    _write(path, TRACE_FORMAT, merged.values())


def _write(path: Path, format_: str, records: Iterable[Result | Profiled]) -> None:
    lines = [{"format": format_, "version": FORMAT_VERSION}, *(r.to_json() for r in records)]
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    new_files.add([(path, text.encode())])


def read_with(path: Path, parse: Callable[[Any], _Record], format_: str = FORMAT) -> list[_Record]:
    """UsageError names a file that `parse` rejects, or that is damaged or from a later release."""
    number, records = 1, []
    try:
        first, *lines = path.read_text(encoding="utf-8-sig").split("\n")
        header = json.loads(first)
        if header["format"] != format_:
            raise ValueError(f"its format is {header['format']!r}")
        newer = header["version"] > FORMAT_VERSION
        for line in () if newer else lines:
            number += 1
            if line.strip():
                records.append(parse(json.loads(line)))
    except (AttributeError, KeyError, OSError, RecursionError, TypeError, ValueError) as error:
        raise UsageError(
            f"{path} is damaged at line {number} ({type(error).__name__}: {error}). "
            "Restore it from git, or move it away."
        ) from error
    if newer:
        raise NewerFormat(
            f"{path} has format version {header['version']}, and this plugbench reads up to "
            f"{FORMAT_VERSION}. Upgrade plugbench."
        )
    return records


def latest(folder: Path, commit: str = "") -> tuple[list[Result], list[str]]:
    """The newest result of each case on each machine and stack; and what could not be read.

    A case that was passed over does not hide an older measurement; a broken one does.
    """
    newest: dict[tuple[str, str, str], Result] = {}
    problems = []
    for path in sorted(folder.glob(f"*/*{SUFFIX}")):
        try:
            results = [replace(result, machine=path.parent.name) for result in read(path)]
        except UsageError as error:
            problems.append(str(error))
            continue
        for result in results:
            if (result.environment.commit or "").startswith(commit):
                key = path.parent.name, stack_name(result.environment), result.case.id
                newest[key] = max(newest.get(key, result), result, key=recency)
    return list(newest.values()), problems


def recency(result: Result) -> tuple[bool, str]:
    return result.outcome.is_news, result.measured_at
