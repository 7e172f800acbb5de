"""Reads an array from a .npy, .npz or .safetensors file, or from an ONNX model."""

import contextlib
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import safetensors
from safetensors import SafetensorError

from plugbench.core import arrays
from plugbench.core.dtypes import BF16, FP8
from plugbench.core.errors import UsageError, listing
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
    with _opened(file.path) as (keys, read):
        if keys is None and file.key:
            raise UsageError(f"{file.path} holds one array, with no name. Drop ':{file.key}'.")
        array = read("" if keys is None else _key(file, name, keys))
    if records and array.dtype.names:
        return array
    is_unnamed = array.dtype.str in _UNNAMED_TYPES and not array.dtype.names
    return arrays.to_numpy(
        array.view(_UNNAMED_TYPES[array.dtype.str]) if is_unnamed else array, str(file)
    )


def keys_in(path: Path) -> list[str]:
    with _opened(path) as (keys, _):
        return list(keys or ())


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Collection[str] | None, Callable[[str], Array]]]:
    """The names of its arrays, or None if it has one with no name; and what reads one."""
    suffix = path.suffix.lower()
    try:
        with path.open("rb") as file:
            if suffix == ".onnx":
                from plugbench.core import onnx_file

                model = onnx_file.opened(path)
                yield model.constants, lambda key: model.array(model.constants[key])
            elif suffix == ".safetensors":
                with safetensors.safe_open(path, "np") as tensors:
                    yield tensors.keys(), partial(_from_safetensors, path, tensors)
            elif suffix == ".npz":
                with np.lib.npyio.NpzFile(file) as archive:
                    yield archive.files, lambda key: np.asarray(archive[key])
            else:
                yield None, lambda _: np.lib.format.read_array(file, allow_pickle=False)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (EOFError, MemoryError, ValueError, BadZipFile, SafetensorError, zlib.error) as error:
        what = f"{suffix} file" if suffix in _HOW else ".npy array"
        raise UsageError(
            f"{path} is not a plain {what} ({error}). Write it with "
            f"{_HOW.get(suffix, 'numpy.save')}."
        ) from error


def _key(file: ArrayFile, name: str, keys: Collection[str]) -> str:
    wanted = file.key or (next(iter(keys)) if len(keys) == 1 else name)
    if wanted not in keys:
        raise UsageError(
            f"{file.path} has no array {wanted!r}. Name one as {file.path.name}:NAME. "
            f"It has: {listing(keys)}."
        )
    return wanted


def _from_safetensors(path: Path, tensors: Any, key: str) -> Array:
    dtype = tensors.get_slice(key).get_dtype()
    if not dtype.startswith(("F4", "F6", "F8")):
        return np.asarray(tensors.get_tensor(key))
    if dtype != "F8_E4M3":
        raise UsageError(f"{key!r} in {path} is {dtype}. Convert it.")
    # The library has no numpy type for fp8.
    own = dict(safetensors.deserialize(path.read_bytes()))[key]  # type: ignore[no-untyped-call]
    return np.frombuffer(own["data"], FP8.numpy).reshape(own["shape"])
