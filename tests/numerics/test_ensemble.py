"""Right ops that round where their references, in fp64, do not; and their wrong siblings."""

import numpy as np
import pytest

from arithmetic import QUICK, check, f32, rms_norm, serial_sum, softmax

DEFORMABLE = "x:fp32:8x6x256 offsets:fp32:9x2x6x256 w:fp32:4x8x9"


def deformable(x, offsets, w, dtype=np.float64, shift=0):
    """A convolution of 3 x 3, whose taps each move by an offset."""
    _, height, width = x.shape
    taps = np.arange(9)[:, None, None]
    rows = (np.arange(height)[:, None] + taps // 3 - 1).astype(dtype) + offsets[:, 0]
    columns = (np.arange(width) + taps % 3 - 1).astype(dtype) + offsets[:, 1] + dtype(shift)
    sampled = 0
    for row in (np.floor(rows), np.floor(rows) + 1):
        for column in (np.floor(columns), np.floor(columns) + 1):
            is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            weight = (1 - abs(rows - row)) * (1 - abs(columns - column)) * is_inside
            at = (np.where(is_inside, one, 0).astype(int) for one in (row, column))
            sampled = sampled + x[(slice(None), *at)] * weight
    return np.einsum("oct,cthw->ohw", w, sampled)


def test_a_deformable_convolution_may_round_position_plus_offset():
    assert check(lambda *x: deformable(*x, f32), DEFORMABLE, deformable, returns=True).ok
    wrong = check(lambda *x: deformable(*x, f32, 1e-3), DEFORMABLE, deformable, returns=True)
    assert wrong.status == "faulty"


@pytest.mark.parametrize("is_fused", [True, False])
def test_so_may_a_warp_whose_reference_is_torchs(torch, is_fused):
    def warp(x, flow, shift=0):
        at = torch.arange(x.shape[-1], dtype=x.dtype) + flow + shift
        left, last = at.floor(), x.shape[-1] - 1
        sides = (x.gather(-1, one.clamp(0, last).long()) for one in (left, left + 1))
        return torch.lerp(*sides, at - left).sum(0)

    def fused(x, flow):
        at = (torch.arange(x.shape[-1]) + flow) * 2 / (x.shape[-1] - 1) - 1
        grid = torch.stack([at, torch.zeros_like(at)], -1)[:, None]
        found = torch.nn.functional.grid_sample(x[:, None, None], grid, "bilinear", "border", True)
        return found[:, 0, 0].sum(0)

    reference = fused if is_fused else lambda x, flow: warp(x.double(), flow.double())
    inputs = "x:fp32:40x1500 flow:fp32:40x1500"
    assert check(warp, inputs, reference).ok
    assert check(lambda x, flow: warp(x, flow, 5e-3), inputs, reference).status == "faulty"


def test_a_large_constant_may_be_rounded():
    def phase(x, dtype=np.float64, start=1000.1):
        return np.sin(x + dtype(start))

    x = "x:fp32:8x256:-1..1"
    assert check(lambda x: phase(x, f32), x, phase).ok
    assert check(lambda x: phase(x, f32, 1000.11), x, phase).status == "faulty"


def test_positions_may_count_from_elsewhere_than_the_start_of_an_axis(torch):
    def turned(x, dtype=torch.float64, base=10_000):
        rates = base ** -torch.linspace(0, 1, x.shape[1], dtype=dtype)
        return x * (torch.arange(2000, 2000 + len(x), dtype=dtype)[:, None] * rates).cos()

    x = "x:fp32:8x64"
    assert check(lambda x: turned(x, torch.float32), x, turned).ok
    assert check(lambda x: turned(x, torch.float32, 10_020), x, turned).status == "faulty"


def test_a_reference_with_the_same_unstable_formula_excuses_nothing():
    def spread(x):
        return (
            np.sqrt(abs((x * x).mean(-1, keepdims=True) - x.mean(-1, keepdims=True) ** 2)) + 0 * x
        )

    assert "large-mean" in check(spread, "x:fp32:8x256", spread).findings[0].message


def test_a_long_serial_sum_may_lose_its_smallest_terms():
    def op(x, factor=1):
        return x / np.sqrt(serial_sum(x * x)[:, None] / f32(factor * x.shape[-1]) + f32(1e-6))

    x, skip = "x:fp32:1x2000000", [*QUICK, "other-values", "fences"]
    assert check(op, x, rms_norm, skip=skip).ok
    assert check(lambda x: op(x, 1.05), x, rms_norm, skip=skip).status == "faulty"


@pytest.mark.parametrize("inputs", ["a:fp16:4x256 b:fp16:4x256", "a:fp16:16x1000 b:fp16:16x1000"])
def test_a_tail_may_have_the_absolute_error_of_its_mirror_image(torch, inputs):
    def gated(a, b, cubic=0.044715):
        return 0.5 * a * (1 + torch.tanh(0.7978845608 * (a + cubic * a * a * a))) * b

    def reference(a, b):
        return torch.nn.functional.gelu(a, approximate="tanh") * b

    assert check(gated, inputs, reference).ok
    assert check(lambda a, b: gated(a, b, 0.05), inputs, reference).status == "faulty"


@pytest.mark.parametrize(
    ("reference", "tail"),
    [(np.exp, 1), (lambda x: np.logaddexp(0, x), 0.05)],
    ids=["exp", "softplus"],
)
def test_a_large_mirror_image_excuses_no_wrong_tail(reference, tail):
    def op(x):
        return np.where(x < -20, tail, reference(x.astype(f32))).astype(x.dtype)

    assert check(op, "x:fp16:8x256", reference).status == "faulty"


@pytest.mark.parametrize(("shape", "seed"), [("4x2x256", 7), ("2x2x256", 3)])
def test_a_few_rounded_scores_are_no_bias(shape, seed):
    def mixed(values, query, w, dtype=np.float64, scale=1):
        keys = rms_norm(values.astype(np.float64)).astype(dtype) * w.astype(dtype)
        weights = softmax((keys @ query.astype(np.float64)).T * scale).T
        return (weights[..., None] * values).sum(0).astype(dtype)

    inputs = f"values:fp16:{shape} query:fp16:256 w:fp16:256"
    assert check(lambda *x: mixed(*x, np.float16), inputs, mixed, seed=seed).ok
    wrong = check(lambda *x: mixed(*x, np.float16, 1.1), inputs, mixed, seed=seed)
    assert wrong.status == "faulty"
