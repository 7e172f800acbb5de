"""Which cases get a time, and what the figures count."""

import pytest

from scripted import copy_plan, run
from simulated_gpu import SimulatedGpu

SIZE = copy_plan().bytes_written()


def copying(nbytes):
    return lambda v: v.copy(v.y, v.x, nbytes)


def test_a_predicted_short_copy_is_timed_and_credited_with_its_right_bytes(device):
    outcome = run(device, copying(SIZE // 4), kinds={"unwritten"}, bytes_correct=SIZE // 4)
    assert (outcome.verdict, outcome.as_predicted) == ("faulty", True)
    expected = 2 * (SIZE // 4) / outcome.seconds("cold") / 1e9
    assert outcome.metric("throughput") == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("copied", "kinds", "bytes_correct"),
    [
        pytest.param(SIZE, {"unwritten"}, SIZE // 2, id="a fault that goes unnoticed"),
        pytest.param(SIZE // 2 + 1, {"unwritten"}, SIZE // 2, id="one byte more"),
        pytest.param(SIZE // 2, {"wrong-values"}, SIZE // 2, id="another kind"),
        pytest.param(SIZE - 1, set(), SIZE, id="damage in a corrected variant"),
    ],
)
def test_any_other_outcome_than_the_predicted_gets_no_time(device, copied, kinds, bytes_correct):
    outcome = run(device, copying(copied), kinds=kinds, bytes_correct=bytes_correct)
    assert (outcome.as_predicted, outcome.timings, outcome.metrics) == (False, {}, {})
    assert f"{bytes_correct} bytes right, but observed" in outcome.reason


def test_a_predicted_overrun_gets_no_time(device):
    outcome = run(device, copying(SIZE + 8), kinds={"out-of-bounds"})
    assert (outcome.as_predicted, outcome.timings) == (True, {})


def test_a_case_too_large_for_the_free_memory_is_skipped_with_the_sizes(device, monkeypatch):
    monkeypatch.setattr(device, "free_bytes", lambda: 3 << 20)
    outcome = run(device, copying(0), copy_plan((1024, 1024)))
    assert outcome.verdict == "skipped"
    assert outcome.reason == "It needs 4.38 MiB of memory, and 3 MiB is free."


@pytest.mark.parametrize("copied", [SIZE, SIZE // 2])
def test_no_memory_is_kept_after_a_case(device, monkeypatch, copied):
    held, allocate, release = [], device.allocate, device.release
    monkeypatch.setattr(device, "allocate", lambda n: held.append(allocate(n)) or held[-1])
    monkeypatch.setattr(device, "release", lambda a: held.remove(a) or release(a))
    during = []
    run(device, lambda v: (during.append(len(held)), v.copy(v.y, v.x, copied)))
    assert min(during) > 0
    assert held == []


def test_a_gpu_gives_both_figures_behind_the_gate(gpu):
    outcome = run(gpu, copying(SIZE), quick=False)
    assert {name: t.gated for name, t in outcome.timings.items()} == {"cold": True, "graph": True}
    assert all(t.q25 <= t.median <= t.q75 and t.count >= 3 for t in outcome.timings.values())
    assert outcome.gpu_state.temperature_c > 0


def test_a_variant_that_allocates_is_timed_without_the_gate(gpu):
    def script(v):
        block = v.memory.lend(SIZE)
        v.copy(block, v.x, SIZE)
        v.copy(v.y, block, SIZE)
        v.memory.take_back(block)

    outcome = run(gpu, script)
    assert outcome.verdict == "correct"
    assert not outcome.timings["cold"].gated


def test_a_throttled_gpu_gives_no_time_and_says_why():
    gpu = SimulatedGpu()
    gpu.throttling = ["software power cap"]
    outcome = run(gpu, copying(SIZE))
    assert (outcome.verdict, outcome.timings) == ("correct", {})
    assert "throttled" in outcome.reason
    assert outcome.gpu_state.throttle_reasons == ["software power cap"]
