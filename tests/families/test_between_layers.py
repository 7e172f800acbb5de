"""between_layers: its ReLU, what it expects of the engine, and the engines themselves."""

from dataclasses import replace

import numpy as np
import pytest

from commands import plugbench
from plugbench.core import formats
from plugbench.core.dtypes import FP16, FP32
from plugbench.core.job import Settings
from plugbench.core.ops import Variant
from plugbench.core.plan import Computed, Region, Tensor, Write
from plugbench.device import discovery
from plugbench.device.variant import NativeVariant
from plugbench.suite import between_layers, catalog
from plugbench.suite.families import Families
from scripted import plan_of, run_op

HWC8 = formats.NAMES.index("hwc8")
PLUGINS = [("between_layers/linear_only", formats.LINEAR), ("between_layers/hwc8", HWC8)]


def relu_plan(format_, shape=(3, 16, 9, 11)):
    x = Tensor(
        name="x", dtype=FP16, shape=shape, direction="in", format=format_, noise="convertible"
    )
    y = replace(x, name="y", direction="out")
    relu = Computed(lambda inputs: np.maximum(inputs["x"], 0), tolerance=(0, 0))
    return plan_of([x, y], [Write("y", Region(y.nbytes), relu)])


@pytest.mark.parametrize(("name", "format_"), PLUGINS)
def test_each_plugin_is_an_exact_relu(device, name, format_):
    outcome = run_op(device, Variant(name), relu_plan(format_))
    assert (outcome.verdict, outcome.bytes_correct) == ("correct", 2 * 3 * 16 * 9 * 11)


@pytest.mark.parametrize(("name", "format_"), PLUGINS)
def test_each_plugin_offers_the_builder_one_type_and_format(cpu, name, format_):
    variant, (x, y) = NativeVariant(cpu.native, name), relu_plan(format_).tensors
    offers = [(dtype, number) for dtype in (FP16, FP32) for number in range(len(formats.NAMES))]
    for before, tensor in (([], x), ([x], y)):
        accepted = [
            (dtype, number)
            for dtype, number in offers
            if variant.accepts_last([*before, replace(tensor, dtype=dtype, format=number)], 1)
        ]
        assert accepted == [(FP16, format_)]


@pytest.mark.parametrize(
    ("plan", "words"),
    [(relu_plan(formats.LINEAR), "one format only"), (relu_plan(HWC8, (1, 3, 4, 4)), "of 8")],
)
def test_another_format_and_padded_channels_are_refused(cpu, plan, words):
    outcome = run_op(cpu, Variant("between_layers/hwc8"), plan)
    assert (outcome.verdict, words in outcome.reason) == ("skipped", True)


def test_the_expected_output_has_passed_through_every_layer():
    """At one pixel, where the storage is just the channels."""
    (write,) = between_layers.plan(FP16, "1x8x1x1").writes
    y = write.source.reference({"x": np.array([1, -2, 3, 4, 5, 6, 7, 8], np.float16)})
    assert y.tolist() == [7, 8, 1, 0, 3, 4, 5, 6, 7, 8, 1, -2, 3, 4, 5, 6]


def test_without_a_builder_every_case_is_skipped_and_none_passes():
    done = plugbench("run", "between_layers", "--device", "cpu")
    assert done.returncode == 1
    assert "Only a GPU runs a TensorRT engine" in done.stdout


def test_no_case_is_held_against_a_direct_one():
    cases = list(between_layers.FAMILY.cases())
    assert list(map(catalog.direct_twin_of, cases)) == [None] * 6


@pytest.mark.tensorrt("engines")
def test_a_plugin_adds_a_copy_and_a_linear_one_conversions_too(default_adapter):
    cases = catalog.select(catalog.all_cases(), "between_layers/.*/1x64x56x56")
    results = Families().run(cases, discovery.gpus()[0], Settings(quick=True))
    outcomes = {result.case.variant: result.outcome for result in results}
    for variant, outcome in outcomes.items():
        assert outcome.verdict == "correct", (variant, outcome.reason, outcome.findings)
        assert set(outcome.timings) == {"cold", "graph"}
    added = {variant: outcome.hosting.reformats for variant, outcome in outcomes.items()}
    assert len(added["native"]) < len(added["hwc8"]) < len(added["linear_only"]), added
