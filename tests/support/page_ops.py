"""Ops whose checks give a page something of each kind to show."""

import os
import time

import numpy as np

KEPT = []


def reference(x):
    return np.tanh(x)


def right(inputs, outputs, stream):
    outputs[0][...] = np.tanh(inputs[0])


def slow(inputs, outputs, stream):
    time.sleep(0.001)
    right(inputs, outputs, stream)


def half(inputs, outputs, stream):
    """Right in fp16."""
    rows = len(inputs[0]) * 2 // inputs[0].itemsize
    outputs[0][:rows] = np.tanh(inputs[0][:rows])


def coarse(inputs, outputs, stream):
    outputs[0][...] = np.tanh(inputs[0]) * 1.01


def finite_only(inputs, outputs, stream):
    if not np.isfinite(inputs[0]).all():
        raise ValueError(f"<b>finite</b> only, says {__file__}")
    right(inputs, outputs, stream)


def leaks(inputs, outputs, stream):
    KEPT.append(np.ones(1 << 16))
    right(inputs, outputs, stream)


def aborts(inputs, outputs, stream):
    os.abort()
