"""An op cannot pass, or be fast, by remembering; in the caller's process or in a worker."""

import runpy

import numpy as np
import pytest

from arithmetic import check, f32, notes

OPS = """
import itertools, time
import numpy as np

kept, calls = {}, itertools.count()

def reference(x, w):
    return np.sort(x * w)

def keeps_weights(inputs, outputs, stream):
    outputs[0][...] = reference(inputs[0], kept.setdefault("w", inputs[1].copy()))

def keeps_result(inputs, outputs, stream):
    outputs[0][...] = kept.setdefault("y", reference(*inputs))

def is_wrong_at_first(inputs, outputs, stream):
    outputs[0][...] = reference(*inputs) + (next(calls) == 0)

def stops_writing(inputs, outputs, stream):
    if next(calls) < 28:
        outputs[0][...] = reference(*inputs)

def stops_reading(inputs, outputs, stream):
    if next(calls) < 28:
        kept["y"] = reference(*inputs)
    outputs[0][...] = kept["y"]

def skips_known_inputs(inputs, outputs, stream):
    if (key := inputs[0].tobytes()) not in kept:
        time.sleep(0.005)
        kept[key] = reference(*inputs)
    outputs[0][...] = kept[key]

def skips_a_right_output(inputs, outputs, stream):
    if not np.array_equal(outputs[0], result := reference(*inputs)):
        time.sleep(0.005)
        outputs[0][...] = result
"""
DRAWN = "x:fp32:4x16", "w:fp32:16"
GIVEN = tuple(np.random.default_rng(0).standard_normal(shape, f32) for shape in ((4, 16), 16))


@pytest.fixture
def checked(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)
    own = runpy.run_path(str(tmp_path / "ops.py"))

    def checked(name, inputs=DRAWN, *, in_worker=False):
        op = f"{tmp_path}/ops.py:{name}" if in_worker else own[name]
        return check(op, inputs, own["reference"], skip=["shrinking", "other-values"])

    return checked


@pytest.mark.parametrize(("inputs", "in_worker"), [(DRAWN, False), (DRAWN, True), (GIVEN, False)])
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("keeps_weights", "wrong-values"),
        ("keeps_result", "wrong-values"),
        ("is_wrong_at_first", "nondeterministic"),
        ("stops_writing", "nondeterministic"),
        ("stops_reading", "wrong-values"),
    ],
)
def test_it_is_faulty_and_gets_no_time(checked, name, kind, inputs, in_worker):
    (case,) = checked(name, inputs, in_worker=in_worker).cases
    assert (case.findings[0].kind, case.outcome.timings) == (kind, {})


@pytest.mark.parametrize("name", ["skips_known_inputs", "skips_a_right_output"])
def test_an_op_that_is_right_and_fast_only_on_known_inputs_gets_no_time(checked, name):
    report = checked(name)
    assert (report.ok, notes(report), report.cases[0].outcome.timings) == (True, {"remembers"}, {})


def test_a_copy_that_is_wrong_at_first_is_found_in_a_worker(tmp_path):
    source = "calls = []\ndef op(i, o, s):\n    o[0][...] = i[0] + (not calls)\n    calls.append(1)"
    (tmp_path / "o.py").write_text(source)
    report = check(f"{tmp_path}/o.py:op", "x:fp32:8", "identity", skip=["shrinking"])
    assert "first launch" in report.findings[0].message
