"""The native library's C ABI. Each structure mirrors the one of the same name in plugin_src."""

import ctypes as c
import functools
from pathlib import Path
from typing import Literal

import plugbench
from plugbench.errors import UsageError

MAX_RANK = 8

ALLOCATE = c.CFUNCTYPE(c.c_void_p, c.c_size_t)
RELEASE = c.CFUNCTYPE(None, c.c_void_p)


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("dtype", c.c_int32),
        ("format", c.c_int32),
        ("rank", c.c_int32),
        ("dims", c.c_int64 * MAX_RANK),
        ("strides", c.c_int64 * MAX_RANK),
    )


class Allocator(c.Structure):
    _fields_ = (("allocate", ALLOCATE), ("release", RELEASE))


class Call(c.Structure):
    _fields_ = (
        ("inputs", c.POINTER(Tensor)),
        ("outputs", c.POINTER(Tensor)),
        ("input_count", c.c_int32),
        ("output_count", c.c_int32),
        ("workspace", c.c_void_p),
        ("stream", c.c_void_p),
        ("allocator", c.POINTER(Allocator)),
    )


class Layout(c.Structure):
    _fields_ = (("offset", c.c_uint64), ("strides", c.c_uint64 * 4))


class Content(c.Structure):
    _fields_ = (("kind", c.c_int32), ("value", c.c_uint64), ("planted", c.c_uint64 * 2))


class Tolerance(c.Structure):
    _fields_ = (
        ("exponent_bits", c.c_int32),
        ("has_infinity", c.c_int32),
        ("relative", c.c_float),
        ("absolute", c.c_float),
    )


class Job(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("earlier", c.c_void_p),
        ("run_bytes", c.c_uint64),
        ("outer_rank", c.c_int32),
        ("counts", c.c_uint64 * 4),
        ("target", Layout),
        ("source", Layout),
        ("content", Content),
        ("mask", c.c_uint8),
        ("earlier_mask", c.c_uint8),
        ("element_bytes", c.c_int32),
        ("tolerance", Tolerance),
    )


class GateFlags(c.Structure):
    _fields_ = (("open", c.c_int32), ("timed_out", c.c_int32))


_FUNCTIONS: dict[str, tuple[type | None, list[type]]] = {
    "pb_source_digest": (c.c_char_p, []),
    "pb_commit": (c.c_char_p, []),
    "pb_cuda_version": (c.c_int, []),
    "pb_status_name": (c.c_char_p, [c.c_int]),
    "pb_take_last_status": (c.c_int, []),
    "pb_create": (c.c_void_p, [c.c_char_p]),
    "pb_destroy": (None, [c.c_void_p]),
    "pb_refusal": (c.c_char_p, [c.c_void_p, c.POINTER(Call)]),
    "pb_workspace_bytes": (c.c_size_t, [c.c_void_p, c.POINTER(Call)]),
    "pb_is_capturable": (c.c_bool, [c.c_void_p]),
    "pb_enqueue": (c.c_int, [c.c_void_p, c.POINTER(Call)]),
    "pb_fill": (c.c_int, [c.POINTER(Job), c.c_size_t, c.c_void_p]),
    "pb_scan": (c.c_int, [c.POINTER(Job), c.c_size_t, c.c_void_p, c.c_void_p]),
    "pb_gate": (c.c_int, [c.c_void_p, c.c_uint64, c.c_void_p]),
}

Build = Literal["cpu", "cuda"]


def library_path(build: Build) -> Path | None:
    # An editable install keeps the libraries in a second folder of the package.
    paths = (Path(folder, "lib", f"libplugbench_{build}.so") for folder in plugbench.__path__)
    return next((path for path in paths if path.exists()), None)


@functools.cache
def library(build: Build) -> c.CDLL:
    path = library_path(build)
    if path:
        return load(path)
    if build == "cuda":
        raise UsageError(
            "plugbench was built without a working nvcc, so it runs on cpu only. Install the CUDA "
            "toolkit (12 or 13), put its nvcc on PATH and install plugbench again."
        )
    raise UsageError("plugbench's native library is not built. Run `pip install .` in a checkout.")


def load(path: Path) -> c.CDLL:
    try:
        native = c.CDLL(str(path))
    except OSError as error:
        raise UsageError(f"Cannot load {path}: {error}. Install plugbench again.") from error
    for name, (result, arguments) in _FUNCTIONS.items():
        if name != "pb_gate" or native.pb_cuda_version():
            function = getattr(native, name)
            function.restype, function.argtypes = result, arguments
    return native
