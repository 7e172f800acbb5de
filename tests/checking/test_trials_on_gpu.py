"""Faults that one quiet launch hides, in kernels that need a GPU."""

import shlex

import pytest

import commands
import plugbench
from commands import SUPPORT
from doubling import doubled
from plugbench.properties import sanitizer
from plugbench.properties.table import TRIALS


@pytest.fixture(autouse=True)
def _needs_cupy(real_gpu):
    pytest.importorskip("cupy")


def row_max(x):
    return x.max(-1)


def looked_up(table, ids):
    return table[ids]


def check(name, reference=doubled, inputs=("x:fp32:BxH",), **options):
    return plugbench.check(f"{SUPPORT}/trial_kernels.py:{name}", [inputs], reference, 0, **options)


def failed(report):
    return {
        name for case in report.cases for name, state in case.checks.items() if state == "failed"
    }


TABLE = ("table:fp32:NxH", "ids:int32:64:0..N-1")
FAULTS = [
    ("unset_slots", "shared-memory", "uninitialized", {"reference": row_max}),
    ("vectors", "alignment", "crash", {}),
    ("full_row", "widths", "unwritten", {}),
    ("side_stream", "joined", "stream-order", {"skip": ["graph"]}),
    ("narrow", "large", "unwritten", {}),
    ("look_up", "large", "wrong-values", {"reference": looked_up, "inputs": TABLE}),
]


@pytest.mark.parametrize(("name", "by", "kind", "options"), FAULTS, ids=[f[0] for f in FAULTS])
def test_a_fault_is_found_by_its_check_and_its_twin_passes(name, by, kind, options):
    report = check(name, **options)
    assert by in failed(report), report.to_markdown()
    assert kind in {failure.finding.kind for failure in report.failures}, report.to_markdown()
    twin = check(f"{name}_fixed", **options)
    twin.assert_ok()
    assert twin.tally(by)["passed"], twin.to_markdown()


def test_a_race_is_named_with_its_kernel_and_line():
    twin = check("no_barrier_fixed", row_max)
    twin.assert_ok()
    if not twin.tally("sanitizer")["passed"]:
        pytest.skip(f"needs compute-sanitizer: {twin.why_not_run('sanitizer')}")
    report = check("no_barrier", row_max, skip=["repeats"])
    (race, *_) = (finding for finding in report.findings if finding.kind == "race")
    assert "`row_max` at " in race.message


def test_a_bad_barrier_is_named_with_its_kernel_and_line():
    if not sanitizer.program():
        pytest.skip("needs compute-sanitizer")
    (failure,) = check("wrong_mask", skip=["large"]).failures
    assert "synccheck: Barrier error" in failure.finding.message
    assert "`twice_in_step` at " in failure.finding.message
    check("wrong_mask_fixed", skip=["large"]).assert_ok()


def test_an_illegal_access_is_placed():
    if not sanitizer.program():
        pytest.skip("needs compute-sanitizer")
    (finding,) = check("vectors").findings
    assert "`twice_in_pairs` at " in finding.message


def test_scratch_that_streams_share_is_a_note_for_a_callable():
    report = check("scratch", skip=["sanitizer", "large"])
    assert (report.status, [note.kind for note in report.notes]) == ("passed", ["contexts"])
    assert not check("scratch_fixed", skip=["sanitizer", "large"]).notes


def test_a_large_failure_is_repeated_with_no_host_copy():
    (failure,) = check("narrow", skip=["sanitizer"]).failures
    assert "--max-mib" not in failure.repeat
    done = commands.plugbench(*shlex.split(failure.repeat)[1:], gpus=True)
    assert (done.returncode, "unwritten" in done.stdout) == (1, True)


def test_torch_functions_pass_and_large_rows_are_judged(torch):
    report = plugbench.check(lambda x: x.softmax(-1), [("x:fp16:BxH",)], lambda x: x.softmax(-1), 0)
    report.assert_ok()
    by_rows = [case for case in report.cases if case.swept.point.grown == "B"]
    assert [case.checks for case in by_rows] == [{"large": "passed"}] * 2
    assert not report.notes or {note.kind for note in report.notes} <= {"special-values"}


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_cupy_is_given_the_stream_without_a_warning():
    import cupy

    def op(inputs, outputs, stream):
        assert cupy.cuda.get_current_stream().ptr == stream
        cupy.multiply(cupy.asarray(inputs[0]), 2, out=cupy.asarray(outputs[0]))

    plugbench.check(op, [("x:fp32:4x256",)], doubled, 0, skip=TRIALS).assert_ok()


def test_a_cupy_function_that_returns_its_result_passes_at_large_sizes():
    report = check("returned")
    report.assert_ok()
    assert report.tally("large")["passed"], report.to_markdown()


def test_large_results_that_an_op_returns(torch):
    def op(x):
        y = torch.empty_like(x)
        torch.mul(x.view(-1)[: 2**31], 2, out=y.view(-1)[: 2**31])
        return y

    report = plugbench.check(op, [("x:fp16:N",)], doubled, 0, skip=["widths", *TRIALS])
    assert [(f.kind, f.first_index) for f in report.findings] == [("unwritten", [2**31])]


def test_a_large_crash_in_a_process_that_uses_pytorch(torch):
    pytest.importorskip("triton")
    op, skip = f"{SUPPORT}/triton_ops.py:narrow", ["widths", "timing", *TRIALS]
    (failure,) = plugbench.check(op, [("x:fp16:N",)], doubled, 0, skip=skip).failures
    assert failure.finding.check == "large"


def test_attention_is_not_accused(torch):
    def attention(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v)

    inputs = tuple(f"{name}:fp32,bf16:1x2x64x64" for name in "qkv")
    plugbench.check(attention, [inputs], attention, 0).assert_ok()


def test_attention_in_a_worker_is_not_accused_on_views(torch, tmp_path):
    """On an H100 it crashes there in fp32, and is silently wrong in bf16."""
    (tmp_path / "ops.py").write_text(
        "import torch\n"
        "def op(q, k, v):\n"
        "    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)\n"
    )
    op, inputs = f"{tmp_path}/ops.py:op", tuple(f"{name}:fp32,bf16:8x2x64x64" for name in "qkv")
    report = plugbench.check(op, [inputs], op, 0, skip=["timing"])
    report.assert_ok()
    assert sum("alignment" in case.checks for case in report.cases) == 2


def test_a_result_from_a_stream_that_is_not_joined(torch):
    side = torch.cuda.Stream()

    def op(x):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            return 2 * x

    report = plugbench.check(op, [("x:fp32:64x1024",)], doubled, 0, skip=["graph"])
    assert failed(report) == {"joined"}


@pytest.mark.parametrize("keeps", [False, True])
def test_a_workspace_of_pytorchs_that_is_replaced(torch, keeps):
    blocks = [torch.empty(0, device="cuda")]

    def op(x):
        if blocks[-1].numel() < x.numel():
            blocks[:] = [*(blocks if keeps else []), torch.empty(x.numel(), device="cuda")]
        return 2 * blocks[-1][: x.numel()].view_as(x).copy_(x)

    report = plugbench.check(op, [("x:fp32:BxH",)], doubled, 0, skip=["large", "widths"])
    assert failed(report) == (set() if keeps else {"graph-lifetime"}), report.to_markdown()


def test_a_tensor_that_each_call_replaces_is_the_graphs_own(torch):
    latest = {}

    def op(x):
        latest.clear()
        latest["sum"] = x + x
        return latest["sum"].clone()

    report = plugbench.check(op, [("x:fp32:BxH",)], doubled, 0, skip=["large", "widths"])
    assert (report.ok, report.tally("graph-lifetime")) == (True, {"passed": 1})


def test_tensors_that_are_kept_are_a_leak(torch):
    kept = []

    def op(x):
        kept.append(2 * x)
        return kept[-1]

    (finding,) = plugbench.check(op, [("x:fp32:4x256",)], doubled, 0, skip=["timing"]).findings
    assert (finding.kind, finding.bytes_affected) == ("leak", 4096)
    assert finding.message.startswith("Device memory")


def test_a_given_view_keeps_its_offset_on_a_gpu(torch):
    offsets = set()

    def op(x):
        offsets.add(x.data_ptr() % 256)
        return 2 * x

    view = torch.rand(1025, device="cuda")[1:]
    plugbench.check(op, [(view,)], doubled, skip=["alignment"]).assert_ok()
    assert offsets == {4}
