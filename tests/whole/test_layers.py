"""Which nodes a layer computes, and what it is for, in the inspector's words of each version."""

import pytest

from plugbench.whole import layers

ROW_MAJOR = {"Format": "(Linear) Row major linear format", "Datatype": "Half"}
CHANNELS_LAST = {"Format": "(NHWC) Channel major format", "Datatype": "Half"}


def layer(name, type_, *stated, source=ROW_MAJOR, tensors=("a", "b")):
    return {
        "Name": name,
        "LayerType": type_,
        "Inputs": [{"Name": tensors[0], **source}],
        "Outputs": [{"Name": tensors[1], **ROW_MAJOR}],
        "Metadata": "\x1f".join(f"[ONNX Layer: {one}]" for one in stated),
    }


def told(described, nodes, plugins=()):
    return [(one.role, *sorted(one.nodes)) for one in layers.read(described, nodes, plugins)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("conv + conv_1", {"conv", "conv_1"}),
        ("PWN(conv 2, PWN(up[0]))", {"conv 2", "up[0]"}),
        ("conv_1 || deconv", {"conv_1"}),
        ("(Unnamed Layer* 2) [Shuffle] + conv", {"conv"}),
        ("conv+conv_1_myl3_7", {"conv", "conv_1"}),
    ],
)
def test_a_node_is_found_by_its_whole_name(name, expected):
    nodes = ["2", "conv", "conv_1", "conv 2", "up", "up[0]", "Shuffle"]
    assert layers.read([layer(name, "gemm")], nodes, ())[0].nodes == expected


def test_metadata_names_the_nodes_of_the_graph_and_of_its_functions():
    stated = "up[0]", "a | b", "add | norm (Norm) | block (Block)"
    found = told([layer("__myl_AddMul_myl0_0", "kgen", *stated)], ["up[0]", "a | b", "block"])
    assert found == [("other", "a | b", "block/norm/add", "up[0]")]


def test_a_foreign_node_has_those_between_its_ends_unless_it_lists_them():
    name, nodes = "{ForeignNode[a...d]}", [*"abcde"]
    assert told([layer(name, "Myelin"), layer("c", "Pooling")], nodes)[0] == ("other", *"abd")
    assert told([layer(name, "Myelin", "a", "d", "inner")], nodes) == [("other", *"ad", "inner")]


@pytest.mark.parametrize("plugins", [["mine"], []])
def test_a_plugin_inside_myelin_has_its_conversions_and_copies(plugins):
    """The plugin nodes of OLD are not given."""
    described = [
        layer("__mye7_myl0_0", "custom_layer"),
        layer("__myl_Tran_myl0_1", "kgen"),
        layer("__myl_MovRes_myl0_2", "kgen", source=CHANNELS_LAST),
        layer("mine_myl0_3", "custom_layer", "mine"),
        layer("__myl_Move_myl0_4", "kgen"),
        layer("__myl_Tran_myl0_5", "kgen", "transpose"),
        layer("__myl_MoveAdd_myl0_6", "kgen"),
    ]
    assert told(described, ["mine", "transpose"], plugins) == [
        *(("other",), ("conversion",), ("conversion",), ("plugin", "mine"), ("copy",)),
        *(("other", "transpose"), ("other",)),
    ]


def test_a_plugins_node_is_in_its_own_layer_alone():
    described = [
        layer("__myl_Move_myl0_0", "kgen", "mine"),
        layer("mine_myl0_1", "custom_layer", "flatten", "mine"),
        layer("__myl_MoveAdd_myl0_2", "kgen", "mine", "add"),
        layer("mine[size]", "DeviceToShapeHost", "mine"),
    ]
    found = told(described, ["flatten", "mine", "add"], ["mine"])
    assert found == [("copy",), ("plugin", "mine"), ("other", "add"), ("other",)]


def test_what_the_builder_adds_has_no_nodes():
    described = [
        layer("Reformatting CopyNode for Input Tensor 0 to mine", "Reformat", "mine"),
        layer("Reformatting CopyNode for Output Tensor 0 to mine", "NoOp"),
        layer("mine copy", "Reformat", "join"),
        layer("mine copy_1", "Reformat", source=CHANNELS_LAST),
        layer("a copy", "Reformat"),
    ]
    found = told(described, ["mine", "join", "a copy"], ["mine"])
    assert found == [("conversion",), ("other",), ("copy",), ("conversion",), ("other", "a copy")]


def test_two_regions_share_only_the_models_tensors():
    described = [layer(f"__myl_Add_myl{n}_0", "kgen", tensors=("x", "__myln_3")) for n in (1, 2)]
    first, second = layers.read(described, [], ())
    assert first.inputs == second.inputs
    assert first.outputs != second.outputs


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ({"Format/Datatype": "BFloat16"}, "bf16"),
        ({"Format/Datatype": "N/A due to dynamic shapes"}, ""),
        (CHANNELS_LAST, "fp16.hwc"),
        (
            {"Format": "Channel major format where channel % 8 == 0", "Datatype": "Half"},
            "fp16.hwc8",
        ),
        ({"Format": "(NC/4HW4) Four wide channel vectorized", "Datatype": "Int8"}, "int8.chw4"),
    ],
)
def test_a_format_is_read_from_either_kind_of_key(words, expected):
    assert layers.read([layer("a", "kgen", source=words)], [], ())[0].inputs[0].format == expected


def test_a_large_model_is_read():
    nodes = [f"/block.{n}/Add" for n in range(20_000)]
    pairs = list(zip(nodes[::2], nodes[1::2], strict=True))
    found = layers.read([layer(f"PWN({a}, {b})", "PointWise") for a, b in pairs], nodes, ())
    assert [one.nodes for one in found] == [*map(set, pairs)]
