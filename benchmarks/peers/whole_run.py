"""The time and memory that `asv run` takes for the `direct` cases."""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from common import DIRECT, MIB, Figure, direct_cases, fp16_case, open_gpu, run_here
from plugbench.core.errors import HarnessError
from plugbench.device.discovery import DeviceInfo
from plugbench.suite import catalog


def peak_resident_bytes(pid: int) -> int:
    """The sum of the peaks of a process and its descendants."""
    total = 0
    with contextlib.suppress(OSError):
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        total += 1024 * int(peak[1]) if peak else 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                total += peak_resident_bytes(int(stat.parent.name))
    return total


def timed(visible: str, *arguments: str) -> tuple[float, int]:
    """The seconds and the peak host memory of `python -m`, with these GPUs visible."""
    command = [sys.executable, "-m", *arguments]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": visible}
    peak, start = 0, time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, peak_resident_bytes(process.pid))
            time.sleep(0.1)
    if process.returncode:
        raise HarnessError(f"`{' '.join(arguments)}` exited with {process.returncode}.")
    return time.perf_counter() - start, peak


def measure(info: DeviceInfo) -> Iterator[Figure]:
    for name, visible in (("the GPU", info.uuid), ("cpu", "")):
        seconds, peak = timed(visible, "asv", "run", "--dry-run", "-b", DIRECT)
        yield Figure(
            name=f"asv run on {name}",
            value=seconds,
            unit="s",
            detail=f"{len(direct_cases())} cases",
            target="120 or less",
            met=seconds <= 120,
        )
        if visible:
            yield Figure(
                name="peak host memory of that run, all processes",
                value=peak / MIB,
                unit="MiB",
                target="under 1024",
                met=peak < 1024 * MIB,
            )
    yield from _gpu_memory(info)


def _gpu_memory(info: DeviceInfo) -> Iterator[Figure]:
    gpu = open_gpu(info)
    for variant in catalog.all_families()["update_inputs"].variants:
        run_here(fp16_case(variant, "1x128x4096"), gpu)  # loads the kernels
    idle = gpu.free_bytes()
    least, allocate = idle, gpu.allocate

    def watched(nbytes: int) -> int:
        nonlocal least
        address = allocate(nbytes)
        least = min(least, gpu.free_bytes())
        return address

    gpu.allocate = watched  # type: ignore[method-assign]
    case = fp16_case("tuned", "64x8192x4096")
    run_here(case, gpu)
    tensors = sum(tensor.nbytes for tensor in catalog.plan(case).tensors)
    yield Figure(
        name="GPU memory of the largest right case, beyond its tensors",
        value=(idle - least - tensors) / MIB,
        unit="MiB",
        detail=f"its tensors are {tensors / MIB:.0f} MiB",
        target="under 1% of them",
        met=idle - least < 1.01 * tensors,
    )
    for case in direct_cases():
        run_here(case, gpu)
    kept = idle - gpu.free_bytes()
    yield Figure(
        name="GPU memory still held after every case",
        value=kept / MIB,
        unit="MiB",
        target="under 16",
        met=kept < 16 * MIB,
    )
