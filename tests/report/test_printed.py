"""What `check` and `compare` print: the answer first, in few lines, and no more than was judged."""

import functools
import io
import math
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import plugbench
from commands import SUPPORT
from plugbench.comparing.results import CheckedPair
from plugbench.core.finding import Note
from plugbench.core.formats import NAMES
from plugbench.measure.ratio import Ratio
from plugbench.models.results import NodeCheck
from plugbench.report import document, outline, tables
from plugbench.spec.combinations import TensorFormat
from stored import real

OPS = SUPPORT / "page_ops.py"
BRIEF = ("contexts", "leaks", "alignment", "widths", "shrinking")
MANY_SHAPES = "x:fp16,fp32:" + "/".join(f"{rows}x64" for rows in range(2, 9))
LONG = "a long text that would never fit on one line of a terminal, " * 4
GAP = "No reference judged its values. Give `--reference FILE.py:FUNCTION`, or `--reference self`."
widths = pytest.mark.parametrize("width", [80, 100])


@functools.cache
def checked(name, inputs=MANY_SHAPES):
    reference = f"{OPS}:reference"
    return plugbench.check(f"{OPS}:{name}", [(inputs,)], reference, "cpu", skip=BRIEF, max_mib=1)


@functools.cache
def compared():
    ops = (f"{OPS}:{name}" for name in ("slow", "right"))
    inputs, reference = [("x:fp16,fp32:2x8/3x8/4x8",)], f"{OPS}:reference"
    return plugbench.compare(*ops, inputs, reference, "cpu", skip=BRIEF, threshold=1e9)


def on_a_terminal(report, width=80):
    """Its lines, with those that a terminal of this width would wrap."""
    text = io.StringIO()
    document.print_blocks(tables.console(file=text, width=width), outline.write_up(report))
    return [
        line[width * n : width * (n + 1)]
        for line in text.getvalue().splitlines()
        for n in range(math.ceil(len(line) / width) or 1)
    ]


def with_outcomes(report, **changes):
    cases = [replace(case, outcome=replace(case.outcome, **changes)) for case in report.ran]
    return replace(report, cases=cases)


def crowded(report, notes=9):
    """On a GPU, with long types, and many notes and reasons."""
    gpu = replace(real("tuned").environment, commit="0123456789abcdef-dirty")
    cold = replace(real("tuned").outcome.timings["cold"], throttled_mhz=1410)
    formats = (TensorFormat(report.cases[0].swept.input_types[0], NAMES.index("chw16")),) * 9
    cases = with_outcomes(report, timings={"cold": cold, "graph": cold}).cases
    return replace(
        report,
        op="CustomEmbLayerNormPluginDynamic",
        judged_by="embedding_layer_norm",
        environment=gpu,
        cases=[replace(case, swept=replace(case.swept, combination=formats)) for case in cases],
        notes=[Note("rounding", f"{n} {LONG}", ("a case",)) for n in range(notes)],
        not_run={f"combination {n}": f"{n} {LONG}" for n in range(9)},
    )


def model(*reports, each=3, **more):
    checks = [
        NodeCheck(op_type=f"Plugin{n}", nodes=(f"a{n}.{m}", f"b{n}.{m}"), report=report)
        for n, report in enumerate(reports)
        for m in range(each)
    ]
    return plugbench.ModelReport(model="m.onnx", checks=checks, seconds=1, **more)


@widths
@pytest.mark.parametrize("notes", [None, 0, 1, 2, 9])
def test_a_passing_op_takes_12_lines_at_most(width, notes):
    report = checked("right") if notes is None else crowded(checked("right"), notes)
    lines = on_a_terminal(report, width)
    assert lines[0].startswith(f"{report.op}: passed. No finding in {len(report.ran)} cases")
    assert len(lines) <= 12, "\n".join(lines)
    assert sum(line.startswith("Not run: ") for line in lines) == 1
    assert sum(line.startswith("Note: ") for line in lines) >= min(len(report.notes), 2)
    rows = sum(line.startswith("fp") for line in lines)
    assert rows >= 3
    assert f"{len(report.ran) - rows} more cases" in lines[-1]


@widths
@pytest.mark.parametrize("plugins", [1, 3, 20])
def test_a_passing_model_takes_one_more_for_each_plugin(width, plugins):
    report = model(*[crowded(checked("right"))] * plugins, notes=[LONG])
    lines = on_a_terminal(report, width)
    assert lines[0].startswith("m.onnx: passed. ")
    assert len(lines) <= 12 + plugins
    rows = [line for line in lines if re.match(r"Plugin\d+ +6 +passed +embed.* of memcpy", line)]
    assert len(rows) == plugins


@widths
def test_a_passing_comparison_takes_12_lines_at_most(width):
    report = replace(compared(), checks=[replace(compared().checks[0], notes=[LONG])])
    lines = on_a_terminal(report, width)
    assert lines[0].startswith("right against slow: passed. NEW has no finding. Of 6 cases, ")
    assert len(lines) <= 12
    assert any(line.startswith("geometric mean") for line in lines)


def test_no_ratio_that_fails_is_left_out():
    (pair,) = compared().checks

    def slower(case):
        estimate = Ratio(log=math.log(2), standard_error=1e-9, degrees_of_freedom=99)
        return replace(case, times={"cold": replace(case.times["cold"], estimate=estimate)})

    pair = replace(pair, cases=list(map(slower, pair.cases)))
    text = str(replace(compared(), checks=[pair], threshold=10))
    assert text.startswith("right against slow: SLOWER. NEW is slower by more than 10%.")
    assert len(re.findall("SLOWER$", text, re.M)) == 7


@pytest.mark.parametrize("kind", ["op", "3 plugins", "20 plugins", "comparison"])
def test_a_finding_is_explained_within_12_lines_and_then_repeated(kind):
    faulty, right = checked("half"), crowded(checked("right"))
    report = {
        "op": faulty,
        "3 plugins": model(right, right, faulty),
        "20 plugins": model(*[right] * 19, faulty),
        "comparison": replace(compared(), checks=[*compared().checks, CheckedPair(new=faulty)]),
    }[kind]
    lines = on_a_terminal(report)
    assert ": FAULTY. " in lines[0]
    assert any(line.startswith("  - unwritten: ") for line in lines[:12])
    assert faulty.failures[0].repeat in str(report).partition("  - unwritten: ")[2]


def test_the_first_line_of_an_incomplete_report_says_what_to_give():
    short = replace(checked("right"), incomplete=[GAP, "Another gap."])
    assert str(short).splitlines()[0] == f"right: INCOMPLETE. {GAP}"
    assert "Another gap." in str(short)
    whole = model(short, short, short)
    assert str(whole).splitlines()[0] == f"m.onnx: INCOMPLETE. {GAP}"
    assert whole.incomplete == short.incomplete
    assert model(checked("right"), short).incomplete[0] == f"Plugin1, 6 nodes: {GAP}"


def test_verbose_has_what_the_default_leaves_out():
    right, faulty = crowded(checked("right")), checked("half")
    report = model(right, faulty, each=1, notes=["On the parser."])
    brief, full = (" ".join(report.to_text(verbose=v).split()) for v in (False, True))
    left_out = ["shows that", "Suspects", "after 2x64", right.notes[-1].message.strip()]
    assert [(text in brief, text in full) for text in left_out] == [(False, True)] * 4
    assert all(text in full for text in ("On the parser.", faulty.failures[0].repeat))
    assert "OLD: passed." in compared().to_text(verbose=True)


def test_the_commit_is_named_if_there_is_one():
    report = crowded(checked("right"))
    assert "commit 01234567-dirty" in str(report).splitlines()[0]
    assert "commit" not in str(
        replace(report, environment=replace(report.environment, commit=None))
    )


@pytest.mark.parametrize(("verdict", "judged_by"), [("consistent", "self"), ("unjudged", None)])
def test_values_that_no_reference_judged_are_never_called_right(verdict, judged_by):
    report = with_outcomes(checked("right"), verdict=verdict)
    report = replace(report, op="op", judged_by=judged_by, incomplete=[] if judged_by else [GAP])
    table = io.StringIO()
    tables.print_results(tables.console(file=table), [named_op(case) for case in report.cases])
    texts = [table.getvalue(), tables.summary(report.cases)]
    for one in (report, model(report), replace(compared(), new="op", checks=[pair_of(report)])):
        texts += [str(one), one.to_markdown(verbose=True), one.to_junit()]
    assert re.findall(r"\b(?:correct|right)\b", " ".join(texts)) == []
    passed = [
        one for one in ElementTree.fromstring(report.to_junit()).iter("testcase") if not len(one)
    ]
    assert len(passed) == (len(report.cases) if judged_by else 0)
    assert report.to_json()["judged_by"] == judged_by


def named_op(result):
    return replace(result, case=replace(result.case, family="op", variant="op"))


def pair_of(new):
    return CheckedPair(new=new, incomplete=new.incomplete)


def test_a_run_ends_with_the_trials_that_could_not_run_by_reason():
    def lacking(**trials):
        return replace(real("tuned"), outcome=replace(real("tuned").outcome, trials_not_run=trials))

    results = [lacking(leaks="a", sanitizer="b"), lacking(leaks="a", contexts="a"), lacking()]
    not_run, _ = tables.summary(results).splitlines()
    assert not_run == "Not run: leaks, contexts, since a; sanitizer, since b."


def test_a_models_own_note_fails_it_in_every_format_if_notes_are_strict():
    report = model(checked("right"), each=1, notes=["On the parser."], strict=True)
    assert (report.status, report.checks[0].report.status) == ("faulty", "passed")
    assert all("notes are strict" in text for text in (str(report), report.to_html()))
    root = ElementTree.fromstring(report.to_junit())
    owners = {one.get("classname") for one in root.iter("testcase")}
    assert (root.get("failures"), owners) == ("1", {"m.onnx", "Plugin0 (a0.0 and 1 like it)"})


def test_a_models_json_names_the_node_of_each_finding():
    found = model(checked("right"), checked("half"), each=1).to_json()
    assert {(one["node"], one["kind"]) for one in found["findings"]} == {("a1.0", "unwritten")}
    assert [one["report"]["status"] for one in found["checks"]] == ["passed", "faulty"]
