"""TensorRT's tensor formats: their names, and where each puts an element."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

NAMES = (
    *("linear", "chw2", "hwc8", "chw4", "chw16", "chw32", "dhwc8", "cdhw32", "hwc"),
    *("dla_linear", "dla_hwc4", "hwc16", "dhwc"),
)
"""By TensorRT's number."""

LINEAR = 0
CHW2 = 1

# The channels' axis counted from the end, the elements in a vector, and whether channels come last.
_VECTORS = {
    "chw2": (3, 2, False),
    "chw4": (3, 4, False),
    "chw16": (3, 16, False),
    "chw32": (3, 32, False),
    "cdhw32": (4, 32, False),
    "hwc": (3, 1, True),
    "hwc8": (3, 8, True),
    "hwc16": (3, 16, True),
    "dhwc": (4, 1, True),
    "dhwc8": (4, 8, True),
}


class Storage(NamedTuple):
    """Every format but linear is a row-major [outer, groups, inner, lanes]."""

    outer: int
    groups: int
    inner: int
    lanes: int
    channels: int


def storage_of(format_: int, shape: tuple[int, ...]) -> Storage:
    axis, width, channels_last = _VECTORS[NAMES[format_]]
    dims = (1,) * axis + shape
    outer, channels, inner = math.prod(dims[:-axis]), dims[-axis], math.prod(dims[1 - axis :])
    vectors = -(-channels // width)
    groups, lanes = (1, vectors * width) if channels_last else (vectors, width)
    return Storage(outer, groups, inner, lanes, channels)


def label(dtype: str, format_: str) -> str:
    """
    >>> label("fp16", "linear"), label("fp16", "chw2")
    ('fp16', 'fp16 chw2')
    """
    return dtype if format_ == NAMES[LINEAR] else f"{dtype} {format_}"


def stored_elements(format_: int, shape: tuple[int, ...]) -> int:
    """Padding included.

    >>> stored_elements(CHW2, (3, 5, 7))
    140
    """
    return math.prod(shape if format_ == LINEAR else storage_of(format_, shape)[:4])


def least_rank(name: str) -> int:
    return _VECTORS[name][0] if name in _VECTORS else 0


def strides(format_: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """As TensorRT counts them: in vectors, for a format that has those.

    >>> [strides(NAMES.index(name), (2, 3, 4, 5)) for name in ("linear", "hwc", "chw2")]
    [(60, 20, 5, 1), (60, 1, 15, 3), (40, 20, 5, 1)]
    """
    sizes, order = list(shape), list(range(len(shape)))
    if format_ != LINEAR:
        axis, width, channels_last = _VECTORS[NAMES[format_]]
        sizes[-axis] = -(-sizes[-axis] // width)
        order += [order.pop(-axis)] if channels_last else []
    return tuple(
        math.prod(sizes[later] for later in order[order.index(axis) + 1 :])
        for axis in range(len(shape))
    )


def offsets(format_: int, shape: tuple[int, ...], flat: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where elements are stored, from their row-major positions. Both count elements."""
    if format_ == LINEAR:
        return flat
    storage = storage_of(format_, shape)
    outer, channel, inner = np.unravel_index(flat, (storage.outer, storage.channels, storage.inner))
    group, lane = np.divmod(channel, storage.lanes)
    return np.asarray(np.ravel_multi_index((outer, group, inner, lane), storage[:4]), np.int64)


def index_at(format_: int, shape: tuple[int, ...], offset: int) -> list[int]:
    """The index of the element at this offset; in padding, of the last one in that vector."""
    storage = storage_of(format_, shape)
    outer, group, inner, lane = np.unravel_index(offset, storage[:4])
    channel = min(int(group * storage.lanes + lane), storage.channels - 1)
    flat = (outer * storage.channels + channel) * storage.inner + inner
    return [int(position) for position in np.unravel_index(flat, shape)]


def pack(format_: int, array: NDArray[Any]) -> NDArray[Any]:
    """The flat storage of an array, with zeros as padding.

    >>> pack(CHW2, np.arange(1, 7).reshape(3, 1, 2)).tolist()
    [1, 3, 2, 4, 5, 0, 6, 0]
    """
    if format_ == LINEAR:
        return array.ravel()
    outer, groups, inner, lanes, channels = storage_of(format_, array.shape)
    padded = np.zeros((outer, groups * lanes, inner), array.dtype)
    padded[:, :channels] = array.reshape(outer, channels, inner)
    return padded.reshape(outer, groups, lanes, inner).swapaxes(2, 3).ravel()


def pack_nibbles(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Flat, two elements to a byte, with the first in the low half. An odd count is padded.

    >>> pack_nibbles(np.array([1, -2, 3], np.int8)).tobytes().hex()
    'e103'
    """
    codes = array.ravel().view(np.uint8)
    packed = np.asarray(codes[::2] & 15, np.uint8)
    packed[: codes.size // 2] |= codes[1::2] << 4
    return packed


def unpack_nibbles(stored: NDArray[Any], shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    packed = stored.ravel().view(np.uint8)
    codes = np.stack((packed & 15, packed >> 4), axis=1).ravel()
    return np.asarray(codes[: math.prod(shape)].view(dtype).reshape(shape))


def unpack(format_: int, shape: tuple[int, ...], stored: NDArray[Any]) -> NDArray[Any]:
    if format_ == LINEAR:
        return stored.reshape(shape)
    outer, groups, inner, lanes, channels = storage_of(format_, shape)
    padded = stored.reshape(outer, groups, inner, lanes).swapaxes(2, 3)
    return padded.reshape(outer, groups * lanes, inner)[:, :channels].reshape(shape)
