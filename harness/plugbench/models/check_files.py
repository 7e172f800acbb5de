"""Writes a model's checks as files that need no model."""

import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from plugbench.core import array_files
from plugbench.core.array_files import ArrayFile
from plugbench.core.errors import UsageError
from plugbench.models.results import NodeCheck
from plugbench.spec.inputs import Input

_AS_TYPED = {"seed": int, "max_mib": int, "tactic": int, "timeout": float}
"""The command line gives these as text."""


def write(checks: Sequence[NodeCheck], folder: Path) -> list[Path]:
    """Raises UsageError, and writes nothing, if a file with other contents is in the way."""
    files: dict[Path, bytes | ArrayFile] = {}
    for check, stem in zip(checks, stems(checks), strict=True):
        files |= _CheckFiles(check, folder, stem).files
    try:
        for path in (path for path in files if os.path.lexists(path)):
            if path.read_bytes() != _contents(files[path]):
                raise UsageError(f"{path} is in the way. Delete it, or give another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for path in sorted(files, key=lambda path: path.suffix == ".toml"):
            path.write_bytes(_contents(files[path]))
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename or folder}: {error.strerror}.") from error
    return [path for path in files if path.suffix == ".toml"]


def _contents(source: bytes | ArrayFile) -> bytes:
    if isinstance(source, bytes):
        return source
    np.save(saved := io.BytesIO(), array_files.load(source))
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


def _toml(value: Any) -> str:
    """Tables are inline, so that a key which the user adds at the end is not taken into one.

    >>> print(_toml({"a:int32": [1, 2], "on": True, "most": float("inf"), "text": 'é"'}))
    { "a:int32" = [1, 2], "on" = true, "most" = inf, "text" = "é\\"" }
    """
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(one)}" for key, one in value.items()) + " }"
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_toml, value))}]"
    return str(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


class _CheckFiles:
    def __init__(self, check: NodeCheck, folder: Path, stem: str) -> None:
        self.files: dict[Path, bytes | ArrayFile] = {}
        self._folder, self._stem = folder, stem
        settings = {key: self._setting(key, value) for key, value in check.settings.items()}
        lines = [f"{key} = {_toml(value)}\n" for key, value in settings.items()]
        text = "".join([f"# {ascii(check.title)[1:-1]}\n", *lines])
        self.files[folder / f"{stem}.toml"] = text.encode()

    def _setting(self, key: str, value: Any) -> Any:
        if key == "inputs":
            return [self._input(one) for one in value]
        if key == "fields":
            return {name: self._value(one) for name, one in value.items()}
        if key == "library" and "/" in str(value):
            return self._path(value)
        if key in ("reference", "canonical") and (place := value.rpartition(":")[0]).endswith(
            ".py"
        ):
            return self._path(place) + value.removeprefix(place)
        return _AS_TYPED[key](value) if key in _AS_TYPED else value

    def _input(self, given: Input) -> str | dict[str, Any]:
        parts = {**asdict(given), "values": self._value(given.values)}
        if isinstance(given.values, ArrayFile) and given.shape is None:
            del parts["shape"]
        return ":".join(part for part in parts.values() if part is not None)

    def _value(self, value: Any) -> Any:
        """What lies in a model is copied out of it."""
        if not isinstance(value, ArrayFile):
            return value
        if value.path.suffix.lower() in (".npy", ".npz", ".safetensors"):
            return str(value._replace(path=Path(self._path(value.path))))
        name = f"{self._stem}.{len(self.files)}.npy"
        self.files[self._folder / name] = value
        return name

    def _path(self, path: str | Path) -> str:
        whole = Path(path).expanduser().absolute()
        found = os.path.relpath(whole.parent.resolve() / whole.name, self._folder.resolve())
        return found if "/" in found else f"./{found}"
