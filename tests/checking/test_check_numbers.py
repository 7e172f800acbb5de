"""The tolerance of plugbench.check comes from the computation, and accuracy is a figure."""

import json

import ml_dtypes
import numpy as np
import pytest

from arithmetic import QUICK, check, f32, filling, in_fp32, rms_norm, softmax
from doubling import kinds

bf16 = ml_dtypes.bfloat16
PRODUCT = "a:fp32:24x200 b:fp32:200x24"


def rounded_product(dtype):
    return lambda a, b: a.astype(dtype).astype(f32) @ b.astype(dtype).astype(f32)


def test_a_reference_that_numpy_would_run_in_bf16_is_run_in_fp64():
    assert check(filling(in_fp32(softmax)), "x:bf16:4x1024", softmax).ok
    assert not check(filling(softmax), "x:bf16:4x1024", softmax).ok  # its sum stalls at 256


@pytest.mark.parametrize(
    ("dtype", "reference"), [("fp32", lambda x: x / np.sqrt(4)), ("bf16", lambda x: x * f32(0.5))]
)
def test_an_output_is_not_widened_because_numpy_widens_the_reference(dtype, reference):
    def op(inputs, outputs, stream):
        assert outputs[0].dtype == inputs[0].dtype
        outputs[0][...] = inputs[0] / 2

    assert check(op, f"x:{dtype}:4x64", reference).ok


def test_an_op_that_does_write_the_wider_type_gets_it():
    def op(inputs, outputs, stream):
        np.copyto(outputs[0], inputs[0].astype(float), casting="no")

    assert check(op, "x:fp32:4x64/5x8", lambda x: x.astype(float)).ok


def of_bits(x):
    return (x.view(np.uint32) & np.uint32(0xFFFF0000)).view(x.dtype)


def only_fp16(x):
    assert x.dtype == np.float16
    return x * x


@pytest.mark.parametrize(("reference", "dtype"), [(of_bits, "fp32"), (only_fp16, "fp16")])
def test_a_reference_that_cannot_take_wider_inputs_still_works(reference, dtype):
    assert check(filling(reference), f"x:{dtype}:4x64", reference).ok
    assert not check(filling(lambda x: reference(x) * 1.05), f"x:{dtype}:4x64", reference).ok


@pytest.mark.parametrize(("dtype", "factor"), [("fp8", 1.001), ("bf16", 1.001), ("fp16", 1.0001)])
def test_a_coarse_input_does_not_loosen_a_conversion(dtype, factor):
    def widened(x):
        return x.astype(f32)

    assert check(filling(widened), f"x:{dtype}:4x64", widened).ok
    assert not check(filling(lambda x: factor * widened(x)), f"x:{dtype}:4x64", widened).ok


def test_a_bias_is_found_where_each_element_passes_and_convicts_no_suspect():
    report = check(in_fp32(lambda x: 1.015 * rms_norm(x)), "x:bf16,fp8:32x256", rms_norm)
    assert "no element is wrong alone" in report.findings[0].message
    assert "results are 1.5% too large" in report.findings[0].message
    assert (report.findings[0].cause, report.suspects) == (None, {})


def test_no_input_is_named_for_a_gross_error():
    def op(x, w, b, width=1):
        return rms_norm(x) * w / width + b

    inputs = "x:fp32:8x256 w:fp32:256 b:fp32:256"
    assert "as if" not in check(lambda *x: op(*x, 16), inputs, op, returns=True).findings[0].message


def test_a_scaled_input_is_named():
    report = check(in_fp32(lambda x: softmax(1.02 * x)), "logits:bf16:32x256", softmax)
    assert "as if 'logits' were 2% too large" in report.findings[0].message


@pytest.mark.parametrize(
    ("dtype", "said", "accepted"),
    [(np.float16, "TF32 or fp16", ["tf32", "fp16"]), (ml_dtypes.bfloat16, None, ["bf16"])],
)
def test_coarser_arithmetic_is_named_and_precision_accepts_it(dtype, said, accepted):
    op = rounded_product(dtype)
    report = check(op, PRODUCT, np.matmul)
    hint = (
        f"error of {said} arithmetic, which `--precision {accepted[0]}`" if said else "--precision"
    )
    assert (hint in report.findings[0].message) == bool(said)
    assert report.suspects == {}
    for precision in accepted:
        assert check(op, PRODUCT, np.matmul, precision=precision).ok
        assert not check(
            lambda a, b: op(a[:, 1:], b[1:]), PRODUCT, np.matmul, precision=precision
        ).ok


def test_operands_that_are_cut_to_tf32_are_named_too():
    def cut(x):
        return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(f32)

    report = check(lambda a, b: cut(a) @ cut(b), PRODUCT, np.matmul, returns=True)
    assert "--precision tf32" in report.findings[0].message


@pytest.mark.parametrize(
    "op",
    [
        lambda a, b: a[:, 1:] @ b[1:],
        lambda a, b: a @ b * f32(1.0005),
        lambda a, b: a @ b * f32(0.9993),
        lambda a, b: a @ b + f32(2e-3) * np.sin(50 * a @ b),
    ],
)
def test_another_fault_is_not_put_down_to_precision(op):
    assert "--precision" not in check(op, PRODUCT, np.matmul).findings[0].message


def test_a_sum_that_is_kept_in_fp16_is_a_finding_unless_it_is_meant_or_is_a_scan():
    def op(a, b):
        return np.cumsum(a[:, None] * b.T, -1)[..., -1]

    inputs = "a:fp16:24x1024 b:fp16:1024x24"
    assert "`--precision fp16`" in check(op, inputs, np.matmul).findings[0].message
    assert check(op, inputs, np.matmul, precision="fp16").ok
    assert check(lambda x: np.cumsum(x, -1), "x:fp16:8x1024", lambda x: np.cumsum(x, -1)).ok


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_a_scale_that_comes_from_the_largest_value_may_be_rounded_either_way(dtype):
    def quantizing(rounded):
        def op(x):
            scale = (np.maximum(abs(x).max(-1, keepdims=True), 1e-4) / 127).astype(x.dtype)
            return rounded(x / scale).clip(-127, 127).astype(np.int8), scale

        return op

    right, x = quantizing(np.rint), f"x:{dtype}:16x2048"
    assert check(right, x, right).ok
    assert check(lambda x: right(x.astype(f32)), x, right).ok
    (finding,) = check(quantizing(np.trunc), x, right).findings
    assert (finding.tensor, "--canonical" in finding.message) == ("output0", False)


@pytest.mark.parametrize(
    ("x", "function", "reference"),
    [
        ("x:fp32:8x256", np.copy, lambda x: x.astype(bf16)),
        ("x:bf16:8x256", rms_norm, rms_norm),
    ],
)
def test_cutting_a_result_off_is_not_rounding_it(x, function, reference):
    def cutting(x):
        return of_bits(function(x.astype(f32))).astype(bf16)

    assert check(lambda x: function(x.astype(f32)).astype(bf16), x, reference).ok
    assert "cuts its results off toward zero" in check(cutting, x, reference).findings[0].message


@pytest.mark.parametrize("roundings", [0.5, 0.6, 0.7, 0.8, 1])
def test_a_constant_that_is_rounded_down_is_not_taken_for_cutting(roundings):
    op = in_fp32(lambda x: x * f32(0.7 * (1 - roundings * 2**-8)))
    assert check(op, "x:bf16:8x256", lambda x: x * 0.7, skip=[*QUICK, "other-values"]).ok


def test_a_weighted_sum_of_pixels_may_go_either_way_at_a_half():
    def gray(x, dtype=float, half=0.5):
        return (x @ np.array([0.299, 0.587, 0.114], dtype) + half).astype(np.uint8)

    x = "x:uint8:128x256x3"
    assert check(lambda x: gray(x, f32), x, gray).ok
    assert not check(lambda x: gray(x, f32, 0.49), x, gray).ok


@pytest.mark.parametrize(
    ("op", "reference"),
    [
        (lambda x: x >= 50, lambda x: x > 50),
        (lambda x: (np.maximum(x, 1) - 1) // 3, lambda x: x // 3),
    ],
)
def test_arithmetic_on_integers_stays_exact(op, reference):
    def as_bytes(function):
        return lambda x: function(x).astype(np.uint8)

    assert not check(as_bytes(op), "x:uint8:64x64:0..255", as_bytes(reference)).ok


def test_an_index_may_flip_where_two_distances_round_to_a_tie():
    def nearest(a, b):
        return ((a[:, None] - b) ** 2).sum(-1).argmin(-1).astype(np.int32)

    inputs = "a:fp32:256x3:-40000..40000 b:fp32:128x3:-1..1"
    assert check(nearest, inputs, nearest).ok
    assert not check(lambda a, b: nearest(a, b[::-1]), inputs, nearest).ok


def test_each_case_reports_its_worst_error_against_what_was_allowed():
    def share(factor):
        report = check(lambda x: x * f32(factor), "x:fp32:4x64", lambda x: x)
        (case,) = json.loads(json.dumps(report.to_json(), allow_nan=False))["cases"]
        assert case["accuracy"]["share"] == case["accuracy"]["error"] / case["accuracy"]["allowed"]
        return case["accuracy"]["share"]

    assert 0 == share(1) < share(1 + 2**-20) < 1 < share(1.001) < share(1.1)
    report = check(lambda x: x * np.nan, "x:fp32:4", lambda x: x)
    assert json.dumps(report.to_json(), allow_nan=False)


def test_floats_can_be_held_against_a_reference_of_booleans():
    assert check(lambda x: (x > 0).astype(f32), "x:fp32:4x64", lambda x: x > 0).ok
    assert not check(lambda x: (x > 0.1).astype(f32), "x:fp32:4x64", lambda x: x > 0).ok


def test_identity_is_exact():
    x = np.array([1, np.nan, np.inf], f32)
    assert check(np.copy, (x,), "identity").ok
    assert not check(np.nan_to_num, (x,), "identity").ok
    assert kinds(check(lambda x: np.nextafter(x, f32(9)), "x:fp32:64", "identity")) == [
        "wrong-values"
    ]


def test_a_stated_tolerance_replaces_the_measured_one_and_carries_over_to_other_values():
    def op(a, b):
        return rounded_product(ml_dtypes.bfloat16)(a, b)

    report = check(op, PRODUCT, np.matmul, rtol=0, atol=0.1)
    assert report.ok
    assert "thousands" in report.cases[0].other_values
    assert not check(op, PRODUCT, np.matmul, rtol=0, atol=0.01).ok
    assert not check(np.matmul, PRODUCT, np.matmul, rtol=0, atol=0).ok


def test_no_looser_tolerance_is_suggested_for_a_lost_epsilon():
    def norm(x, epsilon=1e-5):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + x.dtype.type(epsilon))

    message = check(lambda x: norm(x, 1e-4), "x:fp32:8x256", norm).findings[0].message
    assert "atol" not in message


def test_a_large_bias_is_given_in_plain_digits():
    report = check(lambda x: x * -0.1, "x:fp32:8x256", lambda x: x + 0)
    assert "110% too small" in report.findings[0].message


def test_a_last_group_of_tiles_that_needs_two_large_sizes_is_found():
    def op(a, b):
        product = a @ b
        product[1024:, 128:] = 0
        return product

    report = check(op, "a:fp32:MxK b:fp32:KxN", np.matmul, max_mib=2, skip=["shrinking", "timing"])
    assert report.failures[0].cases[0].swept.point.edge.name == "large in M and N"
