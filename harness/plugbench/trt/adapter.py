"""The C++ adapter, which is in the native library if TensorRT's headers were found."""

import ctypes
from collections.abc import Collection, Iterable

from plugbench.core import dtypes
from plugbench.core.dtypes import DType
from plugbench.core.errors import CannotRun
from plugbench.core.plan import Tensor
from plugbench.device.base import Device
from plugbench.trt import release

NAME = "PlugbenchVariant"

HOW_TO_GET = (
    "Set TENSORRT_ROOT to TensorRT's SDK, or to a checkout of github.com/NVIDIA/TensorRT at your "
    "version's release branch, and install plugbench again."
)


def headers(native: ctypes.CDLL) -> str | None:
    """The version of TensorRT that the adapter was built for; None if there is no adapter."""
    if not hasattr(native, "pb_tensorrt_headers"):
        return None
    version = (ctypes.c_int32 * 3)()
    native.pb_tensorrt_headers(version)
    return ".".join(map(str, version))


def require_headers(native: ctypes.CDLL) -> str:
    if version := headers(native):
        return version
    raise CannotRun(f"plugbench was built without TensorRT's headers. {HOW_TO_GET}")


def dtypes_of(native: ctypes.CDLL) -> frozenset[DType]:
    """Those that the adapter takes."""
    major = int(require_headers(native).partition(".")[0])
    return dtypes.in_tensorrt(major).intersection(dtypes.NATIVE)


def require_dtypes(tensors: Iterable[Tensor], known: Collection[DType], version: str) -> None:
    for tensor in tensors:
        if tensor.dtype not in known:
            raise CannotRun(f"TensorRT {version} has no {tensor.dtype.name}.")


def require_card(tensors: Iterable[Tensor], device: Device) -> None:
    for dtype in release.lacking_on(device) & {tensor.dtype for tensor in tensors}:
        raise CannotRun(
            f"TensorRT builds no engine with {dtype.name} for a GPU of this generation."
        )
