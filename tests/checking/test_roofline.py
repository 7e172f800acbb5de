"""`--flops`, and the distance from the limit."""

from dataclasses import replace

import numpy as np
import pytest

import plugbench
from plugbench.device import discovery
from plugbench.device.peaks import Processors
from plugbench.properties.table import TRIALS
from plugbench.spec import flops as formulas

PRODUCT = [("a:fp32:MxK", "b:fp32:KxN")]
SIZES = {"M": 8, "K": 16, "N": 32}


def checked(op=np.matmul, reference=np.matmul, examples=PRODUCT, sizes=SIZES, **options):
    report = plugbench.check(op, examples, reference, "cpu", sizes=sizes, skip=TRIALS, **options)
    report.assert_ok()
    return report


def test_stated_arithmetic_gives_a_rate_and_an_intensity():
    report = checked(flops="2*M*N*K")
    (case,) = report.to_json()["cases"]
    own = case["roofline"]
    assert (own["flops"], own["flops_from"], own["share"]) == (8192, "stated", None)
    assert own["flops_per_byte"] == 8192 / (4 * (8 * 16 + 16 * 32 + 8 * 32))
    assert own["flop_per_s"] == 8192 / case["cold_seconds"]
    assert "FLOP/s" in report.to_text(verbose=True)


def test_a_torch_reference_is_counted(torch):
    weight = torch.randn(16, 32)
    attention = torch.nn.functional.scaled_dot_product_attention
    for op, inputs, flops in (
        (torch.matmul, ("a:fp32:8x16", "b:fp32:16x32"), 8192),
        (lambda x: torch.relu(x @ weight.to(x.dtype)), ("x:fp32:8x16",), 8192),
        (attention, tuple(f"{n}:fp32:1x2x8x16" for n in "qkv"), 2 * 2 * 2 * 8 * 8 * 16),
    ):
        own = checked(op, op, [inputs], None, returns=True).cases[0].outcome.roofline
        assert (own.flops, own.flops_from) == (flops, "counted")


def test_a_reference_is_only_ever_given_tensors_that_have_memory(torch):
    """One that hands their addresses to a kernel would crash on any others."""
    addresses = []

    def reference(x):
        addresses.append(torch.as_tensor(x).data_ptr())
        return torch.relu(x)

    checked(torch.relu, reference, [("x:fp32:8x16",)], None)
    assert addresses
    assert all(addresses)


@pytest.mark.parametrize(
    ("gb_per_s", "clock_hz", "bound", "least_seconds"),
    [
        (1e-6, 1e9, "memory", 3.584),
        (1e6, 1, "arithmetic", 16),
        (1e9, 1e15, "launch latency", 3.584e-15),
    ],
)
def test_the_nearest_limit_is_named(monkeypatch, gb_per_s, clock_hz, bound, least_seconds):
    card = replace(
        discovery.CPU, peak_gb_per_s=gb_per_s, processors=Processors((9, 0), 2, clock_hz)
    )
    monkeypatch.setattr(discovery, "CPU", card)
    outcome = checked(flops=8192 / (1 if clock_hz < 1e15 else 1e6)).cases[0].outcome
    assert outcome.roofline.bound == bound
    assert outcome.roofline.share * outcome.seconds("cold") == pytest.approx(least_seconds)
    assert outcome.roofline.peak_from.endswith("256 a clock in fp32")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2MNK", "malformed"),
        ("", "malformed"),
        ("1,000", "malformed"),
        ("-M", "malformed"),
        ("__import__('os')", "malformed"),
        ("M.real", "malformed"),
        ("2*Q", "name Q, which is in no shape. Use one of: M K N"),
        ("M/0", "no count"),
        ("9**9**9**9", "no count"),
        ("1-M", "no count"),
    ],
)
def test_a_bad_formula_is_refused_before_the_op_runs(text, message):
    with pytest.raises(plugbench.UsageError, match=message):
        checked(pytest.fail, flops=text)


def test_a_formula_may_be_typed_in_several_ways():
    texts = ("2*M*N", " 2 × M × N ", "M*N*2.0", "(M*N)^1*2", 512, "5.12e2")
    assert {formulas.at(formulas.parse(text), SIZES) for text in texts} == {512}
