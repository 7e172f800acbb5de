"""What a repository of many checks costs in CI, and whether its verdicts are steady."""

import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import plugbench
from common import Figure, at_most
from faulty import catalogue
from plugbench.core.errors import HarnessError
from plugbench.device.discovery import DeviceInfo

CHECKS = 30

_OP = "def run(inputs, outputs, stream):\n    outputs[0][...] = inputs[0] * {number}\n"
_REFERENCE = "\ndef reference(x):\n    return x * {number}\n"
_CHECK = """\
op = "../ops/op{number}.py:run"
reference = "../ops/op{number}.py:reference"
inputs = ["x:fp16,fp32:8x64"]
"""


def _plugbench(folder: Path, *words: str) -> tuple[float, Any]:
    began, command = time.perf_counter(), [sys.executable, "-m", "plugbench", *words, "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        raise HarnessError(f"plugbench {' '.join(words)} failed:\n{done.stderr[-1000:]}")
    return time.perf_counter() - began, json.loads(done.stdout)


def _commit(folder: Path) -> None:
    identity = ("-c", "user.name=plugbench", "-c", "user.email=plugbench@example.com")
    for words in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "A change")):
        subprocess.run(["git", *words], cwd=folder, check=True)


def measure(_: DeviceInfo) -> Iterator[Figure]:
    """On cpu, with default options."""
    with tempfile.TemporaryDirectory(prefix="plugbench-") as scratch:
        folder = Path(scratch)
        for name in ("ops", "checks"):
            (folder / name).mkdir()
        for number in range(2, 2 + CHECKS):
            (folder / f"ops/op{number}.py").write_text((_OP + _REFERENCE).format(number=number))
            (folder / f"checks/op{number}.toml").write_text(_CHECK.format(number=number))
        _commit(folder)
        for device in ("cpu", "cpu:2"):
            seconds, report = _plugbench(folder, "check", "checks", "--device", device)
            yield at_most(15, f"{CHECKS} checks on {device}", seconds, "s", report["status"])
        (folder / "README.md").write_text("Thirty ops.\n")
        _commit(folder)
        seconds, report = _plugbench(folder, "compare", "--revisions", "HEAD~1", "HEAD")
        skipped = sum(check["is_unchanged"] for check in report["checks"])
        yield at_most(3, "a commit that changes none", seconds, "s", f"{skipped} skipped")


def _verdict(arguments: dict[str, Any]) -> tuple[str, set[str], set[str]]:
    report = plugbench.check(**arguments, skip=["shrinking"])
    print(f"{arguments['op'].name}: {report.status} in {report.seconds:.1f} s", file=sys.stderr)
    return report.status, {one.kind for one in report.findings}, set(report.not_run)


def workers(info: DeviceInfo) -> Iterator[Figure]:
    """Three faulty plugins and three corrected ones, by one process and then by four."""
    faults = [one for one in catalogue.FAULTS if one.form == "plugin"][-6:]
    with tempfile.TemporaryDirectory(prefix="plugbench-") as folder:
        catalogue.build(Path(folder), ["plugin"], for_gpu=info.is_gpu)
        ops = [
            fault.arguments(Path(folder), info.choice, fixed=bool(number % 2))
            for number, fault in enumerate(faults)
            if info.is_gpu or not fault.needs_gpu
        ]
        runs = []
        for count in (1, 4):
            began = time.perf_counter()
            with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
                runs.append(list(pool.map(_verdict, ops)))
            seconds = time.perf_counter() - began
            yield Figure(name=f"{len(ops)} checks, {count} at once", value=seconds, unit="s")
    others = [op["op"].name for op, one, four in zip(ops, *runs, strict=True) if one != four]
    yield at_most(0, "other verdicts with four workers", len(others), "ops", " ".join(others))
