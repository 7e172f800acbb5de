"""The reports, exit statuses, check files and stored results of the release at deea4d8.

formats/deea4d8/ holds what that release gave, masked as in test_released.py. Never edit it.
"""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from test_released import OPS, masked, stored_by_asv, within

from commands import ROOT, git, plugbench
from onnx_models import node, save
from plugbench.storage import store

PINNED = ROOT / "tests/formats/deea4d8"
MORE_OPS = """
import numpy as np

def twice(x):
    return x + x

def clipped(x):
    return np.minimum(x + x, 600)

def picky(x):
    assert len(x), "it takes no empty tensor"
    return x + x

def lost(x):
    return x * np.nan

def first(outputs, inputs):
    return outputs[0]
"""
OF_A_CALLABLE = """
op = "ops.py:double"
reference = "ops.py:reference"
canonical = "ops.py:first"
inputs = [{ name = "x", dtype = ["fp16", "fp32"], shape = "BxH", values = "-2..2" }]
outputs = ["y:fp16,fp32:BxH"]
sizes = { B = [2], H = "8..16/8" }
rtol = { fp16 = 1e-2 }
atol = 1e-3
precision = "fp16"
returns = false
strict = true
in_place = false
flops = "B*H"
skip = ["leaks", "contexts", "nondeterministic"]
host = "callable"
device = "cpu"
seed = 3
timeout = 20.5
max_mib = 1
build = "true"
"""
QUICK = "--skip leaks,contexts,widths --max-mib 1"
REFERENCE = f"--reference ops.py:reference {QUICK}"
COMMANDS = {
    "passed": f"check ops.py:twice --input x:fp16:Bx8 {REFERENCE}",
    "declined": f"check ops.py:picky --input x:fp32:N {REFERENCE}",
    "strict": f"check ops.py:picky --input x:fp32:N {REFERENCE} --strict",
    "other-values": f"check ops.py:clipped --input x:fp32:4x8 {REFERENCE} --seed 2 --rtol 1e-3",
    "incomplete": f"check ops.py:twice --input x:fp32:4x8 --reference ops.py:lost {QUICK}",
    "array": f"check ops.py:half --input x:x.npy --reference identity {QUICK} --timeout 9",
    "file": "check every.toml",
    "file-and-options": "check every.toml --size B=3 --reference identity --skip shrinking",
    "model": "check model.onnx",
    "compare": f"compare ops.py:twice ops.py:double --input x:fp32:4x8 {REFERENCE} --threshold 1e5",
    "compare-faulty": f"compare ops.py:twice ops.py:clipped --input x:fp32:4x8 {QUICK}",
}
TIMED = {"ratio", "interval", "old_seconds", "new_seconds", "pairs", "flop_per_s", "apart"}
WORDED = {"incomplete", "notes"}
KINDS_ADDED_SINCE = ["all-tiny"]


def steady(value, key=None):
    """Masks what that release added, and what varies from run to run or is prose."""
    if isinstance(value, dict):
        is_ratio = "fails" in value
        return {k: "*" if is_ratio and k == "verdict" else steady(v, k) for k, v in value.items()}
    if isinstance(value, list) and key not in TIMED:
        return [steady(one, key) for one in value if one not in KINDS_ADDED_SINCE]
    is_prose = key in WORDED and isinstance(value, str)
    return "*" if is_prose or key in TIMED or key in ("share", "error", "allowed", "at") else value


def reported(name, folder):
    """The exit status, the JSON, and the test cases in the JUnit file."""
    (folder / "ops.py").write_text(OPS + MORE_OPS)
    (folder / "every.toml").write_text(OF_A_CALLABLE)
    np.save(folder / "x.npy", np.arange(1, 9, dtype="f") / 7)
    save(folder / "model.onnx", [node("Norm", "x", "y", "first")], {"x": ["batch", 4]})
    done = plugbench(*COMMANDS[name].split(), "--json", "--junit", "r.xml", cwd=folder)
    cases = ElementTree.parse(folder / "r.xml").iter("testcase")
    is_timed = name == "compare"  # noise may leave a case unsure, and so skipped
    junit = [[one.get("name"), *(part.tag for part in one if not is_timed)] for one in cases]
    printed = done.stdout
    if name == "compare-faulty":  # nothing judges OLD, which that release called correct
        printed = printed.replace('"verdict": "consistent"', '"verdict": "correct"')
    report = masked(steady(json.loads(printed)))
    return {"status": done.returncode, "json": report, "junit": sorted(junit)}


@pytest.mark.parametrize("name", COMMANDS)
def test_json_junit_and_exit_status(name, tmp_path):
    pinned = json.loads((PINNED / f"{name}.json").read_text())
    assert within(pinned, reported(name, tmp_path)) == pinned


def stored_in_a_repository(folder):
    for name, text in json.loads((PINNED / "init.json").read_text()).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "First")
    return masked(steady(stored_by_asv(folder, "-b", "fp16/4x256")))


def test_a_repository_that_its_init_wrote(tmp_path):
    pinned = json.loads((PINNED / "repository.json").read_text())
    assert within(pinned, stored_in_a_repository(tmp_path)) == pinned


@pytest.mark.parametrize(
    ("name", "read"),
    [("suite.plugbench.jsonl", store.read), ("suite.trace.jsonl", store.read_traces)],
)
def test_its_stored_files_open_whole(name, read):
    _, *lines = map(json.loads, (PINNED / name).read_text().splitlines())
    assert len(lines) > 1
    assert (
        within(lines, [json.loads(json.dumps(one.to_json())) for one in read(PINNED / name)])
        == lines
    )
