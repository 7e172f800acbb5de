"""The times of a case: cold, replayed in a graph, sustained, and of its kernels alone.

Some processes are slower by about 0.1 µs for each operation in a cold launch. A control launch,
timed in turns with the case, cancels that for one operation but not for several, so there is none.
The kernels' time leaves out nearly all of it.
"""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from plugbench.core.result import GpuState, Timing
from plugbench.core.trace import busy_ns
from plugbench.device.base import Device, Enqueue, Gpu, Graph
from plugbench.device.ranges import nvtx_range
from plugbench.measure import sampling

# A short span moves by up to 1 µs with the count of kernels that the stream has launched, modulo
# four, and a graph's with where the driver put it. A median would flip between those levels, so a
# sample is the mean of a round that visits all four counts, or eight copies of the graph.
ROUND = 8
_LARGEST_SHORT_TRAFFIC_BYTES = 160 << 20
GRAPH_SECONDS = 1e-3
"""So long a graph hides its own start."""
_SHORTEST_SUSTAINED_SECONDS, _LONGEST_SUSTAINED_SECONDS = 100e-6, 50e-3
_BURST_SECONDS, _BURSTS = 0.03, 8
_SLOWER = 1.03
_LONGEST_COPIED_SECONDS = 10e-3


def launches_per_graph(traffic_bytes: int, cold_seconds: float) -> int:
    """Enough to hide the graph's own start, and few enough to be queued behind the gate.

    A time counts only in powers of two, so that most runs of a case measure the same thing.

    >>> [launches_per_graph(size << 20, 5e-6) for size in (2, 128, 8192)]
    [128, 16, 2]
    >>> [launches_per_graph(2 << 20, seconds) for seconds in (10e-6, 100e-6, 1.0)]
    [128, 16, 2]
    """
    by_time = 1 << math.floor(GRAPH_SECONDS / cold_seconds).bit_length()
    return max(2, min(128, by_time, round(2**31 / max(traffic_bytes, 1))))


def round_seconds(gpu: Gpu, spans: Sequence[Enqueue], *, gated: bool, flush: bool) -> float | None:
    """Of them all, each timed alone; None if a gate timed out."""
    total = 0.0
    for position, span in enumerate(spans):
        if position % 2:
            # With one more kernel here, a round visits each count twice, however many kernels the
            # span launches.
            with gpu.gate():
                pass
        if flush:
            gpu.flush_cache()
        seconds = gpu.time(span, gated=gated)
        if seconds is None:
            return None
        total += seconds
    return total


def host_seconds(enqueue: Enqueue) -> float:
    start = time.perf_counter()
    enqueue()
    return time.perf_counter() - start


class Timer:
    """Times work that has run before. A figure is None if it never got behind the gate in time."""

    def __init__(
        self,
        device: Device,
        enqueue: Enqueue,
        traffic_bytes: int,
        *,
        quick: bool = False,
        traced: bool = False,
        audit: Callable[[Enqueue, int], None] | None = None,
    ) -> None:
        """`audit` is given what is being timed, and how many launches that is, to verify it."""
        self._audit = None if traced else audit
        self._device, self._enqueue = device, enqueue
        usual = sampling.GPU if isinstance(device, Gpu) else sampling.CPU
        self._budget = sampling.QUICK if quick else sampling.TRACED if traced else usual
        # It goes by size, not by a first timing, so that every run measures the same thing.
        self._round = 1 if quick or traffic_bytes > _LARGEST_SHORT_TRAFFIC_BYTES else ROUND
        self._traffic_bytes, self._is_traced = traffic_bytes, traced
        self._throttle_reasons: set[str] = set()
        self._was_busy = isinstance(device, Gpu) and device.is_busy()

    def cold(self, *, gate: bool = True, budget: sampling.Budget | None = None) -> Timing | None:
        """One launch on a flushed L2 cache. On cpu: one call by the host's clock, with no flush."""
        gpu, budget = self._device, budget or self._budget
        if not isinstance(gpu, Gpu):
            audit = self._audit and partial(self._audit, self._enqueue, 1)
            samples = sampling.collect(partial(host_seconds, self._enqueue), budget, audit=audit)
            return samples.timing(gated=False, launches=1)
        spans = [self._enqueue] * self._round
        return self._sample(gpu, spans, budget, gate=gate, flush=True, launches=1)

    def once(self, *, gated: bool) -> float:
        """The seconds of one cold launch."""
        gpu = self._device
        if not isinstance(gpu, Gpu):
            return host_seconds(self._enqueue)
        gpu.flush_cache()
        return gpu.time(self._enqueue, gated=gated) or math.ulp(0)

    def graph(self, cold: Timing | None) -> Timing | None:
        """A launch's share of a graph of several, with whatever the cache holds."""
        gpu = self._device
        assert isinstance(gpu, Gpu)
        seconds = cold.median if cold else GRAPH_SECONDS
        launches = launches_per_graph(self._traffic_bytes, seconds)
        copies = self._round if seconds < _LONGEST_COPIED_SECONDS else 1
        if self._is_traced:
            copies, launches = 1, min(launches, 16)
        with contextlib.ExitStack() as graphs:
            spans = []
            for _ in range(copies):
                with nvtx_range("capture"):
                    graph = gpu.capture(partial(self._enqueue_many, launches))
                graphs.callback(graph.close)
                _replay(graph)  # the first replay uploads it
                spans.append(partial(_replay, graph))
            # A sample is already the mean of many launches.
            budget = replace(self._budget, min_samples=min(self._budget.min_samples, 6))
            return self._sample(gpu, spans, budget, gate=True, flush=False, launches=launches)

    def sustained(self, cold: Timing) -> tuple[float, int] | None:
        """The seconds of a launch among many with no rest, and the SMs' clock then; 0 if unknown.

        None unless that is slower than `cold`, as when the card lowers its clock to save power.
        """
        gpu, count = self._device, math.ceil(_BURST_SECONDS / cold.median)
        is_long = _SHORTEST_SUSTAINED_SECONDS <= cold.median <= _LONGEST_SUSTAINED_SECONDS
        if not (isinstance(gpu, Gpu) and cold.gated and is_long):
            return None
        if min(host_seconds(self._enqueue) for _ in range(3)) > cold.median / 2:
            return None  # the card would wait for the host
        clocks = []

        def burst() -> None:
            self._enqueue_many(count)
            clocks.append(gpu.state().sm_clock_mhz or 0)  # most of them are still queued

        each = [(gpu.time(burst, gated=False) or 0) / count for _ in range(_BURSTS)]
        seconds, mhz = (float(np.median(own[_BURSTS // 2 :])) for own in (each, clocks))
        return (float(f"{seconds:.6g}"), round(mhz)) if seconds > _SLOWER * cold.median else None

    def kernels(self, cold: Timing) -> Timing | None:
        """For how long a cold launch's kernels and copies run, without the gaps around them.

        None without CUPTI, under throttling, or if launches differ in their number of operations.
        """
        gpu = self._device
        if not isinstance(gpu, Gpu) or cold.throttled_mhz is not None:
            return None
        one_round, gated = [self._enqueue] * self._round, cold.gated
        # On large new buffers, the first 5 ms of launches can be a sixth slower.
        affordable = round(self._budget.cap_seconds / cold.median / self._round)
        rounds = max(3, min(self._budget.min_samples, affordable))

        def work() -> None:
            for _ in range(rounds):
                round_seconds(gpu, one_round, gated=gated, flush=True)

        spans = gpu.spans_of(work)
        if spans is None or not spans.all() or gpu.throttle_reasons():
            return None
        # Before each launch come the flush and the gate, and at odd positions one more gate.
        before = [position % 2 + 1 + gated for position in range(self._round)] * rounds
        own, rest = divmod(len(spans) - sum(before), len(before))
        if rest or own < 1:
            return None
        ends = np.cumsum(np.add(before, own))
        each = np.reshape([busy_ns(spans[end - own : end].tolist()) for end in ends], (rounds, -1))
        samples = sampling.Samples(kept=(each.sum(axis=1) / 1e9).tolist())
        samples.steady = sampling.is_steady(samples.kept, self._budget)
        return samples.timing(gated=gated, launches=self._round)

    def gpu_state(self) -> GpuState | None:
        """The clocks and temperature now, and all that slowed the GPU while sampling."""
        if not isinstance(self._device, Gpu):
            return None
        state = replace(self._device.state(), busy=self._was_busy or self._device.is_busy())
        if state.throttle_reasons is None:
            return state
        seen = self._throttle_reasons.union(state.throttle_reasons)
        return replace(state, throttle_reasons=sorted(seen))

    def _enqueue_many(self, count: int) -> None:
        for _ in range(count):
            self._enqueue()

    def _sample(
        self,
        gpu: Gpu,
        spans: Sequence[Enqueue],
        budget: sampling.Budget,
        *,
        gate: bool,
        flush: bool,
        launches: int,
    ) -> Timing | None:
        # One timeout may be the host's hiccup. Two mean that the work waits for the stream, or
        # fills the launch queue, and can never be queued whole behind a gate.
        gated = gate and any(gpu.time(spans[0], gated=True) is not None for _ in range(2))

        samples = sampling.collect(
            partial(round_seconds, gpu, spans, gated=gated, flush=flush),
            budget,
            gpu.throttle_reasons,
            audit=self._audit and partial(self._audit, spans[-1], launches),
            sm_clock_mhz=lambda: gpu.state().sm_clock_mhz,
        )
        self._throttle_reasons |= samples.throttle_reasons
        if not (samples.kept or samples.throttled):
            return None
        return samples.timing(gated=gated, launches=launches * len(spans))


def _replay(graph: Graph) -> None:
    with nvtx_range("replay"):
        graph.replay()
