"""What plugbench knows of a builder and a card, which needs neither."""

from types import SimpleNamespace

import pytest

from plugbench.core.dtypes import BF16, FP8, FP16, FP32, INT8
from plugbench.core.errors import CannotRun
from plugbench.core.plan import Tensor
from plugbench.device.fenced import FencedMemory, Room
from plugbench.spec import combinations
from plugbench.trt import adapter, network, release
from plugbench.trt.release import Release


@pytest.mark.parametrize(
    ("name", "layer_type", "moves_data"),
    [
        ("Reformatting CopyNode for Input Tensor 0 to plugbench plugin", "Reformat", True),
        ("__myl_Cast_myl0_1", "kgen", True),
        ("[trainStation1]", "TrainStation", False),
        ("dummy_shape_call__mye78_0_myl1_0", "shape_call", False),
        ("Reformatting CopyNode for Input Tensor 0 to plugbench plugin", "NoOp", False),
        ("plugbench plugin", "PluginV3", False),
    ],
)
def test_only_a_layer_that_moves_data_is_a_reformat(name, layer_type, moves_data):
    assert network.is_reformat({"Name": name, "LayerType": layer_type}) == moves_data


@pytest.mark.parametrize(
    ("capability", "lacking"),
    [((7, 5), {BF16, FP8}), ((8, 7), {FP8}), ((8, 9), set()), ((12, 0), set()), (None, set())],
)
def test_a_card_has_the_types_of_its_generation(capability, lacking):
    assert release.lacking_on(SimpleNamespace(compute_capability=capability)) == lacking


def test_a_bf16_engine_case_is_skipped_on_turing():
    turing = SimpleNamespace(compute_capability=(7, 5))
    adapter.require_card([SimpleNamespace(dtype=FP16)], turing)
    with pytest.raises(CannotRun, match="no engine with bf16"):
        adapter.require_card([SimpleNamespace(dtype=BF16)], turing)


@pytest.mark.parametrize(
    ("version", "has", "lacks"),
    [
        ("8.5", "fp16.chw4 fp16.chw16 fp16.hwc16", "int8.hwc16 int8.chw16 bf16 fp32.dhwc"),
        ("10.3", "fp16.chw4 fp16.chw16 bf16.hwc8", "int8.hwc16 fp8.hwc16"),
        ("10.16", "int8.chw4 int8.hwc16 fp8.hwc16", "fp16.chw4 fp16.chw16"),
        ("11.1", "int8.chw4 int8.hwc16 fp8.hwc16", "fp16.chw4 fp16.chw16"),
    ],
)
def test_each_release_offers_its_own_formats(version, has, lacks):
    offered = combinations.Offered([Release.parse(version)], {FP32, FP16, BF16, FP8, INT8}, False)
    x = Tensor(name="x", dtype=FP32, shape=(2, 3, 4, 5, 6), direction="in")
    names = set(map(str, offered.to(x, converts=True)))
    assert set(has.split()) <= names
    assert not set(lacks.split()) & names


@pytest.mark.parametrize(("of_engine", "past_512"), [(True, 0), (False, 256)])
def test_a_contexts_memory_is_aligned_as_the_card_asks(cpu, monkeypatch, of_engine, past_512):
    monkeypatch.setattr(cpu, "alignment_bytes", 512)
    memory = FencedMemory(cpu, "after", Room(), 256, of_engine=of_engine)
    found = [memory.guarded(name, 200).address % 512 for name in ("workspace", "x")]
    memory.close()
    assert found == [past_512, 256]
