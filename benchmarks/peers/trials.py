"""What the checks beyond one quiet launch cost, and whether they accuse a twin on a shared GPU."""

import itertools
import multiprocessing
import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import plugbench
from common import MIB, Figure, at_least, at_most, open_gpu
from faulty import catalogue
from faulty.catalogue import FaultyOp
from faulty.reported import REPORTED
from plugbench.cases import edges, sweep
from plugbench.cases.case import SweepCase
from plugbench.checking import arguments, large, runner
from plugbench.core.errors import HarnessError
from plugbench.core.job import Settings
from plugbench.core.plan import Region
from plugbench.device import tasks
from plugbench.device.discovery import DeviceInfo
from plugbench.device.driver import checked, cu
from plugbench.device.nvml import Monitor
from plugbench.measure.timer import Timer
from plugbench.properties.table import TRIALS
from whole_run import peak_resident_bytes

_ADDED = ["joined", "shared-memory", *TRIALS, "widths", "large"]
_SEEDS = range(1, 21)
_AT_ONCE = 14
_EVERY_SEED = ["timing", "sanitizer", "large"]
"""These are left out of the seeds. Their twins pass them in `own_ops`, beside other checks."""


def _layer_norm() -> FaultyOp:
    return next(fault for fault in REPORTED if fault.name == "VarianceCancels")


def _seconds(built: Path, device: str, skip: list[str]) -> float:
    report = plugbench.check(**_layer_norm().arguments(built, device, fixed=True), skip=skip)
    report.assert_ok()
    return report.seconds


def _large_edge(built: Path, info: DeviceInfo) -> Iterator[Figure]:
    given = _layer_norm().arguments(built, str(info.ordinal), fixed=True)
    del given["device"]
    request = replace(arguments.options_of(**given), on_gpu=True)
    usual, *points = sweep.points(request)
    point = next(one for one in points if one.edge == edges.PAST_ELEMENTS)
    monitor, is_over, used = Monitor(info.uuid), threading.Event(), list[int]()

    def watch() -> None:
        while not is_over.wait(0.005):
            used.append(monitor.used_bytes() or 0)

    with runner.examiner_for(request, info, Settings()) as examiner:
        combination = examiner.subject.cases_like(SweepCase(point=point))[0].formats
        examiner.examine(SweepCase(point=usual, combination=combination), {"timing": ""})
        idle, watcher = monitor.used_bytes() or 0, threading.Thread(target=watch)
        watcher.start()
        began = time.perf_counter()
        result = large.examine(examiner, SweepCase(point=point, combination=combination))
        seconds = time.perf_counter() - began
        is_over.set()
        watcher.join()
        resident = peak_resident_bytes(os.getpid())
    if result.checks != {"large": "passed"}:
        raise HarnessError(f"The large edge was not judged: {result.outcome.reason}")
    tensors = 2 * result.outcome.bytes_expected
    yield at_most(5, "the edge past 2³¹ elements", seconds, "s", result.id)
    spare, of = (max(used) - idle - tensors) / MIB, f"its tensors are {tensors / MIB:.0f} MiB"
    yield at_most(
        round(0.01 * tensors / MIB), "its GPU memory beyond its tensors", spare, "MiB", of
    )
    yield at_most(1024, "its host memory, all processes", resident / MIB, "MiB")


def persisting(info: DeviceInfo) -> Iterator[Figure]:
    """A copy of 16 MiB whose source asks to stay in the L2 cache.

    The request alone changes a launch's time. So the baseline makes it too, and takes its source
    in turns from so many that none can still be in the cache.
    """
    gpu, nbytes, count = open_gpu(info), 16 * MIB, 7
    sources, target = gpu.allocate(count * nbytes), gpu.allocate(nbytes)
    copies = [
        [tasks.task(target, Region(nbytes), tasks.stored_at(sources + number * nbytes))]
        for number in range(count)
    ]

    def cold(used: int) -> float:
        turns = itertools.cycle(copies[:used])
        timing = Timer(gpu, lambda: gpu.fill(next(turns)), 2 * nbytes).cold()
        assert timing
        return timing.median

    gpu.fill(copies[0])
    checked(cu.cuCtxSetLimit(cu.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE, nbytes))
    value = cu.CUstreamAttrValue()
    window = value.accessPolicyWindow
    window.base_ptr, window.num_bytes, window.hitRatio = sources, count * nbytes, 1.0
    window.hitProp = cu.CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING
    name = cu.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
    checked(cu.cuStreamSetAttribute(gpu.stream, name, value))
    uncached = cold(count)
    with mock.patch.object(gpu, "_has_persisting_lines", False):
        detail = f"{cold(1) / uncached:.3f} if persisting lines are not reset"
    figure = "cold time from one persisting source, to that from seven in turns"
    yield at_least(0.97, figure, cold(1) / uncached, "", detail)


def measure(info: DeviceInfo) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="plugbench-") as folder:
        built, device = Path(folder), str(info.ordinal)
        catalogue.build(built, ["plugin"], for_gpu=True)
        yield from _large_edge(built, info)  # first, since the peak of memory is the process's
        without, whole = (_seconds(built, device, skip) for skip in (_ADDED, []))
    detail = f"{whole:.1f} s against {without:.1f} s, for a layer norm at x:fp32:BxH"
    yield at_most(15, "what they add to the check of a plugin", whole - without, "s", detail)


def _sizes(inputs: Sequence[object], seed: int) -> dict[str, list[int]]:
    """Two shapes that differ from seed to seed, in place of the edges."""
    texts = " ".join(one.split(":")[2] for one in inputs if isinstance(one, str))
    names = list(dict.fromkeys(re.findall("[A-Z]", texts)))
    rows = {name: [1 + seed] for name in names[:-1]}
    return rows | {name: [64 * seed, 3 + 97 * seed] for name in names[-1:]}


def _verdict(fault: FaultyOp, built: Path, device: str, seed: int) -> str:
    given = fault.arguments(built, device, fixed=True)
    report = plugbench.check(
        **given, sizes=_sizes(given["examples"][0], seed), seed=seed, skip=_EVERY_SEED
    )
    if report.ok and not {note.kind for note in report.notes} & set(TRIALS):
        return ""
    told = [*(finding.message for finding in report.findings), *map(str, report.notes)]
    return f"{fault.name} with seed {seed}: {[*told, *report.incomplete][0]}"


def seeds(info: DeviceInfo) -> Iterator[Figure]:
    """The checks run side by side, so that each shares the GPU with other processes."""
    twins, context = [*catalogue.FAULTS, *REPORTED], multiprocessing.get_context("spawn")
    accused: list[str] = []
    with tempfile.TemporaryDirectory(prefix="plugbench-") as folder:
        catalogue.build(Path(folder), ["plugin", "kernel"], for_gpu=True)
        with ProcessPoolExecutor(_AT_ONCE, context) as pool:
            verdict = partial(_verdict, built=Path(folder), device=str(info.ordinal))
            runs = {s: [pool.submit(verdict, twin, seed=s) for twin in twins] for s in _SEEDS}
            for seed, own in runs.items():
                accused += filter(None, (run.result() for run in own))
                print(f"After seed {seed}: {accused or 'none accused'}", file=sys.stderr)
    detail = f"{len(runs) * len(twins)} checks of {len(twins)} twins, {_AT_ONCE} at once"
    yield at_most(0, "twins accused", len(accused), "", "; ".join([detail, *accused[:3]]))
