"""What plugbench.check does for a GPU: on one, and as far as that goes without one."""

from types import SimpleNamespace

import numpy as np
import pytest

from commands import ROOT
from doubling import check, double, kinds
from plugbench.checking import asking, forms, launching, running, sandboxes
from plugbench.checking.experiments import Experiments
from plugbench.checking.launching import Seen
from plugbench.checking.ops import dlpack
from plugbench.checking.ops.base import Question, Survey
from plugbench.checking.trial import Trial
from plugbench.checking.trial_builds import TrialBuilds
from plugbench.device import jobs
from plugbench.device.discovery import DeviceInfo
from plugbench.dtypes import BF16, FP32
from plugbench.errors import CannotRun
from plugbench.pipeline import Settings
from plugbench.plan import Region, Tensor
from plugbench.result import Finding, Outcome
from simulated_gpu import SimulatedGpu


def test_a_gpu_gets_late_inputs_and_a_graph(monkeypatch):
    """The model of a GPU runs numpy at once, as work on another stream would be."""
    monkeypatch.setattr(sandboxes, "_opened", lambda info: SimulatedGpu())
    monkeypatch.setattr(running.provenance, "environment", lambda info: None)
    monkeypatch.setattr(asking, "device_for", lambda *_: DeviceInfo(name="", ordinal=0))
    report = check(double)
    assert (kinds(report), report.suspects["cuda-copy"].guilty) == (["stream-order"], True)
    assert "need a worker" in report.cases[0].reasons["fences"]
    assert kinds(check(double, skip=["late-inputs"])) == ["stale-capture"]


@pytest.mark.parametrize(
    ("crashes_in", "kind"),
    [("late-inputs", "stream-order"), ("graph", "stale-capture"), ("", "crash")],
)
def test_a_crash_is_named_for_the_one_check_that_brings_it(crashes_in, kind):
    crash = Finding(kind="crash", message="An illegal address.")
    right = Seen(Outcome(verdict="correct", as_predicted=True))
    sandbox = SimpleNamespace(
        target=SimpleNamespace(host="callable"),
        ask=lambda work, trial, **_: right if crashes_in in trial.skip else crash,
    )
    tensor = Tensor(name="x", dtype=FP32, shape=(4,), direction="in")
    trial = Trial(inputs=(tensor,), outputs=(), values=None)
    (finding,) = Experiments(sandbox, on_gpu=True).explain(trial, Seen.of(crash)).findings
    assert (finding.kind, crash.message in finding.message) == (kind, True)


@pytest.mark.parametrize("symptom", ["crash", "nondeterministic"])
@pytest.mark.parametrize(
    ("is_right_on_default", "late", "is_order"),
    [(True, [False, False], True), (True, [False, True], False), (False, [False, False], False)],
)
def test_work_on_the_default_stream_is_told_from_a_race(
    symptom, is_right_on_default, late, is_order
):
    seen, answers = Seen.of(Finding(kind=symptom, message="Bad.")), iter(late)

    def ask(work, trial, **_):
        if work is launching.takes_late_inputs:
            return next(answers)
        right = Seen(Outcome(verdict="correct", as_predicted=True))
        return right if trial.on_default_stream and is_right_on_default else seen

    sandbox = SimpleNamespace(target=SimpleNamespace(host="callable"), ask=ask)
    tensor = Tensor(name="x", dtype=FP32, shape=(4,), direction="in")
    trial = Trial(inputs=(tensor,), outputs=(), values=None)
    (finding,) = Experiments(sandbox, on_gpu=True).explain(trial, seen).findings
    assert finding.kind == ("stream-order" if is_order else symptom)


@pytest.mark.parametrize("is_in_order", [True, False])
def test_one_late_launch_is_judged_alone(is_in_order):
    gpu = SimulatedGpu()

    def copy(inputs, outputs, stream):
        if is_in_order:
            content = jobs.stored_at(inputs[0].ctypes.data)
            gpu.fill([jobs.job(outputs[0].ctypes.data, Region(256), content)])
        else:
            outputs[0][:] = inputs[0]

    x, y = (Tensor(name=name, dtype=FP32, shape=(64,), direction=name) for name in ("in", "out"))
    trial, target = Trial(inputs=(x,), outputs=(y,), values=None), asking.target_of(copy, None)
    assert launching.takes_late_inputs(target, trial, gpu, Settings()) == is_in_order


def test_trial_builds_go_on_after_a_crash_and_tell_a_refusal_from_a_fault():
    asked = []

    def ask(work, about):
        given = about.inputs[0].type_and_format
        asked.append((work, given))
        if given == ("int8" if work is launching.survey else "fp16 chw2"):
            return Finding(kind="crash", message="Aborted.")
        if work is launching.create and " " in given:
            raise CannotRun("no such format")
        return None

    x = Tensor(name="x", dtype=FP32, shape=(2, 3, 4), direction="in")
    options = [forms.choices(FP32, 3, before_10=True)]
    survey = Survey(outputs=(), accepted=[], interface="", reshapes=True, to_build=options)
    question = Question(inputs=(x,), in_place={}, only=None)
    found = TrialBuilds(SimpleNamespace(ask=ask)).completed(question, survey)
    assert [str(form) for (form,) in found.accepted] == ["fp32", "fp16", "fp16.chw2"]
    assert found.left_out.endswith("crashes or hangs in a network with inputs of int8")
    assert [work for work, given in asked if "int8" in given] == [launching.survey]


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


def check_cupy(name, shapes, **options):
    pytest.importorskip("cupy", reason="needs CuPy")
    op = f"{ROOT}/tests/cupy_ops.py:{name}"
    return check(op, [(f"x:fp32:{shapes}",)], device=0, skip=["shrinking", "reshape"], **options)


def test_cupy_kernels_on_a_gpu(real_gpu):
    (case,) = check_cupy("right", "1000").cases
    assert set(case.checks.values()) == {"passed"}
    assert case.outcome.metric("memcpy_throughput") > 0
    (finding,) = check_cupy("reads_before", "1000").findings
    assert (finding.kind, "before its start" in finding.message) == ("out-of-bounds", True)


@pytest.mark.parametrize(
    ("name", "kind"), [("reads_far_when_odd", "crash"), ("spins_when_odd", "timeout")]
)
def test_the_cases_go_on_after_a_kernel_faults_or_hangs(real_gpu, name, kind):
    report = check_cupy(name, "3/4", timeout=4)
    assert [[f.kind for f in case.findings] for case in report.cases] == [[kind], []]
