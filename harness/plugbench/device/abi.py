"""The native library's C ABI. Each structure mirrors the one of the same name in plugin_src."""

import ctypes as c
import functools
from pathlib import Path
from typing import Literal

import plugbench
from plugbench.core.errors import UsageError

MAX_RANK = 8
MAX_TENSORS = 32
LEDGER_CAPACITY = 64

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
        ("offset", c.c_int64),
    )


class Allocator(c.Structure):
    _fields_ = (("allocate", ALLOCATE), ("release", RELEASE), ("reserve", ALLOCATE))


class Call(c.Structure):
    _fields_ = (
        ("inputs", c.POINTER(Tensor)),
        ("outputs", c.POINTER(Tensor)),
        ("input_count", c.c_int32),
        ("output_count", c.c_int32),
        ("workspace", c.c_void_p),
        ("stream", c.c_void_p),
        ("allocator", c.POINTER(Allocator)),
        ("device", c.c_int32),
        ("peer", c.c_int32),
    )


class Extent(c.Structure):
    _fields_ = (("input", c.c_int32), ("axis", c.c_int32), ("plus", c.c_int64))


class Shape(c.Structure):
    _fields_ = (("rank", c.c_int32), ("dims", Extent * MAX_RANK))


class LedgerEntry(c.Structure):
    _fields_ = (
        ("to", c.c_uint64),
        ("bytes", c.c_int64),  # signed, to show a negative count as it was meant
        ("stream", c.c_uint64),
        ("status", c.c_int32),
    )


class Ledger(c.Structure):
    _fields_ = (
        ("requests", LedgerEntry * LEDGER_CAPACITY),
        ("count", c.c_int32),
        ("is_dry", c.c_bool),
    )


BEFORE = c.CFUNCTYPE(None, c.POINTER(Call))


class Watch(c.Structure):
    _fields_ = (
        ("allocator", c.POINTER(Allocator)),
        ("before", BEFORE),
        ("tensors", Tensor * MAX_TENSORS),
        ("tensor_count", c.c_int32),
        ("status", c.c_int32),
        ("refusal", c.c_char_p),
        ("complaint", c.c_char_p),
    )


class Layout(c.Structure):
    _fields_ = (("offset", c.c_uint64), ("strides", c.c_uint64 * 4))


class Content(c.Structure):
    _fields_ = (
        ("kind", c.c_int32),
        ("value", c.c_uint64),
        ("planted", c.c_uint64 * 2),
        ("cleared", c.c_uint64),
        ("set", c.c_uint64),
    )


class Tolerance(c.Structure):
    _fields_ = (
        ("exponent_bits", c.c_int32),
        ("has_infinity", c.c_int32),
        ("relative", c.c_float),
        ("absolute", c.c_float),
    )


class Task(c.Structure):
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
        ("residue", c.c_uint8),
        ("earlier_residue", c.c_uint8),
    )


class GateFlags(c.Structure):
    _fields_ = (("open", c.c_int32), ("timed_out", c.c_int32))


_Signatures = dict[str, tuple[type | None, list[type]]]

_FUNCTIONS: _Signatures = {
    "pb_source_digest": (c.c_char_p, []),
    "pb_commit": (c.c_char_p, []),
    "pb_cuda_version": (c.c_int, []),
    "pb_heap_bytes": (c.c_size_t, []),
    "pb_has_ranges": (c.c_bool, []),
    "pb_push_range": (None, [c.c_int, c.c_char_p, c.c_int64, c.c_uint32]),
    "pb_pop_range": (None, [c.c_int]),
    "pb_mark": (None, [c.c_char_p, c.c_int64, c.c_uint32]),
    "pb_read_activity_with": (None, [c.c_void_p]),
    "pb_take_activity": (c.POINTER(c.c_uint64), [c.POINTER(c.c_size_t)]),
    "pb_status_name": (c.c_char_p, [c.c_int]),
    "pb_take_last_status": (c.c_int, []),
    "pb_create": (c.c_void_p, [c.c_char_p]),
    "pb_destroy": (None, [c.c_void_p]),
    "pb_refusal": (c.c_char_p, [c.c_void_p, c.POINTER(Call)]),
    "pb_workspace_bytes": (c.c_size_t, [c.c_void_p, c.POINTER(Call)]),
    "pb_is_capturable": (c.c_bool, [c.c_void_p]),
    "pb_enqueue": (c.c_int, [c.c_void_p, c.POINTER(Call)]),
    "pb_fill": (c.c_int, [c.POINTER(Task), c.c_size_t, c.c_void_p]),
    "pb_scan": (c.c_int, [c.POINTER(Task), c.c_size_t, c.c_void_p, c.c_void_p]),
    "pb_complaint": (c.c_char_p, [c.c_void_p]),
    "pb_set_device": (c.c_int, [c.c_int]),
    "pb_current_device": (c.c_int, []),
    "pb_set_building": (None, [c.c_bool]),
    "pb_make_plugin": (None, [c.c_void_p]),
    "pb_set_ledger": (None, [c.POINTER(Ledger)]),
    "pb_set_watch": (None, [c.POINTER(Watch)]),
    "pb_set_index_type": (None, [c.c_void_p, c.c_int32]),
    "pb_output_count": (c.c_int32, [c.c_void_p]),
    "pb_output_type": (c.c_int32, [c.c_void_p, c.c_int32, c.POINTER(c.c_int32)]),
    "pb_output_shape": (None, [c.c_void_p, c.c_int32, c.POINTER(c.c_int32), c.POINTER(Shape)]),
    "pb_accepts": (c.c_bool, [c.c_void_p, c.c_int32, c.POINTER(Tensor), c.c_int32]),
    "pb_enqueue_as_plugin": (c.c_int, [c.c_void_p, c.POINTER(Call)]),
    "pb_provided_type": (c.c_void_p, []),
    "pb_take_complaints": (c.c_char_p, []),
}

# In one of the two builds, or in a build with TensorRT's headers.
_OPTIONAL_FUNCTIONS: _Signatures = {
    "pb_begin_host_graph": (None, []),
    "pb_end_host_graph": (c.c_void_p, []),
    "pb_replay_host_graph": (None, [c.c_void_p]),
    "pb_destroy_host_graph": (None, [c.c_void_p]),
    "pb_gate": (c.c_int, [c.c_void_p, c.c_uint64, c.c_void_p]),
    "pb_fill_late": (c.c_int, [c.POINTER(Task), c.c_size_t, c.c_void_p]),
    "pb_fill_shared": (c.c_int, [c.c_uint8, c.c_void_p]),
    "pb_longest_pause": (c.c_int, [c.c_uint64, c.c_void_p, c.c_void_p]),
    "pb_tensorrt_headers": (None, [c.POINTER(c.c_int32)]),
    "pb_tensorrt_creator": (c.c_void_p, []),
    "pb_tensorrt_fits": (c.c_bool, [c.c_int32]),
    "pb_tensorrt_register": (c.c_bool, [c.c_void_p]),
}

Build = Literal["cpu", "cuda"]


def library_path(build: Build | Literal["hide_environ"]) -> Path | None:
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
    for name, (result, arguments) in {**_FUNCTIONS, **_OPTIONAL_FUNCTIONS}.items():
        if hasattr(native, name):
            function = getattr(native, name)
            function.restype, function.argtypes = result, arguments
        elif name in _FUNCTIONS:
            raise UsageError(f"{path} is from older sources. Install plugbench again.")
    return native
