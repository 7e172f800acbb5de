"""Ties excuse other indices than the reference's, and no other integers."""

import numpy as np
import pytest

from arithmetic import check, softmax
from plugbench.oracle.numerics.expectation import Expectation
from plugbench.oracle.numerics.indices import are_indices

WEIGHTS = np.random.default_rng(1).normal(size=(64, 8))


def top(x, k=4, order=1):
    """With an `order` of -1 it takes the last of equal values."""
    at = np.argsort(-x[..., ::order].astype(float), kind="stable")[..., :k]
    at = at if order > 0 else x.shape[-1] - 1 - at
    return np.take_along_axis(x, at, -1), at


def pooled(x, order=1):
    """Windows of 2x2, with indices into the whole plane."""

    def windows(a):
        return a.reshape(len(a) // 2, 2, -1, 2).swapaxes(1, 2).reshape(len(a) // 2, -1, 4)

    values, at = top(windows(x), 1, order)
    places = np.take_along_axis(windows(np.arange(x.size).reshape(x.shape)), at, -1)
    return values[..., 0], places[..., 0]


def frexp(x):
    fraction, exponent = np.frexp(x)
    return fraction, exponent.astype(np.int32)


def behind(x, width):
    distance = np.arange(len(x))[:, None] * 8 + 8 - np.arange(x.shape[1])
    return np.where((distance > 0) & (distance <= width), x, -np.inf)


INDICES = {
    "top-k": top,
    "argmax": lambda x, order=1: top(x, 1, order)[1:],
    "sort": lambda x, order=1: top(x, 64, order),
    "argsort of two": lambda x, order=1: top(x[:, :2], 2, order)[1:],
    "routing": lambda x, order=1: top(softmax(x.astype(float)).astype(x.dtype), 4, order),
    "own weights": lambda x, order=1: top(softmax(x @ WEIGHTS).astype(x.dtype), 2, order),
    "window": lambda x, order=1: top(behind(x, 6), 2, order),
    "max-pool": pooled,
    "flat": lambda x, order=1: top(x.ravel(), 8, order),
}
AMOUNTS = {
    "exponents": frexp,
    "counts": lambda x: (x.max(-1), (x > 0).sum(-1)),
    "running counts": lambda x: (x / 2, (x > 0).cumsum(-1)),
    "quantized": lambda x: (x / 2, np.rint(x.astype(float).clip(0, 9) * 7).astype(np.int32)),
    "buckets": lambda x: (x / 2, np.digitize(x.astype(float), [-1, 0, 1, 9, 99])),
}


def expecting(reference, seed):
    def evaluate(inputs):
        return list(reference(*inputs))

    inputs = [np.random.default_rng(seed).normal(size=(8, 64))]
    return Expectation(inputs=inputs, results=evaluate(inputs), evaluate=evaluate)


@pytest.mark.parametrize("name", [*INDICES, *AMOUNTS])
def test_an_experiment_tells_indices_from_amounts(name):
    reference = {**INDICES, **AMOUNTS}[name]
    assert {are_indices(expecting(reference, seed), -1) for seed in range(20)} == {name in INDICES}


def test_a_reference_that_cannot_be_probed_may_give_indices():
    fixed = expecting(frexp, 0)
    fixed.evaluate = None
    assert are_indices(fixed, 1)


@pytest.mark.parametrize("name", INDICES)
def test_indices_may_break_ties_the_other_way(name):
    op = INDICES[name]
    check(lambda x: op(x, order=-1), "x:fp16:8x64", lambda x: op(x)).assert_ok()


@pytest.mark.parametrize(
    ("name", "most"),
    [("exponents", 5), ("counts", 60), ("running counts", 60), ("quantized", 55), ("buckets", 4)],
)
def test_an_amount_that_is_wrong_only_on_extreme_values_is_found(name, most):
    right = AMOUNTS[name]
    check(right, "x:fp16:8x64", right).assert_ok()
    report = check(lambda x: (right(x)[0], np.minimum(right(x)[1], most)), "x:fp16:8x64", right)
    assert {(one.kind, one.tensor) for one in report.findings} == {("wrong-values", "output1")}
