"""`check`, `compare` and `profile` on a model, with real plugins."""

import json
import shlex
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import plugbench as api
from commands import SUPPORT, plugbench
from onnx_models import node, save

LIBRARY = SUPPORT / "python_plugins" / "of_models.py"
QUICK = ("--size", "batch=3", "--skip", "leaks,contexts,other-values")
REFERENCES = ("--reference", "Affine=ref.py:affine", "--reference", "Twice=ref.py:twice")


@pytest.fixture
def folder(tmp_path, bindings, registry):
    (tmp_path / "ref.py").write_text(
        "import numpy as np\n"
        "def affine(x, bias, factor=1):\n    return x * factor + bias\n"
        "def twice(x):\n    return np.tile(x, 2)\n"
    )
    for name, factor in (("good.onnx", 1.0), ("bad.onnx", -1.0)):
        nodes = [
            node("Twice", "x", "a", "<b>twice</b>", factor=factor, spare=1),
            node("Affine", "a w1", "b", "first", factor=2.5),
            node("Affine", "b w2", "y", "second", factor=2.5),
        ]
        weights = {"w1": np.arange(8, dtype="f"), "w2": np.ones(8, "f")}
        save(tmp_path / name, nodes, {"x": ["batch", 4]}, weights)
    return tmp_path


def test_a_fault_is_found_in_its_node_and_repeats_without_retyping(folder):
    files = ("--junit", "r.xml", "--html", "r.html", "--json")
    done = plugbench(
        "check", "bad.onnx", "--library", LIBRARY, *REFERENCES, *QUICK, *files, cwd=folder
    )
    report = json.loads(done.stdout)
    assert (done.returncode, report["status"]) == (1, "faulty")
    twice, affine = report["checks"]
    assert {(one["node"], one["kind"]) for one in report["findings"]} == {
        ("<b>twice</b>", "unwritten")
    }
    assert (affine["nodes"], affine["status"]) == (["first", "second"], "passed")
    assert affine["report"]["cases"][0]["shape"] == "3x8, 8"
    assert ElementTree.parse(folder / "r.xml").getroot().get("failures") == "2"
    page = (folder / "r.html").read_text()
    assert ("<b>twice" in page, "The parser drops spare" in page) == (False, True)
    again = plugbench(*shlex.split(twice["report"]["failures"][0]["repeat"])[1:], cwd=folder)
    assert (again.returncode, "unwritten" in again.stdout) == (1, True)


def test_strict_fails_on_a_note_of_the_parser_in_every_format(folder):
    options = {"node": "<b>twice</b>", "sizes": {"batch": 3}, "skip": ["leaks", "contexts"]}
    report = api.check_model(folder / "good.onnx", LIBRARY, "self", strict=True, **options)
    assert (report.status, report.checks[0].report.status) == ("faulty", "passed")
    assert ElementTree.fromstring(report.to_junit()).get("failures") == "1"
    assert all("notes are strict" in text for text in (str(report), report.to_html()))
    assert replace(report, strict=False).ok


def test_written_checks_pass_as_the_model_does(folder):
    options = ("--library", LIBRARY, *REFERENCES, *QUICK, "--write-checks", "checks")
    options += ("--build", "make -C ..", "--accept", "leak=known")
    assert plugbench("check", "good.onnx", *options, cwd=folder).returncode == 0
    lines = (folder / "checks/Affine.toml").read_text().splitlines()
    assert {'build = "make -C .."', 'accept = ["leak=known"]'} <= {*lines}
    (folder / "good.onnx").unlink()
    assert plugbench("check", "checks", cwd=folder).returncode == 0


def test_python_checks_a_model_on_real_activations(folder):
    seen = []

    def affine(x, bias, *, factor):
        seen.append((x.tolist(), bias.tolist()))
        return x * factor + bias

    real, skip = np.full((2, 8), 0.5, "f"), ["leaks", "contexts"]
    report = api.check_model(
        folder / "good.onnx", LIBRARY, affine, node="second", inputs={"b": real}, skip=skip
    )
    report.assert_ok()
    assert (real.tolist(), [1] * 8) in seen


def test_two_models_are_compared_node_by_node(folder):
    options = ("--library", LIBRARY, *QUICK, "--threshold", "1000", "--json")
    done = plugbench("compare", "good.onnx", "bad.onnx", *options, cwd=folder)
    report = json.loads(done.stdout)
    assert [one["new"]["status"] for one in report["checks"]] == ["faulty", "passed"]
    assert [(one["check"], bool(one["times"])) for one in report["cases"]] == [
        ("Affine (first and 1 like it)", True)
    ]
    assert done.returncode == 1


def test_each_distinct_node_is_profiled(folder, real_nsys):
    options = ("--library", LIBRARY, *REFERENCES, *QUICK, "--json")
    done = plugbench("profile", "good.onnx", *options, cwd=folder)
    assert [(one["family"], one["verdict"]) for one in json.loads(done.stdout)] == [
        ("Twice", "correct"),
        ("Affine", "correct"),
    ]


@pytest.mark.parametrize(
    ("op_type", "cause"), [("Absent", "--library libmine.so"), ("Relu", "no plugin node")]
)
def test_a_model_with_nothing_to_run_is_incomplete(tmp_path, op_type, cause):
    save(tmp_path / "m.onnx", [node(op_type, "x", "y", "\x1b[2J")], {"x": [2]})
    done = plugbench("check", "m.onnx", "--junit", "r.xml", "--html", "r.html", cwd=tmp_path)
    assert (done.returncode, "INCOMPLETE" in done.stdout, cause in done.stderr) == (2, True, True)
    assert "\x1b" not in done.stdout + done.stderr
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("errors") == "1"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("check libmine.so --node a", "--node is for a model"),
        ("check libmine.so --write-checks checks", "is for a model"),
        ("compare m.onnx --library libmine.so", "one model and two libraries"),
        ("compare m.onnx libmine.so", "one model and two libraries"),
        ("compare libmine.so", "NEW is missing"),
        ("compare old.plan new.plan", "built engine"),
        ("compare --revisions main fix.trt", "repository"),
    ],
)
def test_a_wrong_mix_of_options_says_what_to_type(tmp_path, words, cause):
    (tmp_path / "old.plan").touch()
    done = plugbench(*words.split(), cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True)
