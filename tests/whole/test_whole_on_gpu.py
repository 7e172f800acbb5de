"""`--whole` with TensorRT's own parser and builder. No test here asserts a speed."""

import csv
import json

import numpy as np
import pytest
from onnx import TensorProto

import onnx_models
import plugbench
from commands import plugbench as command
from onnx_models import node
from whole import library, networks

SMALL = "x:2x32x96x96"


@pytest.fixture(scope="module")
def built(default_engines, real_headers, tmp_path_factory):
    return library.build(tmp_path_factory.mktemp("whole") / "libmine.so")


@pytest.fixture
def compare(built, tmp_path):
    def compare(fields=(), **options):
        both = library.models(networks.between_convolutions, "MyScale", tmp_path, **dict(fields))
        options = {"fp16": True, "opt_shapes": SMALL, "no_stand_ins": True, **options}
        return plugbench.compare_whole(*both, built, **options)

    return compare


def test_a_linear_plugin_gets_its_conversions_and_stand_ins_in_a_range_of_shapes(compare):
    report = compare(no_stand_ins=False, min_shapes="x:1x32x96x96", max_shapes="x:4x32x96x96")
    assert not report.findings, report
    (cost,), (ceiling,), (check, _) = report.costs, report.ceilings, report.children
    assert cost.added("conversions") >= 4
    assert ceiling.formats == {"fp16.hwc8": 2}
    assert ceiling.conversions_saved >= 4
    assert check.judged_by == "original.onnx"
    assert len(check.cases) == 1


def test_a_plugin_is_checked_in_the_format_that_the_builder_chose(compare):
    report = compare({"takes_hwc8": 1, "fault": 1})
    assert report.status == "faulty", report
    assert "--only fp16.hwc8,fp16.hwc8" in report.children[0].failures[0].repeat
    assert not report.times


def test_plugins_that_are_wrong_only_together_are_found_by_the_first_tensor(compare):
    report = compare({"fault": 2})
    (finding,) = report.findings
    assert "Each plugin passes alone" in finding.message
    assert finding.node.startswith("MyScale")


def test_a_crash_in_the_builder_is_put_down_to_the_plugin_and_leaves_no_file(compare, tmp_path):
    report = compare({"fault": 3}, timing_cache_file=tmp_path / "timings")
    assert [one.kind for one in report.findings] == ["crash"], report
    assert {path.suffix for path in tmp_path.iterdir()} == {".onnx"}


def test_a_file_that_is_no_timing_cache_is_left_as_it_is(compare, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("my notes\n" * 50)
    with pytest.raises(plugbench.UsageError, match="no timing cache"):
        compare(timing_cache_file=notes)
    assert notes.read_text() == "my notes\n" * 50


def test_two_builds_of_a_library_each_run_their_own_code(built, tmp_path):
    _, model = library.models(networks.before_a_concatenation, "MyAdd", tmp_path)
    slow = library.build(tmp_path / "libslow.so", spin_ns=500_000)
    report = plugbench.compare_whole(None, model, [built, slow], no_stand_ins=True)
    assert not report.findings, report
    (cost,) = report.costs
    assert cost.seconds("plugin") >= 900e-6 > -cost.seconds("replaced")


def test_made_up_int8_scales_accuse_no_plugin(compare):
    report = compare(int8=True)
    assert not report.findings, report
    assert any("without int8" in note for note in report.notes)


def test_outputs_whose_shape_depends_on_the_data(default_engines, tmp_path):
    nodes = [node("Greater", "x zero", "is_above"), node("NonZero", "is_above", "places")]
    zero = {"zero": np.zeros((1, 1), np.float32)}
    model = onnx_models.save(
        tmp_path / "m.onnx", nodes, {"x": [8, 64]}, zero, gives=TensorProto.INT64
    )
    report = plugbench.compare_whole(model, model)
    assert not report.findings, report
    assert [one.error for one in report.outputs] == [0]
    assert "cold" in report.times


def test_a_profile_has_a_table_a_csv_a_page_and_a_trace(built, real_nsys, tmp_path):
    original, model = library.models(networks.before_a_concatenation, "MyAdd", tmp_path)
    words = (model, "--library", built, "--whole", "--reference", original, "--no-stand-ins")
    done = command("profile", *words, "--timingCacheFile=t.cache", cwd=tmp_path, gpus=True)
    assert done.returncode != 1, done.stdout + done.stderr
    assert "plugin's copy" in done.stdout, done.stdout + done.stderr
    assert (tmp_path / "t.cache").stat().st_size
    stem = tmp_path / "profiles" / "profile1"
    with stem.with_suffix(".csv").open() as file:
        roles = [row["role"] for row in csv.DictReader(file) if row["engine"] == model.name]
    assert (roles.count("copy"), roles.count("plugin")) == (2, 2)
    events = json.loads(stem.with_suffix(".perfetto.json").read_text())["traceEvents"]
    assert {model.name, original.name, "MyAdd_1"} <= {event["name"] for event in events}
    assert stem.with_suffix(".nsys-rep").exists()
    assert stem.with_suffix(".html").exists()


def test_a_range_of_nodes_in_a_model_with_no_plugin(default_engines, tmp_path):
    model, _ = library.models(networks.between_convolutions, "MyScale", tmp_path)
    report = plugbench.compare_whole(None, model, node="Conv_7..Mul_9", fp16=True, opt_shapes=SMALL)
    assert [one.place for one in report.ceilings] == ["Conv_7..Mul_9"], report
