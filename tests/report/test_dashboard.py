"""The published page, in a real Chromium. Any console message or request fails the test."""

import json
import re
import shutil
from dataclasses import replace

import pytest

from commands import ROOT, plugbench
from pages import HOSTILE, NO_VALUE, PHONE, chart, downloaded, on
from plugbench.core.dtypes import FP16
from plugbench.core.result import Hosting, Result
from plugbench.storage import store
from plugbench.suite import between_layers
from stored import VERSION_1, WITH_TRACES, at, named, page_data, publish, put, real, timed

SHORT = "update_inputs/any_format/direct/fp32/1x128x4096"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Two cards, of which `b` got slower in its second commit; and a run on cpu."""
    folder = tmp_path_factory.mktemp("site")
    results = store.read(VERSION_1)
    put(folder, "a", "new", results)
    put(folder, "b", "old", [at(result, "0ld", "2000") for result in results])
    put(folder, "b", "new", [timed(real("tuned"), 50e-6)])
    shutil.copy(WITH_TRACES, folder / "results" / "a")
    ran = plugbench("run", "any_format/direct/(fp32|int8)/1x128x4096", "--quick", "--json")
    put(folder, "cpu", "new", map(Result.from_json, json.loads(ran.stdout)))
    assert publish(folder).returncode == 0
    return folder


def test_the_first_screen_has_the_fault_the_fix_its_speed_and_the_hardware(visit, site):
    tab = visit(site, on(site, "a", "torch"), viewport={"width": 1280, "height": 720})
    text = tab.inner_text("#headline")
    speed = real("tuned").outcome.metric("throughput")
    for words in ("1 MiB of 2 MiB written", "2 of 2", f"{speed:.0f} GB/s", "H100 80GB HBM3"):
        assert words in text
    box = tab.locator("#headline").bounding_box()
    assert box["y"] + box["height"] < 720


def test_a_click_shows_the_finding_and_the_bytes(visit, site):
    tab = visit(site, on(site, "cpu"))
    tab.get_by_label("any_format, int8 1x128x4096: faulty").click()
    assert "out-of-bounds" in tab.inner_text("#detail")
    assert tab.locator("#detail .bytes").first.get_attribute("aria-label").endswith("% overrun")
    tab.get_by_label("any_format, fp32 1x128x4096: faulty").click()
    label = tab.locator("#detail .bytes").first.get_attribute("aria-label")
    assert label == "50% right, then 50% unwritten"
    assert "not a GPU" in tab.inner_text("#headline")


def test_the_headline_of_gpu_pair_shows_the_output_that_is_damaged(visit, tmp_path):
    ran = plugbench("run", "gpu_pair.*-1x", "--device", "cpu:2", "--quick", "--json")
    put(tmp_path, "cpu", "a", map(Result.from_json, json.loads(ran.stdout)))
    publish(tmp_path)
    tab = visit(tmp_path)
    assert tab.get_attribute(".card.wrong .bytes", "aria-label") == "100% unwritten"
    assert "at_once is" in tab.inner_text(".card.speed")


def engine_of(variant, seconds, reformats, shape="8x64x128x128", **changes):
    hosting = Hosting(interface="", headers=None, given=(), summary="", reformats=reformats)
    case = between_layers.FAMILY.case(variant, "engine.pinned", FP16, shape)
    return named(timed(real("tuned"), seconds, hosting=hosting, **changes), **vars(case))


ENGINES = [
    engine_of("native", 5e-6, [], "1x64x56x56", bytes_expected=1, bytes_correct=1),
    engine_of("native", 40e-6, []),
    engine_of("linear_only", 100e-6, ["to linear", "to hwc8", "activation copy"]),
    engine_of("hwc8", 60e-6, ["activation copy"]),
]


def test_engines_with_and_without_a_plugin_stand_side_by_side(visit, tmp_path):
    put(tmp_path, "a", "new", ENGINES)
    publish(tmp_path)
    tab = visit(tmp_path)
    assert "2.50× with linear_only and 1.50× with hwc8" in tab.inner_text("#headline h1")
    native, linear, hwc8 = tab.locator("#headline .card").all_inner_texts()
    assert all(words in native for words in ("40 µs", "0 layers"))
    assert all(words in linear for words in ("100 µs", "3 layers", "to linear"))
    assert all(words in hwc8 for words in ("60 µs", "1 layer ", "activation copy"))
    assert "fault" not in tab.inner_text("#headline")
    tab.locator(".card >> text=Show this case").nth(1).click()
    assert re.search(r"Reformats\s+3", tab.inner_text("#detail"), re.I)


def test_a_wrong_engine_takes_the_place_of_that_comparison(tmp_path):
    wrong = engine_of("hwc8", 60e-6, [], verdict="faulty", as_predicted=False)
    put(tmp_path, "a", "new", [*ENGINES[:-1], wrong])
    publish(tmp_path)
    (family,) = page_data(tmp_path)["sources"][0]["families"]
    assert (family["title"], family["engines"]) == (
        "Not as predicted: 1 of the 4 cases that ran.",
        [],
    )


def test_the_keyboard_reaches_every_verdict_and_each_kind_has_its_own_sign(visit, site):
    tab = visit(site, on(site, "a", "torch") + "&case=update_inputs/memcpy/direct/fp32/1x128x4096")
    tab.focus("#csv-shown")
    tab.keyboard.press("Tab")
    signs = set()
    for result in store.read(VERSION_1):
        assert tab.inner_text("#detail h3") == result.case.id
        sign, name = tab.inner_text(":focus"), tab.get_attribute(":focus", "aria-label")
        signs.add((sign, name.partition(": ")[2]))
        tab.keyboard.press("ArrowDown")
    assert signs == {("✓", "correct"), ("✕", "faulty"), ("○", "fault hidden")}


def test_filters_live_in_the_url_and_choose_the_csv(visit, site):
    tab = visit(site, on(site, "a", "torch"))
    tab.select_option("[name=variant]", "any_format")
    tab.click("nav >> text=History")
    tab.reload()
    (row,) = downloaded(tab, "#csv-shown")
    assert (row["id"], row["machine"], row["bytes_correct"]) == (SHORT, "a", "1049640")
    speed = real("any_format").outcome.metric("throughput")
    assert float(row["gb_per_s"]) == pytest.approx(speed, rel=1e-4)
    assert tab.locator("#grid button").count() == 1
    tab.go_back()
    tab.wait_for_selector("#grid button >> nth=9")
    tab.evaluate("location.hash = 'source=gone&dtype=__proto__&case=%'")
    assert len(downloaded(tab, "#csv-all")) == 10 + 8 + 10 + 2


def test_speed_is_drawn_beside_memcpy_and_the_peak_and_a_faults_true_speed(visit, site):
    tab = visit(site, on(site, "a", "torch"))
    assert {"memcpy", "corrected", "tuned", "card's peak, 3,352 GB/s"} < set(chart(tab, "cold"))
    assert "tuned" in chart(tab, "graph")
    assert not any("peak" in text or "any_format" in text for text in chart(tab, "graph"))
    outcome = real("any_format").outcome
    apparent = outcome.metric("traffic") / outcome.seconds("cold") / 1e9
    assert {f"{apparent:.0f}", f"{outcome.metric('throughput'):.0f}"} < set(chart(tab, "apparent"))


def test_every_chart_is_drawn_without_being_scrolled_to(visit, site):
    tab = visit(site, on(site, "a", "torch"))
    tab.wait_for_selector("#chart-history .point", state="attached")
    assert tab.locator(".chart:has(svg)").count() == 5


def test_a_trace_shows_the_short_copy_and_its_launch(visit, site):
    tab = visit(site, on(site, "a", "trt"))
    tab.select_option("[name=trace]", SHORT)
    assert {"1 MiB of 2 MiB, short", "2 MiB of 2 MiB, verified"} < set(chart(tab, "bytes"))
    assert {"memcpy 1 KiB", "memset 40 B", "memcpy 1 MiB"} < set(chart(tab, "timeline"))
    assert "where 'hidden_out' needs 2 MiB" in tab.inner_text("#trace-notes")
    for launch in ("cold", "graph"):
        tab.select_option("[name=launch]", launch)
        assert sum(text.endswith("needs 2 MiB") for text in chart(tab, "timeline")) == 1


def test_a_slower_card_is_flagged_and_its_regression_marked(visit, site):
    tab = visit(site, on(site, "b"))
    assert "1 slower" in tab.inner_text("#machines-table tr:has(b:text-is('b'))")
    tab.click("#regressions button")
    ratio = 50e-6 / real("tuned").outcome.seconds("cold")
    assert {"regression", f"{ratio:.2f}× cold", "0ld"} < set(chart(tab, "history"))
    for part in ("#detail", "#machines-table details"):
        stack = store.stack_name(real("tuned").environment)
        assert f"with {stack}, b is slower than a" in tab.text_content(part)


def luminance(colour):
    channels = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c < 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return sum(map(float.__mul__, linear, (0.2126, 0.7152, 0.0722)))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_fits_a_phone_and_can_be_read_in_light_and_dark(visit, site, scheme):
    tab = visit(site, on(site, "a", "torch"), color_scheme=scheme, **PHONE)
    assert chart(tab, "cold")
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    tab.locator("#grid button").last.tap()
    assert 0 <= tab.locator("#detail h3").bounding_box()["y"] < 740
    colours = "all => all.map(e => getComputedStyle(e)).map(s => [s.color, s.backgroundColor])"
    pairs = tab.eval_on_selector_all("body, select, #grid button", colours)
    assert (luminance(pairs[0][1]) < 0.1) == (scheme == "dark")
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5


def test_a_new_family_appears_and_its_text_stays_text(visit, tmp_path):
    def renamed(result):
        names = dict.fromkeys(("family", "host", "dtype", "shape"), HOSTILE)
        findings = tuple(replace(f, kind=HOSTILE, symptom=HOSTILE) for f in result.outcome.findings)
        return replace(
            result,
            case=replace(result.case, variant=f"<i>{result.case.variant}", **names),
            outcome=replace(result.outcome, findings=findings),
            environment=replace(result.environment, device=HOSTILE, commit=HOSTILE),
        )

    put(tmp_path, "__proto__", "a", map(renamed, store.read(VERSION_1)))
    traced = [replace(one, result=renamed(one.result)) for one in store.read_traces(WITH_TRACES)]
    store.add_traces(tmp_path / "results" / "__proto__" / f"a{store.TRACE_SUFFIX}", traced)
    assert publish(tmp_path).returncode == 0
    assert "<i>as_reported" in "".join(chart(visit(tmp_path), "bytes"))

    tab = visit(tmp_path, on(tmp_path, "__proto__", "torch"))
    assert tab.input_value("[name=family]") == HOSTILE
    assert HOSTILE in tab.text_content("#detail .finding")
    assert "<i>tuned" in chart(tab, "cold")
    tab.locator("#chart-cold .point").last.hover(force=True)
    assert f"{HOSTILE} {HOSTILE}<i>memcpy: " in tab.text_content("#chart-cold .hovertext")
    assert tab.locator("img, main script").count() == 0
    rows = downloaded(tab, "#csv-shown")
    assert [(row["device"], row["shape"]) for row in rows] == [(f"'{HOSTILE}",) * 2] * 10


def test_every_view_of_the_committed_results_opens(visit, tmp_path):
    done = publish(tmp_path, "--results", ROOT / "results")
    assert (done.returncode, done.stderr) == (0, "")
    tab = visit(tmp_path)
    for source in page_data(tmp_path)["sources"]:
        tab.select_option("[name=source]", f"{source['machine']}/{source['stack']}")
        views = [(case["family"], case["host"]) for case in source["cases"]]
        for family, host in dict.fromkeys(views):
            tab.select_option("[name=family]", family)
            tab.select_option("[name=host]", host)
            shown, counted = views.count((family, host)), sum(f == family for f, _ in views)
            assert tab.locator("#grid button").count() == shown
            scope = f"cover all hosts .* The grid shows {shown} of those {counted:,} cases"
            assert bool(re.search(scope, tab.text_content("#headline"))) == (shown < counted)
        chart(tab, "cold")
        assert not re.search(NO_VALUE, tab.text_content("main"))


def test_memory_is_shown_for_a_family_that_allocates_and_for_no_other(visit, tmp_path):
    pattern = "(corrected|max_profile)/direct/fp16/prompts-37|tuned/direct/fp16/1x1x4096"
    ran = plugbench("run", pattern, "--quick", "--json", "--device", "cpu")
    put(tmp_path, "cpu", "new", map(Result.from_json, json.loads(ran.stdout)))
    assert publish(tmp_path).returncode == 0
    tab = visit(tmp_path)
    assert not tab.locator("#memory").is_visible()
    tab.select_option("select[name=family]", "context_memory")
    assert tab.locator(".card.memory .figure").text_content() == "93.9%"  # 500 of 8192 tokens
    assert {"512 MiB", "31.2 MiB", "max_profile"} <= set(chart(tab, "memory"))
    rows = tab.locator("#memory-table tbody tr").all_inner_texts()
    assert [row.split()[:3] for row in rows] == [["max_profile", "1", "0"], ["corrected", "3", "0"]]
