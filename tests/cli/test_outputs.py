"""No output option harms a user's file, and nothing that their code prints reaches our output."""

import json
from xml.etree import ElementTree

import pytest

from commands import plugbench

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
        ("run ^a/ --json", json.loads),
    ],
)
def test_what_a_reference_prints_goes_to_standard_error(folder, words, parse):
    done = plugbench(*words.split(), cwd=folder)
    assert len(parse(done.stdout)) > 0
    assert all(word in done.stderr for word in ("python", "descriptor", "buffered C", "child"))


@pytest.mark.parametrize(
    "words", ["a.toml b.toml", "a.toml", "a.toml b.toml b.toml", "ops.py a.toml", "page.xml a.toml"]
)
def test_junit_replaces_no_file_of_another_kind(folder, words):
    (folder / "page.xml").write_text("<project><testsuite/></project>")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = plugbench("check", "--junit", *words.split(), cwd=folder)
    assert done.returncode == 2
    assert {path: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ("--reference=gone.py:f", "There is no file"),
        ("--no-such-option", "No such option"),
        ("b.toml", "extra argument"),
    ],
)
def test_after_exit_2_no_earlier_pass_is_left_standing(folder, mistake, said):
    (folder / "out.xml").write_text('<testsuites tests="1" failures="0" errors="0"/>')
    done = plugbench("check", mistake, "a.toml", "--junit", "out.xml", cwd=folder)
    root = ElementTree.parse(folder / "out.xml").getroot()
    assert (done.returncode, root.get("errors")) == (2, "1")
    assert said in root.find(".//error").get("message")


def test_junit_replaces_its_own_kind_and_an_empty_file(folder):
    (folder / "out.xml").touch()
    for _ in range(2):
        assert plugbench("check", "a.toml", "--junit", "out.xml", cwd=folder).returncode == 0
        root = ElementTree.parse(folder / "out.xml").getroot()
        assert (root.get("errors"), root.get("failures")) == ("0", "0")
