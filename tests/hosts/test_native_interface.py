"""A new variant, built from source, with a workspace and the harness's allocator."""

import os
import subprocess

import pytest

from commands import ROOT, SUPPORT
from plugbench.core.errors import UsageError
from plugbench.core.ops import Variant
from plugbench.device import abi
from plugbench.device.cpu import Cpu
from scripted import copy_plan, run_op


@pytest.fixture(scope="module")
def probes(tmp_path_factory):
    folder, native = tmp_path_factory.mktemp("probes"), ROOT / "plugin_src"
    info = '#define PLUGBENCH_SOURCE_DIGEST ""\n#define PLUGBENCH_COMMIT ""\n'
    (folder / "build_info.h").write_text(info)
    sources = [*native.glob("core/*.cpp"), *native.glob("kernels/*.cu"), SUPPORT / "probes.cpp"]
    flags = ["-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", f"-I{native}", f"-I{folder}"]
    compiler = os.environ.get("CXX", "c++")
    subprocess.run([compiler, *flags, "-xc++", *sources, "-o", folder / "probes.so"], check=True)
    return Cpu(abi.load(folder / "probes.so"))


@pytest.fixture
def run(probes):
    return lambda name: run_op(probes, Variant(f"test/{name}"), copy_plan())


def test_a_variant_may_use_its_workspace_and_the_allocator(run):
    assert run("staged").verdict == "correct"


def test_allocated_memory_is_guarded(run):
    (finding,) = run("undersized").findings
    assert (finding.kind, finding.tensor) == ("out-of-bounds", "allocation 1")
    assert finding.bytes_affected == 3


def test_an_allocation_that_fails_reaches_the_variant_as_null(run):
    (finding,) = run("greedy").findings
    assert "cudaErrorMemoryAllocation" in finding.message


def test_a_variant_that_is_not_built_in_is_an_error_and_no_verdict(run):
    with pytest.raises(UsageError, match="no variant 'test/absent'"):
        run("absent")
