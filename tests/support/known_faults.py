"""Ops with one fault, or with a second that the first could hide."""

import numpy as np

KEPT = []


def copy(inputs, outputs, stream):
    outputs[0][...] = inputs[0]


def short_in_fp16(inputs, outputs, stream):
    count = 2 if inputs[0].itemsize == 2 else None
    outputs[0][:count] = inputs[0][:count]


def short_if_odd(inputs, outputs, stream):
    count = -1 if inputs[0].size % 2 else None
    outputs[0][:count] = inputs[0][:count]


def spoils(inputs, outputs, stream):
    outputs[0][...] = inputs[0]
    inputs[0][...] += 1


def spoils_and_clips(inputs, outputs, stream):
    outputs[0][...] = np.clip(inputs[0], -20, 20)
    inputs[0][...] += 1


def leaks(inputs, outputs, stream):
    KEPT.append(bytearray(1 << 14))
    outputs[0][...] = inputs[0]


def short_and_leaks(inputs, outputs, stream):
    KEPT.append(bytearray(1 << 14))
    outputs[0][:2] = inputs[0][:2]


def clips_and_fails_on_zeros(inputs, outputs, stream):
    outputs[0][...] = np.clip(inputs[0], -20, 20)
    if (inputs[0] == 0).any():
        inputs[0][...] = 1
