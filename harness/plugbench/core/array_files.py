"""Reads an array from a .npy, .npz or .safetensors file, or from an ONNX model."""

import contextlib
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import safetensors
from safetensors import SafetensorError

from plugbench.core import arrays, dtypes
from plugbench.core.dtypes import BF16, FP4, FP8, DType
from plugbench.core.errors import UsageError, listing
from plugbench.core.plan import Array, Tensor

_NAMED = re.compile(r"(.*\.(?:npy|npz|safetensors|onnx))(?::(.+))?", re.IGNORECASE | re.DOTALL)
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


def load(
    file: ArrayFile, name: str = "", *, records: bool = False, stated: Sequence[DType] = ()
) -> Array:
    """With no key, a file of several gives the array called `name`, or its only one.

    With `records`, it may be an array of structures. numpy saves ml_dtypes' arrays as plain bytes,
    which are taken for bf16 or fp8, unless a coded type is `stated`.
    """
    with _opened(file.path) as (keys, read):
        if keys is None and file.key:
            raise UsageError(f"{file.path} holds one array, with no name. Drop ':{file.key}'.")
        array = read("" if keys is None else _key(file, name, keys))
    if records and array.dtype.names:
        return array
    unnamed = {"|V2": BF16, "|V1": next((one for one in stated if one.is_coded), FP8)}
    if array.dtype.str in unnamed and not array.dtype.names:
        array = array.view(unnamed[array.dtype.str].numpy)
    return arrays.to_numpy(array, str(file))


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
    if not (narrow := FP4 if dtype == "F4" else dtypes.named(dtype)):
        raise UsageError(f"{key!r} in {path} is {dtype}. Convert it.")
    # The library has no numpy type for these.
    own = dict(safetensors.deserialize(path.read_bytes()))[key]  # type: ignore[no-untyped-call]
    tensor = Tensor(name=key, dtype=narrow, shape=tuple(own["shape"]), direction="in")
    return tensor.elements_in(np.frombuffer(own["data"], narrow.storage))
