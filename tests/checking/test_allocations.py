"""Writes outside the tensors that an op allocates for itself."""

import importlib

import pytest

from arithmetic import QUICK, check
from commands import ROOT
from doubling import doubled, kinds

OPS = ROOT / "tests" / "support" / "allocating_ops.py"
X = "x:fp32:61"


@pytest.fixture
def ops(torch):
    return importlib.import_module("allocating_ops")


def state_of(report):
    assert report.ok, report
    return report.cases[0].checks["allocations"]


def test_a_write_past_a_result_is_found_with_its_size_and_its_line(torch):
    (case,) = check(f"{OPS}:past_result", X, doubled).cases
    (finding,) = case.findings
    assert (finding.kind, finding.tensor, finding.bytes_affected) == ("out-of-bounds", "output0", 4)
    assert finding.message == (
        "The result 'output0' (float32 [61], allocated in allocating_ops.py, line 17): 4 B written "
        "past its end, starting 0 B after it."
    )
    assert (case.checks["allocations"], case.checks["values"]) == ("failed", "passed")


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("past_result", "The result 'output0'"),
        ("past_clone", "The result 'output0'"),
        ("past_temporary", "A temporary (float32 [3, 7]"),
        ("in_custom_op", "The result 'output0'"),
        ("in_autograd_function", "The result 'output0'"),
    ],
)
def test_it_is_found_wherever_the_tensor_is_made(ops, name, said):
    (finding,) = check(getattr(ops, name), X, doubled).findings
    assert (finding.kind, finding.bytes_affected) == ("out-of-bounds", 4)
    assert finding.message.startswith(said)


@pytest.mark.parametrize("is_in_file", [True, False])
def test_a_crash_is_traced_to_the_write_that_damages_the_heap(ops, is_in_file):
    op = f"{OPS}:before_result" if is_in_file else ops.before_result
    (finding,) = check(op, X, doubled).findings
    assert finding.kind == "out-of-bounds"
    assert finding.message.startswith("The result 'output0'")
    assert "24 B written before its start, reaching back 40 B" in finding.message
    assert ("signal 6" in finding.message) == is_in_file  # an object's first launch has guards


def test_any_other_crash_stays_one(ops):
    assert kinds(check(ops.only_aborts, X, doubled)) == ["crash"]


@pytest.mark.parametrize("raises", [False, True])
def test_the_callers_process_never_runs_an_op_that_would_damage_its_heap(ops, torch, raises):
    launches = []

    def op(x):
        launches.append(1)
        y = ops.past_result(x.contiguous())
        if raises and not torch._C._len_torch_dispatch_stack():  # no guard took the damage
            raise TypeError("an object on the heap is garbage")
        return y

    report = check(op, X, doubled)
    assert (kinds(report), launches) == (["out-of-bounds"], [])


def test_it_can_be_skipped(torch):
    report = check(f"{OPS}:past_result", X, doubled, skip=[*QUICK, "allocations"])
    assert state_of(report) == "not run"


def test_what_is_left_unwritten_is_still_found(torch):
    def op(x):
        y = torch.empty_like(x)
        y[:-1] = 2 * x[:-1]
        return y

    assert kinds(check(op, X, doubled))[0] in ("unwritten", "nondeterministic", "wrong-values")


def test_a_guarded_tensor_is_like_any_other(torch):
    """Its storage, offset, strides, alignment and values; and tensors with no plain storage."""

    def op(x):
        y = torch.empty(2 * len(x))
        assert (y.storage_offset(), y.untyped_storage().nbytes()) == (0, y.nbytes)
        assert y.data_ptr() % 64 == 0
        assert torch.empty_strided((2, 3), (1, 4)).stride() == (1, 4)
        assert torch.full((3,), 7).tolist() == [7, 7, 7]
        assert torch.equal(x.double().clone().float().view(torch.int32), x.view(torch.int32))
        torch.empty(4, device="meta").clone()
        torch.eye(3).to_sparse().clone()
        y.untyped_storage().fill_(0)
        torch.add(x, x, out=y.as_strided(x.shape, (1,), 0))
        first = torch.empty(0).set_(y.untyped_storage(), 0, x.shape)
        return torch.mul(first, 1, out=torch.empty(0))

    assert state_of(check(op, X, doubled)) == "passed"


def test_an_op_may_use_autograd_and_inference_mode(torch):
    def op(x):
        own = x.clone().requires_grad_()
        (gradient,) = torch.autograd.grad((own * own).sum(), own)
        with torch.inference_mode():
            return torch.zeros_like(x).add_(gradient)

    assert state_of(check(op, X, doubled)) == "passed"


def test_a_workspace_that_is_kept_can_still_grow(torch):
    kept = []

    def op(x):
        if not kept:
            kept.append(torch.empty(1))
        return torch.mul(x, 2, out=kept[0].resize_(x.shape)).clone()

    assert state_of(check(op, "x:fp32:8/64/512", doubled)) == "passed"


def test_an_op_that_fails_only_under_guards_is_not_accused_and_does_not_pass_them(torch):
    report = check(lambda x: torch.mul(x, 2, out=torch.empty(1).resize_(x.shape)), X, doubled)
    assert state_of(report) == "not run"
    assert "not resizable" in report.cases[0].reasons["allocations"]


def test_it_is_no_pass_if_there_were_too_many_tensors_to_guard(torch):
    def op(x):
        for _ in range(1100):
            torch.empty(1)
        return 2 * x

    assert state_of(check(op, X, doubled, skip=[*QUICK, "other-values"])) == "not run"


def test_a_compiled_op_is_not_compiled_again_and_stays_compiled(torch):
    compiled, runs = [], []

    def backend(graph, _):
        compiled.append(graph)
        return lambda *inputs: runs.append(1) or graph(*inputs)

    twice = torch.compile(lambda x: torch.zeros_like(x).add_(x, alpha=2), backend=backend)
    skip = [name for name in (*QUICK, "fences", "other-values") if name != "timing"]
    report = check(lambda x: twice(x.contiguous()), X, doubled, skip=skip)
    assert (state_of(report), len(compiled)) == ("passed", 1)
    assert len(runs) > report.cases[0].outcome.timings["cold"].count
