"""How long someone at a terminal waits for `plugbench check`, from the start of the command."""

import contextlib
import inspect
import os
import pty
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from common import Figure, at_most, open_gpu
from faulty import catalogue
from plugbench.core.errors import HarnessError
from plugbench.device.discovery import DeviceInfo
from plugbench.measure.timer import Timer

_TIMES = 3
_LAYER_NORM = """
    import numpy as np

    def layer_norm(x):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
"""


def _seconds_until(text: bytes, status: int, folder: Path, words: str) -> float:
    """Until the terminal shows that text."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "plugbench", "check", *words.split()]
    began, shown, seconds = time.perf_counter(), b"", None
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | {"TERM": "xterm"}, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # that is how a terminal ends
            while more := os.read(ours, 1 << 16):
                shown += more
                seconds = seconds or (time.perf_counter() - began if text in shown else None)
    os.close(ours)
    if process.returncode != status or not seconds:
        raise HarnessError(f"check {words} ended with:\n{shown[-1000:].decode(errors='replace')}")
    return seconds


def measure(info: DeviceInfo) -> Iterator[Figure]:
    right = "libreported_plugins.so --plugin VarianceCancels --plugin-version 2"
    wrong = "libplugins.so --plugin RankAssumed --plugin-version 1"
    checks = (
        (4, "a layer norm plugin", b"No finding", 0, f"{right} --input x:fp32:BxH"),
        (2, "the first finding", b"FOUND", 1, f"{wrong} --input x:fp32:2xCx3xW"),
    )
    with tempfile.TemporaryDirectory(prefix="plugbench-") as scratch:
        catalogue.build(folder := Path(scratch), ["plugin"], for_gpu=True)
        (folder / "norm.py").write_text(inspect.cleandoc(_LAYER_NORM))
        for target, name, text, status, words in checks:
            reference = "identity" if status else "norm.py:layer_norm"
            words += f" --reference {reference} --device {info.ordinal}"
            each = [_seconds_until(text, status, folder, words) for _ in range(_TIMES)]
            detail = f"the median of {', '.join(f'{seconds:.2f}' for seconds in each)}"
            yield at_most(target, name, statistics.median(each), "s", detail)


def sustained(info: DeviceInfo) -> Iterator[Figure]:
    """Of products in bf16 that are large enough to lower the card's clock."""
    import torch

    gpu = open_gpu(info)
    with torch.cuda.device(info.ordinal), torch.cuda.stream(torch.cuda.ExternalStream(gpu.stream)):
        for size in (4096, 8192):
            a, b, product = torch.randn(3, size, size, dtype=torch.bfloat16, device="cuda")
            (launch := partial(torch.mm, a, b, out=product))()
            timer = Timer(gpu, launch, 3 * a.nbytes)
            cold = timer.cold()
            assert cold
            seconds, mhz = timer.sustained(cold) or (cold.median, None)
            detail = f"cold, {cold.median * 1e6:.0f} µs; {f'at {mhz} MHz' if mhz else 'no slower'}"
            name = f"a product of {size}³, sustained to cold"
            yield Figure(name=name, value=seconds / cold.median, unit="×", detail=detail)
