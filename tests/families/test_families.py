"""context_memory, graph_workspace, paged_state and strided_qkv: each fault, and each fix."""

from functools import partial

import pytest

from plugbench.core.job import Job, Settings
from plugbench.core.ops import Variant
from plugbench.device import discovery
from plugbench.device.base import Gpu
from plugbench.execute.executor import execute
from plugbench.execute.local_worker import LocalWorker
from plugbench.suite import catalog
from plugbench.suite.families import Families
from scripted import CASE, Scripted, case_of, copy_plan, kinds, run_case

FAMILIES = ("context_memory", "graph_workspace", "paged_state", "strided_qkv")
GRAPHS, SHORT, BEAMS, ODD = "graphs-64-8-then-128", "prompts-5-40", "mamba-3x1-beams2", "5x11-odd"

# The variant, a shape that shows its fault, the findings, and words from them.
FAULTS = [
    ("context_memory/sized_once", SHORT, "out-of-bounds", "written past its end"),
    ("context_memory/freed_early", SHORT, "stream-order", "work that uses it was in flight"),
    ("graph_workspace/grow_only", GRAPHS, "stale-capture", "a graph captured its address"),
    ("graph_workspace/replaced_on_capture", "graphs-64-8", "stale-capture", "had been given back"),
    ("graph_workspace/undersized", "37x64", "out-of-bounds", "allocation 1"),
    ("paged_state/state_in_model_dtype", BEAMS, "unwritten", "sized for the 2-byte elements"),
    (
        "paged_state/beam_offset",
        BEAMS,
        "wrong-values unwritten input-modified",
        "320 KiB too early",
    ),
    (
        "paged_state/layer_stride",
        "mamba-2x1",
        "wrong-values unwritten input-modified nondeterministic",
        "the stride",
    ),
    ("paged_state/unchecked_slot", "mamba-2x2-badslot", "input-modified out-of-bounds", "no slot"),
    ("strided_qkv/assumes_contiguous", "5x0", "wrong-values", "as if it were contiguous"),
    ("strided_qkv/offset_ignored", "5x11", "wrong-values", "starts 2 KiB into its storage"),
]
HIDDEN = [
    ("context_memory/sized_once", "prompts-40-5"),
    ("graph_workspace/grow_only", "graphs-64-8"),
    ("graph_workspace/replaced_on_capture", "graphs-64-then-128"),
    ("graph_workspace/undersized", "32x64"),
    ("graph_workspace/misaligned", "36x64"),
    ("paged_state/beam_offset", "mamba-2x2"),
    ("paged_state/unchecked_slot", BEAMS),
    ("strided_qkv/assumes_aligned", "5x11"),
]
RIGHT = {
    "context_memory": ("corrected per_shape", [SHORT, "prompts-1"]),
    "graph_workspace": ("corrected tuned per_call", [GRAPHS, "1x8", "333x264", "0x64"]),
    "paged_state": ("corrected tuned", [BEAMS, "mamba-2x3", "mamba2-1x1", "mamba-65x1"]),
    "strided_qkv": ("corrected tuned", [ODD, "5x11", "1x1", "0x7", "7x0"]),
}


def run(device, name, shape, dtype="fp16", host="direct", seed=0):
    return run_case(case_of(name, shape, dtype, host), device, seed=seed)


def in_a_worker(device_name, *cases):
    results = Families().run(cases, discovery.select(device_name)[0], Settings(quick=True))
    return [result.outcome for result in results]


def messages(outcome):
    return " ".join(finding.message for finding in outcome.findings)


def test_every_fault_has_a_test_here():
    faulty = {
        f"{c.family}/{c.variant}"
        for c in catalog.all_cases()
        if c.family in FAMILIES and c.role == "faulty"
    }
    elsewhere = {
        "graph_workspace/misaligned",
        "graph_workspace/wrong_device",
        "strided_qkv/assumes_aligned",
    }
    assert faulty == {name for name, *_ in FAULTS} | elsewhere


@pytest.mark.parametrize(("name", "shape", "found", "words"), FAULTS)
def test_a_fault_is_found_and_named_whatever_the_seed(device, name, shape, found, words):
    for seed in range(5):
        outcome = run(device, name, shape, seed=seed)
        assert (kinds(outcome), outcome.as_predicted) == (set(found.split()), True)
        assert words in messages(outcome)
        assert bool(outcome.timings) == (kinds(outcome) <= {"unwritten", "wrong-values"})


@pytest.mark.parametrize(("name", "shape"), HIDDEN)
def test_a_fault_that_a_shape_hides_is_not_reported(device, name, shape):
    outcome = run(device, name, shape)
    assert (outcome.verdict, outcome.as_predicted) == ("correct", True)


@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_right_variants_are_exact_and_timed(device, family, dtype):
    variants, shapes = RIGHT[family]
    for variant in variants.split():
        for shape in shapes:
            outcome = run(device, f"{family}/{variant}", shape, dtype)
            assert (outcome.verdict, outcome.reason) == ("correct", None), (variant, shape)
            assert outcome.bytes_correct == outcome.bytes_expected
            assert outcome.seconds("cold") > 0


def test_half_of_each_recurrent_state_is_left_by_the_models_dtype(device):
    state, conv = 2 * 2 * 16 * 5120 * 4, 2 * 2 * 3 * 5120 * 2
    outcome = run(device, "paged_state/state_in_model_dtype", "mamba-2x1")
    assert (outcome.bytes_expected, outcome.bytes_correct) == (state + conv, state // 2 + conv)
    assert {finding.cause for finding in outcome.findings} == {"formats"}
    assert run(device, "paged_state/state_in_model_dtype", "mamba-2x1", "fp32").verdict == "correct"


@pytest.mark.parametrize(
    ("name", "shape", "words"),
    [
        (
            "paged_state/corrected",
            "mamba-2x2-badslot",
            "sequence 5 has no slot; use one from 0 to 4",
        ),
        ("paged_state/tuned", "mamba-2x2-badslot", "sequence 5 has no slot"),
        ("paged_state/tuned", f"{BEAMS}-badbeams", "3 beams were asked for"),
        ("context_memory/corrected", "prompts-8193", "takes [1, 4096] to [8192, 4096]"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_changes_nothing(device, name, shape, words):
    outcome = run(device, name, shape)
    assert (outcome.verdict, outcome.as_predicted, outcome.timings) == ("correct", True, {})
    assert words in outcome.reason


def test_an_illegal_access_costs_its_own_case_only(device_name):
    crashing = [("strided_qkv/assumes_aligned", ODD), ("graph_workspace/misaligned", "37x64")]
    cases = [
        case for one in crashing for case in (case_of(*one), case_of("strided_qkv/tuned", ODD))
    ]
    outcomes = in_a_worker(device_name, *cases)
    assert [(kinds(one), one.as_predicted) for one in outcomes[::2]] == [({"crash"}, True)] * 2
    assert [(one.verdict, one.fenced) for one in outcomes[1::2]] == [("correct", True)] * 2


def test_a_read_past_the_end_is_found_by_the_fence_and_its_buffer_named(device_name):
    (outcome,) = in_a_worker(device_name, case_of("strided_qkv/assumes_contiguous", "5x11"))
    assert (outcome.as_predicted, outcome.timings) == (True, {})
    assert kinds(outcome) == {"wrong-values", "nondeterministic", "out-of-bounds"}
    assert [f.tensor for f in outcome.findings if f.kind == "out-of-bounds"] == ["k"]


@pytest.mark.parametrize(("offset", "where"), [(-1, "before its start"), (256, "past its end")])
def test_the_fences_stand_on_both_sides_of_a_variants_buffers(offset, where):
    job = Job(
        case=CASE, op=Variant("", partial(reading_at, offset)), plan=lambda _: copy_plan((128,))
    )
    with LocalWorker(discovery.CPU, Settings(quick=True), forks=True) as worker:
        (finding,) = execute(job, worker).outcome.findings
    assert (finding.kind, finding.tensor, where in finding.message) == ("out-of-bounds", "x", True)


def reading_at(offset, plan, device, memory):
    return Scripted(
        lambda v: (v.copy(v.y, v.x, 256), v.read(v.x + offset, 1, "u1")), device, memory
    )


def test_a_workspace_on_the_callers_device_is_found_with_two():
    device = discovery.select("cpu:2")[0].open()
    for variant, found in (("wrong_device", {"wrong-device"}), ("corrected", set())):
        outcome = run(device, f"graph_workspace/{variant}", "8x64", host="direct.peer")
        assert (kinds(outcome), outcome.as_predicted) == (found, True)
        assert device.native.pb_current_device() == 0


def test_one_device_cannot_show_it(device):
    outcome = run(device, "graph_workspace/wrong_device", "8x64", host="direct.peer")
    assert outcome.verdict == "skipped"
    assert "two devices" in outcome.reason


@pytest.fixture(
    params=["plugin", pytest.param("engine.pinned", marks=pytest.mark.tensorrt("engines"))]
)
def host(request, device):
    """One that this machine has, so that a skip is the product's fault."""
    if request.param == "plugin":
        request.getfixturevalue("headers")
    elif not isinstance(device, Gpu):
        pytest.skip("an engine needs a GPU")
    else:
        request.getfixturevalue("default_adapter")
    return request.param


@pytest.mark.parametrize(
    ("name", "shape", "found"),
    [
        ("paged_state/corrected", BEAMS, set()),
        ("paged_state/tuned", BEAMS, set()),
        ("paged_state/tuned", "mamba-2x2-badslot", set()),
        ("paged_state/state_in_model_dtype", BEAMS, {"unwritten"}),
        ("graph_workspace/tuned", "37x64", set()),
    ],
)
def test_as_a_plugin(device, host, name, shape, found):
    outcome = run(device, name, shape, host=host)
    assert outcome.verdict == ("faulty" if found else "correct"), outcome.reason
    assert (kinds(outcome), outcome.as_predicted) == (found, True)
    assert not any(given.staged for given in outcome.hosting.given)
    assert "memory_peak" not in outcome.metrics  # its workspace is TensorRT's
