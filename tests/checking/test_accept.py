"""Known findings: shown, failing nothing, and hiding nothing."""

import json

import pytest

import commands
import plugbench
from plugbench.core.errors import UsageError

QUICK = ["leaks", "widths", "shrinking"]
OPS = commands.SUPPORT / "known_faults.py"


def check(op, accept, inputs="x:fp32:64", reference="identity", skip=QUICK):
    named = f"{OPS}:{op}"
    return plugbench.check(named, [(inputs,)], reference, accept=accept, skip=skip, max_mib=1)


def kinds(report):
    return {one.kind for one in report.findings}


def test_it_is_shown_in_every_format_and_wrong_values_get_no_time():
    accept = {"kind": "unwritten", "types": "fp16", "reason": "no tail yet"}
    report = check("short_in_fp16", accept, "x:fp16,fp32:64")
    assert (report.status, report.findings, report.no_longer_found) == ("passed", [], [])
    assert [bool(case.outcome.timings) for case in report.cases] == [False, True]
    texts = (str(report), report.to_markdown(), report.to_junit(), report.to_html())
    assert all("no tail yet" in text for text in (*texts, json.dumps(report.to_json())))


@pytest.mark.parametrize(
    "accept", ["wrong-values", "unwritten:fp32", "unwritten:chw2", "unwritten:odd"]
)
def test_it_holds_only_for_its_kind_and_place(accept):
    assert kinds(check("short_in_fp16", accept, "x:fp16:64")) == {"unwritten"}


def test_it_can_hold_for_edges_alone():
    edges = "unwritten:one,odd,past-a-block,past a grid in N"
    assert check("short_if_odd", edges, "x:fp32:N", skip=[*QUICK, "timing"]).ok


@pytest.mark.parametrize(("op", "kind"), [("spoils", "input-modified"), ("leaks", "leak")])
def test_a_case_with_right_values_is_timed_and_gets_the_other_checks(op, kind):
    report = check(op, kind, reference=lambda x: x + 0, skip=[])
    (case,) = report.cases
    assert (report.status, [one.finding.kind for one in report.accepted]) == ("passed", [kind])
    assert case.outcome.seconds("cold")
    assert case.checks["other-values"] == "passed"


@pytest.mark.parametrize(
    ("op", "accept", "hidden"),
    [
        ("spoils_and_clips", "input-modified", "wrong-values"),
        ("short_and_leaks", "unwritten", "leak"),
        ("clips_and_fails_on_zeros", "wrong-values", "input-modified"),
    ],
)
def test_it_hides_no_later_finding(op, accept, hidden):
    report = check(op, accept, reference=lambda x: x + 0, skip=["shrinking"])
    assert kinds(report) == {hidden}
    assert {one.finding.kind for one in report.accepted} == {accept}


@pytest.mark.parametrize("op", ["spoils", "short_in_fp16"])
def test_it_does_not_stand_in_for_a_reference(op):
    report = check(op, "input-modified,unwritten", "x:fp16:64", reference=None)
    assert report.status == "incomplete"


def test_one_that_is_gone_is_reported_unless_nothing_looked_for_it():
    report = check("copy", ["unwritten", "leak", "not-capturable"])
    assert (report.status, report.no_longer_found) == ("passed", ["unwritten"])
    assert "unwritten no longer occurs" in str(report)


@pytest.mark.parametrize("accept", ["leaks", "leak:fp61", {"kind": "leak", "typs": "fp16"}, [7]])
def test_a_mistyped_one_is_refused(accept):
    with pytest.raises(UsageError):
        check("copy", accept)


def test_a_comparison_times_what_has_an_accepted_finding():
    ops = (f"{OPS}:spoils",) * 2
    report = plugbench.compare(
        *ops, [("x:fp32:64",)], "identity", accept="input-modified", skip=QUICK, threshold=900
    )
    assert (report.status, len(report.timed), len(report.accepted)) == ("passed", 1, 1)


def test_files_keep_their_own_lists_and_pytest_expects_the_failure(tmp_path):
    (tmp_path / "checks/deep").mkdir(parents=True)
    for name, op in {"deep/a": "short_in_fp16", "b": "copy"}.items():
        (tmp_path / f"checks/{name}.toml").write_text(
            f'op = "{OPS}:{op}"\ninputs = ["x:fp16,fp32:64"]\nreference = "identity"\n'
            f'skip = {QUICK}\naccept = ["unwritten"]'
        )
    done = commands.plugbench("check", "checks", "--json", "--accept", "crash", cwd=tmp_path)
    assert done.returncode == 0
    assert json.loads(done.stdout)["no_longer_found"] == ["b: unwritten", "crash"]
    done = commands.finish(commands.start("pytest", cwd=tmp_path, may_fork=True))
    assert "3 passed, 1 xfailed" in done.stdout
    assert done.stdout.count("unwritten no longer occurs") == 1
