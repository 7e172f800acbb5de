"""`plugbench check` on the faulty ops and their twins, beside what else an author would try.

`check` was built with the 23 of faulty/catalogue.py in view. The ten of faulty/reported.py were
written afterwards. It found nine of those unseen, and was then improved for the tenth.
"""

import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import plugbench
from common import MIB, Figure, at_least, at_most
from faulty import catalogue, numpy_ops, once
from faulty.catalogue import FaultyOp
from faulty.reported import REPORTED
from plugbench.core.errors import HarnessError, UsageError
from plugbench.device import abi
from plugbench.device.discovery import DeviceInfo
from plugbench.trt import adapter

_TOOLS = ("memcheck", "racecheck", "initcheck")
_AT_ONCE = 7

Finds = Callable[[FaultyOp, Path, str, bool], bool | None]
"""Whether it accuses the op, or with True its twin. None if it has no verdict."""


def _name(info: DeviceInfo) -> str:
    return str(info.ordinal) if info.is_gpu else "cpu"


def _build(folder: str, forms: Sequence[str], info: DeviceInfo, *, registers: bool = False) -> None:
    if not adapter.headers(abi.library("cpu")):
        raise UsageError(f"The faulty plugins need TensorRT's headers. {adapter.HOW_TO_GET}")
    catalogue.build(Path(folder), forms, for_gpu=info.is_gpu, registers=registers)


def _by_check(fault: FaultyOp, built: Path, device: str, fixed: bool) -> bool | None:
    report = plugbench.check(**fault.arguments(built, device, fixed=fixed), skip=["shrinking"])
    print(repr(report), file=sys.stderr)
    if report.status == "incomplete":
        return None
    if not (report.ok if fixed else fault.is_shown_by(report)):
        print(*(failure.finding.message for failure in report.failures), sep="\n", file=sys.stderr)
    return not report.ok if fixed else fault.is_shown_by(report)


def _launched(
    before: Sequence[str], fault: FaultyOp, built: Path, device: str, fixed: bool
) -> tuple[int, str]:
    own = [sys.executable, "-m", once.__name__, fault.name, str(built), device, "fixed" * fixed]
    done = subprocess.run(
        [*before, *own], cwd=Path(__file__).parent, capture_output=True, text=True, check=False
    )
    if done.returncode == 1 and not re.search("DeviceLost|OpError", done.stderr):
        raise HarnessError(f"{fault.name} could not be launched:\n{done.stderr[-1000:]}")
    return done.returncode, done.stdout


def _by_one_comparison(fault: FaultyOp, built: Path, device: str, fixed: bool) -> bool:
    return _launched((), fault, built, device, fixed)[0] != 0


def _by_sanitizer(fault: FaultyOp, built: Path, device: str, fixed: bool) -> bool:
    def errors(tool: str) -> int:
        _, said = _launched(("compute-sanitizer", "--tool", tool), fault, built, device, fixed)
        if not (summary := re.search(r"SUMMARY: (\d+) (?:error|hazard)", said)):
            raise HarnessError(f"{tool} did not finish on {fault.name}:\n{said[-1000:]}")
        return int(summary[1])

    with ThreadPoolExecutor(len(_TOOLS)) as pool:
        return fault.form != "numpy" and sum(pool.map(errors, _TOOLS)) > 0


def _accused(
    finds: Finds, faults: Sequence[FaultyOp], built: Path, device: str, *, fixed: bool
) -> list[str]:
    with ThreadPoolExecutor(min(_AT_ONCE, os.cpu_count() or 1)) as pool:
        runs = {fault.name: pool.submit(finds, fault, built, device, fixed) for fault in faults}
    found = []
    for fault in faults:
        if (verdict := runs[fault.name].result()) is None:  # the others may have held the memory
            verdict = finds(fault, built, device, fixed)
        if verdict or (fixed and verdict is None):
            found.append(fault.name)
    return found


def measure(info: DeviceInfo) -> Iterator[Figure]:
    ways: dict[str, Finds] = {"check": _by_check, "one comparison": _by_one_comparison}
    if info.is_gpu:
        if not shutil.which("compute-sanitizer"):
            raise UsageError("compute-sanitizer is not on PATH. It comes with the CUDA toolkit.")
        ways["compute-sanitizer"] = _by_sanitizer
    faults = [
        fault for fault in (*catalogue.FAULTS, *REPORTED) if info.is_gpu or not fault.needs_gpu
    ]
    with tempfile.TemporaryDirectory(prefix="plugbench-") as folder:
        _build(folder, ("plugin", "kernel"), info)
        for way, finds in ways.items():
            shown, accused = (
                _accused(finds, faults, Path(folder), _name(info), fixed=fixed)
                for fixed in (False, True)
            )
            missed = [fault.name for fault in faults if fault.name not in shown]
            found, of = len(faults) - len(missed), f"of {len(faults)}"
            detail = f"missed: {', '.join(missed) or 'none'}"
            if way == "check":
                noted = [f.name for f in faults if not f.kinds and f.name not in missed]
                detail += f"; as a note: {', '.join(noted) or 'none'}"
                yield at_least(len(faults), f"faults found by {way}", found, of, detail)
            else:
                yield Figure(name=f"faults found by {way}", value=found, unit=of, detail=detail)
            yield at_most(0, f"twins accused by {way}", len(accused), of, ", ".join(accused))


def _ten_by_ten(info: DeviceInfo, host: str) -> Figure:
    with tempfile.TemporaryDirectory(prefix="plugbench-") as folder:
        _build(folder, ("plugin",), info, registers=host == "engine")
        plugin = plugbench.Plugin(Path(folder, "libplugins.so"), "PaddedLayout", version=2)
        examples, sizes = [("x:fp16:1xCx64x64",)], {"C": [1, 2, 3, 7, 8, 16, 31, 33, 64, 128]}
        began = time.perf_counter()
        report = plugbench.check(plugin, examples, np.copy, _name(info), sizes=sizes, host=host)
        seconds = time.perf_counter() - began
    report.assert_ok()
    ran = [case for case in report.cases if case.outcome.verdict == "correct"]
    name = "a plugin in ten formats at ten shapes"
    detail = f"{len({case.types for case in ran})} formats, {len(ran)} cases"
    if info.is_gpu:
        return at_most(30, name, seconds, "s", detail)
    return Figure(name=name, value=seconds, unit="s", detail=detail)


def engines(info: DeviceInfo) -> Iterator[Figure]:
    yield _ten_by_ten(info, "engine")


def speed(info: DeviceInfo) -> Iterator[Figure]:
    yield _ten_by_ten(info, "plugin")
    for mib in (1, 16, 64, 256):
        x = np.random.default_rng(0).random(mib * MIB // 4, np.float32)
        began = time.perf_counter()
        plugbench.check(
            numpy_ops.adds_to_output_fixed, [(x,)], numpy_ops.doubled, "cpu"
        ).assert_ok()
        seconds = time.perf_counter() - began
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        name, detail = f"a numpy callable on {mib} MiB", f"{peak_mib} MiB resident at the peak"
        if mib == 1:
            yield at_most(1, name, seconds, "s", detail)
        else:
            yield Figure(name=name, value=seconds, unit="s", detail=detail)
