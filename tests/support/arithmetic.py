"""Small numpy ops that return their results, and a quick check of one."""

import numpy as np

import plugbench
from plugbench.properties.table import TRIALS

f32 = np.float32
QUICK = ["shrinking", "timing", "repeats", "widths", *TRIALS]


def check(op, inputs, reference, **options):
    """`inputs` is text with spaces between the inputs, or a tuple."""
    examples = [tuple(inputs.split()) if isinstance(inputs, str) else inputs]
    return plugbench.check(op, examples, reference, "cpu", **{"skip": QUICK, **options})


def in_fp32(function):
    """As a kernel computes: widened on load, and rounded once."""
    return lambda x, *rest: function(*(one.astype(f32) for one in (x, *rest))).astype(x.dtype)


def filling(function):
    def op(inputs, outputs, stream):
        results = function(*inputs)
        for output, result in zip(outputs, results if outputs[1:] else [results], strict=True):
            output[...] = result

    return op


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def rms_norm(x, epsilon=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


def layer_norm(x):
    return rms_norm(x - x.mean(-1, keepdims=True), 1e-5)


def attention(q, k, v, scale=0.25, diagonal=1, rounded=lambda p: p):
    mask = np.triu(np.full((len(q), len(q)), -np.inf, q.dtype), diagonal)
    scores = q @ k.T * scale + mask
    p = np.exp(scores - scores.max(-1, keepdims=True))
    return rounded(p) @ v / p.sum(-1, keepdims=True)


def serial_sum(x):
    return np.cumsum(x, -1)[..., -1]


def notes(report):
    return {note.kind for note in report.notes}
