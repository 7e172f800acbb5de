"""Builds plugins.cu, and saves a network with and without its plugins."""

import subprocess
from pathlib import Path
from typing import Any

from faulty.catalogue import header_flags
from whole.networks import Net, Network


def build(path: Path, spin_ns: int = 0) -> Path:
    """It needs nvcc, and the headers of the installed TensorRT in TENSORRT_ROOT."""
    flags = ["-arch=native", "-std=c++17", "-O2", "-shared", "-Xcompiler", "-fPIC", "-w"]
    flags += ["-DREGISTERS", f"-DSPIN_NS={spin_ns}", *header_flags()]
    subprocess.run(["nvcc", *flags, Path(__file__).with_name("plugins.cu"), "-o", path], check=True)
    return path


def models(network: Network, op_type: str, folder: Path, **fields: Any) -> tuple[Path, Path]:
    """The original, and the model with that plugin."""
    original = Net(()).save(network, folder / "original.onnx")
    return original, Net([op_type], **fields).save(network, folder / "with_plugin.onnx")
