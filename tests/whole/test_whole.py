"""What `--whole` concludes from engines, with a toy builder whose times are known."""

import csv
import io
import json
import re
import shlex
from xml.etree import ElementTree

import pytest

import layers
import plugbench
import simulated_engines
from commands import ROOT
from commands import plugbench as command
from layers import plugin
from plugbench.core.errors import BuildError
from plugbench.core.finding import Fault, Finding
from plugbench.report import engine_report
from simulated_engines import US

pytestmark = pytest.mark.tensorrt("plugin host")

GATED = {"gate": plugin("Gate")}


@pytest.fixture
def workshop(monkeypatch):
    return simulated_engines.installed(monkeypatch)


@pytest.fixture
def compare(workshop, layer_library, tmp_path):
    def compare(changed=(), *, is_exported=False, is_alone=False, **options):
        parts = {key: options.pop(key) for key in ("norm", "gate", "down") if key in options}
        path = layers.save(tmp_path / "model.onnx", layers.nodes(**parts), changed)
        old = None if is_alone else layers.save(tmp_path / "original.onnx", layers.nodes())
        path = layers.exported_again(path) if is_exported else path
        options = {"device": "cpu", "tensorrt": 11, "no_tf32": True, **options}
        return plugbench.compare_whole(old, path, layer_library, **options)

    return compare


def parts_of(cost):
    each = ("replaced", "plugin", "conversions", "copies", "neighbours")
    return [round(cost.seconds(part) / US) for part in each]


@pytest.mark.parametrize("is_exported", [False, True], ids=["surgery", "export"])
def test_the_difference_is_shared_out_among_the_plugins(compare, is_exported):
    turned = {f"down{k}": layers.weights()[f"down{k}"].T for k in range(2)}
    report = compare(turned, **GATED, down=plugin("Linear"), is_exported=is_exported, threshold=0)
    assert report.status == "passed", report
    costs = {cost.op_type: cost for cost in report.costs}
    assert parts_of(costs["Gate"]) == [-60, 24, 42, 0, 0]
    # OLD had the sum inside the product that this plugin replaces.
    assert parts_of(costs["Linear"]) == [0, 24, 28, 0, -180]
    assert all(change.was_fused for change in costs["Linear"].changes)
    assert report.times["cold"].verdict == "faster"
    assert abs(report.rest_seconds) < US
    assert not report.other_changes.old
    assert not report.other_changes.new


def test_a_slowdown_fails_and_gets_a_cause_and_advice_that_was_tried(compare, workshop):
    report = compare(**GATED, threshold=0.1, min_shapes="x0:1x16", max_shapes="x0:9x16")
    assert report.status == "slower"
    text = " ".join(report.to_text().split())
    assert "The largest part of the slowdown: the conversions around Gate." in text
    assert "Gate: accepting `fp16.hwc8` would remove 6 conversions, 4" in text
    (ceiling,) = report.ceilings
    assert ceiling.gain_seconds == pytest.approx(66 * US, rel=0.02)
    (free,) = (file.recipe.stand_ins for file in workshop.built if file.recipe.stand_ins)
    assert [one.name for one in free] == ["h0", "h1"]
    assert [str(extent) for extent in free[0].extents[0]] == ["OpenAxis(input=0, axis=0)", "24"]


def test_a_model_against_itself_is_the_same(compare):
    report = compare()
    assert report.ok
    assert report.times["cold"].verdict == "same"
    assert not report.costs


def test_what_a_second_build_changes_widens_the_interval(compare, workshop):
    workshop.slowness = lambda file: 1.04 if file.path == 1 else 1
    report = compare()
    assert report.builder_noise == pytest.approx(0.04, abs=0.003)
    assert report.times["cold"].verdict == "unsure"
    assert report.status == "incomplete"
    assert "A slowdown of more than 2% cannot be ruled out" in report.incomplete[0]


@pytest.mark.parametrize(("is_warm", "builds"), [(False, 4), (True, 3)])
def test_an_original_that_came_from_the_cache_is_built_once(compare, workshop, is_warm, builds):
    workshop.is_warm = is_warm
    assert compare(**GATED, no_stand_ins=True).times["cold"].verdict == "slower"
    assert len(workshop.built) == builds


def test_times_on_a_busy_gpu_give_no_verdict(compare, workshop):
    workshop.is_busy = True
    report = compare(**GATED, threshold=0.1)
    assert report.status == "incomplete"
    assert report.times["cold"].verdict == "unsure"
    assert report.ceilings[0].format_seconds is None
    assert report.ceilings[0].formats == {"fp16.hwc8": 2}


def test_a_range_of_nodes_gets_the_most_that_a_plugin_could_gain(compare, workshop):
    report = compare(is_alone=True, node="Mul_0..Mul_5")
    assert report.ok, report
    assert report.ceilings[0].gain_seconds == pytest.approx(60 * US, rel=0.02)
    (own,) = workshop.built[-1].recipe.stand_ins
    assert (own.inputs, own.outputs, len(own.replaces)) == (["x0"], ["n0"], 6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"node": "Mul_0..Mul_55"}, "no such node"),
        ({"node": "Mul_5..Mul_0"}, "does not depend"),
        ({}, "Give two models"),
        ({"node": "Mul_0", "fp16": True, "strongly_typed": True}, "does not go with"),
    ],
)
def test_what_makes_no_sense_is_refused_before_any_build(compare, workshop, options, words):
    with pytest.raises(plugbench.UsageError, match=words):
        compare(is_alone=True, **options)
    assert not workshop.built


def test_a_plugin_that_is_wrong_alone_is_not_timed(compare):
    report = compare(gate=plugin("Gate", h1=1))
    assert report.status == "faulty"
    assert not report.times
    (failure,) = (one for check in report.children for one in check.failures)
    assert "--node h1" in failure.repeat
    assert "--only fp32,fp32,fp32" in failure.repeat


def spoiling(tensor, unless_marked=None):
    def spoil(recipe, node, values):
        is_new = recipe.path.name == "model.onnx"
        if is_new and tensor in node.outputs and unless_marked not in recipe.marked:
            values[tensor] = values[tensor] * 1.01

    return spoil


@pytest.mark.parametrize("is_exported", [False, True], ids=["surgery", "export"])
def test_an_engine_that_is_wrong_with_right_plugins_names_its_first_tensor(
    compare, workshop, is_exported
):
    def spoil(recipe, node, values):
        if node.name == "h1":
            values[node.outputs[0]] *= 1.01

    workshop.spoil = spoil
    report = compare(**GATED, is_exported=is_exported)
    (finding,) = report.findings
    assert (finding.kind, finding.node) == ("wrong-values", "h1")
    assert "Each plugin passes alone. The first tensor that differs" in finding.message
    assert len(report.children) == 2
    assert not report.times


def test_a_fault_that_marking_hides_is_told_so(compare, workshop):
    workshop.spoil = spoiling("h0", unless_marked="a0")
    (finding,) = compare(**GATED).findings
    assert "Marking the tensors up to 'a0' as outputs hides the fault" in finding.message
    assert finding.node is None


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (BuildError("It says no"), "unbuildable"),
        (Fault(Finding(kind="crash", symptom="It says no.")), "crash"),
    ],
)
@pytest.mark.parametrize("is_the_plugin", [True, False])
def test_a_failed_build_is_a_finding_only_if_stand_ins_build(
    compare, workshop, error, kind, is_the_plugin
):
    def on_build(recipe):
        if recipe.path.name == "model.onnx" and not (is_the_plugin and recipe.stand_ins):
            raise error

    workshop.on_build = on_build
    report = compare(**GATED)
    assert [one.kind for one in report.findings] == ([kind] if is_the_plugin else [])
    assert report.status == ("faulty" if is_the_plugin else "incomplete")
    assert "It says no" in report.to_text()


def test_a_crash_that_does_not_recur_is_told_and_blames_no_plugin(compare, workshop):
    crashes = [Fault(Finding(kind="crash", symptom="It died."))]

    def on_build(recipe):
        if recipe.path.name == "model.onnx" and crashes:
            raise crashes.pop()

    workshop.on_build = on_build
    report = compare(**GATED)
    assert report.status == "incomplete"
    assert "once, and not again, so the cause is not known. It died." in report.incomplete[0]


def test_a_node_that_the_parser_refuses_has_its_message_and_our_diagnosis(compare, workshop):
    def on_build(recipe):
        if recipe.path.name == "model.onnx":
            raise BuildError("TensorRT's parser says: Plugin not found")

    workshop.on_build = on_build
    (gap,) = compare(gate=plugin("Gaet")).incomplete
    assert "Plugin not found" in gap
    assert "Those given have Norm, Linear, Gate" in gap


def test_every_format_of_the_report(compare):
    report = compare(**GATED, threshold=0.1)
    told = json.loads(json.dumps(report.to_json(), allow_nan=False))
    assert told["costs"][0]["cause"] == "conversions"
    assert [one["plugin_node"] for one in told["new"]["layers"]].count("h0") == 4
    failed = ElementTree.fromstring(report.to_junit()).findall(".//testcase[failure]")
    assert [test.get("name") for test in failed] == ["the engine's time"]
    assert "plugin's conversion" in report.to_markdown(verbose=True)
    engine_report.write_layers(file := io.StringIO(), report)
    rows = list(csv.DictReader(io.StringIO(file.getvalue())))
    total = sum(float(row["seconds"]) for row in rows if row["engine"] == "model.onnx")
    assert total == pytest.approx(report.new.seconds, rel=1e-3)


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (("compare", "M", "M", "--whole"), "needs a GPU"),
        (("profile", "M", "--whole", "--fp16", "--noTF32", "--optShapes=x0:2x16"), "needs a GPU"),
        (("compare", "M", "M", "--timingCacheFile=t.cache"), "Add --whole"),
        (("compare", "a.so", "b.so", "--whole"), "is for a model"),
    ],
)
def test_without_a_builder_it_says_what_is_needed_and_writes_nothing(tmp_path, words, told):
    model = layers.save(tmp_path / "m.onnx", layers.nodes())
    done = command(*(model if word == "M" else word for word in words), cwd=tmp_path)
    assert done.returncode == 2
    assert told in done.stderr
    assert list(tmp_path.iterdir()) == [model]


def test_the_manuals_commands_get_as_far_as_the_builder(tmp_path):
    page = (ROOT / "docs" / "engines.md").read_text().replace("\\\n", "")
    lines = re.findall(r"^(?:\$ )?plugbench (.*--whole.*)", page, re.M)
    assert len(lines) == 4
    for words in map(shlex.split, lines):
        for name in (word for word in words if word.endswith(".onnx")):
            layers.save(tmp_path / name, layers.nodes())
        assert "needs a GPU" in command(*words, cwd=tmp_path).stderr, words
