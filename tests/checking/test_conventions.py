"""How an op is written is no fault of its own."""

import numpy as np
import pytest

from arithmetic import check, filling
from doubling import doubled, kinds
from plugbench.core.errors import UsageError

TWO, THREE = "x:fp32:4x8 y:fp32:4x8", "x:fp32:4x8 y:fp32:4x8 z:fp32:4x8"


def total(*inputs):
    return sum(inputs)


def fills_by_other_names(src, dst, s):
    dst[0][...] = sum(src)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        (lambda input, out_bias: input + out_bias, TWO),
        (lambda indices, outliers, scale=1: indices + outliers, TWO),
        (lambda input, out_bias, weights: input + out_bias + weights, THREE),
        (lambda q, k, v: q + k + v, THREE),
        (total, THREE),
        (fills_by_other_names, THREE),
    ],
)
@pytest.mark.parametrize("reference", [total, "self"])
def test_names_of_parameters_decide_nothing_that_launches_can_show(op, inputs, reference):
    check(op, inputs.replace("fp32", "fp16,fp32"), reference).assert_ok()


def test_a_fault_is_found_whichever_way_the_op_is_called():
    def writes_nothing(src, dst, s):
        pass

    assert kinds(check(lambda q, k, v: q + k - v, THREE, total)) == ["wrong-values"]
    (finding,) = check(writes_nothing, THREE, total).findings
    assert (finding.kind, "`--returns`" in finding.message) == ("unwritten", True)


def test_an_op_that_takes_other_inputs_is_bad_usage():
    with pytest.raises(UsageError, match="takes x, and there are 2 inputs"):
        check(doubled, TWO, total)


def in_place(factor):
    def op(x):
        x *= factor

    return op


@pytest.mark.parametrize("reference", [doubled, in_place(2), "self"])
@pytest.mark.parametrize("stated", [True, None])
def test_an_op_in_place_need_return_nothing(reference, stated):
    check(in_place(2), "x:fp32:Bx8", reference, in_place=stated, max_mib=1).assert_ok()


def test_an_op_in_place_is_judged_by_its_input():
    assert kinds(check(in_place(3), "x:fp32:4x8", doubled, in_place=True)) == ["wrong-values"]
    assert kinds(check(in_place(3), "x:fp32:4x8", doubled)) == ["wrong-values"]
    report = check(in_place(1), "x:fp32:4x8", doubled)
    assert (report.status, "--in-place 0=x" in report.incomplete[0]) == ("incomplete", True)


@pytest.mark.parametrize(
    ("op", "options", "found"),
    [
        (lambda x, w: x.copy(), {}, []),
        (lambda x, w: (x.copy(), w.copy()), {}, []),
        (lambda x, w: x * w, {}, ["wrong-values"]),
        (filling(lambda x, w: x), {"outputs": ["y:fp16:4x8"]}, []),
        (filling(lambda x, w: (x, w)), {}, []),
    ],
)
def test_identity_expects_as_many_copies_as_there_are_outputs(op, options, found):
    report = check(op, "x:fp32:4x8 w:fp32:8", "identity", **options)
    assert (kinds(report), report.ok) == (found, not found)


def test_a_torch_module_that_raises_has_an_error(torch):
    class Broken(torch.nn.Module):
        def forward(self, x):
            raise RuntimeError("no kernel")

    (finding,) = check(Broken(), "x:fp32:4x8", np.copy).findings
    assert (finding.kind, "no kernel" in finding.message) == ("error", True)
