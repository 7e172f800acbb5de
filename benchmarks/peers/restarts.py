"""What `plugbench check` costs for an op that is slow to import, and that fails and crashes."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from common import Figure, at_most
from plugbench.core.errors import HarnessError, UsageError
from plugbench.device.discovery import DeviceInfo
from plugbench.storage.provenance import installed_version

IMPORT_SECONDS = 12
"""As liger_kernel takes."""

_OP = """\
import os, time
import torch

time.sleep({more_seconds})


def op(inputs, outputs, stream):
    x, y = torch.from_dlpack(inputs[0]), torch.from_dlpack(outputs[0])
    if 0 in x.shape:
        raise ValueError("It takes no empty tensor.")
    if 65537 in x.shape:
        os.abort()
    y.copy_(x)


def reference(x):
    return x
"""


def _seconds(*arguments: str) -> tuple[float, str]:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        raise HarnessError(f"{' '.join(arguments)} failed:\n{done.stderr[-1000:]}")
    return time.perf_counter() - began, done.stdout


def _import_seconds(file: Path) -> float:
    """The lesser of two, since the first may read from a cold disk."""
    return min(_seconds(str(file))[0] for _ in range(2))


def _check(file: Path, info: DeviceInfo, *inputs: str) -> tuple[float, str]:
    words = [f"{file}:op", f"--reference={file}:reference", *(f"--input={one}" for one in inputs)]
    device = f"--device={info.ordinal if info.is_gpu else 'cpu'}"
    seconds, text = _seconds("-m", "plugbench", "check", *words, device, "--json")
    report = json.loads(text)
    cases = [case for case in report["cases"] if case["verdict"] != "skipped"]
    kinds = [case["findings"][0]["kind"] for case in cases if case["findings"]]
    found = "".join(f", {kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
    declined = sum(len(note["cases"]) for note in report["notes"] if note["kind"] == "declined")
    return seconds, f"{report['status']}: {len(cases)} cases{found}, and {declined} declined"


def measure(info: DeviceInfo) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="plugbench-") as folder:
        file = Path(folder, "op.py")
        file.write_text(_OP.format(more_seconds=0))
        more_seconds = max(IMPORT_SECONDS - _import_seconds(file), 0)
        file.write_text(_OP.format(more_seconds=more_seconds))
        seconds, cases = _check(file, info, "x:fp32:RxC")
    detail = f"{seconds:.1f} s, with an import of {IMPORT_SECONDS} s; {cases}"
    yield at_most(2, "an op that fails and crashes", seconds / IMPORT_SECONDS, "imports", detail)


def liger(info: DeviceInfo) -> Iterator[Figure]:
    if not importlib.util.find_spec("liger_kernel"):
        raise UsageError("It needs the package liger-kernel, and transformers.")
    file = Path(__file__).with_name("liger_swiglu.py")
    once = _import_seconds(file)
    version = f"version {installed_version('liger-kernel')}, whose import takes {once:.1f} s"
    with tempfile.TemporaryDirectory(prefix="plugbench-") as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        for state in ("empty", "filled"):
            seconds, cases = _check(file, info, "gate:fp16,bf16,fp32:BxH", "up:fp16,bf16,fp32:BxH")
            name = f"Liger's SwiGLU, beyond its import, with Triton's cache {state}"
            yield at_most(5, name, seconds - once, "s", f"{version}; {cases}")
