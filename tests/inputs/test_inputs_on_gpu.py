"""Generators, narrow types, ops as they are written and the sidecar, with PyTorch on a GPU."""

import pytest

import plugbench
from arithmetic import QUICK, notes

OPS = """
import torch

def take(x, ids):
    return x[ids]

def take_or_assert(x, ids):
    return x[ids + (len(x) == 3) * 10**6]

def take_wrongly(x, ids):
    return x[ids] + (len(x) == 1025)

def rows(rng, B):
    return {"ids": rng.integers(0, 8, (B, 1))}

def pick(x, ids):
    return x.gather(1, ids)

def scale(out, x, factor):
    torch.mul(x, factor, out=out)

def scaled(x, factor):
    return x * factor

def append(cache, x, at):
    cache[at] = x

def unpack(w, s):
    low, high = (w << 4).view(torch.int8) >> 4, w.view(torch.int8) >> 4
    return torch.stack([low, high], -1).flatten(1) * s.float().repeat_interleave(32, 1)

def unpacked(w, s):
    return w * s.repeat_interleave(32, 1)

def widen(x):
    return x.float()

class Linear(torch.nn.Linear):
    def __init__(self):
        super().__init__(64, 8)
"""


@pytest.fixture
def check(torch, real_gpu, tmp_path):
    if not torch.cuda.is_available():
        pytest.skip("needs torch with CUDA")
    (file := tmp_path / "ops.py").write_text(OPS)

    def checked(op, inputs, reference, generator=None, **options):
        options = {"skip": [*QUICK[2:], "large"], **options}
        options["generator"] = generator and f"{file}:{generator}"
        examples = [tuple(inputs.split())]
        return plugbench.check(f"{file}:{op}", examples, f"{file}:{reference}", 0, **options)

    return checked


def test_a_device_side_assert_in_the_reference_costs_one_case_and_no_finding(check):
    report = check("take_wrongly", "x:fp32:Nx8 ids:int64:4:0..N-1", "take_or_assert")
    assert [case.shape for case in report.cases if case.findings] == ["1025x8, 4"]
    (lost,) = [case for case in report.cases if case.left_out_by == "reference"]
    assert "faulted on the GPU" in lost.outcome.reason
    assert report.cases[0].outcome.metric("reference_time")


def test_the_large_edge_goes_through_a_generator_whose_rows_are_independent(check):
    report = check("pick", "x:fp16:Bx8 ids:int64:Bx1", "pick", "rows", skip=QUICK)
    assert (report.status, report.tally("large")["passed"] > 0) == ("passed", True), report


@pytest.mark.parametrize(
    ("op", "inputs", "reference", "options"),
    [
        ("scale", "x:bf16:5x64", "scaled", {"fields": {"factor": 3}}),
        ("append", "cache:fp16:64x8 x:fp16:4x8 at:int64:4:0..63:distinct", "append", {}),
        ("unpack", "w:int4:5xK s:e8m0:5xK/32", "unpacked", {"sizes": {"K": "32..4096"}}),
        ("widen", "x:e5m2:5x64", "widen", {}),
        ("Linear", "x:fp16:16x64", "Linear", {}),
    ],
)
def test_an_op_runs_as_it_is_written(op, inputs, reference, options, check):
    report = check(op, inputs, reference, **options)
    assert (report.status, notes(report)) == ("passed", set()), report
    assert report.tally("graph")["passed"]
