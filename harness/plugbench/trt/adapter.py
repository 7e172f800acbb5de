"""The C++ adapter, which is in the native library if TensorRT's headers were found."""

import ctypes
from collections.abc import Collection

from plugbench import dtypes
from plugbench.dtypes import DType
from plugbench.errors import CannotRun
from plugbench.plan import Plan

NAME = "PlugbenchVariant"
VERSION = "1"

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
    return frozenset(
        d for number, d in enumerate(dtypes.ALL) if native.pb_tensorrt_has_dtype(number)
    )


def require_dtypes(plan: Plan, known: Collection[DType], version: str) -> None:
    for tensor in plan.tensors:
        if tensor.dtype not in known:
            raise CannotRun(f"TensorRT {version} has no {tensor.dtype.name}.")


def take_error(native: ctypes.CDLL) -> str:
    """What the adapter or the driver has complained of since this was last asked."""
    if not headers(native):
        return ""
    return str(native.pb_tensorrt_take_error().decode(errors="replace"))
