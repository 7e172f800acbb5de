"""What a large model that is not run costs `check`, beside a model of one of its nodes.

Their weights are zeros in a sparse file.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from common import MIB, Figure, at_most
from faulty import catalogue
from plugbench.device.discovery import DeviceInfo
from whole_run import timed

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "examples/own_plugin/pass_through.cpp"
NODES, WIDTH = 100, 4096
ROWS = 5 * 2048
"""Each layer's matrix has 80 MiB in fp16."""


def _write(path: Path, layers: int) -> None:
    """A layer is a plugin node that has a vector of weights, and two products with a matrix."""
    nodes, weights, offset = [], [], 0
    for n in range(layers):
        for name, shape in ((f"scale{n}", [WIDTH]), (f"matrix{n}", [WIDTH, ROWS])):
            tensor = TensorProto(name=name, data_type=TensorProto.FLOAT16, dims=shape)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": f"{path.stem}.data", "offset": offset}.items():
                tensor.external_data.add(key=key, value=str(value))
            weights.append(tensor)
            offset += 2 * WIDTH * (ROWS if shape[1:] else 1)
        nodes += [
            helper.make_node("PassThrough", [f"x{n}", f"scale{n}"], [f"a{n}"], plugin_version="2"),
            helper.make_node("MatMul", [f"a{n}", f"matrix{n}"], [f"b{n}"]),
            helper.make_node("Transpose", [f"matrix{n}"], [f"turned{n}"]),
            helper.make_node("MatMul", [f"b{n}", f"turned{n}"], [f"x{n + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT16, ["batch", "tokens", WIDTH])
        for name in ("x0", f"x{layers}")
    )
    onnx.save(helper.make_model(helper.make_graph(nodes, "layers", [first], [last], weights)), path)
    path.with_suffix(".data").touch()
    os.truncate(path.with_suffix(".data"), offset)  # zeros, which take no room on the disk


def measure(info: DeviceInfo) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        library, costs = Path(name, "libpass_through.so"), []
        on_host = ["c++", f"-I{ROOT}/harness/plugbench/tutorial/no_gpu"]
        build = [*(["nvcc", "-Xcompiler"] if info.is_gpu else on_host), "-fPIC", "-std=c++17"]
        subprocess.run(
            [*build, *catalogue.header_flags(), "-shared", SOURCE, "-o", library], check=True
        )
        for layers in (1, 1, NODES):  # the first warms the caches
            _write(model := Path(name, f"{layers}.onnx"), layers)
            options = ("--library", str(library), "--optShapes", "x0:1x128x4096")
            unrun = ("--reference", "identity", "--skip", "activations")
            costs.append(timed(info.uuid, "plugbench", "check", str(model), *options, *unrun))
        size = model.with_suffix(".data").stat().st_size
    _, (one_seconds, one_bytes), (seconds, peak) = costs
    what = f"{NODES} like nodes and {size / 1e9:.1f} GB, over one node"
    yield at_most(
        10, f"time: {what}", seconds / one_seconds, "×", f"{seconds:.1f} s, {one_seconds:.1f} s"
    )
    yield at_most(
        1.25, f"memory: {what}", peak / one_bytes, "×", f"{peak // MIB} MiB, {one_bytes // MIB} MiB"
    )
