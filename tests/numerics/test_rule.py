"""The rule for numbers, over random shapes and seeds: rounding passes, and a wrong sum does not."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arithmetic import attention, f32, layer_norm, serial_sum, softmax
from plugbench.core import arrays, blocks
from plugbench.core.dtypes import BF16, FP16, FP32, INT8, INT64
from plugbench.oracle.numerics import comparison, wording
from plugbench.oracle.numerics.expectation import Expectation
from plugbench.oracle.numerics.rule import Rule
from plugbench.spec import precision, values

DTYPES, SEEDS = st.sampled_from([FP32, FP16, BF16]), st.integers(0, 2**32)
ROWS, WIDTHS = st.integers(4, 24), st.integers(32, 400)
few = settings(max_examples=40)


def drawn(dtype, seed, *shapes, kind=values.UNIFORM):
    generator = np.random.default_rng(seed)
    return [values.draw([kind], shape, dtype, generator) for shape in shapes]


def expecting(reference, inputs):
    def evaluate(own):
        with np.errstate(all="ignore"):
            return [np.asarray(reference(*(x.astype(float) for x in own)))]

    return Expectation(inputs=inputs, results=evaluate(inputs), evaluate=evaluate)


def compared(op, reference, inputs, output=None):
    dtype = arrays.dtype_of(inputs[0])
    expectation = expecting(reference, inputs)
    rule = Rule(precision=precision.implied_by([dtype]), ordinary=expectation)
    got = arrays.convert(np.asarray(op(*(x.astype(f32) for x in inputs))), output or dtype)
    return comparison.compare([got], expectation, [output or dtype], rule)


def passes(*arguments):
    return not compared(*arguments).mismatches


@few
@given(DTYPES, SEEDS, ROWS, WIDTHS, st.integers(16, 40))
def test_a_product_passes_in_any_order_and_not_without_a_term(dtype, seed, m, k, n):
    inputs = drawn(dtype, seed, (m, k), (k, n), kind=values.OUTLIERS)
    inputs[0][:, -1] = inputs[1][-1] = 1.5  # a term of the usual size
    assert passes(lambda a, b: serial_sum(a[:, None] * b.T), np.matmul, inputs)
    assert not passes(lambda a, b: a[:, :-1] @ b[:-1], np.matmul, inputs)


@few
@given(DTYPES, SEEDS, ROWS, WIDTHS, st.sampled_from([softmax, layer_norm, np.tanh]))
def test_a_row_op_passes_and_not_2_percent_off(dtype, seed, rows, width, op):
    inputs = drawn(dtype, seed, (rows, width))
    assert passes(op, op, inputs)
    assert not passes(lambda x: 1.02 * op(x), op, inputs)


@few
@given(DTYPES, SEEDS, st.integers(24, 90))
def test_attention_passes_with_rounded_weights_and_not_with_its_mask_off(dtype, seed, length):
    inputs = drawn(dtype, seed, *[(length, 16)] * 3, kind=values.OUTLIERS)

    def rounded(p):
        return arrays.convert(p, dtype).astype(f32)

    assert passes(lambda *x: attention(*x, rounded=rounded), attention, inputs)
    assert not passes(lambda *x: attention(*x, diagonal=2), attention, inputs)


@few
@given(DTYPES, SEEDS, ROWS, WIDTHS, st.data())
def test_one_wrong_element_is_never_excused(dtype, seed, rows, width, data):
    at = data.draw(st.integers(0, rows - 1)), data.draw(st.integers(0, width - 1))

    def op(x):
        y = layer_norm(x)
        y[at] += 0.5
        return y

    found = compared(op, layer_norm, drawn(dtype, seed, (rows, width)))
    assert np.argwhere(~found.accepted[0]).tolist() == [list(at)] == [found.accuracy.at]


@few
@given(st.sampled_from([FP32, FP16]), SEEDS, st.floats(0.008, 0.05))
def test_integers_may_flip_with_a_rounding_and_may_not_be_cut(dtype, seed, scale):
    inputs = drawn(dtype, seed, (64, 64))

    def reference(x):
        return np.rint(x / scale).astype(np.int8)

    def by_reciprocal(x):
        return np.rint(arrays.convert(x * f32(1 / scale), dtype))

    assert passes(by_reciprocal, reference, inputs, INT8)
    assert not passes(lambda x: np.trunc(x / scale), reference, inputs, INT8)


@few
@given(DTYPES, SEEDS, WIDTHS)
def test_an_index_may_pick_another_tie_and_no_smaller_value(dtype, seed, width):
    inputs = drawn(dtype, seed, (16, width), kind=values.TIES)

    def reference(x):
        return x.argmax(-1)

    last = compared(lambda x: width - 1 - x[:, ::-1].argmax(-1), reference, inputs, INT64)
    assert (last.mismatches, last.remarks) == ({}, {"ties"})
    assert not passes(lambda x: x.argmin(-1), reference, inputs, INT64)


@pytest.mark.parametrize("kind", [values.UNIFORM, values.POSITIVE])
def test_a_serial_sum_is_allowed_for_its_length(kind):
    inputs = drawn(FP32, 0, (3, 700_000), kind=kind)
    assert passes(serial_sum, lambda x: x.sum(-1), inputs)
    left_out = 1 if kind == values.UNIFORM else 7000
    assert not passes(lambda x: serial_sum(x[:, :-left_out]), lambda x: x.sum(-1), inputs)


@pytest.mark.parametrize(
    ("reference", "terms", "is_running"),
    [
        (np.exp, 1, False),
        (lambda x: x.sum(-1), 48, False),
        (softmax, 48, False),
        (lambda x: x @ np.ones((48, 7)), 48, False),
        (lambda x: x.cumsum(-1), 48, True),
    ],
)
def test_the_length_of_a_sum_is_measured(reference, terms, is_running):
    (found,) = expecting(reference, drawn(FP32, 0, (10, 48))).sums
    assert (found.terms, found.is_running) == (terms, is_running)


@given(st.floats(-(2**99), 2**99, width=32), st.integers(1, 1000))
def test_two_numbers_never_look_equal(number, steps):
    other = float(f32(number) + steps * np.spacing(f32(number)))
    assert len({*map(float, wording.apart(number, other))}) == 2


@pytest.mark.parametrize("shape", [(), (0, 4), (5,), (70_001,), (3, 140_000), (40_000, 3, 5)])
def test_blocks_cover_every_element_once(shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    np.testing.assert_array_equal(blocks.mapped(np.negative, array, np.int64), -array)
