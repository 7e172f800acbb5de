"""Ops as people write them: functions and modules that return their results."""

import numpy as np
import pytest

import plugbench
from arithmetic import check, f32
from doubling import X, doubled, kinds
from plugbench.hosts.returning import ReturningHost


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        (np.tanh, "x:fp32:4x8"),
        (lambda x, axis=-1, out=None: np.sort(x, axis), "x:fp32:4x8"),
        (lambda x, y: (x + y, {"at": x.argmax(-1)}), "x:fp32:4x8 y:fp32:8"),
        (lambda q, k, v: q * k + v, "q:fp32:8 k:fp32:8 v:fp32:8"),
        (lambda x: x[x > 0], "x:fp32:64"),
        (lambda x: float(x.max()), "x:fp32:64"),
        (lambda x: x.T, (X[::-1, ::2],)),
    ],
)
@pytest.mark.parametrize("has_reference", [True, False])
def test_a_plain_function_needs_no_option(op, inputs, has_reference):
    report = check(op, inputs, op if has_reference else "self")
    assert report.ok, report


def leaves_a_tail(x):
    y = np.empty_like(x)
    y[:-1] = 2 * x[:-1]
    return y


def changes_its_input(x):
    x *= 2
    return x


@pytest.mark.parametrize(
    ("op", "kind", "said"),
    [
        (leaves_a_tail, "unwritten", "[63]"),
        (changes_its_input, "input-modified", "changed"),
        (lambda x: 2 * x[None], "error", "shape [1, 64]"),
        (lambda x: (2 * x).astype(np.float16), "error", "returns 'output0' (fp16 [64])"),
        (lambda x: (2 * x, x), "error", "returns 2 outputs"),
        (lambda x: "done", "error", "returned 'done'"),
    ],
)
def test_a_fault_is_found(op, kind, said):
    first = check(op, "x:fp32:64", doubled).findings[0]
    assert (first.kind, said in first.message) == (kind, True), first


def test_it_may_work_in_place_if_it_says_so():
    assert check(changes_its_input, "x:fp32:64", doubled, in_place=True, skip=[]).ok


def test_its_results_are_copied_only_for_launches_that_are_verified(monkeypatch):
    launches, copies, deliver = [], [], ReturningHost.deliver
    monkeypatch.setattr(ReturningHost, "deliver", lambda host: copies.append(deliver(host)))
    report = check(lambda x: launches.append(1) or 2 * x, "x:fp32:64:0..1", doubled, skip=[])
    timed = report.cases[0].outcome.timings["cold"].count
    assert len(launches) - len(copies) >= timed - 1


def test_torch_functions_modules_and_custom_ops(torch):
    @torch.library.custom_op("plugbench_tests::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    layer = torch.nn.Linear(16, 8).bfloat16()
    for op, reference in [
        (torch.tanh, np.tanh),
        (lambda x: x.softmax(-1), lambda x: torch.softmax(x, -1)),
        (lambda x: torch.var(x, -1), lambda x: x.var(-1)),  # numpy's divides by n
        (layer, layer),
        (twice, doubled),
        (torch.ops.plugbench_tests.twice, doubled),
    ]:
        report = check(op, "x:bf16:4x16", reference)
        assert report.ok, report
    assert layer.weight.dtype == torch.bfloat16
    assert kinds(check(torch.nn.Linear(16, 8), "x:fp32:4x16", torch.nn.Linear(16, 8))) == [
        "wrong-values"
    ]


def test_a_torch_reference_gets_torch_tensors_though_the_op_fills_numpy_arrays(torch):
    def op(inputs, outputs, stream):
        outputs[0][...] = np.tanh(inputs[0].astype(f32))

    assert check(op, "x:fp16:4x16", lambda x: torch.tanh(x)).ok


def test_none_for_empty_results_is_no_finding_and_no_pass():
    def op(x):
        return 2 * x if x.size else None

    report = plugbench.check(op, [("x:fp32:N",)], lambda x: 2 * x, skip=["widths", "timing"])
    (empty,) = (case for case in report.cases if case.shape == "0")
    assert (report.ok, empty.outcome.verdict) == (True, "skipped")
    assert "returns None" in empty.outcome.reason


def test_a_wrong_shape_at_an_edge_is_not_said_to_come_and_go(tmp_path):
    (tmp_path / "op.py").write_text("def op(x):\n    return 2 * x[:1024]\n")
    skip = ["widths", "timing", "shrinking"]
    report = plugbench.check(f"{tmp_path}/op.py:op", [("x:fp32:N",)], lambda x: 2 * x, skip=skip)
    assert report.findings[0].message.endswith("the shape [1024] for 'output0' (fp32 [1025]).")
