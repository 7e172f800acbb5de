"""Each ctypes structure has the size and the offsets of the native one that it mirrors."""

import ctypes
import os
import subprocess
import typing

import pytest

from commands import ROOT
from plugbench.core import dtypes
from plugbench.core.job import Lifecycle
from plugbench.device import abi

SOURCES = ("core/ledger.h", "core/watch.h", "kernels/task.cuh", "kernels/gate.cu")
PREAMBLE = (
    "#include <cstddef>\n"
    + "".join(f'#include "{name}"\n' for name in (*SOURCES, "tensorrt/driver_abi.h"))
    + "using namespace plugbench;\nusing namespace plugbench::tensorrt;\n"
)
MIRRORS = {
    name: value
    for name, value in vars(abi).items()
    if isinstance(value, type) and issubclass(value, ctypes.Structure)
}


def claims_about(name, mirror):
    yield f"sizeof({name}) == {ctypes.sizeof(mirror)}"
    for field, _ in mirror._fields_:
        own = getattr(mirror, field)
        yield f"offsetof({name}, {field}) == {own.offset}"
        yield f"sizeof({name}::{field}) == {own.size}"


def complaints(claims, preamble=PREAMBLE, flags=()):
    source = preamble + "".join(f'static_assert({claim}, "{claim}");\n' for claim in claims)
    includes = [f"-I{ROOT}/plugin_src", f"-I{ROOT}/plugin_src/tensorrt/host", *flags]
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-fsyntax-only", *includes, "-xc++", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    return done.stderr if done.returncode else ""


def test_our_structures_and_constants():
    own = {name: mirror for name, mirror in MIRRORS.items() if name != "PluginField"}
    claims = [claim for name, mirror in own.items() for claim in claims_about(name, mirror)]
    claims += [f"int(DType::{dtype.name}) == {n}" for n, dtype in enumerate(dtypes.NATIVE)]
    claims += [f"int(Lifecycle::{s}) == {n}" for n, s in enumerate(typing.get_args(Lifecycle))]
    assert {"Call", "Task", "TensorDesc"} <= set(own)
    assert complaints(claims) == ""


def test_a_mirror_that_differs_is_noticed():
    class Swapped(ctypes.Structure):
        _fields_ = tuple(reversed(abi.GateFlags._fields_))

    assert "offsetof(GateFlags, open) == 4" in complaints(claims_about("GateFlags", Swapped))


@pytest.mark.tensorrt("plugin host")
def test_tensorrts_field_and_its_numbers_for_dtypes(headers, header_flags):
    names = {"fp32": "FLOAT", "fp16": "HALF"}
    claims = [
        f"int(DataType::k{names.get(dtype.name, dtype.name.upper())}) == {dtype.tensorrt}"
        for dtype in dtypes.in_tensorrt(int(headers.partition(".")[0]))
    ]
    claims += claims_about("PluginField", abi.PluginField)
    preamble = '#include <cstddef>\n#include "tensorrt/versions.h"\nusing namespace nvinfer1;\n'
    assert complaints(claims, preamble, header_flags) == ""
