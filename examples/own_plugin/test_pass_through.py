"""Tests as a plugin's author would write them: `pytest examples/own_plugin`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plugbench

HERE = Path(__file__).parent
EXAMPLES = [("hidden:fp16:1xTx64",)]


def has_gpu():
    command = [sys.executable, "-m", "plugbench", "doctor", "--json"]
    parts = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    return any(part["name"] == "GPU 0" and part["found"] for part in parts)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Your own build makes this. With no GPU, it is built here over a stand-in for CUDA."""
    headers = Path(os.environ.get("TENSORRT_ROOT", "/usr/local/tensorrt"), "include")
    if not (headers / "NvInferRuntime.h").exists():
        pytest.skip("needs TensorRT's headers, in TENSORRT_ROOT")
    compiler = ["nvcc", "-Xcompiler", "-fPIC"]
    if not has_gpu():
        sources = HERE.parents[1] / "plugin_src"
        compiler = ["c++", "-fPIC", f"-I{sources}", f"-I{sources}/tensorrt/host"]
    built = tmp_path_factory.mktemp("build") / "libpass_through.so"
    flags = ["-std=c++17", "-shared", "-isystem", headers]
    subprocess.run([*compiler, *flags, HERE / "pass_through.cpp", "-o", built], check=True)
    return built


def test_the_fix_passes(library):
    plugin = plugbench.Plugin(library, "PassThrough", version=2)
    plugbench.check(plugin, EXAMPLES, "identity").assert_ok()


def test_the_bug_is_found_in_a_type_that_the_model_does_not_use(library):
    plugin = plugbench.Plugin(library, "PassThrough", version=1)
    (failure,) = plugbench.check(plugin, EXAMPLES, "identity").failures
    assert (failure.finding.kind, failure.finding.cause) == ("unwritten", "formats")
    assert {case.types for case in failure.cases} == {"fp32 -> fp32"}


def test_a_numpy_prototype_needs_neither_a_gpu_nor_tensorrt():
    def pass_through(inputs, outputs, stream):
        np.copyto(outputs[0], inputs[0])

    plugbench.check(pass_through, EXAMPLES, lambda hidden: hidden, device="cpu").assert_ok()
