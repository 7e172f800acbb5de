"""The parts of TensorRT's contract that only a GPU shows, on both hosts."""

import subprocess

import numpy as np
import pytest

import plugbench
from commands import SUPPORT

pytestmark = pytest.mark.tensorrt("plugin host")


@pytest.fixture(scope="module")
def library(real_gpu, header_flags, tmp_path_factory):
    library = tmp_path_factory.mktemp("contract") / "libcontract.so"
    command = ["nvcc", "-std=c++17", "-arch=native", "-w", "-shared", "-Xcompiler", "-fPIC"]
    source = SUPPORT / "contract_plugins.cpp"
    subprocess.run([*command, *header_flags, "-x", "cu", source, "-o", library], check=True)
    return library


@pytest.fixture(params=["plugin", "engine"])
def host(request):
    if request.param == "engine":
        request.getfixturevalue("default_engines")
    return request.param


def check(library, kind, inputs, reference=lambda x: np.maximum(x, 0), **options):
    plugin = plugbench.Plugin(library, "V2", fields={"kind": kind})
    skip = ["shrinking", "other-values"]
    return plugbench.check(plugin, [inputs.split()], reference, 0, skip=skip, **options)


@pytest.mark.parametrize(
    ("kind", "shape", "found"),
    [("", "0", "not-capturable"), ("one block", "2000", "unwritten"), ("reports", "0", "error")],
)
def test_a_launch_that_cuda_refused_is_named(library, kind, shape, found):
    first = check(library, kind, f"x:fp32:{shape}").findings[0]
    assert (first.kind, "CUDA refused" in first.message) == (found, True), first
    assert "waits" not in first.message


def test_int8_scales_reach_the_plugin(library, host):
    def verdict(kind):
        return check(library, kind, "x:fp32:2x4x64", only="int8,int8", host=host).status

    assert (verdict("int8"), verdict("int8, one scale")) == ("passed", "faulty")


def test_an_input_that_is_read_on_the_cpu_is_named_and_can_be_in_host_memory(library, host):
    def reference(x, length):
        return np.where(np.arange(x.size) < length[0], x, 0)

    arguments = library, "host length", "x:fp32:40 length:int32:1:1..39", reference
    report = check(*arguments, host_inputs=["length"], host=host)
    assert report.ok or (host == "engine" and "--host plugin" in report.incomplete[0]), report
    if host == "plugin":
        assert "give `--host-input length`" in check(*arguments).findings[0].message


def test_an_allocation_that_waits_cannot_be_captured(library, host):
    (finding,) = check(library, "borrows", "x:fp32:40", "identity", host=host).findings
    assert (finding.kind, "the allocator's" in finding.message) == ("not-capturable", True)


def test_the_allocators_memory_is_guarded(library, host):
    report = check(library, "borrows too little", "x:fp32:4000", "identity", host=host)
    assert report.findings[0].kind == "out-of-bounds", report


def test_shapes_share_an_engine(library, default_engines):
    report = check(library, "", "x:fp32:8/16/24/700", host="engine")
    assert [case.outcome.verdict for case in report.cases] == ["correct"] * 6
    assert check(library, "needs constant", "x:fp32:8/16/24", host="engine").ok
