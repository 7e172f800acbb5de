"""Memory that a variant allocates: its lifetime, its figures, and the lack of it."""

import contextlib
import sys
from dataclasses import replace

import pytest

from plugbench.core.errors import DeviceLost, OpError
from plugbench.core.job import Settings
from plugbench.core.plan import Region
from plugbench.core.result import Metric, Outcome
from plugbench.device import tasks
from plugbench.device.base import Gpu
from plugbench.device.fenced import FencedMemory, Room
from plugbench.device.memory import Memory
from plugbench.execute import pipeline
from plugbench.suite import context_memory
from scripted import case_of, copy_plan, job_of, kinds, run, run_case

GRAPHS, SHORT = "graphs-64-8-then-128", "prompts-5-40"
SIZE = copy_plan().bytes_written()
TOKEN = 8 * 4096 * 2
"""The scratch memory of one fp16 token in context_memory."""


def run_variant(device, name, shape, host="direct"):
    return run_case(case_of(name, shape, host=host), device)


def test_what_is_given_back_is_never_lent_again(device):
    with contextlib.closing(Memory(device)) as memory:
        seen = set()
        for _ in range(5):
            seen.add(address := memory.lend(64))
            memory.take_back(address)
    assert len(seen) == 5


def test_a_write_after_release_is_found_though_the_output_is_right(device):
    def script(v):
        block = v.memory.lend(SIZE)
        v.memory.take_back(block)
        v.copy(block, v.x, SIZE)
        v.copy(v.y, block, SIZE)

    outcome = run(device, script)
    assert (kinds(outcome), outcome.bytes_correct) == ({"out-of-bounds"}, SIZE)
    assert "had been given back" in outcome.findings[0].message


def test_a_read_after_release_gets_poison(device):
    def script(v):
        block = v.memory.lend(SIZE)
        v.copy(block, v.x, SIZE)
        v.memory.take_back(block)
        v.copy(v.y, block, SIZE)

    assert "wrong-values" in kinds(run(device, script))


def test_a_release_out_of_order_is_no_fault_if_nothing_used_the_memory(device):
    def script(v):
        v.memory.take_back(v.memory.lend(SIZE, is_scratch=True), ordered=False)
        v.copy(v.y, v.x, SIZE)

    assert run(device, script).verdict == "correct"


def test_accepting_what_must_be_refused_is_a_finding(cpu):
    plan = replace(copy_plan(), writes=(), invalid="x is bad")
    (finding,) = run(cpu, lambda v: None, plan).findings
    assert (finding.kind, finding.message) == ("error", "It reported no failure, though x is bad.")


@pytest.mark.parametrize("nbytes", [1, 256, 1000, 3 << 20])
def test_a_fenced_buffer_is_aligned_and_has_under_256_bytes_of_slack(device, nbytes):
    with contextlib.closing(FencedMemory(device, "after", Room(), 256)) as memory:
        address = memory.guarded("x", nbytes).address
        slack = -(address + nbytes) % 4096
        assert (address % 256, slack) == (0, -nbytes % 256)
        job = tasks.task(address, Region(nbytes + slack), tasks.constant(7))
        device.fill([job])
        assert device.scan([job])[0].bad.bytes == 0


@pytest.mark.parametrize(
    ("variant", "peak", "mean", "first", "warm"),
    [
        ("max_profile", 8192, 8192, 1, 0),
        ("per_shape", 40, (5 + 40 + 8) / 10, 4, 4),
        ("corrected", 40, 40, 2, 0),
    ],
)
def test_each_policy_holds_what_it_should(device, variant, peak, mean, first, warm):
    outcome = run_variant(device, f"context_memory/{variant}", SHORT)
    names = ("memory_peak", "memory_mean", "allocations_first", "allocations_warm")
    assert [outcome.metric(n) for n in names] == [peak * TOKEN, round(mean * TOKEN), first, warm]
    assert ("memory_nvml" in outcome.metrics) == isinstance(device, Gpu)
    assert not outcome.nvml_disagrees


@pytest.mark.tensorrt("engines")
def test_an_engine_holds_a_tenth_of_its_profiles_memory_for_short_requests(
    real_gpu, default_adapter
):
    own, most = (
        run_variant(real_gpu, f"context_memory/{variant}", SHORT, host="engine.pinned")
        for variant in ("corrected", "max_profile")
    )
    assert (own.verdict, most.verdict) == ("correct", "correct")
    assert 40 * TOKEN < own.metric("memory_peak") < most.metric("memory_peak") / 10


@pytest.mark.parametrize(("variant", "count"), [("per_call", 3), ("corrected", 0), ("tuned", 0)])
def test_allocations_inside_graphs_are_counted_at_each_replay(device, variant, count):
    outcome = run_variant(device, f"graph_workspace/{variant}", GRAPHS)
    assert outcome.metric("allocations_warm") == count


@pytest.mark.parametrize(("seen_mib", "disagrees"), [(34, False), (64, True), (0, True)])
def test_nvml_must_agree_with_the_allocators(seen_mib, disagrees):
    sizes = {"memory_reserved": 32, "memory_nvml": seen_mib}
    metrics = {name: Metric(mib << 20, "bytes") for name, mib in sizes.items()}
    assert (
        Outcome(verdict="correct", as_predicted=True, metrics=metrics).nvml_disagrees == disagrees
    )


@contextlib.contextmanager
def bound(device, name, shape):
    with pipeline.prepared(job_of(case_of(name, shape), device), device, Settings()) as op:
        yield op.buffers, op.host


def refuse_over(monkeypatch, memory, most):
    lend = memory.lend

    def limited(nbytes, *arguments, **options):
        if nbytes > most:
            raise MemoryError
        return lend(nbytes, *arguments, **options)

    monkeypatch.setattr(memory, "lend", limited)


@pytest.mark.parametrize(
    ("name", "shape", "most", "words"),
    [
        ("graph_workspace/corrected", GRAPHS, 3 << 19, r"no room for a workspace of \d+ bytes"),
        (
            "context_memory/corrected",
            SHORT,
            5 * TOKEN,
            "no room for the scratch memory of 'request_5'",
        ),
    ],
)
def test_no_room_is_a_clear_error_after_which_all_works(
    device, monkeypatch, name, shape, most, words
):
    with bound(device, name, shape) as (buffers, host):
        buffers.prepare()
        refuse_over(monkeypatch, buffers.memory, most)
        with pytest.raises(OpError, match=words):
            host.enqueue()
        scan = buffers.scan()
        assert (scan.guards, scan.modified, scan.released) == ({}, {}, {})
        monkeypatch.undo()
        buffers.prepare()
        host.enqueue()
        scan = buffers.scan()
        assert (scan.bad_output_bytes, scan.guards, scan.released) == (0, {}, {})


def test_a_policy_that_finds_no_room_keeps_as_much_as_it_had(cpu, monkeypatch):
    with contextlib.closing(Memory(cpu)) as memory:
        policy = context_memory.Corrected(memory, 1000)
        policy.acquire(100)
        refuse_over(monkeypatch, memory, 100)
        with pytest.raises(MemoryError):
            policy.acquire(101)
        loans = memory.loans
        assert policy.acquire(100)
        assert memory.loans == loans


def test_a_graphs_workspace_is_freed_with_the_graph_and_no_sooner(cpu):
    with bound(cpu, "graph_workspace/corrected", "8x64") as (buffers, host):
        graph = cpu.capture(host.enqueue)
        host.enqueue()
        assert buffers.memory.released_tasks() == []
        graph.close()
        host.enqueue()
        assert len(buffers.memory.released_tasks()) == 1


@pytest.mark.parametrize(
    ("name", "shape", "is_fenced"),
    [
        ("update_inputs/corrected", "64x8192x4096", True),
        ("update_inputs/int32_size", "1x128x4096", True),
        ("update_inputs/int32_size", "64x8192x4096", False),
        ("update_inputs/as_reported", "64x8192x4096", False),
        ("strided_qkv/assumes_contiguous", "5x11", True),
        ("strided_qkv/assumes_aligned", "5x11-odd", False),
    ],
)
def test_a_case_is_fenced_unless_its_own_fault_would_crash_there(cpu, name, shape, is_fenced):
    assert ("fences" not in job_of(case_of(name, shape), cpu).skip) == is_fenced


def test_a_variant_that_gives_memory_back_on_a_lost_device_raises_once(cpu, monkeypatch):
    def lost(*_):
        raise DeviceLost("CUDA_ERROR_MISALIGNED_ADDRESS")

    ignored = []
    monkeypatch.setattr(sys, "unraisablehook", ignored.append)
    life = contextlib.ExitStack()
    buffers, host = life.enter_context(bound(cpu, "graph_workspace/corrected", "8x64"))
    host.enqueue()
    monkeypatch.setattr(cpu, "synchronize", lost)
    monkeypatch.setattr(cpu, "fill", lost)
    with pytest.raises(DeviceLost):
        life.close()
    assert (len(buffers.memory.released_tasks()), ignored) == (1, [])
