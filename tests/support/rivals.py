"""Ops to compare on cpu. Those that sleep differ by far more than any machine's noise."""

import time

import numpy as np


def doubled(x):
    return 2 * x


def quick(inputs, outputs, stream):
    np.multiply(inputs[0], 2, out=outputs[0])


def slow(inputs, outputs, stream):
    time.sleep(0.002)
    quick(inputs, outputs, stream)


def returns(x):
    return x + x


def half_written(inputs, outputs, stream):
    outputs[0][:2] = 2 * inputs[0][:2]


def two_percent_high(x):
    return (2.04 * x).astype(x.dtype)


def wrong_at_odd_sizes(inputs, outputs, stream):
    count = inputs[0].size
    outputs[0][: count - count % 2] = 2 * inputs[0][: count - count % 2]


def wrong_in_fp16(inputs, outputs, stream):
    (half_written if inputs[0].itemsize == 2 else quick)(inputs, outputs, stream)


def row_sums(x):
    return x.sum(-1)


def widened(x):
    return 2 * x.astype(np.float32)


def summed_backwards(x):
    return x[..., ::-1].astype(np.float32).cumsum(-1)[..., -1].astype(x.dtype)
