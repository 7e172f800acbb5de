"""Between a user's numpy or torch arrays and the harness's own."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from plugbench.core import dtypes
from plugbench.core.dtypes import BF16, FP8, INT8, DType
from plugbench.core.errors import UsageError
from plugbench.core.plan import Array

_FP8_LARGEST = 448


def dtype_of(array: Array, what: str = "An array") -> DType:
    for dtype in dtypes.ALL:
        if dtype.numpy == array.dtype.newbyteorder("=") or dtype.numpy == array.dtype:
            return dtype
    raise UsageError(f"{what} has dtype {array.dtype}. Use one of: {dtypes.NAMES}.")


def convert(array: Array, dtype: DType) -> Array:
    """Floats are rounded and saturate, as in TensorRT.

    >>> convert(np.array([1.6, -300.0]), INT8).tolist()
    [2, -128]
    """
    if array.dtype == dtype.numpy:
        return array
    with np.errstate(all="ignore"):
        if dtype == INT8 and dtype_of(array).is_float:
            array = np.clip(np.rint(array.astype(np.float32)), -128, 127)
        elif dtype == FP8:
            array = np.clip(array.astype(np.float32), -_FP8_LARGEST, _FP8_LARGEST)
        elif array.dtype in (BF16.numpy, FP8.numpy):
            array = array.astype(np.float32)  # ml_dtypes lacks some casts between its types
        return np.asarray(array).astype(dtype.numpy)


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    return isinstance(value, (np.ndarray, np.generic)) or hasattr(value, "__dlpack__")


def to_numpy(value: Any, what: str) -> Array:
    """With the same strides, if it is numpy's or torch's."""
    if is_torch(value):
        return _from_torch(value, what)
    is_cupy = hasattr(value, "__cuda_array_interface__") and hasattr(value, "get")
    array = np.asarray(value.get() if is_cupy else value)
    dtype = dtype_of(array, what)
    if array.dtype != dtype.numpy or any(step % dtype.itemsize for step in array.strides):
        return np.array(array, dtype.numpy, order="C")
    return array


def _from_torch(tensor: Any, what: str) -> Array:
    torch = sys.modules["torch"]
    try:
        dtype = dtypes.parse(tensor.dtype)
    except UsageError:
        raise UsageError(f"{what} is {tensor.dtype}. Use one of: {dtypes.NAMES}.") from None
    if tensor.layout != torch.strided:
        raise UsageError(f"{what} is {tensor.layout}. Give a dense tensor.")
    tensor = tensor.detach().resolve_neg()
    if not tensor.numel():
        return np.empty(tuple(tensor.shape), dtype.numpy)
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    stored = tensor.as_strided((span,), (1,)).cpu().view(torch.uint8).numpy()
    strides = [step * dtype.itemsize for step in tensor.stride()]
    return np.ndarray(tuple(tensor.shape), dtype.numpy, stored, 0, strides)


def copy_for(array: Array, torch_device: str | None) -> Any:
    """A copy of the kind that the user gave: torch's on that device, or else numpy's."""
    copy = np.array(array, order="C")
    if torch_device is None:
        return copy
    torch = sys.modules["torch"]
    dtype = getattr(torch, copy.dtype.name)
    if not copy.size:
        return torch.empty(copy.shape, dtype=dtype, device=torch_device)
    raw = torch.from_numpy(copy.reshape(-1).view(np.uint8))
    return raw.view(dtype).reshape(copy.shape).to(torch_device)


def load(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (EOFError, MemoryError, ValueError) as error:
        raise UsageError(
            f"{path} is not a plain .npy array ({error}). Write it with numpy.save."
        ) from error
    return to_numpy(array, str(path))
