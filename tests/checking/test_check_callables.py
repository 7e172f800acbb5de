"""plugbench.check on numpy callables: what it finds, and whom it leaves alone."""

import ctypes
import itertools
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import plugbench
from doubling import X, check, double, doubled, kinds


def test_what_passes_is_timed_beside_memcpy_and_says_what_was_not_run():
    report = check(double)
    report.assert_ok()
    (case,) = report.to_json()["cases"]
    assert min(case["cold_seconds"], case["gb_per_s"], case["memcpy_gb_per_s"]) > 0
    assert set(case["not_run"]) == {
        "late-inputs",
        "joined",
        "graph",
        "shared-memory",
        "graph-lifetime",
    }
    assert (report.ok, report.findings, report.suspects) == (True, [], {})


@pytest.mark.parametrize(
    "dtype",
    [
        np.float16,
        ml_dtypes.bfloat16,
        np.float64,
        ml_dtypes.float8_e4m3fn,
        np.int8,
        np.uint8,
        np.int16,
        np.int64,
        np.bool_,
        ">f4",
    ],
)
def test_every_dtype_passes_and_fails_on_its_last_element(dtype):
    def all_but_last(inputs, outputs, stream):
        outputs[0].reshape(-1)[:-1] = doubled(inputs[0]).reshape(-1)[:-1]

    x = np.abs(X * 8).astype(dtype)
    assert check(double, [(x,)]).ok
    assert kinds(check(all_but_last, [(x,)], skip=["shrinking"])) == ["unwritten"]


@pytest.mark.parametrize(
    "x",
    [
        X.T,
        X[::2, 1::3],
        X[::-1, ::-2],
        np.broadcast_to(X[0], (5, 20)),
        X[:0],
        X[0, 0],
        X[:1, ::2],
        np.array([np.nan, np.inf, -0.0]),
    ],
)
def test_an_array_arrives_with_its_own_strides_and_is_left_as_it_was(x):
    seen, before = [], np.array(x)

    def op(inputs, outputs, stream):
        seen.append(inputs[0])  # and stays readable after the check
        double(inputs, outputs, stream)

    assert check(op, [(x,)]).status == ("passed" if x.size else "incomplete")
    np.testing.assert_array_equal(seen[-1], x)
    np.testing.assert_array_equal(x, before)
    if x.size and not x.flags.c_contiguous:
        assert seen[-1].strides == x.strides


def test_torch_examples_reach_the_reference_as_torch_and_the_op_as_numpy(torch):
    def relu(inputs, outputs, stream):
        assert inputs[0].strides == (2, 40)
        outputs[0][...] = np.where(inputs[0] > 0, inputs[0], 0)

    x = torch.from_numpy(X).to(torch.bfloat16).requires_grad_().T
    assert check(relu, [(x,)], torch.relu, device=None).ok
    assert kinds(check(double, [(x,)], torch.relu)) == ["wrong-values"]


def test_torch_ops_run_in_the_forked_copy_after_torch_has_used_its_threads(torch):
    def op(inputs, outputs, stream):
        torch.neg(torch.from_numpy(inputs[0]), out=torch.from_numpy(outputs[0]))

    assert check(op, [(torch.rand(600, 600),)], torch.neg).ok


def test_an_op_that_refuses_to_run_in_a_fork_is_not_accused():
    own = os.getpid()

    def op(inputs, outputs, stream):
        assert os.getpid() == own
        double(inputs, outputs, stream)

    report = check(op, [(X,), (X[:3],)])
    assert (report.ok, report.cases[0].checks["fences"]) == (True, "not run")
    assert report.tally("reshape")["passed"] == 2


def test_half_a_copy_is_named_shrunk_and_repeatable():
    def op(inputs, outputs, stream):
        ctypes.memmove(outputs[0].ctypes.data, inputs[0].ctypes.data, inputs[0].size * 2)

    examples, reference = [(X.astype(np.float16),), (X,)], "identity"
    report = check(op, examples, reference)
    (failure,) = report.failures
    assert (failure.finding.kind, failure.finding.cause) == ("unwritten", "formats")
    assert (failure.smallest.id, failure.cases[0].outcome.timings) == ("fp32 at 1x1", {})
    assert [report.suspects[name].guilty for name in ("formats", "cuda-copy")] == [True, None]
    again = eval(failure.repeat, {"plugbench": plugbench, **locals()})
    assert [case.id for case in again.cases if case.findings] == ["fp32 at 1x1"]
    with pytest.raises(AssertionError, match=r"(?s)unwritten.*480 B of 960 B.*plugbench\.check"):
        report.assert_ok()


def test_a_failure_after_another_example_is_repeatable():
    sizes = [0]

    def op(inputs, outputs, stream):
        double(inputs, outputs, stream)
        if inputs[0].size < max(sizes):
            outputs[0][...] = 0
        sizes.append(inputs[0].size)

    examples, reference = [(X[:3],), (X,)], doubled
    (failure,) = check(op, examples, skip=["shrinking"]).failures
    assert failure.smallest.shape == "3x20 after 12x20"
    sizes[:] = [0]
    assert kinds(eval(failure.repeat, {"plugbench": plugbench, **locals()})) == ["wrong-values"]


def scribbles_on_input(inputs, outputs, stream):
    double(inputs, outputs, stream)
    inputs[0][-1, -1] = 0


def beyond(array, offset):
    return ctypes.c_float.from_address(array.ctypes.data + offset)


def writes_before(inputs, outputs, stream):
    double(inputs, outputs, stream)
    beyond(outputs[0], -4).value = 1


def reads_before(inputs, outputs, stream):
    double(inputs, outputs, stream)
    return beyond(inputs[0], -4).value


def reads_after(inputs, outputs, stream):
    double(inputs, outputs, stream)
    return beyond(inputs[0], inputs[0].nbytes).value


def raises(inputs, outputs, stream):
    raise KeyError("no such kernel")


def exits(inputs, outputs, stream):
    sys.exit(0)


def aborts(inputs, outputs, stream):
    os.abort()


def spins(inputs, outputs, stream):
    while True:
        pass


def rebinds(inputs, outputs, stream):
    outputs[0] = doubled(inputs[0])


def noisy(inputs, outputs, stream):
    outputs[0][...] = doubled(inputs[0]) + np.random.default_rng().random()


@pytest.mark.parametrize("reference", [doubled, None])
@pytest.mark.parametrize(
    ("op", "kind", "said"),
    [
        (scribbles_on_input, "input-modified", "[11, 19]"),
        (writes_before, "out-of-bounds", "written before its start"),
        (reads_before, "out-of-bounds", "accessed before its start"),
        (reads_after, "out-of-bounds", "accessed past its end"),
        (raises, "error", "KeyError: 'no such kernel'"),
        (exits, "error", "SystemExit"),
        (aborts, "crash", "signal 6"),
        (spins, "timeout", "hangs"),
        (rebinds, "unwritten", "0 B of 960 B"),
        (noisy, "nondeterministic", "differ"),
    ],
)
def test_a_fault_is_found_with_or_without_a_reference(op, kind, said, reference):
    report = check(op, reference=reference, timeout=0.1 if op is spins else 30, skip=["shrinking"])
    assert (report.ok, report.findings[0].kind) == (False, kind)
    assert said in report.findings[0].message
    assert "failed" in report.cases[0].checks.values()


def test_a_write_far_past_the_end_does_not_harm_the_caller():
    def op(inputs, outputs, stream):
        as_strided(outputs[0], (2 * outputs[0].size,), (4,))[:] = np.tile(doubled(inputs[0]), 2)

    (finding,) = check(op, [("x:fp32:100000",)], skip=["shrinking"]).findings
    assert finding.kind == "out-of-bounds"
    assert 390_000 < finding.bytes_affected <= 400_000  # a byte may equal the guard's


def test_a_fault_in_one_launch_of_many_is_found():
    count = itertools.count(1)

    def op(inputs, outputs, stream):
        outputs[0][...] = doubled(inputs[0]) + (next(count) % 15 == 0)

    assert kinds(check(op, skip=["shrinking", "timing"])) == ["nondeterministic"]


def test_a_race_is_not_blamed_on_the_shape_at_which_it_is_lost():
    launches = itertools.count()

    def races(inputs, outputs, stream):
        double(inputs, outputs, stream)
        outputs[0][1:] += 1 + next(launches)

    report = check(races, [("x:fp32:1/9",)], skip=["shrinking"])
    assert set(kinds(report)) == {"nondeterministic", "wrong-values"}
    assert report.suspects["dimensions"].guilty is None
    assert "vary from launch to launch" in report.suspects["dimensions"].reason


def test_a_first_launch_that_differs_is_found():
    count = itertools.count()

    def op(inputs, outputs, stream):
        outputs[0][...] = doubled(inputs[0]) + (next(count) == 0)

    assert "first launch" in check(op, skip=["shrinking"]).findings[0].message


def test_a_kept_result_is_found_and_one_that_rightly_stays_the_same_is_not():
    kept = {}

    def op(inputs, outputs, stream):
        outputs[0][...] = kept.setdefault(inputs[0].shape, doubled(inputs[0]))

    def sign(inputs, outputs, stream):
        np.sign(inputs[0], out=outputs[0])

    assert kinds(check(op)) == ["wrong-values"]
    assert check(sign, reference=np.sign).ok


@pytest.mark.parametrize("mask", [-1e9, 1e200])
def test_huge_values_do_not_widen_the_tolerance_of_the_others(mask):
    def reference(x):
        return np.where(np.arange(20) < 2, x, mask)

    def op(inputs, outputs, stream):
        outputs[0][...] = reference(inputs[0] + 0.01)

    assert kinds(check(op, reference=reference)) == ["wrong-values"]


def test_the_other_examples_go_on_after_a_crash():
    def op(inputs, outputs, stream):
        (aborts if len(inputs[0]) == 12 else double)(inputs, outputs, stream)

    report = check(op, [(X,), (X[:3],)], skip=["shrinking"])
    assert [case.outcome.verdict for case in report.cases] == ["faulty", "correct"]


def test_an_exception_in_the_reference_is_the_references():
    with pytest.raises(
        plugbench.ReferenceFailed, match=r"reference, not the op.*ZeroDivision"
    ) as caught:
        check(double, reference=lambda x: 1 / 0)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(plugbench.ReferenceFailed, match="returned None"):
        check(double, reference=lambda x: None)


def test_an_edge_that_the_reference_refuses_is_not_run():
    def largest(inputs, outputs, stream):
        outputs[0][...] = inputs[0].max()

    report = check(largest, [("x:fp32:N",)], np.max, max_mib=1)
    empty = next(case.outcome for case in report.cases if case.shape == "0")
    assert (report.ok, empty.verdict) == (True, "skipped")
    assert "reference" in empty.reason


def test_numpy_does_not_warn_of_an_empty_edge_that_nobody_asked_for(recwarn):
    def op(x):
        return x - x.sum() / max(x.size, 1)

    report = check(op, [("x:fp32:N",)], lambda x: x - x.mean(), sizes={"N": "0..8"})
    assert (report.ok, "0" in [case.shape for case in report.ran]) == (True, True)
    assert [one.message for one in recwarn if "empty" in str(one.message)] == []


def test_a_reference_may_change_its_inputs_and_give_several_outputs():
    def reference(x, y):
        x += y
        return x, x.argmax(axis=1)

    def op(inputs, outputs, stream):
        outputs[0][...] = inputs[0] + inputs[1]
        outputs[1][...] = outputs[0].argmax(axis=1)

    assert check(op, [(X, X[::-1])], reference).ok


def test_a_stated_tolerance_holds_and_each_dtype_has_its_own():
    def op(inputs, outputs, stream):
        outputs[0][...] = doubled(inputs[0].astype(np.float32)) * np.resize([1.001, 0.999], 50)

    examples = [("x:fp16,fp32:50",)]
    (finding,) = check(op, examples).findings
    assert "fp32" in finding.message
    assert "atol" not in finding.message
    atol = 2.2e-3  # the results reach 2
    assert check(op, examples, atol=atol).ok
    assert not check(op, examples, atol=atol / 2, rtol=0).ok
    assert check(op, examples, rtol={np.float32: 2e-3}).ok
    assert not check(op, examples, rtol={"half": 2e-3}).ok


def test_small_results_are_held_to_their_own_scale():
    def zeros(inputs, outputs, stream):
        outputs[0][...] = 0

    assert kinds(check(zeros, [(X * 1e-9,)])) == ["wrong-values"]


def test_a_sum_in_another_order_passes():
    def op(inputs, outputs, stream):
        outputs[0][...] = np.cumsum(inputs[0], axis=1)[:, -1]

    assert check(op, [("x:fp32:64x1024",)], lambda x: x.sum(axis=1)).ok


@pytest.mark.parametrize("x", [X, X[::-1, ::2]])
def test_an_op_may_work_in_place_if_it_says_so(x):
    def op(inputs, outputs, stream):
        inputs[0] *= 2

    assert check(op, [(x,)], in_place=True).ok
    assert check(op, [(x,)], "self", in_place={0: "input0"}).ok
    assert "input-modified" in kinds(check(op, [(x,)]))
    assert kinds(check(lambda *_: None, [(x,)], in_place=True)) == ["wrong-values"]


def test_with_self_other_types_are_held_against_fp32():
    def op(inputs, outputs, stream):
        outputs[0][...] = inputs[0].sum(axis=1) * (2 if inputs[0].dtype == np.float16 else 1)

    report = check(
        op, [("x:fp16,bf16,fp32:Rx8",)], "self", outputs=["y:fp16,bf16,fp32:R"], sizes={"R": 9}
    )
    assert [case.checks["values"] for case in report.cases] == ["failed", "passed", "not run"]
    assert report.failures[0].smallest.id == "fp16 at 1x8"


def test_shrinking_finds_the_threshold_and_keeps_given_integers():
    indices = np.array([7, 3, 5])

    def gather(inputs, outputs, stream):
        assert inputs[1].tolist() == [7, 3, 5]
        outputs[0][:, :13] = inputs[0][inputs[1], :13]

    (failure,) = check(gather, [(X, indices)], lambda x, at: x[at]).failures
    assert (failure.finding.kind, failure.smallest.shape) == ("unwritten", "8x14, 3")


def test_a_range_keeps_indices_valid_at_every_edge():
    def gather(inputs, outputs, stream):
        outputs[0][...] = inputs[0][inputs[1]]

    report = check(gather, [("x:fp32:N", "at:int32:M:0..N-1")], lambda x, at: x[at], max_mib=1)
    assert report.ok
    assert {"1, 1", "3, 0", "1025, 5"} <= {case.shape for case in report.cases}


def test_importing_plugbench_loads_little():
    script = "import sys, plugbench; print('numpy' in sys.modules, plugbench.Plugin.__name__)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False Plugin\n"
