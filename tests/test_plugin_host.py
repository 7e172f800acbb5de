"""The driver, with the C++ adapter and with plugins that were not written for it."""

import ctypes
from unittest import mock

import pytest

from commands import ROOT
from plugbench.device.base import Gpu
from plugbench.dtypes import FP16, FP32
from plugbench.families import catalog
from plugbench.hosts import HOSTS
from plugbench.hosts.plugin import PluginInstance, text_field
from plugbench.pipeline import Settings, run_case
from scripted import VARIANTS, copy_plan, kinds, registered, run_variant

pytestmark = [pytest.mark.tensorrt("plugin host"), pytest.mark.usefixtures("headers")]

INTERFACES = ("IPluginV2", "IPluginV2Ext", "IPluginV2IOExt", "IPluginV2DynamicExt", "IPluginV3")


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_does_as_a_plugin_what_it_does_directly(device, headers, variant):
    if variant == "wrong_stream" and not isinstance(device, Gpu):
        pytest.skip("needs a GPU: only that has streams")
    lacking = {"bf16", "fp8", "int64"} if headers.startswith("8.") else set()
    for case in catalog.select(catalog.all_cases(), f"update_inputs/{variant}/plugin/"):
        outcome = run_case(case, device, Settings(quick=True))
        if case.dtype in lacking:
            assert outcome.reason == f"TensorRT {headers} has no {case.dtype}."
            continue
        direct = run_variant(device, variant, case.dtype, case.shape)
        assert outcome.as_predicted, (case.id, outcome.reason)
        assert (outcome.verdict, kinds(outcome)) == (direct.verdict, kinds(direct)), case.id
        given = {tensor.name: tensor.dtype for tensor in outcome.hosting.given}
        assert (len(given), given["hidden"]) == (11, case.dtype)
        assert given["ids"] == ("int32" if lacking else "int64")


def test_the_reported_plugin_makes_rank_3_of_rank_2(cpu):
    def shapes(variant):
        given = run_variant(cpu, variant, "fp16", "128x4096", host="plugin").hosting.given
        return [tensor.shape for tensor in given if tensor.name.startswith("hidden")]

    assert shapes("as_reported") == [[128, 4096], [1, 128, 4096]]
    assert shapes("corrected") == [[128, 4096], [128, 4096]]


def test_an_unknown_variant_is_an_error_that_names_it(cpu):
    def host(name, *rest):
        return PluginInstance(
            cpu.native.pb_tensorrt_creator(), [text_field("variant", "a/b")], *rest
        )

    (finding,) = _run(cpu, host).findings
    assert "There is no variant 'a/b'" in finding.message


@pytest.fixture(scope="module")
def foreign_library(compile_with_headers, tmp_path_factory):
    path = tmp_path_factory.mktemp("foreign") / "foreign.so"
    compile_with_headers("-shared", "-fPIC", ROOT / "tests/foreign_plugins.cpp", "-o", path)
    library = ctypes.CDLL(path)
    library.creator_of.restype = ctypes.c_void_p
    return library


def _run(cpu, host, dtype=FP32):
    with registered(copy_plan((3, 5, 7), dtype)) as case, mock.patch.dict(HOSTS, direct=host):
        return run_case(case, cpu, Settings(quick=True))


@pytest.fixture
def foreign(foreign_library, cpu):
    def run(interface, fault="", dtype=FP32):
        creator = foreign_library.creator_of(interface.encode())
        if not creator:
            pytest.skip(f"these headers have no {interface}")
        fields = [text_field("fault", fault)]
        outcome = _run(cpu, lambda name, *rest: PluginInstance(creator, fields, *rest), dtype)
        assert foreign_library.plugins_alive() == 0
        return outcome

    return run


@pytest.mark.parametrize("interface", INTERFACES)
def test_any_interface_is_driven_through_its_whole_life(foreign, interface):
    outcome = foreign(interface)
    assert (outcome.verdict, outcome.hosting.interface) == ("correct", interface)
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
        ("IPluginV2DynamicExt", "wider output", "120 elements for output 0, and the case has 105"),
        ("IPluginV2DynamicExt", "serializes too much", "more than getSerializationSize()"),
        ("IPluginV3", "no start", "setTactic returned 3"),
        ("IPluginV3", "wider output", "120 elements for output 0"),
    ],
)
def test_a_method_that_fails_is_named(foreign, interface, fault, words):
    (finding,) = foreign(interface, fault).findings
    assert finding.kind == "error"
    assert words in finding.message
