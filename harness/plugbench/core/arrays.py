"""Between a user's numpy or torch arrays and the harness's own."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plugbench.core import blocks, dtypes, formats
from plugbench.core.dtypes import BF16, E5M2, FP8, INT8, UINT8, DType
from plugbench.core.errors import UsageError
from plugbench.core.plan import Array, Tensor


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
    own = dtype_of(array)
    saturates = (dtype in (INT8, FP8) or dtype.is_coded) and (
        own.has_fractions or dtype.has_fractions
    )

    def castable(part: Array) -> Array:
        if saturates:
            within = np.clip(part.astype(np.float32), *dtype.limits)
            return np.asarray(within if dtype.has_fractions else np.rint(within))
        # ml_dtypes lacks some casts between its own types.
        is_narrow = own.is_coded or own in (BF16, FP8, E5M2)
        return part.astype(np.float32 if own.has_fractions else np.int8) if is_narrow else part

    return blocks.mapped(castable, array, dtype.numpy)


def stored_as(array: Array, dtype: DType, scale: float | None) -> Array:
    """
    >>> real_values(stored_as(np.array([0.26, 99.0]), INT8, 0.25), 0.25).tolist()
    [0.25, 31.75]
    """
    return convert(np.asarray(array.astype(np.float64) / scale) if scale else array, dtype)


def real_values(stored: Array, scale: float | None) -> Array:
    return np.asarray(stored.astype(np.float32) * np.float32(scale)) if scale else stored


def read_as(array: Array, dtype: DType) -> Array:
    """What a callable's bytes stand for, if that is a coded type. Other arrays stay as they are.

    >>> read_as(np.array([[0xE1]], np.uint8), dtypes.INT4).tolist()
    [[1, -2]]
    """
    if not (dtype.is_coded and dtype_of(array) in (UINT8, INT8)):
        return array
    if not dtype.is_packed:
        return array.view(dtype.numpy)
    *outer, last = array.shape or (1,)
    return formats.unpack_nibbles(array, (*outer, dtype.elements_in(last)), dtype.numpy)


def each_read_as(results: Sequence[Array], types: Sequence[DType]) -> list[Array]:
    return [*map(read_as, results, types), *results[len(types) :]]


def each_read_like(results: Sequence[Array], expected: Sequence[Array]) -> list[Array]:
    """In the reference's types, where those are coded. One that has its shape is not packed."""
    pairs = ((dtype_of(y), x.shape == y.shape) for x, y in zip(results, expected, strict=False))
    return each_read_as(results, [UINT8 if t.is_packed and fits else t for t, fits in pairs])


def in_whole_bytes(result: Any, tensor: Tensor) -> Any:
    """What a callable returned for an output, as `Tensor.in_whole_bytes` has it. No copy is made
    of a torch tensor."""
    if not tensor.dtype.is_coded or getattr(result, "itemsize", None) != 1:
        return result
    if is_torch(result):
        return result.view(getattr(sys.modules["torch"], tensor.dtype.storage.name))
    if tensor.dtype.is_packed and (result.dtype, result.shape) == (
        tensor.dtype.numpy,
        tensor.shape,
    ):
        return tensor.stored(result).reshape(tensor.in_whole_bytes().shape)
    return result.view(tensor.dtype.storage)


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def have_same_bits(one: Sequence[Array], other: Sequence[Array]) -> bool:
    pairs = [(bits(a), bits(b)) for a, b in zip(one, other, strict=True)]
    starts = (np.array_equal(a.flat[:256], b.flat[:256]) for a, b in pairs)  # a quick no
    return all(starts) and all(np.array_equal(a, b) for a, b in pairs)


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    return isinstance(value, (np.ndarray, np.generic)) or hasattr(value, "__dlpack__")


def flattened(returned: object) -> list[Any] | None:
    """What a function returned, as a list of arrays and numbers; None if it is anything else."""
    if is_array(returned) or isinstance(returned, (int, float)):
        return [returned]
    parts = list(returned.values()) if isinstance(returned, Mapping) else returned
    if not isinstance(parts, (list, tuple)):
        return None
    each = [flattened(part) for part in parts if part is not None]
    return [one for own in each for one in own or ()] if each and all(each) else None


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


def offset_bytes(value: Any) -> int:
    """Of a view's lowest address, from its owner's start rounded down to 16; modulo 256.

    >>> offset_bytes(np.zeros(100, np.float32)[1:]), offset_bytes(np.zeros(100, np.int8)[:4:-1])
    (4, 5)
    """
    if is_torch(value):
        address, start = value.data_ptr(), value.untyped_storage().data_ptr()
    elif hasattr(value, "__cuda_array_interface__"):
        address, start = value.__cuda_array_interface__["data"][0], 0
    else:
        view = owner = np.asarray(value)
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        backwards = (
            min((n - 1) * step, 0) for n, step in zip(view.shape, view.strides, strict=True)
        )
        address, start = view.ctypes.data + sum(backwards), owner.ctypes.data
    return int(address - start + start % 16) % 256


def _from_torch(tensor: Any, what: str) -> Array:
    torch = sys.modules["torch"]
    try:
        dtype = dtypes.parse(tensor.dtype)
    except UsageError:
        raise UsageError(f"{what} is {tensor.dtype}. Use one of: {dtypes.NAMES}.") from None
    if tensor.layout != torch.strided:
        raise UsageError(f"{what} is {tensor.layout}. Give a dense tensor.")
    tensor = tensor.detach().resolve_neg()
    if dtype == dtypes.FP4:  # each of torch's elements is a pair
        return read_as(_from_torch(tensor.view(torch.uint8), what), dtype)
    if not tensor.numel():
        return np.empty(tuple(tensor.shape), dtype.numpy)
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    stored = tensor.as_strided((span,), (1,)).cpu().view(torch.uint8).numpy()
    strides = [step * dtype.itemsize for step in tensor.stride()]
    return np.ndarray(tuple(tensor.shape), dtype.numpy, stored, 0, strides)


def copy_for(array: Array, torch_device: str | None, dtype: DType | None = None) -> Any:
    """A row-major copy, perhaps in another dtype: torch's on that device, or else numpy's.

    It can be computed with, so a coded type is unpacked.
    """
    dtype = dtype or dtype_of(array)
    dtype = dtype.unpacked or dtype
    if torch_device is None:
        converted = convert(array, dtype)
        return blocks.mapped(np.asarray, array, array.dtype) if converted is array else converted
    torch = sys.modules["torch"]
    array = convert(array, dtype) if dtype_of(array).is_coded else array
    own, wanted = (getattr(torch, one.name) for one in (array.dtype, dtype.numpy))
    if not array.size:
        return torch.empty(array.shape, dtype=wanted, device=torch_device)
    flat = np.require(array.reshape(-1), requirements=["C", "W"])
    shared = torch.from_numpy(flat.view(np.uint8)).view(own).reshape(array.shape)
    return shared.to(torch_device).to(wanted, copy=torch_device == "cpu")
