"""A pass means that the op was judged: references, stated limits and a lack of memory."""

import shlex

import numpy as np
import pytest

import plugbench
from arithmetic import QUICK, check, filling, notes
from commands import plugbench as run
from doubling import doubled, kinds
from plugbench.core.finding import Finding
from plugbench.device import fenced
from plugbench.properties import table
from plugbench.properties.specimen import Seen

TIMED = [name for name in QUICK if name != "timing"]


def garbage(x):
    return np.full_like(x, 42)


def verdicts(report):
    return {case.outcome.verdict for case in report.cases}


@pytest.mark.parametrize("op", [garbage, doubled, filling(garbage), lambda x: x * np.nan])
def test_with_no_reference_nothing_passes_or_is_timed(op):
    report = check(op, "x:fp16,fp32:4x8", None, skip=TIMED)
    assert (report.status, verdicts(report)) == ("incomplete", {"unjudged"})
    assert not any(case.outcome.timings for case in report.cases)
    assert {case.checks["values"] for case in report.cases} == {"not run"}
    assert "--reference" in report.incomplete[0]


def test_self_is_timed_and_never_called_correct():
    report = check(garbage, "x:fp16,fp32:4x8", "self", skip=TIMED)
    assert (report.status, verdicts(report)) == ("passed", {"consistent"})
    assert all(case.outcome.seconds("cold") for case in report.cases)


def nan_in(dtype):
    return lambda x: x * np.nan if x.dtype == dtype else x + x


@pytest.mark.parametrize(
    ("op", "inputs", "status"),
    [
        (nan_in(np.float32), "x:fp16,fp32:4x8", "incomplete"),
        (nan_in(np.float16), "x:fp16,fp32:4x8", "faulty"),
        (nan_in(np.float16), "x:fp16:4x8", "incomplete"),
    ],
)
def test_its_own_nan_judges_nothing(op, inputs, status):
    report = check(op, inputs, "self")
    assert report.status == status
    assert all("--reference FILE" in gap for gap in report.incomplete)


def test_the_repeat_of_a_fault_found_by_self_shows_it_and_passes_once_it_is_fixed(tmp_path):
    source = tmp_path / "ops.py"
    source.write_text("def op(x):\n    return x * (2 if x.itemsize == 4 else 3)\n")
    (failure,) = check(f"{source}:op", "x:fp16,fp32:4x8", "self").failures
    assert run(*shlex.split(failure.repeat)[1:]).returncode == 1
    source.write_text("def op(x):\n    return x + x\n")
    assert run(*shlex.split(failure.repeat)[1:]).returncode == 0


def refusing(takes):
    def op(x):
        if not takes(*x.shape):
            raise ValueError("not this shape")
        return x + x

    return op


@pytest.mark.parametrize(
    ("takes", "sizes", "status"),
    [
        (lambda b, h: b != 3, {"B": "1..32", "H": 8}, "faulty"),
        (lambda b, h: b != 32, {"B": "1..32", "H": 8}, "faulty"),
        (lambda b, h: b <= 1024, {"B": "1..", "H": 8}, "faulty"),
        (lambda b, h: b != 3, {"H": 8}, "passed"),
        (lambda b, h: b % 2 == 0, {"B": "2..32/2", "H": 8}, "passed"),
        # Only an odd H comes with a B of 3, and nobody stated that it takes one.
        (lambda b, h: b != 3 and h % 2 == 0, {"B": "1..32"}, "faulty"),
        (lambda b, h: h % 2 == 0, {"B": "1..32"}, "passed"),
    ],
)
def test_an_op_may_decline_only_what_nobody_stated(takes, sizes, status):
    report = check(refusing(takes), "x:fp32:BxH", doubled, sizes=sizes, max_mib=1)
    assert (report.status, kinds(report)) == (status, ["error"] if status == "faulty" else [])


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("CUDA error: invalid configuration argument", "faulty"),
        ("Triton Error [CUDA]: invalid argument", "faulty"),
        ("CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: too many resources requested for launch", "faulty"),
        ("out of resource: shared memory, Required: 300000, Hardware limit: 232448", "passed"),
        ("cudaErrorInvalidConfiguration", "faulty"),
        ("invalid argument: B is too large", "passed"),
        ("Invalid configuration: B is too large", "passed"),
        ("CUDA out of memory. Tried to allocate 90.00 GiB", "passed"),
    ],
)
def test_a_launch_that_cuda_refused_is_no_refusal_of_the_ops(message, status):
    def op(x):
        if len(x) > 65535:
            raise RuntimeError(message)
        return x + x

    assert check(op, "x:fp32:Bx2", doubled, max_mib=1).status == status


@pytest.mark.parametrize("sizes", [{"B": 2000}, {"B": "1..2000"}])
def test_an_op_that_runs_out_of_memory_on_what_was_asked_for_has_no_verdict(sizes):
    def op(x):
        return x + x if len(x) < 1000 else np.empty(1 << 60, np.uint8)

    report = check(op, "x:fp32:Bx2", doubled, sizes=sizes)
    assert (report.status, "memory" in report.incomplete[0]) == ("incomplete", True)


def test_fences_that_find_no_memory_leave_no_pass(monkeypatch):
    def no_room(*_, **__):
        raise MemoryError

    monkeypatch.setattr(fenced.FencedMemory, "guarded", no_room)
    report = check(doubled, "x:fp32:4x8", doubled)
    assert (report.status, report.incomplete[0].split()[0]) == ("incomplete", "fences")
    assert check(doubled, "x:fp32:4x8", doubled, skip=[*QUICK, "fences"]).ok


@pytest.mark.parametrize(
    ("inputs", "kind", "status"),
    [
        ("x:fp32:4x8", "others", "incomplete"),
        ("x:fp32:4x8:0..1", "tiny", "incomplete"),
        ("x:fp32:4x8", "tiny+minus-one", "incomplete"),
        ("x:fp32:Bx8", "tiny", "passed"),
    ],
)
def test_a_kind_of_values_must_reach_some_input(inputs, kind, status):
    assert check(doubled, inputs, doubled, values=kind, max_mib=1).status == status


def test_a_row_with_no_code_behind_it_is_not_run(monkeypatch):
    monkeypatch.setitem(table.PROPERTIES, "new", table.Property("new", "it is new"))
    (case,) = check(doubled, "x:fp32:4x8", doubled).cases
    assert (case.checks["new"], case.checks["values"]) == ("not run", "passed")


@pytest.mark.parametrize(
    ("seen", "state"),
    [(Seen(), "passed"), (Seen([Finding(kind="leak", symptom="It grows.")]), "failed")],
)
def test_a_row_is_all_that_a_trial_needs(monkeypatch, seen, state):
    row = table.Trial("new", "it is new", run=lambda specimen: seen)
    monkeypatch.setitem(table.PROPERTIES, "new", row)
    monkeypatch.setitem(table.TRIALS, "new", row)
    report = check(doubled, "x:fp32:4x8", doubled)
    assert (report.ok, report.to_json()["checks"]["new"][state]) == (state == "passed", 1)
    assert notes(report) == set()


def test_a_comparison_with_no_reference_still_holds_new_against_old():
    examples = [("x:fp32:4x8",)]
    assert plugbench.compare(doubled, garbage, examples, skip=TIMED).status == "faulty"
