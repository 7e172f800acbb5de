"""The page of one check or comparison, and a repository's dashboard, which has the same parts."""

import functools
import math
import re
import shutil
from dataclasses import replace

import pytest

import plugbench
from commands import SUPPORT, asv, git
from commands import plugbench as command
from pages import HOSTILE, NO_VALUE, PHONE, chart, downloaded, is_in_sight, rows_of
from plugbench.checking.tree import ReportGroup
from plugbench.core.result import Roofline
from plugbench.core.units import format_seconds
from plugbench.models.results import NodeCheck, NodeRun, OutputError
from plugbench.report.dashboard import run_page
from plugbench.storage import store
from plugbench.whole.layers import EngineLayer
from plugbench.whole.results import EngineProfile, WholeData
from stored import at, data_in, publish, put, real, timed

OPS = SUPPORT / "page_ops.py"
BRIEF = ("contexts", "leaks", "alignment", "reshape", "shrinking")


@functools.cache
def checked(name, inputs="x:fp16,fp32:4x64/8x64", **options):
    reference = f"{OPS}:reference"
    return plugbench.check(f"{OPS}:{name}", [(inputs,)], reference, "cpu", skip=BRIEF, **options)


def page_of(label, checks, gaps=()):
    children = [replace(report, name=name) for name, report in checks]
    return run_page.of_report(ReportGroup(label=label, children=children, gaps=gaps))


@pytest.fixture
def show(visit, tmp_path):
    def show(html, fragment="", **options):
        (tmp_path / "page.html").write_text(html, encoding="utf-8")
        tab = visit(tmp_path / "page.html", fragment, **options)
        assert not re.search(NO_VALUE.removeprefix("NaN|"), tab.text_content("main"))
        return tab

    return show


def test_a_faulty_check_shows_verdicts_damage_a_repeat_and_what_did_not_run(show):
    tab = show(checked("half").to_html(), **PHONE)
    assert tab.inner_text("h1") == "half: FAULTY. 2 of 4 cases have a finding: unwritten."
    assert rows_of(tab, "#grid") == ["4x64 ✓ ✕", "8x64 ✓ ✕"]
    assert tab.get_attribute("#detail .bytes", "aria-label") == "50% right, then 50% unwritten"
    assert "page_ops.py:half --input x:fp32:4x64" in tab.inner_text("#detail pre")
    assert "cpu (host memory, not a GPU)" in tab.inner_text("#origin")
    assert "it needs a GPU" in tab.inner_text("#report")
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    assert [row["verdict"] for row in downloaded(tab, "#csv-all")].count("faulty") == 2


def test_a_repeat_with_a_cut_path_says_what_to_fill_in(show):
    report = checked("half")
    repeat = "plugbench check /usr/a/op.py:f --reference '/usr/b c/my ref.py:g'"
    failures = [replace(failure, repeat=repeat) for failure in report.failures]
    tab = show(replace(report, failures=failures).to_html())
    assert tab.inner_text("#detail pre") == "plugbench check …/op.py:f --reference '…/my ref.py:g'"
    advice = "In place of each …, fill in the folder that holds op.py or my ref.py."
    assert tab.locator("pre + .fill-in").all_text_contents() == [advice] * 2


def test_each_error_lies_on_its_side_of_the_tolerance_and_leads_to_its_case(show):
    tab = show(page_of("two", [(n, checked(n)) for n in ("right", "coarse")]))
    for name, is_beyond in (("coarse", True), ("right", False)):
        tab.select_option("[name=check]", name)
        limit = tab.locator("#errors .limit").first.bounding_box()["x"]
        dots = [one.bounding_box()["x"] for one in tab.locator("#errors .dot").all()]
        assert [x > limit for x in dots] == [is_beyond] * 4
    worst = max(checked("right").cases, key=lambda c: (c.types == "fp32", c.accuracy.share))
    tab.locator("#errors button").last.click()
    assert tab.inner_text("#detail h3") == worst.id
    (error,) = re.findall(r"% of the tolerance: (\S+),", tab.inner_text("#detail"))
    assert float(error) == pytest.approx(worst.accuracy.error, rel=0.01)


def on_a_gpu(report):
    """With the card and the figures that only a GPU gives."""
    gpu = real("tuned").environment
    roofline = Roofline(
        **{"flops": 1e9, "flops_from": "stated", "flop_per_s": 4e14, "flops_per_byte": 900},
        **{"share": 0.4, "bound": "arithmetic", "peak_flop_per_s": 1e15, "peak_from": "its SMs"},
    )
    cases = [
        replace(case, environment=gpu, outcome=replace(case.outcome, roofline=roofline))
        for case in report.cases
    ]
    return replace(report, environment=gpu, cases=cases)


def test_the_roofline_has_the_roof_each_cases_share_and_where_the_peaks_come_from(show):
    tab = show(on_a_gpu(checked("right")).to_html())
    assert "roof: 3,352 GB/s, 1,000 TFLOP/s" in chart(tab, "roofline")
    assert tab.locator("#chart-roofline .scatterlayer .point").count() == 4
    assert "fp16 at 4x64 40%, bound by arithmetic" in rows_of(tab, "#limits")
    assert "is its SMs" in tab.inner_text("#limits")


def test_a_crash_counts_no_bytes_and_has_no_roofline(show):
    tab = show(checked("aborts", "x:fp32:4").to_html())
    assert "crash" in tab.inner_text("#detail .finding")
    assert "Bytes right" not in tab.inner_text("#detail")
    assert "No case was timed" in tab.inner_text("#limits")


def test_a_case_that_fails_after_it_was_timed_keeps_no_roofline(show):
    op, reference = f"{OPS}:leaks", f"{OPS}:reference"
    tab = show(plugbench.check(op, [("x:fp32:4x64",)], reference, "cpu", flops=1000).to_html())
    assert "leak" in tab.inner_text("#detail .finding")
    assert "No case was timed" in tab.inner_text("#limits")


def test_a_users_text_stays_text_and_only_this_machines_folders_are_cut(show):
    node, report = f"/layers.0/attn/{HOSTILE}", checked("finite_only", "x:fp32:4x64")
    hostile = replace(on_a_gpu(report), op=HOSTILE)
    html = page_of(HOSTILE, [(node, hostile), (node, report)], [f"{node} in {OPS}"])
    assert str(SUPPORT) not in html
    tab = show(html)
    assert tab.title() == f"{HOSTILE}: incomplete · {node}"
    assert tab.text_content("#problems li") == f"{node} in …/page_ops.py"
    assert tab.locator("[name=check] option").all_text_contents() == [node, f"{node} (2)"]
    assert "<b>finite</b> only, says …/page_ops.py" in tab.inner_text("#detail .note")
    assert rows_of(tab, "#grid") == ["4x64 i"]
    assert tab.locator("img, main script").count() == 0
    assert downloaded(tab, "#csv-all")[0]["check"] == node


@pytest.mark.parametrize(
    ("names", "incomplete", "status"),
    [
        ((), ["No creator."], "incomplete"),
        (("right",), (), "passed"),
        (("right",), ["No creator."], "incomplete"),
        (("right", "half"), ["No creator."], "faulty"),
    ],
)
def test_several_checks_have_one_status_and_open_on_the_worst(show, names, incomplete, status):
    tab = show(page_of("m.onnx", [(n, checked(n)) for n in names], incomplete))
    assert tab.text_content("#headline .status") == status
    assert ("No creator." in tab.inner_text("main")) == bool(incomplete)
    assert tab.is_visible("#grid") == bool(names)
    assert tab.is_visible("#findings") == ("half" in names)
    assert tab.locator("#checks button").all_text_contents() == sorted(names)  # the worst first


@pytest.mark.parametrize(
    ("verdict", "judged_by", "sign"),
    [("consistent", "self", "≈"), ("unjudged", None, "!"), ("faulty", None, "✕")],
)
def test_with_no_reference_nothing_is_called_right(show, verdict, judged_by, sign):
    report = checked("half")
    changes = {"verdict": verdict, "trials_not_run": {"leaks": "it is dark", "large": "it is dark"}}
    cases = [
        replace(case, outcome=replace(case.outcome, **changes))
        for case in report.cases
        if bool(case.findings) == (verdict == "faulty")
    ]
    tab = show(
        replace(report, cases=cases, failures=(), suspects={}, judged_by=judged_by).to_html()
    )
    assert rows_of(tab, "#grid") == [f"4x64 {sign}", f"8x64 {sign}"]
    assert not re.search(r"\b(correct|right)\b", tab.inner_text("main"))
    assert "Not run: leaks, large, since it is dark." in tab.inner_text("#detail")


def test_a_link_opens_at_its_check_and_case(show):
    html = page_of("two", [(n, checked(n)) for n in ("half", "right")])
    tab = show(html, "check=right&case=fp32 at 8x64", **PHONE)
    assert tab.inner_text("#detail header").split() == ["fp32", "at", "8x64", "✓", "correct"]
    assert is_in_sight(tab, "#detail h3")


@functools.cache
def compared(new):
    ops = (f"{OPS}:{name}" for name in ("right", new))
    return plugbench.compare(*ops, [("x:fp32:4x64",)], device="cpu", skip=BRIEF)


def test_a_comparison_draws_each_ratio_with_its_interval(show):
    report = compared("slow")
    tab = show(report.to_html())
    time = report.cases[0].times["cold"]
    words = "fp32 at 4x64 cold {:.3f} ({:.3f} to {:.3f}) SLOWER".format(time.ratio, *time.interval)
    assert rows_of(tab, "#ratios-gauge") == [words]
    limit, interval = (
        tab.locator(f"#ratios-gauge .{name}").bounding_box()["x"] for name in ("limit", "interval")
    )
    assert interval > limit
    assert tab.locator("[name=check] option").all_text_contents() == ["NEW", "OLD"]


def test_a_comparison_names_its_sides_and_gives_each_case_one_time_and_its_ratio(show):
    report = replace(compared("slow"), old="/usr/v1/lib/libmine.so", new="/usr/v2/lib/libmine.so")
    tab = show(report.to_html(), **PHONE)
    assert "OLD is …/v1/…/libmine.so. NEW is …/v2/…/libmine.so." in tab.text_content("#headline")
    time = report.cases[0].times["cold"]
    for side, seconds in (("OLD", time.old_seconds), ("NEW", time.new_seconds)):
        tab.select_option("[name=check]", side)
        for part in ("#ratios-table", "#detail", "#report"):
            assert format_seconds(seconds) in tab.inner_text(part)
    new, old = (row for row in downloaded(tab, "#csv-all") if row["cold_seconds"])
    figures = [float(new[key]) for key in ("cold_ratio", "cold_ratio_low", "cold_ratio_high")]
    assert figures == [time.ratio, *time.interval]
    assert float(new["cold_seconds"]) == time.new_seconds
    assert float(new["old_cold_seconds"]) == float(old["cold_seconds"]) == time.old_seconds


def test_a_ratios_whole_row_can_be_read_on_a_phone(show):
    tab = show(compared("slow").to_html(), "ratios", **PHONE)
    boxes = [one.bounding_box() for one in tab.locator("#ratios-table td").all()]
    assert len(boxes) >= 7
    assert max(box["x"] + box["width"] for box in boxes) < 360
    label = "cell => getComputedStyle(cell, '::before').content"
    assert "NEW/OLD" in tab.locator("#ratios-table td").nth(4).evaluate(label)


def test_a_faulty_new_shows_its_damage_and_no_ratio(show):
    tab = show(compared("half").to_html())
    assert "FAULTY. NEW has a finding" in tab.inner_text("h1")
    assert "NEW: unwritten in 1 of 1 case" in tab.inner_text("#findings")
    assert tab.get_attribute("#detail .bytes", "aria-label") == "50% right, then 50% unwritten"
    assert (tab.is_visible("#ratios"), tab.locator("pre").count()) == (False, 0)


def test_a_page_that_stands_for_an_error_says_only_that(show):
    html = run_page.of_error(f"There is no file {OPS}.")
    assert data_in(html)["status"] == "error"
    assert show(html).inner_text("main").endswith("There is no file …/page_ops.py.")


def test_a_repositorys_dashboard_shows_the_same_for_its_checks(visit, tmp_path):
    git(tmp_path, "init", "-q")
    command("init", cwd=tmp_path)
    (tmp_path / "checks" / "example.toml").unlink()
    shutil.copy(OPS, tmp_path / "checks")
    for name in ("half", "finite_only"):
        (tmp_path / "checks" / f"{name}.toml").write_text(
            f'op = "page_ops.py:{name}"\nreference = "page_ops.py:reference"\nflops = 1000\n'
            f'inputs = "x:fp16,fp32:4x64"\nskip = {list(BRIEF)}'
        )
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-qm", "First")
    assert asv("run", cwd=tmp_path).returncode == 1
    (path,) = tmp_path.glob(f"results/cpu/*{store.SUFFIX}")
    assert str(tmp_path) not in path.read_text()
    slow = [timed(one, 1e-3) for one in store.read(path) if one.outcome.timings]
    put(tmp_path, "cpu", "earlier", [at(one, "earlier", "2000") for one in slow])
    publish(tmp_path)

    tab = visit(tmp_path, "family=half")
    assert tab.inner_text("h1") == "half: FAULTY in 1 of 2 cases (unwritten)."
    assert rows_of(tab, "#grid") == ["4x64 ✓ ✕"]
    assert tab.get_attribute("#detail .bytes", "aria-label") == "50% right, then 50% unwritten"
    assert tab.inner_text("#detail pre") == "plugbench run '^half/half/callable/fp32/4x64$'"
    assert tab.locator(".fill-in").count() == 0
    assert "predicted" not in tab.inner_text("main")

    tab.select_option("[name=family]", "finite_only")
    assert "<b>finite</b> only, says …/page_ops.py" in tab.inner_text("#alerts")
    assert re.match("fp32 .* of the tolerance", rows_of(tab, "#errors")[1])
    assert {"fp16", "fp32"} < set(chart(tab, "roofline"))
    assert "memcpy" in chart(tab, "cold")
    changes = rows_of(tab, "#changes")
    assert [bool(re.search(r"\(\S+ to \S+\) faster$", row)) for row in changes] == [True, True]


def test_a_model_s_errors_are_drawn_in_order_even_if_one_is_infinite(show):
    errors = (0, 1e-5, 1e-3, math.inf)
    runs = [
        NodeRun(
            node=f"<b>{n}",
            op_type="Op",
            inputs="the sample",
            report=checked("half" if n == 3 else "right"),
            error=1e-5,
            error_so_far=error,
            allowed=0.01,
        )
        for n, error in enumerate(errors)
    ]
    check = NodeCheck(
        op_type="Op", nodes=tuple(run.node for run in runs), report=checked("right"), runs=runs
    )
    outputs = [OutputError("y", 0.002, 0.01)]
    model = plugbench.ModelReport(model="m.onnx", checks=[check], runs=runs, outputs=outputs)
    tab = show(model.to_html(), **PHONE)
    assert tab.title() == "m.onnx: faulty · Op, node <b>3 on the sample · half"
    tab.select_option("[name=check]", index=0)
    assert tab.title() == "m.onnx: faulty · Op, 4 nodes such as <b>0 · right"
    assert "error is 0.002, where rounding explains 0.01" in tab.inner_text("#headline")
    assert {"own error", "so far", "rounding", "faulty"} <= {*chart(tab, "nodes")}
    points = tab.locator("#chart-nodes .scatterlayer .trace").nth(1).locator(".point").all()
    heights = [-point.bounding_box()["y"] for point in points]
    assert (len({*heights}), heights) == (4, sorted(heights))
    assert re.match("<b>3 Op the sample FAULTY .* 1e-05 ∞ 0.01", rows_of(tab, "#nodes-table")[3])
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    assert not show(checked("right").to_html()).is_visible("#nodes")


def test_two_engines_stand_side_by_side_and_their_names_stay_text(show):
    def engine(name, *layers):
        each = [EngineLayer(name=n, type="", role=role, seconds=s) for n, role, s in layers]
        owners = {one: "Gate_1" for one in each if one.role != "other"}
        return EngineProfile(name=name, seconds=4e-5, memory_bytes=64, layers=each, owners=owners)

    report = WholeData(
        label="b.onnx against a.onnx",
        environment=checked("half").environment,
        old=engine("a.onnx", (HOSTILE, "other", 4e-5)),
        new=engine("b.onnx", ("Gate_1", "plugin", 1e-5), ("x copy", "copy", 2e-5)),
    )
    tab = show(run_page.of_report(report))
    assert "OLD is a.onnx. NEW is b.onnx." in tab.text_content("#headline")
    old, new = tab.locator("#engines-layers > .panel").all()
    assert old.bounding_box()["y"] == new.bounding_box()["y"]
    assert HOSTILE in old.text_content()
    assert "copy for Gate_1: x copy" in new.inner_text()
    longest, plugin, copy = (one.bounding_box()["width"] for one in tab.locator(".bar").all())
    assert (plugin / longest, copy / longest) == pytest.approx((0.25, 0.5), abs=0.01)
    tab = show(run_page.of_report(report), **PHONE)
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
