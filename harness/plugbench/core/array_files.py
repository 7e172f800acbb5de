"""Reads an array from a .npy, .npz or .safetensors file, or from an ONNX model."""

import contextlib
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from plugbench.core import arrays
from plugbench.core.dtypes import BF16, FP8
from plugbench.core.errors import UsageError
from plugbench.core.plan import Array

_NAMED = re.compile(r"(.*\.(?:npy|npz|safetensors|onnx))(?::(.+))?", re.IGNORECASE | re.DOTALL)
_UNNAMED_TYPES = {"|V2": BF16.numpy, "|V1": FP8.numpy}
"""numpy saves ml_dtypes' arrays as plain bytes."""
_HOW = {".npz": "numpy.savez", ".safetensors": "safetensors' save_file"}


class ArrayFile(NamedTuple):
    path: Path
    key: str | None = None
    """The name of an array, in a file of several."""

    def __str__(self) -> str:
        return f"{self.path}:{self.key}" if self.key else str(self.path)


def named_by(text: object, folder: Path = Path()) -> ArrayFile | None:
    """
    >>> str(named_by("weights.npz:layer.0")), named_by("0..9")
    ('weights.npz:layer.0', None)
    """
    found = _NAMED.fullmatch(text.strip()) if isinstance(text, str) else None
    return ArrayFile(folder / Path(found[1]).expanduser(), found[2]) if found else None


def load(file: ArrayFile, name: str = "", *, records: bool = False) -> Array:
    """With no key, a file of several gives the array called `name`, or its only one.

    With `records`, it may be an array of structures.
    """
    path, suffix = file.path, file.path.suffix.lower()
    with _explained(path), path.open("rb") as opened:
        if suffix == ".onnx":
            from plugbench.core import onnx_file

            model = onnx_file.opened(path)
            array = model.array(model.constants[_key(file, name, model.constants)])
        elif suffix == ".safetensors":
            array = _from_safetensors(file, name)
        elif suffix == ".npz":
            with np.lib.npyio.NpzFile(opened) as archive:
                array = np.asarray(archive[_key(file, name, archive.files)])
        elif file.key:
            raise UsageError(f"{path} holds one array, with no name. Drop ':{file.key}'.")
        else:
            array = np.lib.format.read_array(opened, allow_pickle=False)
    if records and array.dtype.names:
        return array
    is_unnamed = array.dtype.str in _UNNAMED_TYPES and not array.dtype.names
    return arrays.to_numpy(
        array.view(_UNNAMED_TYPES[array.dtype.str]) if is_unnamed else array, str(file)
    )


def names_in(path: Path) -> list[str]:
    """Of the arrays in a .npz or .safetensors file."""
    with _explained(path), path.open("rb") as opened:
        if path.suffix.lower() == ".safetensors":
            with _safetensors(path) as tensors:
                return list(tensors.keys())
        with np.lib.npyio.NpzFile(opened) as archive:
            return list(archive.files)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        suffix = path.suffix.lower()
        what = f"{suffix} file" if suffix in _HOW else ".npy array"
        raise UsageError(
            f"{path} is not a plain {what} ({error}). Write it with "
            f"{_HOW.get(suffix, 'numpy.save')}."
        ) from error


def _key(file: ArrayFile, name: str, keys: Collection[str]) -> str:
    wanted = file.key or (next(iter(keys)) if len(keys) == 1 else name)
    if wanted not in keys:
        known = ", ".join(list(keys)[:20]) + (", ..." if len(keys) > 20 else "")
        raise UsageError(
            f"{file.path} has no array {wanted!r}. Name one as {file.path.name}:NAME. "
            f"It has: {known or 'none'}."
        )
    return wanted


@contextlib.contextmanager
def _safetensors(path: Path) -> Iterator[Any]:
    import safetensors

    try:
        with safetensors.safe_open(path, "np") as opened:
            yield opened
    except safetensors.SafetensorError as error:
        raise ValueError(error) from error


def _from_safetensors(file: ArrayFile, name: str) -> Array:
    import safetensors

    with _safetensors(file.path) as opened:
        key = _key(file, name, opened.keys())
        part = opened.get_slice(key)
        if not part.get_dtype().startswith(("F4", "F6", "F8")):
            return np.asarray(opened.get_tensor(key))
        if part.get_dtype() != "F8_E4M3":
            raise UsageError(f"{key!r} in {file.path} is {part.get_dtype()}. Convert it.")
        # The library has no numpy type for fp8.
        own = dict(safetensors.deserialize(file.path.read_bytes()))[key]  # type: ignore[no-untyped-call]
    return np.frombuffer(own["data"], FP8.numpy).reshape(own["shape"])
