"""How long `plugbench profile` takes, how its times agree with the timer's, and how it scales."""

import contextlib
import multiprocessing
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import MIB, Figure, at_most
from plugbench.core.case import Case
from plugbench.core.job import Settings
from plugbench.core.trace import Profiled
from plugbench.device.discovery import DeviceInfo
from plugbench.profile import attribution, events, nsys, perfetto, recording
from plugbench.profile.target import Order
from plugbench.suite import catalog
from plugbench.suite.families import Families
from whole_run import peak_resident_bytes, timed

SIZES = "inputs/(memcpy|corrected|tuned)/direct/fp16/(1x1|1x128|1x2048|1x8192|8x8192)x4096$"


def measure(info: DeviceInfo) -> Iterator[Figure]:
    default, program = recording.reported_cases(Families(), [info]), nsys.find()
    with tempfile.TemporaryDirectory() as scratch:
        seconds, _ = timed(info.uuid, "plugbench", "profile", "--out", scratch)
    yield at_most(30, "the default profile", seconds, "s", f"{len(default)} cases")

    cases = catalog.select(catalog.all_cases(), SIZES) + default
    with tempfile.TemporaryDirectory() as scratch:
        results = recording.record(
            program, Path(scratch), Families(), Order({}, cases, [info], Settings())
        )
        database = program.export(Path(scratch))
        profiled = recording.join(results, events.read(database), program.version)
        yield from _scaling(database)
    yield from _against_the_timer(info, cases, profiled)


def _against_the_timer(
    info: DeviceInfo, cases: Sequence[Case], profiled: Sequence[Profiled]
) -> Iterator[Figure]:
    """The timer runs with no profiler attached."""
    colds = [one.outcome.seconds("cold") for one in Families().run(cases, info, Settings())]
    for case, cold, one in zip(cases, colds, profiled, strict=True):
        assert cold
        assert one.trace
        launch = one.trace.cold
        busy, span = launch.gpu_seconds or 0, launch.span_seconds or 0
        yield Figure(
            name=f"timer less trace, {case.id.partition('/')[2]}",
            value=(cold - busy) * 1e6,
            unit="µs",
            detail=(
                f"timer {cold * 1e6:.2f}, durations {busy * 1e6:.2f}, first to last "
                f"{span * 1e6:.2f}, operations {len(launch.operations)}"
            ),
            target="within 5% or 5 µs",
            met=abs(cold - busy) <= max(0.05 * cold, 5e-6),
        )


def _scaling(database: Path) -> Iterator[Figure]:
    """Of a process that does all that plugbench does with a trace; and of that work alone."""
    small = _in_new_process(database)
    _repeat_as_other_processes(database, 10)
    large = _in_new_process(database)
    counts = f"{small['events']:,} events to {large['events']:,}"
    for key, unit in (("time", "s"), ("memory", "MiB")):
        alone = large[f"own {key}"] / small[f"own {key}"]
        detail = (
            f"{counts}: {small[key]:.3g} to {large[key]:.3g} {unit}; less start-up {alone:.1f}×"
        )
        yield at_most(10, f"{key} of ten times the events", large[key] / small[key], "×", detail)


def _in_new_process(database: Path) -> dict[str, float]:
    start = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return {**pool.submit(_digest, database).result(), "time": time.perf_counter() - start}


def _digest(database: Path) -> dict[str, float]:
    start, before = time.perf_counter(), peak_resident_bytes(os.getpid()) / MIB
    recorded = events.read(database)
    attribution.launches(recorded)
    with tempfile.TemporaryFile("w") as file:
        perfetto.write(file, recorded, ())
    seconds, peak = time.perf_counter() - start, peak_resident_bytes(os.getpid()) / MIB
    count = len(recorded.ranges) + len(recorded.work)
    return {"events": count, "own time": seconds, "memory": peak, "own memory": peak - before}


def _repeat_as_other_processes(path: Path, times: int) -> None:
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB '[CN][UV]*'"
        for (table,) in database.execute(names).fetchall():
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            (rows,) = database.execute(f"SELECT count(*) FROM {table}").fetchone()
            for number in range(1, times if rows else 0):
                shift = {f"global{kind}": f"+ {number << 44}" for kind in ("Tid", "Pid")}
                values = ", ".join(f'"{name}" {shift.get(name, "")}' for name in columns)
                database.execute(f"INSERT INTO {table} SELECT {values} FROM {table} LIMIT {rows}")
