"""What plugbench.check does for a GPU: on one, and as far as that goes without one."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from commands import SUPPORT
from doubling import check, double, kinds
from plugbench.cases.case_arrays import CaseArrays
from plugbench.checking import arguments, experiments
from plugbench.checking.experiments import Experiments
from plugbench.core.dtypes import BF16, FP32
from plugbench.core.finding import Finding
from plugbench.core.job import Job, Settings
from plugbench.core.plan import Region, Tensor
from plugbench.device import dlpack, tasks
from plugbench.device.discovery import DeviceInfo
from plugbench.execute import executor, local_worker
from plugbench.measure.timer import Timer
from plugbench.properties import table
from plugbench.storage import provenance
from scripted import CASE
from simulated_gpu import SimulatedGpu

GPU = DeviceInfo(name="", ordinal=0)


def copy_job(op=None):
    x, y = (Tensor(name=name, dtype=FP32, shape=(64,), direction=name) for name in ("in", "out"))
    arrays = CaseArrays(inputs=(x,), outputs=(y,), values=None)
    return Job(case=replace(CASE, host="callable"), op=op, plan=arrays.plan, probes=table.PROBES)


def test_a_gpu_gets_late_inputs_and_a_graph(monkeypatch):
    """The model of a GPU runs numpy at once, as work on another stream would be."""
    monkeypatch.setattr(local_worker, "_opened", lambda info: SimulatedGpu())
    monkeypatch.setattr(provenance, "environment", lambda *_, **__: None)
    monkeypatch.setattr(arguments, "device_named", lambda *_: GPU)
    report = check(double)
    assert (kinds(report), report.suspects["cuda-copy"].guilty) == (["stream-order"], True)
    assert "need a worker" in report.cases[0].reasons["fences"]
    assert kinds(check(double, skip=["late-inputs"])) == ["stale-capture"]


def test_a_callable_that_cannot_be_captured_has_a_note_and_a_time(monkeypatch):
    gpu = SimulatedGpu()
    monkeypatch.setattr(local_worker, "_opened", lambda info: gpu)
    monkeypatch.setattr(provenance, "environment", lambda *_, **__: None)
    monkeypatch.setattr(arguments, "device_named", lambda *_: GPU)

    def waits(inputs, outputs, stream):
        gpu.synchronize()
        double(inputs, outputs, stream)

    report = check(waits, skip=[*table.TRIALS])
    (case,) = report.cases
    assert (report.status, [note.kind for note in report.notes]) == ("passed", ["graph"])
    assert (list(case.outcome.timings), case.checks["graph"]) == (["cold"], "not run")


def test_a_sustained_time_is_in_the_table_and_the_json_with_its_clock(monkeypatch):
    monkeypatch.setattr(local_worker, "_opened", lambda info: SimulatedGpu())
    monkeypatch.setattr(arguments, "device_named", lambda *_: GPU)

    def sustained(timer, cold):
        timer.once(gated=False)
        return 1.63e-3, 1410

    monkeypatch.setattr(Timer, "sustained", sustained)
    report = check(double, skip=[*table.TRIALS, *table.PROBES], strict=True)
    (case,) = report.to_json()["cases"]
    assert (case["sustained_seconds"], case["sustained_mhz"], report.ok) == (1.63e-3, 1410, True)
    assert "1.63 ms at 1410 MHz" in report.to_markdown()


def test_a_failed_capture_does_not_undo_another_finding(monkeypatch):
    gpu, has_failed = SimulatedGpu(), []
    monkeypatch.setattr(local_worker, "_opened", lambda info: gpu)
    monkeypatch.setattr(provenance, "environment", lambda *_, **__: None)
    monkeypatch.setattr(arguments, "device_named", lambda *_: GPU)

    def wrong_until_a_capture_fails(inputs, outputs, stream):
        try:
            gpu.synchronize()
        except RuntimeError:
            has_failed.append(True)
            raise
        outputs[0][...] = inputs[0] * (2 if has_failed else 3)

    report = check(wrong_until_a_capture_fails, skip=[*table.TRIALS, "shrinking"])
    assert kinds(report) == ["wrong-values"]


def explained(monkeypatch, seen, is_right):
    """What the experiments make of a finding, where `is_right` says how each job goes."""

    def execute(job, worker):
        findings = () if is_right(job) else (seen,)
        return SimpleNamespace(outcome=SimpleNamespace(verdict="", findings=findings))

    monkeypatch.setattr(executor, "execute", execute)
    (finding,) = Experiments(SimpleNamespace(device=GPU)).explain(copy_job(), (seen,))
    return finding


@pytest.mark.parametrize(
    ("crashes_in", "kind"),
    [("late-inputs", "stream-order"), ("graph", "stale-capture"), ("", "crash")],
)
def test_a_crash_is_named_for_the_one_check_that_brings_it(monkeypatch, crashes_in, kind):
    crash = Finding(kind="crash", symptom="An illegal address.")
    finding = explained(monkeypatch, crash, lambda job: crashes_in in job.skip)
    assert (finding.kind, crash.message in finding.message) == (kind, True)


@pytest.mark.parametrize("kind", ["crash", "nondeterministic"])
@pytest.mark.parametrize(
    ("is_right_on_default", "late", "is_order"),
    [(True, [False, False], True), (True, [False, True], False), (False, [False, False], False)],
)
def test_work_on_the_default_stream_is_told_from_a_race(
    monkeypatch, kind, is_right_on_default, late, is_order
):
    answers, seen = iter(late), Finding(kind=kind, symptom="Bad.")
    monkeypatch.setattr(executor, "call", lambda *_: next(answers))
    finding = explained(
        monkeypatch, seen, lambda job: job.on_default_stream and is_right_on_default
    )
    assert finding.kind == ("stream-order" if is_order else kind)


@pytest.mark.parametrize("is_in_order", [True, False])
def test_one_late_launch_is_judged_alone(is_in_order):
    gpu = SimulatedGpu()

    def copy(inputs, outputs, stream):
        if is_in_order:
            content = tasks.stored_at(inputs[0].ctypes.data)
            gpu.fill([tasks.task(outputs[0].ctypes.data, Region(256), content)])
        else:
            outputs[0][:] = inputs[0]

    assert experiments.takes_late_inputs(copy_job(copy), gpu, Settings()) == is_in_order


@pytest.mark.parametrize("dtype", [FP32, BF16])
def test_dlpack_gives_the_same_memory(torch, dtype):
    storage = np.arange(24).astype(dtype.numpy)
    tensor = Tensor(name="x", dtype=dtype, shape=(3, 4), strides=(1, 6), direction="in")
    array = dlpack.DeviceArray(tensor, storage.ctypes.data, (dlpack.HOST, 0))
    view = torch.from_dlpack(array)
    assert view.float().tolist() == np.arange(24).reshape(4, 6).T[:3].tolist()
    view[2, 1] = -1
    assert storage[8] == -1
    if dtype == FP32:
        assert np.from_dlpack(array).strides == array.strides == (4, 24)


def test_torch_kernels_on_a_gpu(real_gpu, torch):
    if not torch.cuda.is_available():
        pytest.skip("needs a torch that can use the GPU")

    def op(inputs, outputs, stream):
        torch.mul(torch.from_dlpack(inputs[0]), 2, out=torch.from_dlpack(outputs[0]))

    def on_another_stream(inputs, outputs, stream):
        with torch.cuda.stream(torch.cuda.default_stream()):
            op(inputs, outputs, stream)

    x = torch.randn(64, 33, device="cuda").T
    assert check(op, [(x,)], device=None).cases[0].checks["graph"] == "passed"
    assert kinds(check(on_another_stream, [(x,)], device=None)) == ["stream-order"]


def test_triton_kernels_on_a_gpu(real_gpu, torch):
    ops = pytest.importorskip("triton_ops", reason="needs Triton")
    examples = [("x:fp16,bf16,fp32:N",)]
    check(ops.right, examples, device=0, skip=["timing"]).assert_ok()
    report = check(ops.unmasked, [("x:fp32:1000",)], device=0, skip=["shrinking"])
    assert kinds(report) == ["out-of-bounds"]


def test_a_triton_store_past_the_result_that_the_op_allocated(real_gpu, torch):
    ops = pytest.importorskip("triton_ops", reason="needs Triton")
    (case,) = check(ops.returning, [("x:fp32:1000",)], device=0).cases
    assert (case.findings, case.checks["allocations"]) == ((), "passed")
    (finding,) = check(ops.returning_unmasked, [("x:fp32:1000",)], device=0).findings
    assert (finding.kind, finding.tensor, finding.bytes_affected) == (
        "out-of-bounds",
        "output0",
        96,
    )


def check_cupy(name, shapes, **options):
    pytest.importorskip("cupy", reason="needs CuPy")
    op = f"{SUPPORT}/cupy_ops.py:{name}"
    return check(op, [(f"x:fp32:{shapes}",)], device=0, skip=["shrinking", "reshape"], **options)


def test_cupy_kernels_on_a_gpu(real_gpu):
    (case,) = check_cupy("right", "1000").cases
    assert set(case.checks.values()) == {"passed"}
    assert case.outcome.metric("memcpy_throughput") > 0
    (finding,) = check_cupy("reads_before", "1000").findings
    assert (finding.kind, "before its start" in finding.message) == ("out-of-bounds", True)


def test_a_cupy_store_past_the_result_that_the_op_allocated(real_gpu):
    (case,) = check_cupy("returning", "1000").cases
    assert (case.findings, case.checks["allocations"]) == ((), "passed")
    (finding,) = check_cupy("returning_one_more", "1000").findings
    assert (finding.kind, finding.tensor, finding.bytes_affected) == ("out-of-bounds", "output0", 4)


@pytest.mark.parametrize(
    ("name", "kind"), [("reads_far_when_odd", "crash"), ("spins_when_odd", "timeout")]
)
def test_the_cases_go_on_after_a_kernel_faults_or_hangs(real_gpu, name, kind):
    report = check_cupy(name, "3/4", timeout=4)
    assert [[f.kind for f in case.findings] for case in report.cases] == [[kind], []]


@pytest.fixture
def cuda(real_gpu, torch):
    if not torch.cuda.is_available():
        pytest.skip("needs a torch that can use the GPU")
    return torch


def test_a_torch_function_and_its_reference_run_on_the_gpu(cuda):
    devices = set()

    def reference(table, at):
        devices.add((table.device.type, table.dtype))
        return cuda.nn.functional.embedding(at, table).softmax(-1)

    def op(table, at):
        return table[at].softmax(-1)

    report = check(op, [("table:bf16:50x64", "at:int64:300")], reference, device=0)
    (case,) = report.cases
    assert (report.ok, case.checks["graph"], set(case.outcome.timings)) == (
        True,
        "passed",
        {"cold", "graph"},
    )
    assert ("cuda", cuda.float64) in devices


def test_what_a_torch_function_leaves_unwritten_is_found_on_the_gpu(cuda):
    def op(x):
        y = cuda.empty_like(x)
        y[:-1] = 2 * x[:-1]
        return y

    assert kinds(check(op, [("x:fp16:1000",)], device=0, skip=["shrinking"])) == ["unwritten"]


def test_a_torch_module_runs_where_its_weights_are(cuda):
    layer = cuda.nn.Linear(64, 32).half().cuda()
    report = check(layer, [("x:fp16:8x64",)], layer, device=None)
    assert (report.ok, report.environment.gpu_index) == (True, 0)
