"""The driver, with the C++ adapter and with plugins that were not written for it."""

import ctypes

import pytest

from plugbench.core.dtypes import FP16, FP32
from plugbench.core.errors import Declined
from plugbench.core.ops import Plugin
from plugbench.device.base import Gpu
from plugbench.suite import catalog
from plugbench.trt import creators, fields
from plugbench.trt.driver.lifecycle import Driver
from scripted import VARIANTS, copy_plan, kinds, run_case, run_op, run_variant

pytestmark = pytest.mark.tensorrt("plugin host")

INTERFACES = ("IPluginV2", "IPluginV2Ext", "IPluginV2IOExt", "IPluginV2DynamicExt", "IPluginV3")


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_does_as_a_plugin_what_it_does_directly(device, headers, variant):
    if variant == "wrong_stream" and not isinstance(device, Gpu):
        pytest.skip("needs a GPU: only that has streams")
    lacking = {"bf16", "fp8", "int64"} if headers.startswith("8.") else set()
    for case in catalog.select(catalog.all_cases(), f"update_inputs/{variant}/plugin/"):
        outcome = run_case(case, device)
        if case.dtype in lacking:
            assert outcome.reason == f"TensorRT {headers} has no {case.dtype}."
            continue
        direct = run_variant(device, variant, case.dtype, case.shape)
        assert outcome.as_predicted, (case.id, outcome.reason)
        assert (outcome.verdict, kinds(outcome)) == (direct.verdict, kinds(direct)), case.id
        given = {tensor.name: tensor.dtype for tensor in outcome.hosting.given}
        assert (len(given), given["hidden"]) == (11, case.dtype)
        assert given["ids"] == ("int32" if lacking else "int64")


def test_the_reported_plugin_makes_rank_3_of_rank_2(cpu, headers):
    def shapes(variant):
        given = run_variant(cpu, variant, "fp16", "128x4096", host="plugin").hosting.given
        return [tensor.shape for tensor in given if tensor.name.startswith("hidden")]

    assert shapes("as_reported") == [[128, 4096], [1, 128, 4096]]
    assert shapes("corrected") == [[128, 4096], [128, 4096]]


def test_an_unknown_variant_is_an_error_that_names_it(cpu, headers):
    creator = creators.of_adapter(cpu.native)
    with pytest.raises(Declined, match="There is no variant 'a/b'"):
        Driver(creator, fields.typed({"variant": "a/b"}, creator), cpu.native)


@pytest.fixture
def foreign(foreign_library, sdk, cpu):
    def run(interface, fault="", dtype=FP32):
        if interface == "IPluginV3" and sdk.startswith("8."):
            pytest.skip(f"these headers have no {interface}")
        plugin = Plugin(foreign_library, "Foreign", namespace=interface, fields={"fault": fault})
        outcome = run_op(cpu, plugin, copy_plan((3, 5, 7), dtype), host="plugin")
        assert ctypes.CDLL(foreign_library).plugins_alive() == 0
        return outcome

    return run


@pytest.mark.parametrize("interface", INTERFACES)
def test_any_interface_is_driven_through_its_whole_life(foreign, interface):
    assert foreign(interface).verdict == "correct"
    assert foreign(interface, dtype=FP16).reason == "The plugin does not accept fp16 for 'x'."
    assert kinds(foreign(interface, "lost in clone")) == {"unwritten"}
    assert kinds(foreign(interface, "lost in serialize")) == {"unwritten"}
    (finding,) = foreign(interface, "small workspace").findings
    assert (finding.kind, finding.tensor, finding.bytes_affected) == (
        "out-of-bounds",
        "workspace",
        8,
    )


@pytest.mark.parametrize(
    ("interface", "fault", "words"),
    [
        ("IPluginV2Ext", "fails", "enqueue returned 7"),
        ("IPluginV2DynamicExt", "no start", "initialize returned 3"),
        ("IPluginV2DynamicExt", "two outputs", "declares 2 outputs, and the case has 1"),
        ("IPluginV2DynamicExt", "wider output", "the shape [3, 5, 8] for 'y' (fp32 [3, 5, 7])"),
        ("IPluginV2DynamicExt", "serializes too much", "more than getSerializationSize()"),
        ("IPluginV3", "no start", "setTactic returned 3"),
        ("IPluginV3", "wider output", "the shape [3, 5, 8]"),
    ],
)
def test_a_method_that_fails_is_named(foreign, interface, fault, words):
    (finding,) = foreign(interface, fault).findings
    assert finding.kind == "error"
    assert words in finding.message
