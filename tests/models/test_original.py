"""A model's functions, or the model from before its plugins, judge its nodes."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import layers
import onnx_models
import plugbench
from layers import WIDTH, plugin
from onnx_models import OPSETS, node
from plugbench.execute import host_memory

pytestmark = pytest.mark.tensorrt("plugin host")

QUICK = ["timing", "shrinking", "repeats", "fences", "large", "widths", "leaks", "contexts"]
EITHER_WAY = pytest.mark.parametrize("is_exported", [False, True], ids=["surgery", "export"])


@pytest.fixture
def check(layer_library, tmp_path):
    def check(
        nodes, changed=(), *, is_exported=False, original=None, shape=("batch", WIDTH), **more
    ):
        path = layers.save(tmp_path / "model.onnx", nodes, changed, shape)
        before = layers.save(tmp_path / "original.onnx", original or layers.nodes(), shape=shape)
        path = layers.exported_again(path) if is_exported else path
        options = {"reference": str(before), "skip": QUICK, "sizes": {"batch": [3, 70]}, **more}
        return plugbench.check_model(path, layer_library, device="cpu", tensorrt=11, **options)

    return check


def blamed(report):
    return [run.node for run in report.runs if run.report.findings]


def transposed():
    return {f"down{k}": layers.weights()[f"down{k}"].T for k in range(2)}


@EITHER_WAY
def test_right_plugins_pass_also_in_a_row_and_on_transposed_weights(check, is_exported):
    nodes = layers.nodes(plugin("Norm"), plugin("Gate"), plugin("Linear"))
    report = check(nodes, transposed(), is_exported=is_exported)
    assert report.ok, report
    assert [run.node for run in report.runs] == ["n0", "h0", "d0", "n1", "h1", "d1"]
    assert {run.report.judged_by for run in report.runs} == {"original.onnx"}
    (output,) = report.outputs
    assert output.error < output.allowed < 1e-3


@EITHER_WAY
@pytest.mark.parametrize(
    ("norm", "gate", "wrong"),
    [
        (plugin("Norm", n1=1), plugin("Gate"), "n1"),  # it then equals an earlier tensor
        (plugin("Norm"), plugin("Gate", h0=1), "h0"),  # and another plugin follows
        (
            plugin("Norm"),
            lambda a, b, y: plugin("Gate")(*((b, a) if y == "h1" else (a, b)), y),
            "h1",
        ),
    ],
    ids=["skips a step", "swaps inside", "is wired crosswise"],
)
def test_only_the_wrong_node_is_blamed(check, is_exported, norm, gate, wrong):
    report = check(
        layers.nodes(norm, gate, plugin("Linear")), transposed(), is_exported=is_exported
    )
    assert blamed(report) == [wrong], report
    assert f"node {wrong}." in report.objections[0].message


def test_a_nodes_accepted_finding_fails_neither_it_nor_the_whole_model(check):
    nodes = layers.nodes(plugin("Norm", n1=1), plugin("Gate"))
    report = check(nodes, accept=["wrong-values:fp32=known", "crash"])
    assert (report.status, report.no_longer_found) == ("passed", ["crash"]), report
    assert [run.node for run in report.runs if run.report.accepted] == ["n1"]
    assert "<failure" not in report.to_junit()
    assert not check(nodes, accept="wrong-values:bf16").ok


@EITHER_WAY
def test_a_later_nodes_own_weights_are_held_against_the_originals(check, is_exported):
    changed = {"g1": layers.weights()["g0"]}
    assert blamed(check(layers.nodes(plugin("Norm")), changed, is_exported=is_exported)) == ["n1"]


@EITHER_WAY
def test_fused_weights_give_the_plugin_two_tensors_in_one(check, is_exported):
    def fused(a, _, y, **faults):
        joined = node("MatMul", f"n{a[1]} both{a[1]}", f"ab{a[1]}")
        return [joined, *plugin("FusedGate", **faults)(f"ab{a[1]}", y)]

    own = layers.weights()
    both = {f"both{k}": np.hstack([own[f"gate{k}"], own[f"up{k}"]]) for k in range(2)}
    assert check(layers.nodes(gate=fused), both, is_exported=is_exported).ok
    wrong = layers.nodes(gate=lambda *names: fused(*names, h1=1))
    assert blamed(check(wrong, both, is_exported=is_exported)) == ["h1"]


def test_a_plugin_may_get_its_tensors_in_another_layout(check):
    def sideways(a, b, y):
        into = [node("Transpose", name, f"{name}.t", perm=[1, 0, 2]) for name in (a, b)]
        back = node("Transpose", f"{y}.t", y, perm=[1, 0, 2])
        return [*into, *plugin("Gate")(f"{a}.t", f"{b}.t", f"{y}.t"), back]

    def flat(x, g, y):
        into = node("Flatten", x, f"{x}.f", axis=2), node("Shape", x, f"{x}.shape")
        return [
            *into,
            *plugin("Norm")(f"{x}.f", g, f"{y}.f"),
            node("Reshape", f"{y}.f {x}.shape", y),
        ]

    report = check(layers.nodes(flat, sideways), shape=("batch", 5, WIDTH))
    assert report.ok, report


@EITHER_WAY
def test_each_of_several_outputs_is_found(check, is_exported):
    rest = [node("Exp", "b", "e"), node("Sub", "a e", "y")]
    original = [node("Add", "x0 x0", "a"), node("Neg", "x0", "b"), *rest]
    for fault in (0, 1):
        nodes = [node("Fork", "x0", "a b", "fork", fault=fault), *rest]
        report = check(nodes, original=original, is_exported=is_exported)
        assert report.status == ("faulty" if fault else "passed"), report


def test_a_piece_may_use_the_shape_of_a_tensor_outside_it(check):
    before = [node("Shape", "x0", "shape"), node("Relu", "x0", "r")]
    doubled = [
        node("Flatten", "r", "f", axis=0),
        node("Add", "f f", "s"),
        node("Reshape", "s shape", "y"),
    ]
    report = check([before[1], node("Twice", "r", "y")], original=[*before, *doubled], sizes={})
    assert report.ok, report
    assert len({case.shape for case in report.checks[0].report.ran}) > 3


def test_a_mistake_beside_the_plugins_shows_in_the_whole_model(check):
    nodes = layers.nodes(plugin("Norm"))
    nodes[-1] = node("Add", "x0 d1", "x2", "residual")
    report = check(nodes)
    (finding,) = report.findings
    assert "The first node that diverges is the Add node residual." in finding.message


def test_a_fault_may_need_the_true_activations(check):
    nodes = [node("Add", "x0 bias", "t"), node("Twice", "t", "y", "twice", fault=1)]
    original = [node("Add", "x0 bias", "t"), node("Add", "t t", "y")]
    bias = helper.make_node("Constant", [], ["bias"], value_float=777.0)
    report = check([bias, *nodes], original=[bias, *original])
    assert (blamed(report), report.checks[0].report.ok) == (["twice"], True)


def test_a_node_with_no_piece_is_incomplete_until_its_tensors_are_named(check, tmp_path):
    half = helper.make_node("Constant", [], ["half"], value_float=0.5)
    nodes = [half, node("Mul", "x0 half", "p"), node("Twice", "p", "y", "twice")]
    original = [node("Identity", "x0", "y"), node("Add", "y y", "unused")]
    report = check(nodes, original=original[:1])
    assert report.status == "incomplete"
    assert f"'twice={tmp_path}/original.onnx:INPUT,INPUT->OUTPUT'" in " ".join(report.incomplete)
    named = [f"twice={tmp_path}/original.onnx:y->unused"]
    assert check(nodes, original=original, reference=named).ok


def test_a_stated_reference_goes_before_the_original(check, tmp_path):
    reference = ["Norm=identity", str(tmp_path / "original.onnx")]
    report = check(layers.nodes(plugin("Norm"), plugin("Gate")), reference=reference)
    judges = {run.op_type: run.report.judged_by for run in report.runs}
    assert judges == {"Norm": "identity", "Gate": "original.onnx"}


def test_an_original_with_other_inputs_or_an_unknown_op_is_named(check, tmp_path):
    other = onnx_models.save(tmp_path / "other.onnx", [node("Relu", "z", "y")], {"z": [2, WIDTH]})
    report = check(layers.nodes(plugin("Norm")), reference=str(other))
    assert (report.status, "other inputs than the model: z" in report.incomplete[0]) == (
        "incomplete",
        True,
    )
    unknown = layers.nodes(lambda x, g, y: [node("Mystery", [x, g], [y])])
    report = check(layers.nodes(plugin("Norm")), original=unknown)
    assert (report.status, "Mystery" in report.incomplete[0]) == ("incomplete", True)
    assert ".py" not in " ".join(report.incomplete)


def test_a_model_too_large_to_run_is_checked_on_drawn_inputs(check, monkeypatch):
    monkeypatch.setattr("plugbench.models.running.walk._BYTES_AN_ELEMENT", host_memory.free_bytes())
    report = check(layers.nodes(plugin("Norm")), {"g1": layers.weights()["g0"]})
    assert [(run.node, run.inputs) for run in report.runs] == [("n1", "drawn inputs")]
    assert (blamed(report), "of memory" in " ".join(report.notes)) == (["n1"], True)


@pytest.mark.parametrize("fault", [0, 1])
def test_a_function_is_its_nodes_reference(layer_library, tmp_path, fault):
    scaled = helper.make_node("HardSigmoid", ["x"], ["y"])
    scaled.attribute.append(helper.make_attribute_ref("alpha", helper.AttributeProto.FLOAT))
    unit = [
        scaled,
        node("Sub", "y y", "zero"),
        node("Sigmoid", "x", "s"),
        node("Add", "s zero", "z"),
    ]
    body = [node("Open", "a", "o", alpha=0.3), node("Mul", "a o", "s"), node("Mul", "s b", "y")]
    functions = [
        helper.make_function("test", "Open", ["x"], ["z"], unit, OPSETS, ["alpha"]),
        helper.make_function("test", "Gate", ["a", "b"], ["y"], body, OPSETS),
    ]
    nodes = [node("Gate", "x0 x0", "y", plugin_namespace="", fault=fault)]
    path = layers.save(tmp_path / "model.onnx", nodes, shape=(3, WIDTH), functions=functions)
    report = plugbench.check_model(path, layer_library, device="cpu", tensorrt=11, skip=QUICK)
    assert report.status == ("faulty" if fault else "passed")
    assert report.checks[0].report.judged_by == "its function"


def test_a_cast_in_the_original_says_that_rounding_is_meant(check):
    there = node("Cast", "x0", "h", to=TensorProto.FLOAT16)
    rounded = [there, node("Cast", "h", "f", to=TensorProto.FLOAT), node("Add", "f f", "y")]
    assert check([node("Twice", "x0", "y")], original=rounded).status == "faulty"
    in_fp16 = [there, node("Add", "h h", "s"), node("Cast", "s", "y", to=TensorProto.FLOAT)]
    report = check([node("Twice", "x0", "y")], original=in_fp16)
    assert report.ok, report


def test_a_named_piece_may_use_the_shape_of_a_tensor_outside_it(check, tmp_path):
    before = [node("Shape", "x0", "shape"), node("Relu", "x0", "r")]
    doubled = [node("Add", "r r", "s"), node("Reshape", "s shape", "y")]
    nodes, path = [before[1], node("Twice", "r", "y", "twice")], tmp_path / "original.onnx"

    def named(selector):
        reference = [str(path), f"twice={path}:{selector}"]
        return check(nodes, original=[*before, *doubled], reference=reference)

    assert named("r->y").ok
    assert named("r->r").status == "faulty"
    with pytest.raises(plugbench.UsageError, match="which has 1 input and 1 output"):
        named("r,x0->y")


@pytest.mark.parametrize("fault", [0, 1])
def test_with_activations_skipped_names_still_find_the_pieces(check, fault):
    report = check(layers.nodes(plugin("Norm", n1=fault)), skip=[*QUICK, "activations"])
    assert report.status == ("faulty" if fault else "passed"), report
    assert not report.outputs
    assert {run.inputs for run in report.runs} <= {"drawn inputs"}
    assert any("--skip activations" in note for note in report.notes)
