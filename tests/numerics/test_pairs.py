"""The benchmark's pairs of computations, on cpu: each right op passes, and its sibling is found."""

import pytest

import arithmetic_ops
from arithmetic import QUICK

NOT_ABOUT_NUMBERS = [*QUICK, "fences", "reshape", "large"]


@pytest.fixture
def one_thread(torch):
    """At these sizes more threads only spin."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["pytorch", "unseen"])
def pairs(request, one_thread):
    """Not parameters, since their modules import torch, which may be missing."""
    pairs = arithmetic_ops.pairs_of([request.param], "cpu")
    assert len(pairs) >= 20
    return pairs


def test_every_right_op_passes(pairs):
    each = {pair.name: pair for pair in pairs}.values()
    assert [p.name for p in each if not arithmetic_ops.is_passed(p, "cpu", NOT_ABOUT_NUMBERS)] == []


def test_every_wrong_sibling_is_found(pairs):
    missed = (p for p in pairs if not arithmetic_ops.is_found(p, "cpu", NOT_ABOUT_NUMBERS))
    assert [(pair.name, pair.fault) for pair in missed] == []
