"""Ratios, their intervals and their verdicts, on seeded samples."""

import itertools
import math

import numpy as np
import pytest

from plugbench.comparing.verdicts import Criteria
from plugbench.core.errors import CannotRun
from plugbench.measure import turns
from plugbench.measure.ratio import Ratio
from plugbench.measure.turns import Turn
from simulated_gpu import SimulatedGpu

GPU = Criteria.of(None, on_gpu=True)


def pairs(rng, ratio, count):
    """With a drift that both share, and now and then an outlier."""
    seconds = np.exp(rng.normal(0, 0.01, (count, 2))) * [1, ratio]
    seconds *= np.linspace(1, 1.5, count)[:, None] * rng.choice([1, 3], (count, 2), p=[0.98, 0.02])
    return list(map(tuple, seconds))


@pytest.mark.parametrize("count", [8, 16, 100])
def test_the_interval_holds_the_true_ratio_in_about_95_of_100(count):
    rng = np.random.default_rng(count)
    intervals = [Ratio.of_pairs(pairs(rng, 1.03, count)).interval() for _ in range(1000)]
    assert 925 < sum(low <= 1.03 <= high for low, high in intervals) < 975


def ratio(value, half_width):
    return Ratio(log=math.log(value), standard_error=half_width / 1.96, degrees_of_freedom=1000)


@pytest.mark.parametrize(
    ("value", "half_width", "verdict", "fails"),
    [
        (1.0, 0.003, "same", False),
        (1.004, 0.001, "same", False),
        (1.012, 0.003, "slower", False),
        (1.03, 0.004, "slower", True),
        (0.97, 0.004, "faster", False),
        (1.0, 0.05, "unsure", False),
        (1.04, 0.05, "unsure", False),
        (4, 0.5, "slower", True),
    ],
)
def test_verdicts(value, half_width, verdict, fails):
    own = ratio(value, half_width)
    assert (GPU.verdict(own), GPU.fails(own)) == (verdict, fails)


def test_many_cases_need_more_evidence_to_fail():
    marginal = ratio(1.031, 0.01)
    assert [Criteria.of(2, on_gpu=True, ratios=n).fails(marginal) for n in (1, 100)] == [
        True,
        False,
    ]


def test_a_wide_threshold_does_not_make_a_slower_op_the_same():
    wide = Criteria.of(500, on_gpu=True)
    assert (wide.verdict(ratio(4, 0.01)), wide.fails(ratio(4, 0.01))) == ("slower", False)


def test_the_geometric_mean_narrows_the_error_and_keeps_the_slack():
    each = [
        Ratio(log=math.log(v), standard_error=0.02, degrees_of_freedom=9, slack=0.1)
        for v in (2, 8, 1, 1)
    ]
    mean = Ratio.geometric_mean(each)
    assert (mean.value, mean.standard_error, mean.slack) == pytest.approx((2, 0.01, 0.1))


def test_each_op_goes_first_equally_often():
    """Here the second of any two launches is the faster."""
    second = itertools.cycle([1.0, 0.5])
    clock = (tick / 100 for tick in itertools.count())
    both = Turn(lambda: 1.0), Turn(lambda: 2.0)
    found = turns.collect(lambda op: op() * next(second), both, SimulatedGpu(), clock.__next__)
    assert Ratio.of_pairs(found.seconds).value == pytest.approx(2)


def test_throttled_pairs_are_kept_with_their_clock():
    gpu = SimulatedGpu()
    gpu.throttling = ["software power cap"]
    assert turns.collect(lambda op: 1.0, (Turn(None), Turn(None)), gpu).throttled_mhz == 1


def test_launches_that_never_get_behind_the_gate_end_it():
    with pytest.raises(CannotRun, match="queued in time"):
        turns.collect(lambda op: None, (Turn(None), Turn(None)), SimulatedGpu())


@pytest.mark.parametrize("period", [8, 20])
def test_an_op_that_stalls_now_and_then_is_judged_by_its_total_time(period):
    stalling = itertools.cycle([1.0] * (period - 1) + [1.0 + period])
    clock = (tick / 100 for tick in itertools.count())
    both = Turn(lambda: 1.0), Turn(stalling.__next__)
    found = turns.collect(lambda op: op(), both, SimulatedGpu(), clock.__next__)
    own = Ratio.of_pairs(found.seconds)
    assert own.value == pytest.approx(2, rel=0.05)
    assert own.seconds == pytest.approx((1, own.value))
    assert GPU.fails(own)


@pytest.mark.parametrize("share", [0, 0.1, 0.3, 0.6])
def test_a_ratio_is_the_quotient_of_its_times(share):
    rng = np.random.default_rng(0)
    own = Ratio.of_pairs(list(pairs(rng, 3, 99) * (1 + 9 * (rng.random((99, 2)) < [0, share]))))
    for one in (own, Ratio.geometric_mean([own, Ratio.of_pairs(pairs(rng, 2, 9))])):
        assert one.seconds[1] / one.seconds[0] == pytest.approx(one.value)


@pytest.mark.parametrize(("value", "needs_samples"), [(1.0, False), (1.08, True), (1.2, False)])
def test_the_slack_of_two_processes_alone_leaves_no_case_open(value, needs_samples):
    own = Ratio(log=math.log(value), standard_error=0.001, degrees_of_freedom=9, slack=0.1)
    assert GPU.needs_samples(own) == needs_samples


@pytest.mark.parametrize("count", [16, 100, 1000])
def test_stalls_that_meet_both_ops_alike_accuse_neither(count):
    rng = np.random.default_rng(count)
    stalls = 1 + rng.pareto(1, (500, count, 2)) * (rng.random((500, count, 2)) < 0.1)
    assert not any(GPU.fails(Ratio.of_pairs(own)) for own in stalls)


@pytest.mark.parametrize(("slow_in_a_turn", "expected"), [(1, 1.0), (5, 2.95)])
def test_a_set_up_in_each_of_six_turns_is_no_stall_but_a_recurring_one_is(slow_in_a_turn, expected):
    turn = [(1.0, 40.0)] * slow_in_a_turn + [(1.0, 1.0)] * (100 - slow_in_a_turn)
    assert Ratio.of_pairs([(1.0, 1.0)] * 6, samples=turn * 6).value == pytest.approx(expected)
