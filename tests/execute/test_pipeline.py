"""Which cases get a time, and what the figures count."""

import pytest

from plugbench.device import abi
from plugbench.report import tables
from plugbench.storage import differences
from plugbench.suite import catalog
from scripted import Scripted, copy_plan, run, run_case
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


def test_damage_is_no_skip_when_memory_runs_out_while_it_is_examined(cpu, monkeypatch):
    def refuse(nbytes):
        raise MemoryError

    def script(v):
        monkeypatch.setattr(cpu, "allocate", refuse)
        v.copy(v.y, v.x, SIZE // 2)

    outcome = run(cpu, script)
    assert (outcome.verdict, outcome.bytes_correct) == ("faulty", SIZE // 2)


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


def test_a_variant_that_waits_by_design_is_timed_without_the_gate_or_a_graph(gpu, monkeypatch):
    monkeypatch.setattr(Scripted, "is_capturable", False)
    outcome = run(gpu, lambda v: (v.wait(), v.copy(v.y, v.x, SIZE)))
    assert outcome.verdict == "correct"
    assert {name: timing.gated for name, timing in outcome.timings.items()} == {"cold": False}


def test_nvtx_ranges_nest_case_verification_timing_and_launch(cpu, monkeypatch):
    stack, seen = [], set()

    def push(_domain, message, *_):
        stack.append(message.decode())
        seen.add(tuple(stack))

    monkeypatch.setattr(abi.library("cpu"), "pb_push_range", push)
    monkeypatch.setattr(abi.library("cpu"), "pb_pop_range", lambda _: stack.pop())
    case = catalog.all_cases()[0]
    run_case(case, cpu)
    launches = {path[:-1] for path in seen if path[-1] == "launch"}
    assert launches == {(case.id, "verify"), (case.id, "time cold")}


def test_a_gpu_that_is_always_throttled_gives_a_time_with_its_clock():
    gpu = SimulatedGpu()
    gpu.throttling = ["software power cap"]
    outcome = run(gpu, copying(SIZE))
    assert (outcome.verdict, outcome.reason) == ("correct", None)
    assert {name: t.throttled_mhz for name, t in outcome.timings.items()} == {"cold": 1, "graph": 1}
    assert tables.time_text(outcome.timings["cold"]) == "5 µs at 1 MHz"
    assert "software power cap" in tables.throttling([outcome])
    assert differences.spreads(outcome) == {}
