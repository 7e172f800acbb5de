"""What TensorRT's parser would refuse is `unbuildable`, and its corrected twin is not accused."""

from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from onnx import TensorProto, numpy_helper

from onnx_models import FLOAT, HALF, INT64, asked_of, checks_of, creator, node
from plugbench.checking import runner as checking
from plugbench.cli import main
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Fault, Finding
from plugbench.models import runner
from plugbench.trt.release import Release

X = {"x": [2, 8]}
INT32 = TensorProto.INT32
SHAPES = "tensorrt_plugin_shape_input_indices"


def objection(path, release="11", **options):
    """Empty only if every node is ready to run."""
    planned = runner.plan(asked_of(path, tensorrt=release, **options))
    assert planned.findings or not planned.incomplete
    assert {one.kind for one in planned.findings} <= {"unbuildable"}
    return " ".join(one.message for one in planned.findings)


def one(op_type, inputs="x", outputs="y", **attributes):
    return node(op_type, inputs, outputs, **attributes)


def array(dtype):
    return numpy_helper.from_array(np.ones(2, dtype))


@pytest.mark.parametrize(
    ("wrong", "right", "cause"),
    [
        (one("Norm", plugin_version=1), one("Norm", plugin_version="1"), "not a string but INT"),
        (one("Norm", plugin_version="2"), one("Norm"), "There is Norm (version 1"),
        (one("Spaced"), one("Spaced", plugin_namespace="acme"), "namespace 'acme'"),
        (one("Spaced", plugin_namespace=1), one("Norm", plugin_namespace=1), "not a string"),
        (one("norm_TRT"), one("Norm"), "the same name"),
        (one("Widden"), one("Widen"), "There is Widen"),
        (one("Col2Im"), one("Col2Im", plugin_namespace=""), "refuses ONNX's Col2Im"),
        (one("Det"), one("Norm"), "refuses ONNX's Det"),
        (one("Norm", "x", "y z"), one("Norm", "x", ["y", ""]), "2 outputs, and its plugin"),
        (one("Fork"), one("Fork", "x", "y z"), "1 output, and its plugin declares 2"),
        (one("Norm", eps=array("h")), one("Norm", other=array("h")), "tensor of INT16"),
        (one("Norm", **{SHAPES: [1]}), one("Norm", "x s", **{SHAPES: [1]}), "list of positions"),
        (one("Picky", eps=1), one("Picky", eps=1.0), "passes eps as int32"),
        (one("Picky", epsilon=1.0), one("Picky", eps=1.0), "drops epsilon"),
    ],
)
def test_a_node_is_refused_with_its_cause(model, creators, wrong, right, cause):
    creators += [creator("Spaced", namespace="acme"), creator("Col2Im")]
    assert cause in objection(model([wrong], X, {"s": [2]}, name="wrong.onnx"))
    assert not objection(model([right], X, {"s": [2]}, name="right.onnx"))


@pytest.mark.parametrize(
    ("own", "refusing", "taking"),
    [
        (one("Spaced", domain="acme"), "10.9", "10.10"),
        (one("Spaced", domain="acme", plugin_namespace=""), "10.15", "10.14"),
        (one("Fork"), "10.6", "10.5"),
        (one("Norm", "x", ["y", ""]), "10.5", "10.6"),
    ],
)
def test_where_releases_differ_an_unknown_one_is_a_gap(model, creators, own, refusing, taking):
    creators.append(creator("Spaced", namespace="acme"))
    path = model([own], X)
    assert objection(path, refusing)
    assert not objection(path, taking)
    (found,) = checks_of(path)
    assert (found.status, "--tensorrt" in found.gap, "op" in found.settings) == (
        ("incomplete", True, True)
    )


@pytest.mark.parametrize(
    ("runtime", "stated", "status"),
    [
        (Release(10, 3), None, "passed"),
        (Release(10, 3), "10", "passed"),
        (Release(10, 3), "10.8", "faulty"),
        (Release(10), None, "incomplete"),
        (Release(10), "10", "faulty"),
        (Release(11), None, "faulty"),
    ],
)
def test_the_release_is_the_one_stated_or_the_librarys(model, creators, runtime, stated, status):
    creators[:] = [replace(own, runtime=runtime) for own in creators]
    assert checks_of(model([one("Fork")], X), tensorrt=stated)[0].status == status


def test_an_empty_input_needs_10(model):
    path = model([one("Norm", ["x", "", "x"])], X)
    assert ("leaves an input empty" in objection(path, "8"), objection(path, "10.0")) == (True, "")


def test_a_creator_that_may_be_in_another_library_is_no_finding(model):
    nodes = [one("Widen", "x", "a"), one("Widen2", "a", "b"), one("Absent", "x")]
    assert [own.status for own in checks_of(model(nodes, X))[1:]] == ["incomplete"] * 2


def test_a_creator_that_declines_the_users_fields_is_no_finding(model):
    (found,) = checks_of(model([one("Picky", eps=1.0)], X), fields={"eps:int32": 1})
    assert (found.status, "returned null" in found.gap) == ("incomplete", True)


@pytest.mark.parametrize(
    ("after", "other", "gives", "wrong", "right", "cause"),
    [
        (
            [one("Identity", "a")],
            FLOAT,
            INT64,
            "int32",
            "int64",
            "declares its output 'y' as int64",
        ),
        ([one("Add", "a b")], INT64, INT64, "int32", "int64", "its other input, int64"),
        ([one("Mul", "b a")], FLOAT, FLOAT, "int64", "fp32", "its other input, fp32"),
        (
            [one("Transpose", "a", "t"), one("Concat", "t b", axis=0)],
            *(INT64, INT64, "int32", "int64", "the Concat node"),
        ),
        ([one("Gather", "b a")], FLOAT, FLOAT, "fp32", "int32", "needs integers"),
        ([one("Where", "a b b")], FLOAT, FLOAT, "int32", "bool", "needs bool"),
        ([one("Cast", "a", to=FLOAT)], FLOAT, FLOAT, "uint8", "int32", "the model's own outputs"),
    ],
)
@pytest.mark.parametrize("release", ["10.3", "11"])
def test_an_outputs_type_must_suit_what_follows(
    model, release, after, other, gives, wrong, right, cause
):
    wrong, right = (
        model(
            [one("To", "x", "a", type=own), *after],
            {"x": [2, 2], "b": (other, [2, 2])},
            gives=gives,
            name=f"{own}.onnx",
        )
        for own in (wrong, right)
    )
    assert cause in objection(wrong, release)
    assert not objection(right, release)


def test_only_a_weakly_typed_network_converts_floats(model):
    path = model([one("To", "x", "a", type="fp16"), one("Add", "a x")], X)
    assert ("strongly typed" in objection(path), objection(path, "10")) == (True, "")


def test_int64_is_int32_in_8(model):
    nodes = [one("To", "x", "a", type="int32"), one("Add", "a b")]
    assert not objection(model(nodes, {**X, "b": (INT64, [8])}, gives=INT64), "8")


def test_an_output_of_the_model_needs_a_type(model):
    assert "as untyped" in objection(model([one("Norm")], X, gives=0))


def test_a_declaration_that_the_parser_ignores_is_a_note(model):
    nodes = [one("To", "x", "a", type="int32"), one("Cast", "a", to=HALF)]
    planned = runner.plan(asked_of(model(nodes, X, declared={"a": (INT64, [2, 8])})))
    assert planned.status == "passed"
    assert planned.notes == ["To: It gives int32 where the model declares int64."]


def test_a_type_that_only_the_model_declares_accuses_nobody(model):
    nodes = [one("Mute", "x", "b"), one("To", "x", "a", type="int32"), one("Add", "a b")]
    assert not objection(model(nodes, X, declared={"b": (INT64, [2, 8])}, gives=INT32))


@pytest.mark.parametrize(
    ("first", "why"),
    [("Picky", "which TensorRT refuses"), ("Absent", "which gave no shapes for inputs of [2, 8]")],
)
def test_a_lost_shape_names_the_node_that_lost_it(model, first, why):
    nodes = [node(first, "x", "a", "up"), one("Relu", "a", "b"), one("Norm", "b")]
    assert f"after the {first} node up, {why}" in checks_of(model(nodes, X))[1].gap


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (Fault(Finding(kind="unloadable", symptom="It lacks a symbol.")), "faulty"),
        (CannotRun("It lacks a symbol"), "incomplete"),
    ],
)
def test_a_library_that_does_not_load_leaves_its_nodes_unaccused(
    model, creators, monkeypatch, tmp_path, error, status
):
    def creators_of(plugin):
        if str(plugin.library).endswith("bad.so"):
            raise error
        return creators

    monkeypatch.setattr(checking, "creators_of", creators_of)
    asked = asked_of(model([one("Norm", plugin_version="2")], X), library=["a.so", "bad.so"])
    planned = runner.check(asked)
    assert (planned.status, planned.checks[0].status) == (status, "incomplete")
    assert "It lacks a symbol." in [*planned.gaps, *(own.message for own in planned.objections)]
    assert runner.compare(asked, asked, None)[0].status == status


@pytest.mark.parametrize("words", ["check", "check --write-checks out", "compare m.onnx"])
def test_every_command_fails_on_a_refusal(model, monkeypatch, tmp_path, words):
    monkeypatch.chdir(tmp_path)
    model([one("Norm", plugin_version=1)], X, name="m.onnx")
    done = CliRunner().invoke(main, [*words.split(), "m.onnx", "--library", "libmine.so"])
    assert (done.exit_code, "is not a string" in " ".join(done.output.split())) == (1, True)


def test_a_comparison_has_the_refusal_in_every_format(model, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    model([one("Norm", plugin_version=1)], X, name="m.onnx")
    words = "compare m.onnx m.onnx --library libmine.so --json --junit r.xml --html r.html"
    done = CliRunner().invoke(main, words.split())
    texts = done.stdout, *((tmp_path / name).read_text() for name in ("r.xml", "r.html"))
    assert all("is not a string" in text for text in texts)
