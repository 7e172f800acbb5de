"""A Triton kernel that doubles its input, and right and faulty uses of it."""

import torch
import triton
import triton.language as tl


@triton.jit
def _twice(x, y, count, BLOCK: tl.constexpr, INDEX: tl.constexpr):
    at = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < count), at < count)


def right(inputs, outputs, stream, beyond=0, index=tl.int64):
    x, y = torch.from_dlpack(inputs[0]), torch.from_dlpack(outputs[0])
    _twice[(triton.cdiv(x.numel(), 256),)](x, y, x.numel() + beyond, BLOCK=256, INDEX=index)


def narrow(inputs, outputs, stream):
    right(inputs, outputs, stream, index=tl.int32)


def unmasked(inputs, outputs, stream):
    right(inputs, outputs, stream, beyond=256)


def returning(x, beyond=0):
    y = torch.empty_like(x)
    _twice[(triton.cdiv(x.numel(), 256),)](x, y, x.numel() + beyond, BLOCK=256, INDEX=tl.int64)
    return y


def returning_unmasked(x):
    return returning(x, beyond=256)
