"""Writes a model's checks as files that need no model."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from plugbench.checking import arguments
from plugbench.core import array_files
from plugbench.core.array_files import ArrayFile
from plugbench.core.errors import UsageError
from plugbench.core.plan import Array
from plugbench.models.results import NodeCheck
from plugbench.spec import printing
from plugbench.spec.options import settings_of
from plugbench.storage import new_files

_Source = bytes | ArrayFile | Array


def write(checks: Sequence[NodeCheck], folder: Path, build: str | None = None) -> list[Path]:
    """All of them, or else none. Raises UsageError, also if a file that differs is in the way."""
    files: dict[Path, _Source] = {}
    for check, stem in zip(checks, stems(checks), strict=True):
        files |= _files(check, folder, stem, build)
    try:
        there = [path for path in files if os.path.lexists(path)]
        for path in there:
            if path.read_bytes() != _contents(files[path]):
                raise UsageError(f"{path} is in the way. Delete it, or give another folder.")
        new_files.add((path, _contents(files[path])) for path in files if path not in there)
    except OSError as error:
        raise UsageError(f"Cannot write in {folder}: {error.strerror}. It is as it was.") from error
    return [path for path in files if path.suffix == ".toml"]


def _contents(source: _Source) -> bytes:
    if isinstance(source, bytes):
        return source
    np.save(
        saved := io.BytesIO(), array_files.load(source) if isinstance(source, ArrayFile) else source
    )
    return saved.getvalue()


def stems(checks: Sequence[NodeCheck]) -> Iterator[str]:
    """After the op type. A repository would take `a-b` and `a_b` for one name."""
    taken = set()
    for number, check in enumerate(checks, 1):
        stem = re.sub(r"\W+", "_", check.op_type, flags=re.ASCII).strip("_")[:80] or "plugin"
        while stem.lower() in taken:
            stem += f"_{number}"
        taken.add(stem.lower())
        yield stem


def _files(check: NodeCheck, folder: Path, stem: str, build: str | None) -> dict[Path, _Source]:
    """Its arrays and its piece of the model, and then the check's own file."""
    files: dict[Path, _Source] = {}

    def copied(array: ArrayFile | Array) -> str:
        files[folder / (name := f"{stem}.{len(files)}.npy")] = array
        return name

    def named(file: ArrayFile) -> str:
        if file.path.suffix.lower() == ".onnx":
            return copied(file)
        whole = file.path.expanduser().absolute()
        path = Path(os.path.relpath(whole.parent.resolve() / whole.name, folder.resolve()))
        text = str(file._replace(path=path))
        return text if path.parent.name else f"./{text}"

    settings = settings_of(arguments.options_of(**check.settings), also=check.settings)
    settings["inputs"] = [
        one if isinstance(one.values, str | None) else replace(one, values=copied(one.values))
        for one in settings["inputs"]
    ]
    if build:
        settings["build"] = build
    if check.piece:
        settings["reference"] = f"{stem}.onnx"
        files[folder / settings["reference"]] = check.piece
    text = f"# {ascii(check.title)[1:-1]}\n{printing.toml(settings, named)}"
    return {**files, folder / f"{stem}.toml": text.encode()}
