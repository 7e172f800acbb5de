"""plugbench.check sweeps kinds of values, and keeps drawn integers valid."""

import json
import os
import shlex

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import plugbench
from arithmetic import QUICK, check, f32, in_fp32, layer_norm, notes, rms_norm, softmax
from commands import plugbench as run
from plugbench.checking import arguments
from plugbench.core import progress


def no_maximum(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def maximum_from_zero(x):
    return np.maximum(x.max(-1), 0)


def one_pass(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt(
        np.maximum((x * x).mean(-1, keepdims=True) - mean**2, 0) + f32(1e-5)
    )


def unit_peak(x, least=1e-30):
    return x / np.maximum(abs(x).max(-1, keepdims=True), least)


@pytest.mark.parametrize("shape", ["4x256", "96x1024"])
@pytest.mark.parametrize(
    ("op", "reference", "dtype", "kinds"),
    [
        (in_fp32(no_maximum), softmax, "fp16", "scales hundreds"),
        (in_fp32(no_maximum), no_maximum, "fp16", "scales hundreds"),
        (no_maximum, no_maximum, "fp32", "scales hundreds"),
        (in_fp32(lambda x: rms_norm(x, 0)), rms_norm, "bf16", "tiny"),
        (one_pass, layer_norm, "fp32", "large-mean"),
        (in_fp32(lambda x: unit_peak(x, 0)), unit_peak, "fp16", "zeros"),
        (maximum_from_zero, lambda x: x.max(-1), "fp32", "scales equal negative"),
        (lambda x: np.maximum(x, 0), lambda x: np.clip(x, 0, 6), "fp32", "outliers"),
        (lambda x: x.view(np.uint8).astype(f32), lambda x: x.astype(f32), "int8", "integers"),
    ],
)
def test_a_fault_that_ordinary_values_hide_is_found_and_named(op, reference, dtype, kinds, shape):
    report = check(op, f"x:{dtype}:{shape}", reference)
    (case,) = report.cases
    assert report.findings[0].values in kinds.split()
    assert f"--values {report.findings[0].values}" in report.findings[0].message
    assert (case.checks["values"], case.checks["other-values"]) == ("passed", "failed")
    assert report.suspects == {}


def as_one_row(function):
    return lambda x: function(x.reshape(1, -1))


def by_columns(function):
    return lambda x: function(x.T)


@pytest.mark.parametrize("over", [as_one_row, by_columns])
@pytest.mark.parametrize(
    ("op", "reference", "dtype", "kinds"),
    [
        (lambda x: rms_norm(x, 0), rms_norm, "bf16", "tiny zeros"),
        (one_pass, layer_norm, "fp32", "large-mean"),
        (lambda x: unit_peak(x, 0), unit_peak, "fp16", "zeros"),
        (maximum_from_zero, lambda x: x.max(-1), "fp32", "negative"),
    ],
)
def test_other_rows_do_not_hide_a_kind_in_a_large_tensor(op, reference, dtype, kinds, over):
    x = f"x:{dtype}:192x192"
    assert check(in_fp32(over(reference)), x, over(reference)).ok
    assert check(in_fp32(over(op)), x, over(reference)).findings[0].values in kinds.split()


def test_rows_that_are_kept_apart_share_their_draws():
    def launches(op):
        seen = []
        assert check(
            lambda x: seen.append(1) or op(x), "x:fp32:192x192", op, skip=[*QUICK, "fences"]
        ).ok
        return len(seen)

    assert launches(by_columns(rms_norm)) == launches(rms_norm) + 4


def test_weights_and_scales_get_tiny_values_too():
    def normalized(epsilon):
        return lambda x, variance: x / np.sqrt(variance + epsilon)

    inputs = "x:fp16:8x64 variance:fp16:64"
    assert check(in_fp32(normalized(1e-5)), inputs, normalized(1e-5)).ok
    report = check(in_fp32(normalized(0)), inputs, normalized(1e-5))
    assert report.findings[0].values == "tiny-weights"


def test_a_second_input_gets_large_values_but_not_together_with_the_first():
    def masked(q, k, mask):
        return softmax(q @ k.T / 8 + np.triu(np.full((len(q), len(k)), mask, q.dtype), 1))

    inputs = "q:fp32:16x64 k:fp32:16x64"
    assert check(lambda q, k: masked(q, k, -65504), inputs, lambda q, k: masked(q, k, -np.inf)).ok
    assert check(lambda q, k: q + k.clip(-99, 99), inputs, np.add).findings[0].values == "others"


def test_a_crash_on_large_values_spares_the_callers_process():
    def op(x):
        crashes_unless(abs(x) < 300)
        return x

    (failure,) = check(op, "x:fp32:2x4", np.copy, skip=["timing"]).failures
    assert (failure.finding.kind, failure.finding.values) == ("crash", "large-mean")


def test_right_values_do_not_excuse_the_indices_beside_them():
    def top(x, least=-np.inf):
        at = np.argsort(-np.maximum(x, least), kind="stable")[:, :4]
        return -np.sort(-x)[:, :4], at

    (finding,) = check(lambda x: top(x, 0), "x:fp32:8x256", top).findings
    assert (finding.tensor, bool(finding.values)) == ("output1", True)


def test_an_overflow_that_fp32_would_not_have_is_a_note():
    def reference(x):
        return x * x / 4096

    report = check(reference, "x:fp16:4x64", reference)
    assert (report.ok, "overflow" in notes(report)) == (True, True)


def test_its_command_repeats_the_values(tmp_path):
    source = (
        "import numpy as np\nop = lambda x: np.maximum(x, 0)\nref = lambda x: np.clip(x, 0, 2000)"
    )
    (tmp_path / "o.py").write_text(source)
    words = ["o.py:op", "--reference=o.py:ref", "--input=x:fp32:8x8", "--json", "--skip=timing"]
    (failure,) = json.loads(run("check", *words, cwd=tmp_path).stdout)["failures"]
    again = run(*shlex.split(failure["repeat"])[1:], "--json", "--skip=shrinking", cwd=tmp_path)
    assert (again.returncode, failure["values"]) == (1, "thousands")
    assert (
        json.loads(again.stdout)["findings"][0]["message"]
        == failure["smallest"]["findings"][0]["message"]
    )


@pytest.mark.parametrize("x", ["x:fp16:4x64:1.001..2.999", np.linspace(1.1, 2.9, 64, dtype=f32)])
def test_a_stated_range_and_given_values_are_never_left(x):
    def op(x):
        assert 1.001 <= float(x.min()) <= float(x.max()) <= 2.999
        return 2 * x

    report = check(op, (x,), lambda x: 2 * x, skip=[], strict=True)
    assert (report.ok, report.why_not_run("other-values")) == (True, [])


def test_an_op_may_refuse_any_arrays_but_those_that_were_given():
    matrix = np.eye(4, dtype=f32) + 1
    report = check(np.linalg.inv, (matrix,), np.linalg.inv, skip=[])
    assert report.ok
    assert not check(lambda x: np.linalg.inv(x) * 2, (matrix,), np.linalg.inv).ok


def test_what_the_output_cannot_hold_is_not_judged():
    report = check(
        lambda x: np.minimum(x.astype(f32) ** 2, 65504).astype(x.dtype), "x:fp16:4x64", np.square
    )
    assert (report.ok, "thousands" in report.cases[0].other_values) == (True, True)


def test_another_answer_on_nan_is_a_note():
    def op(x):
        return np.where(x > 0, x, 0)

    report = check(op, "x:fp32:4x64", lambda x: np.maximum(x, 0))
    assert (report.status, [note.message[:6] for note in report.notes]) == ("passed", ["On NaN"])
    assert check(op, "x:fp32:4x64", lambda x: np.maximum(x, 0), strict=True).status == "faulty"


def test_another_rounding_of_exact_ties_is_a_note():
    def half_away(x):
        return np.trunc(x + np.copysign(0.5, x.astype(float))).astype(np.int32)

    report = check(half_away, "x:fp32:4x64", lambda x: np.rint(x).astype(np.int32))
    assert (report.ok, "ties" in notes(report)) == (True, True)


def crashes_unless(is_valid):
    if not np.all(is_valid):
        os.abort()


def gather(table, at):
    crashes_unless((at >= 0) & (at < len(table)))
    return table[at]


def mean_of_first(x, n):
    crashes_unless((n >= 0) & (n <= x.shape[1]))
    return masked_mean(x, n)


def least_of_first(x, n):
    crashes_unless((n >= 0) & (n <= x.shape[1]))
    return masked_least(x, n)


def masked_least(x, n):
    return np.where(np.arange(x.shape[1]) < n[:, None], x, 2).min(-1)


def masked_mean(x, n):
    return (x * (np.arange(x.shape[1]) < n[:, None])).sum(-1) / np.maximum(n, 1).astype(x.dtype)


@pytest.mark.parametrize(
    ("op", "inputs", "reference"),
    [
        (gather, "table:fp32:7x20 at:int32:30", lambda table, at: table[at]),
        (gather, "table:fp32:NxH at:int64:M", lambda table, at: table[at]),
        (gather, "table:fp32:7x20 at:int32:30", lambda table, at: table.take(at, 0, mode="clip")),
        (gather, "table:fp32:7x20 at:int32:30", "self"),
        (
            lambda at: gather(np.eye(10, dtype=f32), at),
            "at:int32:30",
            lambda at: np.eye(10, dtype=f32)[at],
        ),
        (least_of_first, "x:fp32:8x60 n:int32:8", masked_least),
        (mean_of_first, "x:fp32:8x20 n:int32:8", masked_mean),
    ],
)
def test_drawn_indices_and_lengths_stay_in_range(op, inputs, reference):
    report = check(op, inputs, reference, max_mib=1)
    assert report.ok, report
    assert all("an index of -1" in note.message for note in report.notes)


def test_indices_reach_the_last_row_and_a_crash_on_minus_one_is_a_note():
    def reference(table, at):
        return table[at]

    inputs = "table:fp32:300x4 at:int32:4000"
    assert not check(lambda table, at: table[np.minimum(at, 298)], inputs, reference).ok
    report = check(gather, inputs, reference)
    assert (report.ok, notes(report)) == (True, {"special-values"})


def test_indices_can_be_distinct():
    def scatter(order):
        def op(x, at, rows):
            y = x.copy()
            y[at[::order]] = rows[::order]
            return y

        return op

    inputs = "x:fp32:12x8 at:int32:10{} rows:fp32:10x8"
    assert check(scatter(-1), inputs.format(""), scatter(1)).status == "faulty"
    for values in (":distinct", ":0..11:distinct"):
        assert check(scatter(-1), inputs.format(values), scatter(1)).ok
    named = "x:fp32:NxH at:int32:M:distinct rows:fp32:MxH"
    assert check(scatter(-1), named, scatter(1), max_mib=1).ok
    with pytest.raises(plugbench.UsageError, match="too few distinct"):
        check(scatter(1), inputs.format(":0..8:distinct"), scatter(1))


@pytest.fixture
def files(tmp_path):
    x = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16)
    named = {"x": x, "layer.0/w": x.astype(ml_dtypes.float8_e4m3fn)}
    np.save(tmp_path / "x.npy", x)
    np.savez_compressed(tmp_path / "all.npz", **named)
    np.savez(tmp_path / "one.npz", x)
    save_file(named, tmp_path / "all.safetensors")
    for name in ("cut.npz", "cut.safetensors"):
        (tmp_path / name).write_bytes((tmp_path / name.replace("cut", "all")).read_bytes()[:40])
    return tmp_path


def spec_of(text, folder):
    return (
        arguments.options_of(print, [(plugbench.Input.parse(text, folder),)]).examples[0].inputs[0]
    )


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("x:x.npy", "bf16"),
        ("x:all.npz", "bf16"),
        ("y:one.npz", "bf16"),
        ("w:all.npz:layer.0/w", "fp8"),
        ("x:all.safetensors", "bf16"),
        ("w:all.safetensors:layer.0/w", "fp8"),
        ("w:fp16:all.safetensors:x", "fp16"),
        ("w:fp32:2x3:all.safetensors:layer.0/w", "fp32"),
    ],
)
def test_arrays_are_read_from_files(files, text, dtype):
    spec = spec_of(text, files)
    assert (spec.dtypes[0].name, spec.array.astype(f32).tolist()) == (dtype, [[0, 1, 2], [3, 4, 5]])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("y:all.npz", "no array 'y'.*It has: x, layer.0/w"),
        ("x:all.safetensors:y", "no array 'y'"),
        ("x:x.npy:y", "holds one array"),
        ("x:cut.npz", "numpy.savez"),
        ("x:cut.safetensors", "not a plain .safetensors file"),
        ("x:fp16:2x3:gone.safetensors", "Cannot read"),
    ],
)
def test_a_bad_file_gets_its_cause(files, text, said):
    with pytest.raises(plugbench.UsageError, match=said):
        spec_of(text, files)


def test_the_first_finding_is_shown_while_the_other_cases_run():
    lines = []
    with progress.listening(lambda steps: lines.append(" > ".join(steps))):
        check(lambda x: x + 1, "x:fp16,fp32:8", lambda x: x + 2)
    assert "FOUND wrong-values > case 2 of 2: fp32 at 8" in lines
    assert lines[-1] == ""


@pytest.mark.parametrize("x", ["x:fp32:8x256:-4..4", "x:fp16:8x256:-40..900"])
def test_a_missing_epsilon_is_found_inside_a_stated_range(x):
    assert check(in_fp32(rms_norm), x, rms_norm).ok
    report = check(in_fp32(lambda x: rms_norm(x, 1e-12)), x, rms_norm)
    assert report.status == "faulty"


def test_tiny_values_keep_to_a_narrow_range():
    def op(x):
        assert (x >= -1e-5).all()
        return x + 0

    report = check(op, "x:fp32:8x256:-1e-5..1", lambda x: x + 0, strict=True)
    assert (report.ok, "all-tiny" in report.cases[0].other_values) == (True, True)


def test_an_absolute_error_near_zero_is_allowed_inside_a_stated_range_too():
    assert check(lambda x: 1 - 2 / (np.exp(2 * x) + 1), "x:fp32:8x256:-4..4", np.tanh).ok


def test_a_missing_epsilon_is_found_in_a_norm_that_first_adds_a_bias():
    def norm(epsilon):
        return lambda x, bias, w: rms_norm(x + bias, epsilon) * w

    inputs = "x:fp32:8x256 bias:fp32:256 w:fp32:256"
    assert check(norm(1e-6), inputs, norm(1e-6)).ok
    assert "--values all-tiny" in check(norm(0), inputs, norm(1e-6)).findings[0].message


@pytest.mark.parametrize("part", [slice(1, None), slice(-1)])
def test_a_softmax_whose_maximum_leaves_out_an_end_of_the_row_is_found(part):
    def op(x):
        e = np.exp(x - x[:, part].max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)

    assert "--values thousands" in check(op, "x:fp32:4x1000", softmax).findings[0].message
