"""`--whole` on many kinds of models and options: no false accusation, and no pass over nothing."""

import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper

import layers
import onnx_models
import plugbench
import simulated_engines
from commands import plugbench as command
from layers import plugin
from onnx_models import node
from plugbench.cli import profile
from plugbench.core.errors import BuildError, UsageError
from plugbench.core.job import Settings
from plugbench.device import discovery
from plugbench.profile import nsys
from plugbench.whole.workshop import Workshop
from simulated_engines import US

pytestmark = pytest.mark.tensorrt("plugin host")

WEIGHTS = {"two": np.float32(2), "zero": np.float32(0), "w": np.eye(64, dtype=np.float32)}
NATIVE, TWICE = node("Mul", "a two", "b", "double"), node("Twice", "a", "b", "twice")
FUNCTION = helper.make_function(
    "test", "Twice", ["i"], ["o"], [node("Add", "i i", "o")], onnx_models.OPSETS
)
NO_PLUGIN = helper.make_function(
    "test", "Double", ["i"], ["o"], [node("Add", "i i", "o")], onnx_models.OPSETS
)


@pytest.fixture
def workshop(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return simulated_engines.installed(monkeypatch)


@pytest.fixture
def whole(workshop, layer_library):
    def whole(old, new, library=layer_library, **options):
        options = {"device": "cpu", "tensorrt": 11, "no_tf32": True, **options}
        threshold = 50 if old else None
        return plugbench.compare_whole(old, new, library, threshold=threshold, **options)

    return whole


def save(name, *middle, outputs=None, inputs=None, functions=()):
    """x goes to a; and b, of the middle, to y."""
    nodes = [node("Neg", "x", "a", "first"), *middle, node("MatMul", "b w", "y", "last")]
    inputs = inputs or {"x": ["batch", 64]}
    path = onnx_models.save(Path(name), nodes, inputs, WEIGHTS, functions=functions)
    if outputs:
        model = onnx.load(path)
        del model.graph.output[:]
        model.graph.output.extend(helper.make_tensor_value_info(*o, None) for o in outputs.items())
        onnx.save(model, path)
    return path


def both(*more, **how):
    return save("old.onnx", NATIVE, *more, **how), save("new.onnx", TWICE, *more, **how)


def changing(workshop, tensor, change, models=("new.onnx",)):
    def spoil(recipe, own, values):
        if recipe.path.name in models and tensor in own.outputs:
            values[tensor] = change(values[tensor].copy())

    workshop.spoil = spoil


def with_one(value):
    def change(array):
        array.flat[np.argmax(array)] = value
        return array

    return change


def text_of(report):
    return " ".join(report.to_text().split())


def test_one_wrong_element_among_many_is_found_in_fp16(whole, workshop):
    changing(workshop, "b", with_one(0))
    (finding,) = whole(*both(), fp16=True, opt_shapes="x:4096x64").findings
    assert "in 1 of 262,144 elements, first at [" in finding.message
    assert finding.node == "twice"


@pytest.mark.parametrize(
    ("change", "words"),
    [(with_one(np.nan), "they are not finite"), (lambda y: y[:, :8], "[2, 8], and not [2, 64]")],
)
def test_a_wrong_output_is_told_how(whole, workshop, change, words):
    changing(workshop, "y", change)
    assert words in whole(*both()).findings[0].message


@pytest.mark.parametrize("value", [np.inf, 0])
def test_an_overflow_in_the_originals_engine_accuses_no_plugin(whole, workshop, value):
    changing(workshop, "y", with_one(value), ["old.onnx"])
    report = whole(*both())
    assert report.ok, report
    assert "on the host" in report.notes[0]


def test_what_the_originals_engine_has_lost_is_judged_by_the_host(whole, workshop):
    def spoil(recipe, own, values):
        if "y" in own.outputs:
            values["y"] = values["y"] * (np.nan if recipe.path.name == "old.onnx" else 2)

    workshop.spoil = spoil
    assert whole(*both()).status == "faulty"


@pytest.mark.parametrize("factor", [np.nan, 0])
def test_an_output_that_says_nothing_is_no_pass_for_the_plugin_before_it(whole, workshop, factor):
    """Another output, which no plugin leads to, is sound."""
    _, model = both(outputs=dict.fromkeys("ay", TensorProto.FLOAT))
    changing(workshop, "y", lambda y: y * factor)
    report = whole(model, model)
    assert report.status == "incomplete"
    assert "'y'" in report.incomplete[0]


def test_engines_that_both_overflow_are_neither_faulty_nor_right(whole, workshop):
    changing(workshop, "y", lambda y: y * np.nan, ["old.onnx", "new.onnx"])
    assert whole(*both()).status == "incomplete"


def test_a_plugin_inside_a_function_has_its_parts(whole):
    inner = [node("Twice", "i", "o", "inner")]
    function = helper.make_function("test", "Outer", ["i"], ["o"], inner, onnx_models.OPSETS)
    new = save("new.onnx", node("Outer", "a", "b", "call"), functions=[function])
    (cost,) = whole(save("old.onnx", NATIVE), new).costs
    assert (cost.op_type, cost.added("conversions")) == ("Twice", 2)


def test_outputs_that_either_model_lacks_are_named(whole):
    more = dict.fromkeys("ya", TensorProto.FLOAT)
    lost = whole(save("old.onnx", NATIVE, outputs=more), save("new.onnx", TWICE))
    assert lost.incomplete == ["old.onnx has the output 'a', and new.onnx has none."]
    added = whole(save("old.onnx", NATIVE), save("new.onnx", TWICE, outputs=more))
    assert added.ok
    assert added.notes == ["Nothing judged the output 'a', since old.onnx has none."]


@pytest.mark.parametrize(
    ("change", "status"),
    [(with_one(False), "passed"), (np.logical_not, "incomplete")],
)
def test_only_a_few_choices_are_put_down_to_rounding(whole, workshop, change, status):
    outputs = {"y": TensorProto.FLOAT, "above": TensorProto.BOOL}
    old, new = both(node("Greater", "b zero", "above"), outputs=outputs)
    changing(workshop, "above", change)
    report = whole(old, new)
    assert report.status == status
    assert "e-308" not in report.to_text(verbose=True)
    assert "Rounding can tip" in text_of(report)


@pytest.mark.parametrize("stated", [{"rtol": 1e-3}, {"atol": 1e-2}, {"precision": "fp16"}])
def test_a_stated_tolerance_holds_for_the_engine_too(whole, workshop, stated):
    changing(workshop, "b", lambda b: b * np.float32(1.0005))
    assert whole(*both(), **stated).ok


def test_plugins_that_were_left_out_are_not_said_to_pass(whole, workshop):
    old = layers.save(Path("old.onnx"), layers.nodes())
    new = layers.save(Path("new.onnx"), layers.nodes(plugin("Norm"), plugin("Gate")))
    changing(workshop, "h0", np.negative)
    (finding,) = whole(old, new, plugin="Norm").findings
    assert finding.node == "h0"
    assert "passes alone" not in finding.message


@pytest.mark.parametrize("name", ["twice", ""])
def test_a_plugin_with_a_function_is_paired_across_two_builds(whole, layer_library, name):
    model = save("new.onnx", node("Twice", "a", "b", name), functions=[FUNCTION])
    other = shutil.copy(layer_library, "./libother.so")
    report = whole(None, model, [layer_library, other], node="Twice", tensorrt="10.7")
    assert report.ok, report
    (cost,) = report.costs
    assert cost.added("replaced") == -1
    assert abs(cost.total) < US / 10
    assert not report.other_changes.old


def test_one_library_given_twice_is_a_model_against_itself(whole, layer_library):
    report = whole(None, both()[1], [layer_library, layer_library])
    assert report.times["cold"].verdict == "same"


def test_libraries_that_no_node_uses_are_not_compared(whole, layer_library):
    model = save("new.onnx", node("Double", "a", "b"), functions=[NO_PLUGIN])
    report = whole(None, model, [layer_library, shutil.copy(layer_library, "./libother.so")])
    assert "has no plugin node" in report.incomplete[0]


def test_a_plugin_that_the_parser_passes_over_is_told(whole):
    new = save("new.onnx", TWICE, functions=[FUNCTION])
    report = whole(save("old.onnx", NATIVE), new, no_stand_ins=True)
    assert "passes over the plugin" in text_of(report)


def test_a_plugin_that_replaces_nothing_is_not_said_to(whole, workshop, monkeypatch):
    monkeypatch.setitem(simulated_engines.SECONDS, "PluginV2", 50 * US)
    old = save("old.onnx", node("Neg", "a", "b", "second"))
    new = save("new.onnx", node("Twice", "a", "c", "twice"), node("Neg", "c", "b", "second"))
    changing(workshop, "c", lambda c: c / 2)
    report = whole(old, new, reference={"Twice": lambda x: 2 * x})
    assert "The largest part of the slowdown: the time of Twice itself." in text_of(report)


def test_products_that_were_joined_are_not_what_a_plugin_replaced(whole):
    """Both read the result of Norm."""
    old = layers.save(Path("old.onnx"), layers.nodes())
    nodes, weights = layers.nodes(norm=plugin("Norm")), layers.weights()
    nodes[1:3] = node("MatMul", "n0 joined", "ab"), node("Split", "ab", "a0 b0", axis=1)
    joined = {"joined": np.hstack([weights["gate0"], weights["up0"]])}
    (cost,) = whole(old, layers.save(Path("new.onnx"), nodes, joined)).costs
    assert cost.seconds("replaced") == pytest.approx(-120 * US)


def test_integer_scalar_and_unused_inputs_reach_both_engines(whole):
    inputs = {"x": ["batch", 64], "s": [], "ids": (TensorProto.INT64, [3]), "unused": ["batch", 5]}
    more = node("Gather", "w ids", "rows"), node("Mul", "rows s", "z")
    outputs = dict.fromkeys("zy", TensorProto.FLOAT)
    report = whole(*both(*more, inputs=inputs, outputs=outputs), sizes={"batch": 5})
    assert report.ok, report
    assert report.shapes == {"x": (5, 64), "s": (), "ids": (3,), "unused": (5, 5)}


def test_a_range_leaves_the_nodes_that_give_a_shape_to_others(whole, workshop):
    middle = [
        node("Shape", "a", "shape", "shape"),
        node("Reshape", "a shape", "c", "same"),
        node("Reshape", "c shape", "b", "again"),
    ]
    assert whole(None, save("old.onnx", *middle), (), node="first..same").ok
    (own,) = workshop.built[-1].recipe.stand_ins
    assert (own.replaces, own.outputs) == ({"first", "same"}, ["a", "c"])
    with pytest.raises(UsageError, match="compute nothing"):
        whole(None, "old.onnx", (), node="shape")


def test_a_stand_in_that_was_asked_for_and_not_timed_is_no_pass(whole, workshop):
    workshop.is_busy = True
    assert whole(None, both()[0], (), node="double").status == "incomplete"

    def on_build(recipe):
        if recipe.stand_ins:
            raise BuildError("It says no")

    workshop.is_busy, workshop.on_build = False, on_build
    assert whole(None, "new.onnx", node="b").status == "incomplete"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"only": "fp32,fp32"}, "Drop --only"),
        ({"tactic": 2}, "Drop --tactic"),
        ({"sizes": {"batch": [2, 8]}}, "several values"),
        ({"skip": "nothing"}, "cannot be skipped"),
        ({"precision": "fp7"}, "Unknown precision"),
        ({"sizes": {"batch": 4}}, "takes only 3"),
        ({"opt_shapes": "x:4x64"}, "takes only 3"),
        ({"inputs": {"x": np.ones((4, 64), np.float32)}}, "takes only 3"),
    ],
)
def test_what_would_be_ignored_is_refused_before_any_build(whole, workshop, options, words):
    old = save("old.onnx", NATIVE, inputs={"x": [3, 64]})
    with pytest.raises(UsageError, match=words):
        whole(old, save("new.onnx", TWICE), **options)
    assert not workshop.built


def test_a_model_of_integers_may_gather_more_rounding_the_deeper_it_is(whole, workshop):
    def model(name):
        nodes = [
            node("Gather", "w ids", "t0"),
            *(node("Neg", f"t{n}", f"t{n + 1}") for n in range(400)),
        ]
        return onnx_models.save(Path(name), nodes, {"ids": (TensorProto.INT64, [3])}, WEIGHTS)

    changing(workshop, "t400", lambda y: y * np.float32(1.01))
    assert whole(model("old.onnx"), model("new.onnx"), (), fp16=True).ok
    assert whole("old.onnx", "new.onnx", ()).status == "faulty"


def test_a_repeat_command_fails_on_the_same_node(whole):
    old = layers.save(Path("old.onnx"), layers.nodes(), shape=(3, layers.WIDTH))
    new = layers.save(Path("new.onnx"), layers.nodes(gate=plugin("Gate", h1=1)))
    (failure,) = (one for check in whole(old, new).children for one in check.failures)
    done = command(*shlex.split(failure.repeat)[1:])
    assert done.returncode == 1, done.stdout + done.stderr
    assert "wrong-values" in done.stdout


@pytest.mark.parametrize("kind", ["folder", "pipe", "link to nowhere", "circle"])
def test_a_timing_cache_that_could_not_be_saved_is_refused_at_once(tmp_path, kind):
    cache = tmp_path / "cache"
    if kind in ("folder", "pipe"):
        (os.mkdir if kind == "folder" else os.mkfifo)(cache)
    else:
        cache.symlink_to(cache if kind == "circle" else tmp_path / "gone" / "cache")
    with pytest.raises(UsageError, match="Cannot use"):
        Workshop((), discovery.CPU, Settings(), cache)


def test_a_timing_cache_is_saved_through_its_link(tmp_path):
    (cache := tmp_path / "cache").symlink_to(real := tmp_path / "real")
    with Workshop((), discovery.CPU, Settings(), cache) as own:
        own.timings.write_bytes(b"timings")
        own.save_timings()
    assert cache.is_symlink()
    assert real.read_bytes() == b"timings"


def profiled(library, *words):
    given = both()[1], "--whole", "--library", library, "--device", "cpu", *words
    return CliRunner().invoke(profile.command, [*map(str, given)])


def test_a_profile_finds_a_bad_folder_before_it_builds(workshop, layer_library):
    done = profiled(layer_library, "--out", "old.onnx/profiles")
    assert "Cannot write the profile" in str(done.exception)
    assert not workshop.built


def test_a_profile_without_nsys_has_its_table_and_files(workshop, layer_library, monkeypatch):
    monkeypatch.setattr(nsys, "_candidates", lambda: ())
    done = profiled(layer_library)
    assert done.exit_code == 2
    assert "There is no trace" in done.stdout
    assert "plugin's conversion" in done.stdout
    assert {path.suffix for path in Path("profiles").glob("profile*")} == {".csv", ".html"}
