"""On NaN, infinities, ties and thresholds an op may differ, but must stay safe and valid."""

import ctypes
import json
import shlex

import numpy as np
import pytest

import commands
from arithmetic import check, f32, notes


def argmax(x):
    return np.argmax(x, -1).astype(np.int32)


def first_equal_to_maximum(x, fallback=None):
    """No element equals a maximum that is NaN."""
    width = x.shape[-1]
    places = np.where(x == x.max(-1, keepdims=True), np.arange(width), width)
    found = places.min(-1).astype(np.int32)
    return found if fallback is None else np.where(found < width, found, np.int32(fallback))


def top(x):
    return np.argsort(-np.nan_to_num(x, nan=-9), -1, kind="stable")[:, :40].astype(np.int32)


def top_by_masking(x):
    """What it has taken ties with an input's own minus infinity."""
    x, found = np.where(np.isnan(x), f32(-9), x), []
    for _ in range(40):
        found.append(np.argmax(x, -1))
        np.put_along_axis(x, found[-1][:, None], -np.inf, -1)
    return np.stack(found, -1).astype(np.int32)


@pytest.mark.parametrize("shape", ["4x256", "64x1024"])
@pytest.mark.parametrize("fallback", [None, -1])
def test_an_index_out_of_range_is_a_finding(shape, fallback):
    report = check(lambda x: first_equal_to_maximum(x, fallback), f"x:fp32:{shape}", argmax)
    assert "nan" in report.findings[0].values
    assert "no index into an axis" in report.findings[0].message


def test_another_valid_index_is_only_a_note():
    for more in ({}, {"values": "nan"}):
        report = check(lambda x: first_equal_to_maximum(x, 0), "x:fp32:4x256", argmax, **more)
        assert (report.status, notes(report)) == ("passed", {"special-values"})


def test_a_repeated_index_is_a_finding():
    (finding, *_) = check(top_by_masking, "x:fp32:16x44", top).findings
    assert (finding.values, "repeats an index" in finding.message) == ("infinities", True)


@pytest.mark.parametrize("shape", ["4x256", "16x64"])
def test_a_count_may_be_anything_on_nan(shape):
    def count(x):
        return (x > 0).sum(-1).astype(np.int32)

    def op(x):
        return np.where(np.isnan(x).any(-1), np.int32(-1), count(x))

    assert check(op, f"x:fp32:{shape}", count).ok


def test_a_stated_range_keeps_nan_away():
    assert check(first_equal_to_maximum, "x:fp32:4x256:-1..1", argmax).ok


GRID = """
import ctypes
import numpy as np

LOW, HIGH, CELLS = np.float32(-39.68), np.float32(39.68), 496

def reference(points):
    y = points[:, 1]
    cells = np.floor((y[(y >= LOW) & (y < HIGH)] - LOW) / (HIGH - LOW) * CELLS)
    return np.bincount(np.minimum(cells.astype(int), CELLS - 1), minlength=CELLS).astype(np.int32)

def count(inputs, outputs, stream, last=CELLS):
    y = inputs[0][:, 1]
    cells = np.floor((y[(y >= LOW) & (y < HIGH)] - LOW) / (HIGH - LOW) * CELLS)
    memory = (ctypes.c_int32 * (CELLS + 1)).from_address(outputs[0].ctypes.data)
    counts = np.ctypeslib.as_array(memory)
    counts[:CELLS] = 0
    np.add.at(counts, np.minimum(cells.astype(int), last), 1)

def clamped(inputs, outputs, stream):
    count(inputs, outputs, stream, CELLS - 1)
"""


@pytest.mark.parametrize("stated", ["", ":-50..50", ":-39.68..39.68"])
def test_a_point_just_inside_a_grid_must_not_leave_it(stated, tmp_path):
    def run(*words):
        done = commands.plugbench(*words, "--json", cwd=tmp_path)
        return json.loads(done.stdout)

    (tmp_path / "grid.py").write_text(GRID)
    words = ["--input", f"points:fp32:200x3{stated}", "--reference", "grid.py:reference"]
    words += ["--skip", "timing,leaks,contexts"]
    report = run("check", "grid.py:count", *words)
    assert [(one["kind"], one["values"]) for one in report["findings"]] == [
        ("out-of-bounds", "thresholds")
    ]
    repeat = report["failures"][0]["repeat"]
    assert run(*shlex.split(repeat)[1:])["status"] == "faulty"
    assert run(*shlex.split(repeat.replace(":count", ":clamped"))[1:])["status"] == "passed"
    assert run("check", "grid.py:clamped", *words)["status"] == "passed"


def test_a_stray_read_on_nan_is_a_finding():
    def peak(x):
        return x.max(-1)

    def op(inputs, outputs, stream):
        (x,) = inputs
        if np.isnan(x).any():
            ctypes.string_at(x.ctypes.data + x.nbytes, 4)
        outputs[0][...] = peak(x)

    (finding,) = check(op, "x:fp32:4x256", peak, skip=["timing", "leaks", "shrinking"]).findings
    assert (finding.kind, finding.tensor, finding.values) == ("out-of-bounds", "x", "nan")
