"""The two figures of a case: cold, and replayed in a graph."""

import contextlib
import time
from dataclasses import replace

from plugbench.device.base import Device, Enqueue, Gpu
from plugbench.measure import sampling
from plugbench.measure.sampling import Budget
from plugbench.ranges import nvtx_range
from plugbench.result import GpuState, Timing


def launches_per_graph(traffic_bytes: int) -> int:
    """Enough to hide the graph's own start. Set by size, so that every run agrees.

    >>> [launches_per_graph(size << 20) for size in (2, 128, 8192)]
    [128, 16, 2]
    """
    return max(2, min(128, round(2**31 / max(traffic_bytes, 1))))


class Timer:
    """Times work that has run before. A figure is None if throttling left no sample."""

    def __init__(self, device: Device, enqueue: Enqueue, *, quick: bool = False) -> None:
        self._device, self._enqueue = device, enqueue
        usual = sampling.GPU if isinstance(device, Gpu) else sampling.CPU
        self._budget: Budget = sampling.QUICK if quick else usual
        self._throttle_reasons: set[str] = set()

    def cold(self, *, gate: bool = True) -> Timing | None:
        """One launch on a flushed L2 cache. On cpu: one call by the host's clock, with no flush."""
        if isinstance(self._device, Gpu):
            return self._sample(self._device, self._enqueue, gate=gate, flush=True, launches=1)
        return sampling.collect(self._host_call, self._budget).timing(gated=False, launches=1)

    def graph(self, launches: int) -> Timing | None:
        """A launch's share of a graph of several, with whatever the cache holds."""
        gpu = self._device
        assert isinstance(gpu, Gpu)

        def enqueue_all() -> None:
            for _ in range(launches):
                self._enqueue()

        with contextlib.closing(gpu.capture(enqueue_all)) as graph:

            def replay() -> None:
                with nvtx_range("replay"):
                    graph.replay()

            replay()
            return self._sample(gpu, replay, gate=True, flush=False, launches=launches)

    def gpu_state(self) -> GpuState | None:
        """The clocks and temperature now, and every throttle reason seen while sampling."""
        if not isinstance(self._device, Gpu):
            return None
        state = self._device.state()
        if state.throttle_reasons is None:
            return state
        seen = self._throttle_reasons.union(state.throttle_reasons)
        return replace(state, throttle_reasons=sorted(seen))

    def _host_call(self) -> float:
        start = time.perf_counter()
        self._enqueue()
        return time.perf_counter() - start

    def _sample(
        self, gpu: Gpu, enqueue: Enqueue, *, gate: bool, flush: bool, launches: int
    ) -> Timing | None:
        # One timeout may be the host's hiccup. Two mean that the work waits for the stream, or
        # fills the launch queue, and can never be queued whole behind a gate.
        gated = gate and any(gpu.time(enqueue, gated=True) is not None for _ in range(2))

        def take() -> float | None:
            if flush:
                gpu.flush_cache()
            return gpu.time(enqueue, gated=gated)

        samples = sampling.collect(take, self._budget, gpu.throttle_reasons)
        self._throttle_reasons |= samples.throttle_reasons
        return samples.timing(gated=gated, launches=launches) if samples.kept else None
