"""An op may round an angle or a coordinate that it computes from positions, and nothing else."""

import numpy as np
import pytest

from arithmetic import check, f32, in_fp32


def rotated(x, at, dtype, base=10_000):
    half = x.shape[-1] // 2
    angles = at.astype(dtype)[:, None] * dtype(base) ** (-np.arange(half, dtype=dtype) / half)
    a, b, cos, sin = x[..., :half], x[..., half:], np.cos(angles), np.sin(angles)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], -1)


def rope(x, dtype=np.float64, error=0):
    return rotated(x, np.arange(len(x)), dtype, 10_000 * (1 + error))


def resizing(width):
    def resize(x, dtype=np.float64, error=0):
        last = x.shape[-1] - 1
        at = (np.arange(width, dtype=dtype) + dtype(0.5 + error)) * dtype((last + 1) / width) - 0.5
        left, part = np.divmod(at.clip(0, last), 1)
        left = left.astype(int)
        return x[:, left] * (1 - part) + x[:, np.minimum(left + 1, last)] * part

    return resize


@pytest.mark.parametrize(
    ("op", "x"),
    [
        (rope, "x:fp32:1024x32"),
        (rope, "x:fp32:2048x64"),
        (rope, "x:fp16:40000x4"),
        (resizing(333), "x:fp32:4x1920"),
        (resizing(1920), "x:fp32:4x640"),
    ],
)
def test_positions_in_fp32_pass_against_a_reference_that_has_them_in_fp64(op, x):
    assert check(in_fp32(lambda x: op(x, f32)), x, op).ok
    assert not check(in_fp32(lambda x: op(x, f32, error=2e-3)), x, op).ok


def test_positions_that_are_an_input_may_be_rounded_too():
    def reference(x, at):
        return rotated(x, at, np.float64)

    inputs = "x:fp32:64x32 at:int32:64:0..8191"
    assert check(lambda x, at: rotated(x, at, f32), inputs, reference).ok
    assert not check(lambda x, at: rotated(x, at, f32, 10_020), inputs, reference).ok


@pytest.mark.parametrize(
    ("reference", "x", "part", "factor"),
    [
        (np.tanh, "x:fp32:50000", slice(1024, None), 1.0001),
        (lambda x: np.tanh(x).ravel(), "x:fp32:200x250", slice(-100, None), 1.0001),
        (lambda x: np.tanh(x).ravel(), "x:fp16:200x250", slice(-100, None), 1.02),
        (rope, "x:fp32:1024x32", slice(-1, None), 1.01),
    ],
)
def test_a_small_error_far_along_an_axis_is_not_put_down_to_positions(reference, x, part, factor):
    def op(x):
        y = reference(x)
        y[part] *= factor
        return y

    assert check(in_fp32(reference), x, reference).ok
    assert not check(in_fp32(op), x, reference).ok


def pooled(x):
    return x.reshape(-1, 2).mean(-1)


@pytest.mark.parametrize(
    ("reference", "x", "start"),
    [
        (pooled, "x:fp32:400000", 4096),
        (pooled, "x:fp32:400000", 30_000),
        (lambda x: np.tanh(x).ravel(), "x:fp32:400x500", 5000),
        (lambda x: x + np.arange(len(x)) % 3, "x:fp32:200000", 10_000),
    ],
)
def test_a_long_tail_that_is_rounded_to_fp16_is_not_put_down_to_positions(reference, x, start):
    def op(x):
        y = reference(x)
        y[start:] = y[start:].astype(np.float16)
        return y

    assert check(in_fp32(reference), x, reference).ok
    assert not check(in_fp32(op), x, reference).ok


@pytest.mark.parametrize(
    ("reference", "x"),
    [(lambda x: x + np.arange(len(x)) % 3, "x:fp32:200000"), (rope, "x:fp32:8192x8")],
)
def test_a_gain_that_drifts_along_a_long_axis_is_not_put_down_to_positions(reference, x):
    def op(x):
        return (reference(x).T * np.linspace(1, 1.001, len(x))).T

    assert check(in_fp32(op), x, reference).status == "faulty"
