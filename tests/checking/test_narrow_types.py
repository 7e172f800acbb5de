"""Types of four bits, e5m2 and e8m0: as inputs and outputs, with their scales, and in files."""

import json
import struct

import numpy as np
import onnx
import pytest

import plugbench
from arithmetic import QUICK, check, f32, filling
from doubling import kinds
from plugbench.core import array_files, arrays, dtypes
from plugbench.core.array_files import ArrayFile
from plugbench.core.dtypes import BF16, E5M2, E8M0, FP4, INT4, UINT4
from plugbench.core.errors import UsageError

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], f32)
SIGNED = np.array([*range(8), *range(-8, 0)], f32)
NARROW = (INT4, UINT4, FP4, E5M2, E8M0)


def nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1)


def paired(codes):
    codes = codes.astype(np.uint8) & 15
    return codes[..., ::2] | codes[..., 1::2] << 4


@pytest.mark.parametrize(
    ("dtype", "spellings"),
    [
        (INT4, "kINT4 torch.int4"),
        (FP4, "DataType::kFP4 float4_e2m1fn float4_e2m1 torch.float4_e2m1fn_x2 FLOAT4E2M1"),
        (E5M2, "torch.float8_e5m2"),
        (E8M0, "kE8M0 float8_e8m0fnu"),
    ],
)
def test_each_has_its_usual_spellings(dtype, spellings):
    assert set(map(dtypes.parse, spellings.split())) == {dtype}
    assert arrays.dtype_of(np.ones(1, dtype.numpy)) == dtype


def product(x, w, s):
    return x @ (w * np.repeat(s, 32, 1)).T


def kernel(table, fault):
    def op(x, w, s):
        scales = np.roll(s, 1, 1) if fault == "next scale" else s
        codes = nibbles(w << 4 | w >> 4 if fault == "swapped" else w)
        weights = codes if fault == "unsigned" else table[codes]
        weights = (weights * np.repeat(scales.astype(f32), 32, 1)).astype(x.dtype).astype(f32)
        end = -32 if fault == "last group" else None
        sums = x.astype(f32)[:, :end] @ weights[:, :end].T
        return (sums * f32(1.01 if fault == "1%" else 1)).astype(x.dtype)

    return op


@pytest.mark.parametrize("fault", [None, "1%", "last group", "next scale", "swapped", "unsigned"])
@pytest.mark.parametrize(
    ("x", "w", "s"),
    [
        ("fp16", "int4", "fp16"),
        ("bf16", "int4", "bf16"),
        ("bf16", "fp4", "e8m0"),
        ("fp16", "fp4", "fp8"),
    ],
)
def test_a_product_with_group_scales_is_held_to_its_activations_precision(x, w, s, fault):
    op = kernel(SIGNED if w == "int4" else E2M1, fault)
    report = check(op, f"x:{x}:64x128 w:{w}:64x128 s:{s}:64x4", product)
    assert kinds(report) == (["wrong-values"] if fault else []), report
    assert report.ok == (not fault)


def test_kinds_of_values_go_to_the_activations_and_fp8_scales_of_fp4_are_positive():
    peaks = []

    def op(w, s, x):
        assert not np.signbit(s.astype(f32)).any()
        peaks.append(np.nanmax(abs(x.astype(f32)), where=np.isfinite(x), initial=0))
        return kernel(E2M1, None)(x, w, s)

    inputs = "w:fp4:8x64 s:fp8:8x2 x:fp32:4x64"
    assert check(op, inputs, lambda w, s, x: product(x, w, s), values="thousands").ok
    assert max(peaks) > 1000


@pytest.mark.parametrize(
    ("spec", "wanted"),
    [
        ("int4:16", SIGNED),
        ("uint4:16", range(16)),
        ("int4:64:-2..1", [-2, -1, 0, 1]),
        ("fp4:16", E2M1),
        ("fp4:64:0.7..3", [1, 1.5, 2, 3]),
        ("e8m0:8", 2.0 ** np.arange(-4, 3)),
    ],
)
def test_a_reference_gets_every_value_of_the_range_in_a_type_of_numpy(spec, wanted):
    seen = []

    def reference(w):
        seen.append(w)
        return np.zeros(1, f32)

    assert check(lambda w: np.zeros(1, f32), f"w:{spec}", reference).ok
    assert all(set(one.tolist()) == set(wanted) and one.dtype.isbuiltin == 1 for one in seen)


def test_a_range_with_no_value_of_the_type_is_refused():
    with pytest.raises(UsageError, match="holds no value of fp4 input 'w'"):
        check(lambda w: w, "w:fp4:8:4.5..5", "identity")


@pytest.mark.parametrize("op", [lambda x: x.copy(), filling(lambda x: x)])
@pytest.mark.parametrize("dtype", NARROW, ids=lambda dtype: dtype.name)
def test_a_copy_is_the_identity(dtype, op):
    report = check(op, f"x:{dtype.name}:3x10", "identity")
    assert report.ok, report


@pytest.mark.parametrize(("dtype", "values"), [("int4", SIGNED.astype(np.int8)), ("fp4", E2M1)])
def test_unpacking_is_the_identity(dtype, values):
    assert check(lambda x: values[nibbles(x)], f"x:{dtype}:4x8", "identity").ok
    assert not check(lambda x: values[nibbles(x) & 7], f"x:{dtype}:4x8", "identity").ok


@pytest.mark.parametrize(("flipped", "column"), [(0x01, 4), (0x10, 5)])
def test_the_wrong_element_of_a_byte_is_named(flipped, column):
    def op(x):
        y = x.copy()
        y[1, 2] ^= flipped
        return y

    (finding,) = check(op, "x:int4:3x10", "identity").findings
    assert (finding.kind, finding.first_index) == ("wrong-values", [1, column])


def test_a_callable_is_given_no_odd_last_axis():
    report = check(lambda x: x.copy(), "x:int4:2x5", "identity")
    assert (report.status, kinds(report)) == ("incomplete", [])
    assert "last axis must be even" in str(report)


def to_int4(x):
    return np.clip(np.rint(x * 7), -8, 7)


@pytest.mark.parametrize(
    "reference", [to_int4, lambda x: to_int4(x).astype(np.int8), lambda x: x * 7]
)
@pytest.mark.parametrize(
    ("rounded", "is_right"),
    [
        (lambda x: np.rint(x * np.float16(7)), True),
        (lambda x: np.floor(x.astype(f32) * 7 + 0.5), True),
        (lambda x: np.trunc(x * 7), False),
        (lambda x: np.rint(x * 7)[:, np.arange(64) ^ 1], False),
    ],
)
def test_only_a_value_near_a_tie_may_be_quantized_the_other_way(reference, rounded, is_right):
    def op(x):
        return paired(np.clip(rounded(x), -8, 7).astype(np.int8))

    report = check(op, "x:fp16:32x64", reference, outputs="q:int4:32x64")
    assert kinds(report) == ([] if is_right else ["wrong-values"]), report


def to_mxfp4(x, more=0):
    blocks = x.reshape(len(x), -1, 32)
    scales = 2.0 ** (np.floor(np.log2(abs(blocks).max(-1).clip(2**-100))) - 2 + more)
    return (blocks / scales[..., None]).reshape(x.shape), scales


@pytest.mark.parametrize("calls", [lambda op: op, filling])
@pytest.mark.parametrize("fault", [None, "cut", "half the scale"])
def test_a_quantizer_to_mxfp4_is_judged_on_its_values_and_its_scales(fault, calls):
    def op(x):
        values, scales = to_mxfp4(x.astype(f32))
        steps = E2M1[1:8] if fault == "cut" else (E2M1[:7] + E2M1[1:8]) / 2
        codes = np.searchsorted(steps, abs(values), "right") + 8 * (values < 0)
        scales = (scales / (2 if fault == "half the scale" else 1)).astype(E8M0.numpy)
        return paired(codes), scales if calls is filling else scales.view(np.uint8)

    def reference(x):
        values, scales = to_mxfp4(x)
        return values.astype(FP4.numpy).astype(f32), scales

    outputs = ["q:fp4:16x128", "s:e8m0:16x4"]
    report = check(calls(op), "x:bf16:16x128", reference, outputs=outputs)
    assert kinds(report) == (["wrong-values"] if fault else []), report


def test_torchs_pairs_of_fp4_serve_as_examples_and_as_results(torch):
    pairs = torch.arange(64, dtype=torch.uint8).reshape(4, 16).view(torch.float4_e2m1fn_x2)

    def op(w, s):
        assert (w.dtype, s.dtype) == (torch.uint8, torch.float8_e8m0fnu)
        return (w ^ 0x88).view(torch.float4_e2m1fn_x2), s.clone()

    report = check(op, (pairs, "s:e8m0:4"), lambda w, s: (torch.neg(w), s * 1))
    assert report.ok, report
    assert arrays.to_numpy(pairs, "w")[1, :4].tolist() == [0, 0.5, 0.5, 0.5]


def test_an_op_that_refuses_e8m0_gets_its_bytes(torch):
    def op(s):
        assert s.dtype == torch.uint8, f"it takes no {s.dtype}"
        return (s.int() << 23).view(torch.float32)

    assert check(op, "s:e8m0:64", lambda s: s * 1).ok


def test_e5m2_is_rounded_as_other_floats_are():
    def doubled(factor):
        def op(x):
            return (x.astype(f32) * factor).astype(E5M2.numpy)

        return check(op, "x:bf16:8x64", lambda x: 3 * x, outputs="y:e5m2:8x64")

    assert doubled(3).ok
    assert kinds(doubled(4)) == ["wrong-values"]
    assert check(lambda x: x.astype(BF16.numpy), "x:e5m2:8x64", lambda x: x * 1).ok


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        ("int4", []),
        ("int4, rounded down", ["unwritten"]),
        ("int4, last wrong", ["wrong-values"]),
        ("int4, a byte each", ["out-of-bounds"]),
    ],
)
def test_a_plugin_takes_an_odd_count_and_its_padding_is_free(foreign_library, sdk, fault, found):
    if sdk.startswith("8."):
        pytest.skip("needs TensorRT 10")
    op = plugbench.Plugin(
        foreign_library, "Foreign", namespace="IPluginV3", fields={"fault": fault}
    )
    report = plugbench.check(op, [("x:int4:3x5",)], "identity", "cpu", skip=QUICK)
    assert (kinds(report), report.ok) == (found, not found), report
    assert {case.swept.types for case in report.cases} == {"int4 -> int4 (tactic 5)"}
    if found in (["unwritten"], ["wrong-values"]):
        assert report.findings[0].first_index == [2, 4]


@pytest.mark.parametrize("count", [7, 9001])
@pytest.mark.parametrize("dtype", NARROW, ids=lambda dtype: dtype.name)
def test_a_models_initializers_are_read_from_either_field(tmp_path, dtype, count):
    values = (2.0 ** (np.arange(count) % 3)).astype(dtype.numpy)
    raw = onnx.numpy_helper.from_array(values, "raw")
    listed = onnx.TensorProto(
        name="listed", data_type=raw.data_type, dims=[count], int32_data=list(raw.raw_data)
    )
    graph = onnx.helper.make_graph([], "g", [], [], [raw, listed])
    onnx.save(onnx.helper.make_model(graph), tmp_path / "m.onnx")
    for key in ("raw", "listed"):
        read = array_files.load(ArrayFile(tmp_path / "m.onnx", key))
        assert (read.dtype, read.tolist()) == (dtype.numpy, values.tolist())


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("F4", [6, 1.5, -0.5, -0.0]),
        ("F8_E5M2", [0.4375, -1.25 * 2**-13]),
        ("F8_E8M0", [2**-72, 1024]),
    ],
)
def test_safetensors_are_read(tmp_path, name, values):
    header = json.dumps({"w": {"dtype": name, "shape": [1, len(values)], "data_offsets": [0, 2]}})
    path = tmp_path / "w.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header.encode() + b"\x37\x89")
    assert array_files.load(ArrayFile(path)).tolist() == [values]


def test_a_npy_file_has_the_coded_type_that_is_stated(tmp_path):
    np.save(tmp_path / "w.npy", E2M1.astype(FP4.numpy))
    report = check(lambda w: E2M1[nibbles(w)], (f"w:fp4:{tmp_path}/w.npy",), lambda w: E2M1)
    assert report.ok, report
