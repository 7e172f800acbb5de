"""Memory that grows with each launch, or with each instance that is created and destroyed.

The work is done in rounds that double in length. A cache or a pool stops growing, and a leak grows
at the same rate in the last rounds.

The search ends after 32,766 launches or 2,046 instances, after 1 GiB of growth, or after 4 s (12 s
for an op that has run under 1,000 times by then). CUDA counts free memory in pages of 2 MiB, for
all processes together, so a small cudaMalloc that is never freed shows as the driver's record of it
in host memory. Memory that also grows while the op rests belongs to another thread.
"""

import contextlib
import gc
import mmap
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from plugbench import hosts
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Finding
from plugbench.core.job import Job, Settings
from plugbench.core.units import format_bytes
from plugbench.device import library_pools
from plugbench.device.base import Device, Gpu
from plugbench.device.metered import MeteredMemory
from plugbench.execute import pipeline
from plugbench.properties.specimen import MORE_SECONDS, Seen, Specimen

SECONDS = MORE_SECONDS / 3
"""For launches, and again for instances. No round begins that would end much later."""
_MANY, _MANY_SECONDS = 1000, 4
"""So many times in so long are enough."""
_MOST_LAUNCHES, _MOST_INSTANCES = 1 << 15, 1 << 11
_MOST_GROWTH_BYTES = 1 << 30
_FEWEST, _FEWEST_SECONDS = 60, 0.2
"""Until one of these is reached, flat rounds do not end the search."""
_LAST_ROUNDS = 3
_LEAST_BYTES = 24
"""A time; about the least that malloc gives."""
_LEAST_PYTHON_BYTES = 256
"""Python code may keep a counter or a log."""
_LEAST_INSTANCE_BYTES = 2048
"""Instances are few. NVIDIA's own plugins add some lines to a log that they never flush."""
_LEAST_RESIDENT_BYTES = 1024
_SLIGHT_BYTES = 64 << 10
_RECORD_BYTES, _FEWEST_RECORDS = 1024, 250
"""CUDA keeps over that many bytes for an allocation. It may take so many to fill its pages."""


class _Gauge(NamedTuple):
    what: str
    read: Callable[[], int]
    least_bytes: int
    is_own: bool = True
    """False if it counts other processes too. Its growth then needs CUDA's records beside it."""
    has_records: bool = False


class _Round(NamedTuple):
    times: int
    seconds: float
    rates: Sequence[float]
    """Bytes a time, for each gauge."""


def trial(specimen: Specimen) -> Seen:
    return Seen(specimen.attempt(run, specimen.job(), "Over many launches and instances"))


def run(job: Job, device: Device, settings: Settings) -> list[Finding]:
    with pipeline.prepared(job, device, settings, MeteredMemory) as op, _only_new_garbage():
        buffers, memory = op.buffers, op.buffers.memory
        assert isinstance(memory, MeteredMemory)
        is_native = not op.host.is_python
        gauges = list(_gauges(memory, _LEAST_BYTES if is_native else _LEAST_PYTHON_BYTES))

        def create_and_destroy() -> None:
            with contextlib.closing(hosts.create(job, buffers.plan, memory)) as host:
                host.bind(buffers.addresses, buffers.workspace.address)
                pipeline.Prepared(host, buffers, op.life).launch("real")

        found = _growth(lambda: op.launch("real"), gauges, _MOST_LAUNCHES, "launch", "launches")
        # In an engine, and behind the Python bindings, an instance is mostly TensorRT's own doing.
        if not found and is_native and job.setup.host != "engine":
            each = "instance that is created, launched and destroyed"
            gauges = list(_gauges(memory, _LEAST_INSTANCE_BYTES))
            found = _growth(create_and_destroy, gauges, _MOST_INSTANCES, each, "instances")
        return found


@contextlib.contextmanager
def _only_new_garbage() -> Iterator[None]:
    """With PyTorch imported, a whole collection takes a tenth of a second."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _gauges(memory: MeteredMemory, least_bytes: int) -> Iterator[_Gauge]:
    """The most telling come first."""
    device = memory.device
    yield _Gauge("The memory that it holds from its allocator", memory.held_bytes, 1)
    if isinstance(device, Gpu):
        yield _Gauge("Device memory", lambda: library_pools.held_bytes(device), 1)
        yield _Gauge("Device memory", device.pooled_bytes, 1)
        yield _Gauge("Device memory", lambda: -device.free_bytes(), 1, is_own=False)
    records = ", which has CUDA's records of small allocations, events and streams too,"
    heap = f"Host memory{records}" if isinstance(device, Gpu) else "Host memory"
    yield _Gauge(
        heap, device.native.pb_heap_bytes, least_bytes, has_records=isinstance(device, Gpu)
    )
    yield _Gauge("Host memory", _resident_bytes, max(least_bytes, _LEAST_RESIDENT_BYTES))


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE


def _round(work: Callable[[], object], times: int, gauges: Sequence[_Gauge]) -> _Round:
    gc.collect()
    before, began = [gauge.read() for gauge in gauges], time.monotonic()
    for _ in range(times):
        work()
    seconds = time.monotonic() - began
    gc.collect()
    return _Round(
        times, seconds, [(g.read() - b) / times for g, b in zip(gauges, before, strict=True)]
    )


def _steady(rounds: Sequence[_Round], gauges: Sequence[_Gauge]) -> list[int]:
    """The gauges that have grown at about one rate in the last rounds."""
    each = zip(*(one.rates for one in rounds[-_LAST_ROUNDS:]), strict=True)
    found = [
        number
        for number, (gauge, rates) in enumerate(zip(gauges, each, strict=True))
        if len(rates) == _LAST_ROUNDS and min(rates) >= max(gauge.least_bytes, max(rates) / 3)
    ]
    is_own = any(gauges[number].is_own for number in found) or _gains_records(rounds, gauges)
    return found if is_own else []


def _gains_records(rounds: Sequence[_Round], gauges: Sequence[_Gauge]) -> bool:
    each = (pair for one in rounds[-_LAST_ROUNDS:] for pair in zip(one.rates, gauges, strict=True))
    return min((rate for rate, gauge in each if gauge.has_records), default=0) >= _RECORD_BYTES


def _rounds(work: Callable[[], None], gauges: Sequence[_Gauge], most: int) -> list[_Round]:
    """Until nothing grows any more, or a limit is reached."""
    work()
    rounds: list[_Round] = []
    while True:
        rounds.append(_round(work, 2 << len(rounds), gauges))
        times, seconds = sum(one.times for one in rounds), sum(one.seconds for one in rounds)
        latest = (pair for one in rounds[-2:] for pair in zip(one.rates, gauges, strict=True))
        is_flat = all(rate < gauge.least_bytes for rate, gauge in latest if gauge.is_own)
        if _gains_records(rounds, gauges):
            is_flat &= times >= _FEWEST_RECORDS and not _steady(rounds, gauges)
        if is_flat and (times >= _FEWEST or seconds >= _FEWEST_SECONDS):
            return rounds
        grown = times * max((rounds[-1].rates[n] for n in _steady(rounds, gauges)), default=0)
        allowed = _MANY_SECONDS if times >= _MANY else SECONDS
        is_over = 2 * times > most or 2 * seconds > allowed or 2 * grown > _MOST_GROWTH_BYTES
        if is_over and len(rounds) >= _LAST_ROUNDS:
            return rounds


def _growth(
    work: Callable[[], None], gauges: Sequence[_Gauge], most: int, each: str, plural: str
) -> list[Finding]:
    rounds = _rounds(work, gauges, most)
    if not (steady := _steady(rounds, gauges)):
        return []
    last, times = rounds[-1], sum(one.times for one in rounds)
    is_slight = (gauges[n].least_bytes > 1 and last.rates[n] < _SLIGHT_BYTES for n in steady)
    if times < _FEWEST and all(is_slight):
        raise CannotRun("it is too slow to tell a slight leak from caches that are still filling")
    # Another thread, or on a GPU another process, may be what takes the memory.
    rest = min(last.seconds, 0.5)
    idle = _round(lambda: time.sleep(rest), 1, gauges)
    for number in steady:
        rate = last.rates[number]
        if abs(idle.rates[number]) / rest < rate * last.times / last.seconds / 4:
            symptom = (
                f"{gauges[number].what} grows by {format_bytes(round(rate))} with each {each}, "
                f"and had not levelled off after {times:,} {plural}."
            )
            return [Finding(kind="leak", symptom=symptom, bytes_affected=round(rate))]
    raise CannotRun("the memory in use also changes while the op rests")
