"""Each check, shown failing on a variant that is broken in just that way."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugbench.core import dtypes
from plugbench.core.dtypes import FP16, FP32
from plugbench.core.errors import OpError
from plugbench.core.plan import Computed, Layout, Moved, Region, Tensor, Write
from plugbench.device.base import Gpu
from scripted import copy_plan, kinds, plan_of, run

SIZE = copy_plan().bytes_written()


def copy(v):
    v.copy(v.y, v.x, SIZE)


def test_a_right_copy_is_correct_and_timed(device):
    outcome = run(device, copy)
    assert (outcome.verdict, outcome.as_predicted, outcome.findings) == ("correct", True, ())
    assert outcome.bytes_correct == outcome.bytes_expected == 800
    assert outcome.seconds("cold") > 0


shapes = st.lists(st.integers(1, 12), min_size=1, max_size=4).map(tuple)


@settings(max_examples=60)
@given(data=st.data(), shape=shapes, dtype=st.sampled_from(dtypes.NATIVE), bit=st.integers(0, 7))
def test_one_flipped_bit_is_found_at_numpys_index(device, data, shape, dtype, bit):
    plan = copy_plan(shape, dtype)
    size = plan.bytes_written()
    at = data.draw(st.integers(0, size - 1))

    def script(v):
        v.copy(v.y, v.x, size)
        v.copy(v.y + at, v.x + at, 1, flip=1 << bit)

    outcome = run(device, script, plan)
    (finding,) = outcome.findings
    assert (finding.kind, finding.tensor) == ("wrong-values", "y")
    assert finding.first_index == list(np.unravel_index(at // dtype.itemsize, shape))
    assert outcome.bytes_correct == size - dtype.itemsize
    assert (outcome.as_predicted, outcome.timings) == (False, {})


@settings(max_examples=60)
@given(data=st.data(), shape=shapes, dtype=st.sampled_from(dtypes.NATIVE))
def test_a_copy_of_any_wrong_length_is_counted_to_the_byte(device, data, shape, dtype):
    plan = copy_plan(shape, dtype)
    size = plan.bytes_written()
    length = data.draw(st.integers(0, size + 50).filter(lambda n: n != size))
    outcome = run(device, lambda v: v.copy(v.y, v.x, length), plan)
    (finding,) = outcome.findings
    assert finding.kind == ("unwritten" if length < size else "out-of-bounds")
    assert finding.bytes_affected == abs(length - size)
    assert outcome.bytes_correct == min(length, size)


@pytest.mark.parametrize("byte", [0x00, 0x5A, 0xFF])
def test_bytes_written_wrong_never_read_as_unwritten(device, byte):
    outcome = run(device, lambda v: v.set(v.y, byte, SIZE))
    assert kinds(outcome) == {"wrong-values"}


def test_a_leftover_from_an_earlier_launch_passes_nothing(device):
    outcome = run(device, lambda v: v.launches <= 2 and copy(v))
    assert "nondeterministic" in kinds(outcome)
    assert outcome.bytes_correct == 0


def test_inputs_kept_from_the_first_launch_are_found(device):
    def script(v):
        if v.launches == 1:
            v.kept = v.memory.lend(SIZE)
            v.copy(v.kept, v.x, SIZE)
        v.copy(v.y, v.kept, SIZE)

    assert kinds(run(device, script)) == {"wrong-values"}


@pytest.mark.parametrize(
    ("where", "kind", "tensor", "words"),
    [
        (lambda v: v.y - 3, "out-of-bounds", "y", "before its start, reaching back 3 B"),
        (lambda v: v.y + SIZE + 9, "out-of-bounds", "y", "past its end, starting 9 B after"),
        (lambda v: v.x + SIZE, "out-of-bounds", "x", "past its end"),
        (lambda v: v.workspace + 64, "out-of-bounds", "workspace", "past its end"),
        (lambda v: v.x + 202, "input-modified", "x", "first bad index [1, 1]"),
    ],
)
def test_a_stray_write_is_named(device, where, kind, tensor, words):
    def script(v):
        copy(v)
        v.copy(where(v), where(v), 1, flip=1)

    (finding,) = run(device, script, workspace_bytes=64).findings
    assert (finding.kind, finding.tensor, finding.bytes_affected) == (kind, tensor, 1)
    assert words in finding.message


def test_a_stray_write_of_any_value_is_seen(cpu):
    """No byte equals the guard pattern of both passes."""
    for byte in range(256):
        outcome = run(cpu, lambda v, byte=byte: (copy(v), v.set(v.y + SIZE, byte, 1)))
        assert kinds(outcome) == {"out-of-bounds"}


def test_a_workspace_may_be_used_but_not_trusted(device):
    def through(v):
        v.copy(v.workspace, v.x, SIZE)
        v.copy(v.y, v.workspace, SIZE)

    def stale(v):
        v.copy(v.y, v.workspace, SIZE)
        v.copy(v.workspace, v.x, SIZE)

    assert run(device, through, workspace_bytes=SIZE).verdict == "correct"
    assert "nondeterministic" in kinds(run(device, stale, workspace_bytes=SIZE))


def is_timed(variant):
    """The checks take 3 launches on cpu, and 17 on a GPU."""
    return variant.launches > (20 if isinstance(variant.device, Gpu) else 8)


def test_damage_that_appears_during_timing_costs_the_time(device):
    outcome = run(device, lambda v: v.copy(v.y, v.x, SIZE, flip=int(is_timed(v))), quick=False)
    assert kinds(outcome) == {"nondeterministic"}
    assert "the timed launches" in outcome.findings[0].message
    assert (outcome.as_predicted, outcome.timings, outcome.metrics) == (False, {}, {})


def test_a_variant_that_stops_working_while_it_is_timed_gets_no_time(device):
    outcome = run(device, lambda v: is_timed(v) or v.copy(v.y, v.x, SIZE), quick=False)
    assert (kinds(outcome), outcome.timings) == ({"nondeterministic"}, {})


def test_a_returned_failure_is_a_finding(device):
    def script(v):
        raise OpError("enqueue returned cudaErrorInvalidValue")

    (finding,) = run(device, script).findings
    assert finding.kind == "error"
    assert "cudaErrorInvalidValue" in finding.message


@pytest.mark.parametrize(("extra", "found"), [(0, set()), (2, {"input-modified"})])
def test_the_rest_of_an_in_out_tensor_must_stay(device, extra, found):
    row = Tensor(name="x", dtype=FP16, shape=(10,), direction="in")
    state = Tensor(name="state", dtype=FP16, shape=(4, 10), direction="in-out")
    plan = plan_of([row, state], [Write("state", Region(20, layout=Layout(40)), Moved("x"))])
    outcome = run(device, lambda v: v.copy(v.state + 40, v.x, 20 + extra), plan)
    assert kinds(outcome) == found
    assert [f.first_index for f in outcome.findings] == [[3, 0]] * len(found)


@pytest.mark.parametrize(("width", "found"), [(6, set()), (8, {"out-of-bounds"})])
def test_the_gaps_of_a_strided_output_must_stay(device, width, found):
    x = Tensor(name="x", dtype=FP16, shape=(2, 3), direction="in")
    y = Tensor(name="y", dtype=FP16, shape=(2, 3), strides=(5, 1), direction="out")
    write = Write("y", Region(6, (2,), Layout(0, (10,))), Moved("x", Layout(0, (6,))))

    def script(v):
        v.copy(v.y, v.x, width)
        v.copy(v.y + 10, v.x + 6, 6)

    assert kinds(run(device, script, plan_of([x, y], [write]))) == found


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(("error", "found"), [(5e-7, set()), (1e-3, {"wrong-values"})])
def test_arithmetic_is_held_to_a_tolerance(cpu, in_place, error, found):
    def draw(rng):
        return rng.uniform(1, 2, 50)

    direction, result = ("in-out", "x") if in_place else ("in", "y")
    x = Tensor(name="x", dtype=FP32, shape=(50,), direction=direction, values=draw)
    y = Tensor(name="y", dtype=FP32, shape=(50,), direction="out")
    write = Write(result, Region(200), Computed(lambda inputs: inputs["x"] + 3))

    def script(v):
        sums = (v.read(v.x, 50, np.float32) + 3) * np.float32(1 + error)
        v.device.upload(getattr(v, result), sums)

    outcome = run(cpu, script, plan_of([x] if in_place else [x, y], [write]))
    assert kinds(outcome) == found
    assert bool(outcome.timings) == (not found)


def test_work_on_the_default_stream_is_found(gpu):
    outcome = run(gpu, lambda v: v.copy_on_default_stream(v.y, v.x, SIZE))
    (finding,) = outcome.findings
    assert (finding.kind, finding.cause, outcome.bytes_correct) == ("stream-order", "cuda-copy", 0)


def test_a_first_step_on_the_default_stream_is_found(gpu):
    def script(v):
        if v.launches == 1:
            v.staged = v.memory.plain(SIZE)
        v.copy_on_default_stream(v.staged, v.x, SIZE)
        v.device.let_other_streams_run()
        v.copy(v.y, v.staged, SIZE)

    assert kinds(run(gpu, script)) == {"stream-order"}


def test_a_wait_breaks_capture_and_the_gates_timeout_is_no_finding(gpu):
    outcome = run(gpu, lambda v: (v.wait(), copy(v)), kinds={"not-capturable"})
    assert kinds(outcome) == {"not-capturable"}
    assert (outcome.as_predicted, outcome.timings) == (True, {})


def test_a_graph_that_holds_old_inputs_is_found(gpu, monkeypatch):
    """As when a variant keeps a private copy of what it saw at capture."""
    capture, variants = gpu.capture, []

    def script(v):
        variants.append(v)
        v.copy(v.y, getattr(v, "frozen", v.x), SIZE)

    def freeze_then_capture(enqueue):
        v = variants[0]
        v.frozen = v.memory.plain(SIZE)
        v.copy(v.frozen, v.x, SIZE)
        return capture(enqueue)

    monkeypatch.setattr(gpu, "capture", freeze_then_capture)
    assert kinds(run(gpu, script)) == {"stale-capture"}


def test_a_graph_that_is_right_only_in_its_first_replay_is_found(gpu, monkeypatch):
    """As with a flag that says "done", and that only the host clears."""
    capture, variants = gpu.capture, []

    def script(v):
        variants.append(v)
        copy(v)

    def capture_with_flag(enqueue):
        graph, v = capture(enqueue), variants[0]
        replay, kept = graph.replay, v.memory.plain(SIZE)

        def first():
            replay()
            v.copy(kept, v.y, SIZE)
            graph.replay = lambda: v.copy(v.y, kept, SIZE)

        graph.replay = first
        return graph

    monkeypatch.setattr(gpu, "capture", capture_with_flag)
    assert kinds(run(gpu, script, replace(copy_plan(), redraws=True))) == {"stale-capture"}
