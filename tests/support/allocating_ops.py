"""Ops that double their input in tensors of their own, and write outside those as a kernel would.

The input has 61 floats, after which malloc leaves 4 bytes or more unused.
"""

import ctypes
import os

import torch


def _stray(tensor, offset, nbytes=4):
    ctypes.memset(tensor.data_ptr() + offset, 0, nbytes)


def right(x):
    return torch.mul(x, 2, out=torch.empty_like(x))


def past_result(x):
    y = right(x)
    _stray(y, y.nbytes)
    return y


def past_temporary(x):
    scratch = x.new_zeros(3, 7)
    _stray(scratch, scratch.nbytes)
    return 2 * x + scratch.sum()


def past_clone(x):
    y = x.clone().mul_(2)
    _stray(y, y.nbytes)
    return y


def before_result(x):
    """It aborts where it would damage the heap, as malloc does sooner or later."""
    y = right(x)
    if y.untyped_storage().resizable():
        os.abort()
    _stray(y, -40, 24)
    return y


def only_aborts(x):
    right(x)
    os.abort()


@torch.library.custom_op("plugbench_tests::past_result", mutates_args=())
def in_custom_op(x: torch.Tensor) -> torch.Tensor:
    return past_result(x)


class _Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return past_result(x)


def in_autograd_function(x):
    return _Doubling.apply(x)
