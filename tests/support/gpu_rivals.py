"""torch functions to compare and profile on a GPU."""

import itertools
import time

import torch


def product(a, b):
    return torch.matmul(a, b)


def doubled(x):
    return torch.mul(x, 2)


def in_two_steps(x):
    return torch.mul(x, 4).mul_(0.5)


def dawdles(x):
    time.sleep(0.001)
    return doubled(x)


_calls = itertools.count()


def stalls(x):
    """For a millisecond or so, in one launch of 64."""
    if next(_calls) % 64 == 0:
        torch.cuda._sleep(2_000_000)
    return doubled(x)
