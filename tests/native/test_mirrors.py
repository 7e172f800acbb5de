"""Each ctypes structure has the size and the offsets of the native one that it mirrors."""

import ctypes
import os
import subprocess

from commands import ROOT
from plugbench.core import dtypes
from plugbench.device import abi

SOURCES = ("core/ledger.h", "core/watch.h", "kernels/task.cuh", "kernels/gate.cu")
PREAMBLE = (
    "#include <cstddef>\n"
    + "".join(f'#include "{name}"\n' for name in SOURCES)
    + "using namespace plugbench;\n"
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


def complaints(claims):
    source = PREAMBLE + "".join(f'static_assert({claim}, "{claim}");\n' for claim in claims)
    includes = [f"-I{ROOT}/plugin_src"]
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-fsyntax-only", *includes, "-xc++", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    return done.stderr if done.returncode else ""


def test_our_structures_and_constants():
    claims = [claim for name, mirror in MIRRORS.items() for claim in claims_about(name, mirror)]
    claims += [f"int(DType::{dtype.name}) == {n}" for n, dtype in enumerate(dtypes.NATIVE)]
    assert {"Call", "Task"} <= set(MIRRORS)
    assert complaints(claims) == ""


def test_a_mirror_that_differs_is_noticed():
    class Swapped(ctypes.Structure):
        _fields_ = tuple(reversed(abi.GateFlags._fields_))

    assert "offsetof(GateFlags, open) == 4" in complaints(claims_about("GateFlags", Swapped))
