"""What a generator or a task adds to a check, beside the same check with its inputs typed out."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from common import Figure, at_most
from plugbench.device.discovery import DeviceInfo

_TURNS = 3
_OPS = """
import torch

def run(x, w):
    return torch.tanh(x * w)

def weights(rng):
    return {"w": rng.uniform(-1, 1, 512)}

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.tanh(x)

def get_inputs():
    return [torch.rand(256, 512)]
"""
_ROWS = {"shape": ["B", "H"], "dtype": "float16"}
_DEFINITION = {
    "axes": {"B": {"type": "var"}, "H": {"type": "const", "value": 512}},
    "inputs": {"x": _ROWS, "w": {"shape": ["H"], "dtype": "float16"}},
    "outputs": {"y": _ROWS},
    "reference": _OPS,
}
_TYPED = "ops.py:run --reference ops.py:run --input x:fp16:Bx512 --input w:fp16:512"
_PAIRS = {
    "a generator": (f"{_TYPED}:-1..1", f"{_TYPED} --generator ops.py:weights"),
    "a definition": (_TYPED, "ops.py:run --task definition.json"),
    "a KernelBench problem": (
        "ops.py:Model --reference ops.py:Model --input x:fp32:256x512:0..1",
        "ops.py:Model --task problem.py",
    ),
}


def _seconds(words: str, device: str, folder: str) -> float:
    began = time.perf_counter()
    command = [sys.executable, "-m", "plugbench", "check", *words.split(), "--device", device]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def measure(info: DeviceInfo) -> Iterator[Figure]:
    device = str(info.ordinal) if info.is_gpu else "cpu"
    with tempfile.TemporaryDirectory() as folder:
        for name in ("ops.py", "problem.py"):
            Path(folder, name).write_text(_OPS)
        Path(folder, "definition.json").write_text(json.dumps(_DEFINITION))
        for what, both in _PAIRS.items():
            turns = [[_seconds(words, device, folder) for words in both] for _ in range(_TURNS)]
            typed, given = map(statistics.median, zip(*turns, strict=True))
            detail = f"{given:.1f} s, and {typed:.1f} s typed out"
            yield at_most(10, f"time that {what} adds", 100 * (given / typed - 1), "%", detail)
