"""The stopping rule and the timer, on clocks that the tests control."""

import itertools

import numpy as np
import pytest

from plugbench.measure import sampling
from plugbench.measure.sampling import Budget
from plugbench.measure.timer import Timer
from simulated_gpu import SimulatedGpu

BUDGET = Budget(cap_seconds=0.001)


def collect(values, reasons=None, ticks=100):
    """The cap is reached after `ticks` samples."""
    clock = (tick * BUDGET.cap_seconds / ticks for tick in itertools.count())
    reasons = itertools.chain(reasons or [], itertools.repeat([]))
    return sampling.collect(iter(values).__next__, BUDGET, reasons.__next__, clock.__next__)


def test_a_steady_median_ends_the_sampling():
    samples = collect(itertools.repeat(1e-3))
    assert (samples.steady, len(samples.kept)) == (True, BUDGET.min_samples)


def test_an_outlier_neither_moves_the_median_nor_prolongs_the_sampling():
    samples = collect(itertools.chain([1.0], itertools.repeat(1e-3)))
    assert len(samples.kept) == BUDGET.min_samples
    assert samples.timing(gated=True, launches=4).median == 0.25e-3


def test_noise_runs_into_the_cap_and_keeps_its_spread():
    samples = collect(np.random.default_rng(0).uniform(1, 2, 1000).tolist())
    timing = samples.timing(gated=True, launches=1)
    assert (timing.steady, timing.count) == (False, 100)
    assert 1.1 < timing.q25 < timing.median < timing.q75 < 1.9


def test_throttled_samples_are_dropped():
    hot = ["hardware slowdown"]
    samples = collect([9.0, 9.0, *[1.0] * 50], reasons=[[], hot, hot, []])
    assert (set(samples.kept), samples.throttled) == ({1.0}, [9.0, 9.0])
    timing = samples.timing(gated=True, launches=1)
    assert (timing.median, timing.dropped_throttled, timing.throttled_mhz) == (1.0, 2, None)
    assert samples.throttle_reasons == set(hot)


def test_a_gates_timeout_is_no_sample():
    samples = collect([None, 1.0, None, *[1.0] * 50])
    assert (samples.kept, samples.throttled) == ([1.0] * BUDGET.min_samples, [])


@pytest.mark.parametrize("kernels", [1, 2, 3, 4])
def test_a_cold_sample_visits_every_launch_count_equally(kernels):
    """A span's length here depends on the count of launches before it, as it does on an H100."""

    class Counting(SimulatedGpu):
        launched = 0

        def gate(self):
            self.launched += 1
            return super().gate()

        def time(self, enqueue, *, gated):
            self.launched += kernels
            return (1.0, 2.0, 4.0, 9.0)[self.launched % 4]

    timing = Timer(Counting(), lambda: None, traffic_bytes=0).cold()
    assert set(timing.samples) == {4.0}


class Recording(SimulatedGpu):
    """Each flush and gate leaves a record, and each launch these."""

    def __init__(self, spans):
        super().__init__()
        self._own, self._spans = spans, []

    def _record(self, spans):
        at = 10_000 * (len(self._spans) + 1)
        self._spans += [(at + start, at + end) for start, end in spans]

    def flush_cache(self):
        self._record([(0, 900)])

    def gate(self):
        self._record([(0, 700)])
        return super().gate()

    def time(self, enqueue, *, gated):
        return super().time(lambda: self._record(self._own()), gated=gated)

    def spans_of(self, work):
        self._spans = []
        work()
        return np.array(self._spans)


@pytest.mark.parametrize("gate", [True, False])
@pytest.mark.parametrize("traffic_bytes", [0, 1 << 30])
def test_the_kernels_time_leaves_out_the_harness_and_the_gaps(gate, traffic_bytes):
    gpu = Recording(lambda: [(2000, 2500), (2400, 3000), (5000, 5250)])
    timer = Timer(gpu, lambda: None, traffic_bytes)
    assert timer.kernels(timer.cold(gate=gate)).median == 1.25e-6


def test_slow_first_launches_of_a_long_op_do_not_move_the_kernels_time():
    nanoseconds = itertools.chain([3300, 3000], itertools.repeat(2800))
    timer = Timer(Recording(lambda: [(2000, 2000 + next(nanoseconds))]), lambda: None, 8 << 30)
    cold = sampling.Samples(kept=[0.003]).timing(gated=True, launches=1)
    assert timer.kernels(cold).median == 2.8e-6


def test_launches_of_unequal_counts_get_no_kernels_time():
    counts = itertools.cycle([1] * 46 + [2])
    timer = Timer(Recording(lambda: [(2000, 2500)] * next(counts)), lambda: None, 0)
    assert timer.kernels(timer.cold()) is None


class Tiring(SimulatedGpu):
    """A launch takes 1 ms, and `slowed` times that once a hundred have followed each other."""

    def __init__(self, slowed):
        super().__init__()
        self.launched, self._slowed = 0, slowed

    def launch(self):
        self.launched += 1

    def time(self, enqueue, *, gated):
        before = self.launched
        enqueue()
        return (self.launched - before) * (self._slowed if before > 100 else 1) * 1e-3


@pytest.mark.parametrize(("slowed", "expected"), [(1.12, (1.12e-3, 1)), (1.02, None)])
def test_a_sustained_time_is_given_where_it_is_slower_than_the_cold_one(slowed, expected):
    gpu, cold = Tiring(slowed), sampling.Samples(kept=[1e-3]).timing(gated=True, launches=1)
    assert Timer(gpu, gpu.launch, 0).sustained(cold) == expected


@pytest.mark.parametrize(("seconds", "gated"), [(50e-6, True), (1e-3, False), (1.0, True)])
def test_no_card_is_heated_for_an_op_that_is_short_or_long_or_waits(seconds, gated):
    gpu, cold = Tiring(2), sampling.Samples(kept=[seconds]).timing(gated=gated, launches=1)
    assert (Timer(gpu, gpu.launch, 0).sustained(cold), gpu.launched) == (None, 0)


@pytest.mark.parametrize(("cold_seconds", "launches"), [(5e-6, 8 * 128), (1e-3, 8 * 2), (0.5, 2)])
def test_the_graphs_of_a_slow_op_on_small_tensors_are_short(cold_seconds, launches):
    cold = sampling.Samples(kept=[cold_seconds]).timing(gated=True, launches=1)
    assert Timer(SimulatedGpu(), lambda: None, 1024).graph(cold).launches_per_sample == launches
