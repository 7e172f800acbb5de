"""No output option harms a user's file, and nothing that their code prints reaches our output."""

import json
from xml.etree import ElementTree

import pytest

from commands import plugbench
from plugbench.checking.tree import ReportGroup
from plugbench.report.dashboard import run_page
from stored import data_in

OPS = """
import atexit, ctypes, os, subprocess

def chatter():
    print("python")
    os.write(1, b"descriptor\\n")
    ctypes.CDLL(None).printf(b"buffered C")
    subprocess.run(["echo", "child"])

def op(inputs, outputs, stream):
    outputs[0][...] = inputs[0]

def reference(x):
    chatter()
    return x

chatter()
atexit.register(chatter)
"""
CHECK = 'op = "ops.py:op"\nreference = "ops.py:reference"\ninputs = "x:fp32:4"\n'
BOTH = ("--junit", "out.xml", "--html", "out.html")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "asv.conf.json").write_text("{}")
    (tmp_path / "checks").mkdir()
    for name, text in {"ops.py": OPS, "a.toml": CHECK, "b.toml": CHECK}.items():
        (tmp_path / "checks" / name).write_text(text)
    return tmp_path / "checks"


@pytest.mark.parametrize(
    ("words", "parse"),
    [
        ("check a.toml --json", json.loads),
        ("check a.toml --junit -", ElementTree.fromstring),
        ("check a.toml --html -", data_in),
        ("run ^a/ --json", json.loads),
    ],
)
def test_what_a_reference_prints_goes_to_standard_error(folder, words, parse):
    done = plugbench(*words.split(), cwd=folder)
    assert len(parse(done.stdout)) > 0
    assert all(word in done.stderr for word in ("python", "descriptor", "buffered C", "child"))


@pytest.mark.parametrize(
    "words",
    [
        *("--junit a.toml b.toml", "--junit a.toml", "--junit a.toml b.toml b.toml"),
        *("--junit ops.py a.toml", "--junit page.xml a.toml"),
        *("--html a.toml", "--html page.html a.toml", "--html page.html --no-such-option"),
        "--html new --junit new a.toml",
    ],
)
def test_no_file_of_another_kind_is_replaced(folder, words):
    (folder / "page.xml").write_text("<project><testsuite/></project>")
    (folder / "page.html").write_text("<!doctype html><title>plugbench</title>")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = plugbench("check", *words.split(), cwd=folder)
    assert done.returncode == 2
    assert {path: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ("--reference=gone.py:f", "There is no file"),
        ("--no-such-option", "No such option"),
        ("ops.py:run", "neither a check file nor a folder"),
    ],
)
def test_after_exit_2_no_earlier_pass_is_left_standing(folder, mistake, said):
    (folder / "out.xml").write_text('<testsuites tests="1" failures="0" errors="0"/>')
    (folder / "out.html").write_text(run_page.of_report(ReportGroup(label="earlier")))
    done = plugbench("check", mistake, "a.toml", *BOTH, cwd=folder)
    root = ElementTree.parse(folder / "out.xml").getroot()
    assert (done.returncode, root.get("errors")) == (2, "1")
    assert said in root.find(".//error").get("message")
    page = data_in((folder / "out.html").read_text())
    assert page["status"] == "error"
    assert said in page["problems"][0]["text"]


@pytest.mark.parametrize("path", ["gone/out.html", ".", "ops.py/out.html", "x" * 300])
def test_a_page_that_cannot_be_written_is_refused_before_any_code_runs(folder, path):
    done = plugbench("compare", "a.toml", "b.toml", "--html", path, cwd=folder)
    assert done.returncode == 2
    assert done.stderr.startswith("plugbench: Cannot write")


def test_each_replaces_its_own_kind_and_an_empty_file(folder):
    (folder / "out.xml").touch()
    (folder / "out.html").touch()
    for _ in range(2):
        assert plugbench("check", "a.toml", *BOTH, cwd=folder).returncode == 0
        assert data_in((folder / "out.html").read_text())["status"] == "passed"
        root = ElementTree.parse(folder / "out.xml").getroot()
        assert (root.get("errors"), root.get("failures")) == ("0", "0")
