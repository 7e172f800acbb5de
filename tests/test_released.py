"""The JSON, exit statuses and stored files of the released main, which users' programs read.

formats/released/ holds what that release gave, with its prose and measurements masked. A later
release may add keys, and must keep all of these, so never edit those files.
"""

import hashlib
import json
from collections import defaultdict
from xml.etree import ElementTree

import pytest

from commands import ROOT, asv, git, make_checkout, plugbench
from plugbench.properties.table import TRIALS

OPS = """
import ctypes, os

def double(inputs, outputs, stream):
    outputs[0][...] = 2 * inputs[0]

def half(inputs, outputs, stream):
    ctypes.memmove(outputs[0].ctypes.data, inputs[0].ctypes.data, 2 * inputs[0].size)

def reads_past(inputs, outputs, stream):
    outputs[0][...] = inputs[0]
    ctypes.c_char.from_address(inputs[0].ctypes.data + inputs[0].nbytes).value

def raises(inputs, outputs, stream):
    raise KeyError("no kernel")

def aborts(inputs, outputs, stream):
    os.abort()

def reference(x):
    return 2 * x
"""

PROSE = {"message", "reason", "reasons", "not_run", "detail", "no_engine_reason", "evidence", "fix"}
PROSE |= {"also_found", "reading", "change", "findings"}
VARYING = {"python", "plugbench", "commit", "measured_at", "count", "steady", "tensorrt", "torch"}
MEASURED = {"median", "q25", "q75", "seconds", "cold_seconds", "gb_per_s", "memcpy_gb_per_s"}


def masked(value, key=None, is_prose=False):
    if isinstance(value, dict):
        if value.get("unit") == "GB/s":
            return {**value, "value": "*"}
        return {k: masked(v, k, key == "not_run") for k, v in value.items()}
    if isinstance(value, list):
        each = [masked(one, key) for one in value]
        return each[:1] if set(map(str, each)) == {"*"} else each
    is_text = isinstance(value, str) and (is_prose or key in PROSE)
    return "*" if is_text or key in VARYING or (key in MEASURED and value) else value


def within(pinned, actual):
    """`actual`, less the keys that were added since."""
    if isinstance(pinned, dict) and isinstance(actual, dict):
        return {key: within(pinned[key], actual[key]) for key in pinned if key in actual}
    if isinstance(pinned, list) and isinstance(actual, list) and len(pinned) == len(actual):
        return list(map(within, pinned, actual))
    return actual


def assert_as_released(name, actual):
    pinned = json.loads((ROOT / "tests/formats/released" / f"{name}.json").read_text())
    assert within(pinned, masked(actual)) == pinned


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)
    return tmp_path


COMMANDS = {
    "run": "run /(tuned|any_format)/direct/fp32/1x1x4096 --device cpu --quick",
    "run-skipped": "run wrong_stream/direct/fp32/1x1x4096 --device cpu",
    "diagnose": "diagnose --device cpu --shape 1x8x64",
    "check-passed": "check ops.py:double --input x:fp32:N --reference ops.py:reference --max-mib 1"
    " --skip widths",
    "check-unwritten": "check ops.py:half --input x:fp16,fp32:4x8 --reference identity",
    "check-values": "check ops.py:double --input x:fp32:4x8 --reference identity --skip shrinking",
    "check-fences": "check ops.py:reads_past --input x:fp32:64 --skip shrinking",
    "check-error": "check ops.py:raises --input x:fp32:4 --reference identity",
    "check-crash": "check ops.py:aborts --input x:fp32:4 --reference identity",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_json_and_exit_status(name, folder):
    done = plugbench(*COMMANDS[name].split(), "--json", cwd=folder)
    assert_as_released(name, {"status": done.returncode, "json": json.loads(done.stdout)})


@pytest.mark.parametrize(
    "command",
    [
        "run no_such_case",
        "report --results .",
        "check ops.py:absent --input x:fp32:4",
        "check ops.py:double --input x:fp32:4 --reference ops.py:raises",
    ],
)
def test_bad_usage_exits_with_2_and_prints_no_json(command, folder):
    done = plugbench(*command.split(), "--json", cwd=folder)
    assert (done.returncode, done.stdout) == (2, "")


def test_junit(folder):
    done = plugbench(*COMMANDS["check-unwritten"].split(), "--junit", "-", cwd=folder)
    root = ElementTree.fromstring(done.stdout)
    (suite,) = root
    names = (*TRIALS, "joined", "allocations", "shared-memory", "widths", "large")
    added = [f"check {name}" for name in names]
    for since in [one for one in suite if one.get("name") in added]:
        suite.remove(since)
        for counted in (root, suite):
            counted.set("tests", str(int(counted.get("tests")) - 1))
    elements = [
        [one.tag, *(one.get(name) for name in ("name", "classname", "type", "tests", "failures"))]
        for one in root.iter()
        if one.tag != "property"
    ]
    assert_as_released("junit", elements)


def digests_by_variant(cases):
    digests = defaultdict(hashlib.sha256)
    for case in cases:
        digests[f"{case['family']}/{case['variant']}"].update(
            f"{case['id']} {case['role']}".encode()
        )
    return {name: digest.hexdigest()[:16] for name, digest in digests.items()}


def test_every_case_keeps_its_id_and_role():
    cases = json.loads(plugbench("list", "--json").stdout)
    assert_as_released("cases", digests_by_variant(cases))


def stored_by_asv(folder, *arguments):
    assert asv("run", *arguments, cwd=folder).returncode == 0
    (own,) = folder.glob("results/cpu/*.plugbench.jsonl")
    theirs = json.loads(own.with_name(own.name.replace(".plugbench.jsonl", ".json")).read_text())
    listed = json.loads((folder / "results/benchmarks.json").read_text())
    assert own.name.startswith(git(folder, "rev-parse", "HEAD")[:8] + "-py3.")
    theirs["results"] = [name for name in theirs["results"] if "kernels_time" not in name]  # added
    return {
        "lines": [json.loads(line) for line in own.read_text().splitlines()],
        "asv": {name: len(theirs[name]) for name in ("result_columns", "results")},
        "benchmarks": {n: [b["version"], b["unit"]] for n, b in listed.items() if n != "version"},
    }


def test_the_suites_stored_files(tmp_path):
    stored = stored_by_asv(make_checkout(tmp_path), "-b", "any_format/direct/fp32/1x1x4096")
    assert_as_released("suite-stored", stored)


def test_a_repository_that_the_released_init_wrote(tmp_path):
    files = json.loads((ROOT / "tests/formats/released/init.json").read_text())
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    git(tmp_path, "init", "-q")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-qm", "First")
    assert_as_released("repository-stored", stored_by_asv(tmp_path, "-b", "4x256"))
