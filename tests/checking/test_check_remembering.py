"""An op cannot pass, or be fast, by remembering; in the caller's process or in a worker."""

import itertools
import runpy

import numpy as np
import pytest

from arithmetic import check, f32, notes
from plugbench.execute.remembering import slower_on_new_inputs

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

def skips_the_latest_inputs(inputs, outputs, stream):
    if (key := inputs[0].tobytes()) not in kept:
        kept.clear()
    skips_known_inputs(inputs, outputs, stream)

def skips_a_right_output(inputs, outputs, stream):
    if not np.array_equal(outputs[0], result := reference(*inputs)):
        time.sleep(0.005)
        outputs[0][...] = result

def is_slow_to_wake(inputs, outputs, stream):
    from plugbench.core import judge
    if (draw := getattr(judge.current(), "latest_draw", "")) != kept.get("draw"):
        time.sleep(0.005)
    kept["draw"] = draw
    outputs[0][...] = reference(*inputs)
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


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("skips_known_inputs", 6),
        ("skips_the_latest_inputs", 2),
        ("skips_the_latest_inputs", 4),
        ("skips_a_right_output", 4),
    ],
)
def test_it_is_seen_with_given_arrays_of_few_rows(checked, name, rows):
    given = np.random.default_rng(0).standard_normal((rows, 16), f32), GIVEN[1][None, :1]
    assert notes(checked(name, given)) == {"remembers"}


def test_an_op_that_is_slow_after_each_draw_keeps_its_time(checked):
    """A draw leaves the caches cold, whatever the next launch's inputs are."""
    report = checked("is_slow_to_wake")
    assert (notes(report), list(report.cases[0].outcome.timings)) == (set(), ["cold"])


@pytest.mark.parametrize(("remembers", "disturbed"), [(False, 0.1), (False, 0.5), (True, 0.01)])
def test_launches_that_other_work_disturbs_do_not_decide_it(remembers, disturbed):
    random = np.random.default_rng(0)

    def seconds(usual):
        return usual + 2e-3 * (random.random() < disturbed)

    pairs = ((seconds(1e-3 if remembers else 5e-5), seconds(5e-5)) for _ in itertools.count())
    assert {bool(slower_on_new_inputs(pairs)) for _ in range(1000)} == {remembers}


def test_three_pairs_do_for_a_slow_op():
    pairs = iter([(2.0, 1e-4)] * 12)
    assert (slower_on_new_inputs(pairs), len(list(pairs))) == (2.0, 9)


def test_a_copy_that_is_wrong_at_first_is_found_in_a_worker(tmp_path):
    source = "calls = []\ndef op(i, o, s):\n    o[0][...] = i[0] + (not calls)\n    calls.append(1)"
    (tmp_path / "o.py").write_text(source)
    report = check(f"{tmp_path}/o.py:op", "x:fp32:8", "identity", skip=["shrinking"])
    assert "first launch" in report.findings[0].message
