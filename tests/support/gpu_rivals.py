"""torch functions to compare and profile on a GPU."""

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
