"""Against TensorRT's own ONNX parser, and in its engines."""

import os
import subprocess
import sys

import numpy as np
from onnx import numpy_helper

from commands import SUPPORT, plugbench
from onnx_models import node, save

PARSE = """
import ctypes, sys, tensorrt as trt
from plugbench.trt import bindings
ctypes.CDLL(bindings.library_behind(trt)._name, ctypes.RTLD_GLOBAL)
ctypes.CDLL(sys.argv[1])
logger = trt.Logger()
builder = trt.Builder(logger)
network = builder.create_network(1)
assert trt.OnnxParser(network, logger).parse_from_file(sys.argv[2])
"""


def test_a_creator_gets_the_fields_that_the_parser_gives_it(
    default_engines, header_flags, tmp_path
):
    library = tmp_path / "libecho.so"
    build = ["nvcc", "-std=c++17", "-shared", "-Xcompiler", "-fPIC", *header_flags]
    subprocess.run([*build, SUPPORT / "field_echo.cpp", "-o", library], check=True)
    values = [0.1, 3, 2**32 + 3, [1, -2], [0.5, 2.0], "12", ["a", "bc"]]
    values += [numpy_helper.from_array(np.array([[1, 2]], kind)) for kind in "efdbB"]
    attributes = {**dict(zip("abcdefghijkl", values, strict=True)), "undeclared": 1}
    own = node("PassThrough", "x", "y", plugin_version="2", **attributes)
    model = save(tmp_path / "model.onnx", [own], {"x": [2, 8]})
    theirs, ours = ({"FIELD_ECHO": str(tmp_path / name)} for name in ("theirs", "ours"))
    subprocess.run(
        [sys.executable, "-c", PARSE, library, model], env=os.environ | theirs, check=True
    )
    options = ("--library", library, "--reference", "identity", "--host", "engine")
    done = plugbench("check", model, *options, "--skip", "sanitizer", gpus=True, env=ours)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = (tmp_path / "theirs").read_text().splitlines()
    assert len(lines) == len(values)
    assert (tmp_path / "ours").read_text().splitlines() == lines
