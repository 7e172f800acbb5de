"""Every corrected and tuned variant under compute-sanitizer, in buffers of their exact sizes."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from common import MIB, Figure, at_least, at_most
from plugbench.core.errors import HarnessError, UsageError
from plugbench.core.job import Settings
from plugbench.device import discovery
from plugbench.device.discovery import DeviceInfo
from plugbench.device.metered import ExactMemory
from plugbench.execute import pipeline
from plugbench.suite import catalog

_RIGHT = "/(corrected|tuned)/direct/(fp16|bf16|fp32)/"
_CONTROL = "strided_qkv/assumes_contiguous/direct/fp16/37x101-odd"
_MOST_MIB = {"memcheck": 320, "initcheck": 64, "racecheck": 64, "synccheck": 64}
"""Of a case's tensors together; the tools are slow."""


def _launch_each(ordinal: str, pattern: str, most_mib: str) -> None:
    device = discovery.select(ordinal)[0].open()
    for case in catalog.select(catalog.all_cases(), pattern):
        plan = catalog.plan(case)
        if plan.invalid or sum(tensor.nbytes for tensor in plan.tensors) > int(most_mib) * MIB:
            continue
        job = catalog.job(case, Settings(), on_gpu=True)
        with pipeline.prepared(job, device, Settings(), ExactMemory) as op:
            op.launch("real")
        print("launched", case.family, case.variant)


def _under(tool: str, info: DeviceInfo, pattern: str) -> tuple[int, str]:
    own = [sys.executable, __file__, str(info.ordinal), pattern, str(_MOST_MIB[tool])]
    command = ["compute-sanitizer", "--tool", tool, "--print-limit", "3", *own]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    summary = re.search(r"SUMMARY: (\d+) (?:error|hazard)", done.stdout)
    if not summary or (done.returncode and summary[1] == "0"):
        raise HarnessError(f"{tool} did not finish:\n{done.stdout[-1000:]}{done.stderr[-1000:]}")
    if int(summary[1]) and pattern != _CONTROL:
        print(re.sub(r"launched .*\n", "", done.stdout)[:3000], file=sys.stderr)
    launched = re.findall("launched (.*)", done.stdout)
    return int(summary[1]), f"{len(launched)} cases of {len(set(launched))} variants"


def measure(info: DeviceInfo) -> Iterator[Figure]:
    if not shutil.which("compute-sanitizer"):
        raise UsageError("compute-sanitizer is not on PATH. It comes with the CUDA toolkit.")
    with ThreadPoolExecutor(len(_MOST_MIB) + 1) as pool:
        control = pool.submit(_under, "memcheck", info, _CONTROL)
        runs = {tool: pool.submit(_under, tool, info, _RIGHT) for tool in _MOST_MIB}
    for tool, run in runs.items():
        errors, detail = run.result()
        yield at_most(
            0, f"errors from {tool}", errors, "", f"{detail}, up to {_MOST_MIB[tool]} MiB"
        )
    yield at_least(1, "errors from memcheck on a faulty variant", control.result()[0], "", _CONTROL)


if __name__ == "__main__":
    _launch_each(*sys.argv[1:])
