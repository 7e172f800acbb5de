"""The dashboard says only what its results bear out, and says where it shows something else."""

import re
import shutil
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

import pytest

from commands import plugbench
from pages import PHONE, chart, downloaded, is_in_sight, rows_of
from plugbench.core.result import Metric
from plugbench.storage import store
from stored import VERSION_1, WITH_TRACES, at, named, page_data, publish, put, real, timed

MIB = 1 << 20
STACK = store.stack_name(real("tuned").environment)
TUNED = real("tuned").case.id


def holding(variant, shape, mib, role, **changes):
    """A case of a family that allocates, from an allocator that reserves twice as much."""
    amounts = {"peak": mib, "mean": mib, "reserved": 2 * mib, "nvml": 2 * mib + 2}
    metrics = {f"memory_{key}": Metric(int(n * MIB), "bytes") for key, n in amounts.items()}
    metrics |= {f"allocations_{key}": Metric(1, "allocations") for key in ("first", "warm")}
    result = timed(real("tuned"), 64e-6, metrics=real("tuned").outcome.metrics | metrics, **changes)
    return named(result, family="context_memory", variant=variant, shape=shape, role=role)


def history_of(shape, *micros, **how):
    times = (timed(named(real("tuned"), shape=shape), one * 1e-6, **how) for one in micros)
    return [at(result, f"c{n}", f"200{n}") for n, result in enumerate(times, 5 - len(micros))]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """`ahead` has run up to c4. `behind` is faster, and stopped at c1. `apart` shares no commit."""
    folder = tmp_path_factory.mktemp("site")
    suite = [at(result, "c4", "2004") for result in store.read(VERSION_1)]
    wrong = {"verdict": "faulty", "findings": real("any_format").outcome.findings}
    memory = [
        holding("max_profile", "short", 512, "baseline"),
        holding("corrected", "short", 31.25, "corrected"),
        holding("corrected", "long", 400, "corrected"),
        holding("sized_once", "long", 8, "faulty", **wrong),
        named(real("corrected"), family="context_memory", shape="unmetered"),
    ]
    half = replace(real("memcpy").outcome, bytes_expected=MIB, bytes_correct=MIB)
    strided = [replace(real("memcpy"), outcome=half), real("tuned")]
    histories = [
        *history_of("ungated", 9137, 9738, gated=False, steady=False),
        *history_of("one-before", 1000, 1070),
        *history_of("just-now", 100, 100, 130),
        *history_of("for-good", 100, 100, 130, 130),
    ]
    others = [*memory, *(named(one, family="strided_qkv") for one in strided)]
    put(folder, "ahead", "c4", [*suite, *(at(one, "c4", "2004") for one in others)])
    put(folder, "ahead", "past", [named(one, family="paged_state") for one in histories])
    put(folder, "ahead", "c1", [at(timed(real("tuned"), 100e-6), "c1", "2001")])
    put(folder, "behind", "c1", [at(timed(real("tuned"), 50e-6), "c1", "2001")])
    put(folder, "apart", "c0", [at(real("tuned"), "c0", "2000")])
    traces = [one for one in store.read_traces(WITH_TRACES) if one.result.case.host == "direct"]
    here = {"environment": suite[0].environment}
    moved = [replace(one, result=replace(one.result, **here)) for one in traces]
    store.add_traces(folder / "results" / "ahead" / f"c4{store.TRACE_SUFFIX}", moved)
    assert publish(folder).returncode == 0
    return folder


def in_url(tab):
    return dict(parse_qsl(urlsplit(tab.url).fragment))


def test_the_card_gives_what_is_saved_and_a_size_reads_alike_everywhere(visit, site):
    tab = visit(site, "family=context_memory")
    assert tab.inner_text(".card.memory .figure") == "93.9%"
    assert "31.2 MiB" in chart(tab, "memory")
    assert set(re.findall(r"31\.\d+ MiB", tab.text_content("main"))) == {"31.2 MiB"}


def test_machines_are_compared_at_their_newest_shared_commit_or_said_not_to_be(visit, site):
    tab = visit(site)
    rows = {row.split()[0]: row for row in rows_of(tab, "#machines-table > .scroll")}
    assert rows["ahead"].endswith("1 slower 1 case against behind, at c1")
    assert rows["behind"].endswith("0.50× at c1 not compared none 1 case against ahead, at c1")
    assert rows["apart"].endswith("1 not compared not compared not compared")


def test_report_compares_the_same_commit_and_names_the_machine_that_it_cannot(site):
    told = plugbench("report", TUNED, cwd=site).stdout
    assert re.search(r"At commit c1, .*\n.*\n.* 100 µs +50 µs +ahead SLOWER: 2.00x cold", told)
    assert f"Not compared: apart ({STACK})." in told


def test_history_marks_no_noise_and_calls_lasting_only_what_a_later_commit_shows(visit, site):
    tab = visit(site, "family=paged_state")
    assert rows_of(tab, "#regressions") == [
        "tuned, fp32 for-good c3 1.30× cold against 2 earlier runs lasts",
        "tuned, fp32 just-now c4 1.30× cold against 2 earlier runs unconfirmed",
    ]


def test_dearer_launches_are_no_regression_and_hide_none_of_a_large_copy(visit, tmp_path):
    def runs(variant, shape, traffic, *micros):
        for number, one in enumerate(micros):
            metrics = {"traffic": Metric(traffic, "bytes")}
            result = timed(named(real(variant), shape=shape), one * 1e-6, metrics=metrics)
            outcome = replace(result.outcome, timings={"graph": result.outcome.timings["cold"]})
            yield at(replace(result, outcome=outcome), f"c{number}", f"200{number}")

    results = [
        *runs("memcpy", "control", 16_000, 0.97, 0.97, 0.97, 1.15),
        *runs("tuned", "many-copies", MIB, 33, 33, 33, 44),
        *runs("tuned", "doubled", MIB, 33, 33, 33, 66),
        *runs("tuned", "earlier", MIB, 33, 33, 36.3, 36.3),
        *runs("tuned", "large", 1000 * MIB, 340, 340, 340, 374),
    ]
    put(tmp_path, "m", "all", results)
    publish(tmp_path)
    tab = visit(tmp_path)
    flagged = [row.split()[2:5] for row in rows_of(tab, "#regressions")]
    assert flagged == [
        ["earlier", "c2", "1.10×"],
        ["doubled", "c3", "2.00×"],
        ["large", "c3", "1.10×"],
    ]
    assert "At c3, memcpy itself took up to 1.19× as long" in tab.inner_text("#regressions")


def on_cards(shape, *runs, control=None):
    for number, (card, micros) in enumerate(runs):
        metrics = {"control_graph_time": Metric(control[number], "s")} if control else {}
        result = timed(named(real("tuned"), shape=shape), micros * 1e-6, metrics=metrics)
        outcome = replace(result.outcome, timings={"graph": result.outcome.timings["cold"]})
        result = replace(
            result, outcome=outcome, environment=replace(result.environment, card=card)
        )
        yield at(result, f"c{number}", f"200{number}")


def test_a_time_is_held_against_its_own_card_and_another_card_is_no_regression(visit, tmp_path):
    results = [
        *on_cards("moved", ("a", 100), ("a", 100), ("b", 120), ("b", 120)),
        *on_cards("back", ("b", 120), ("a", 100), ("a", 100), ("b", 120)),
        *on_cards("planted", ("a", 100), ("a", 100), ("b", 90), ("a", 110)),
        *on_cards("doubled", ("a", 100), ("a", 100), ("a", 100), ("b", 200)),
    ]
    put(tmp_path, "m", "all", results)
    publish(tmp_path)
    assert rows_of(visit(tmp_path), "#regressions") == [
        "tuned, fp32 doubled c3 2.00× graph against 3 earlier runs unconfirmed",
        "tuned, fp32 planted c3 1.10× graph against 2 earlier runs unconfirmed",
        "tuned, fp32 moved c2 1.20× graph against 2 earlier runs another card",
    ]


@pytest.mark.parametrize(("last_control", "count"), [(1.0e-6, 1), (1.2e-6, 0)])
def test_a_check_is_held_against_the_controls_beside_it(last_control, count, tmp_path):
    runs = ("a", 33), ("a", 33), ("a", 44)
    put(tmp_path, "m", "all", on_cards("copies", *runs, control=(1e-6, 1e-6, last_control)))
    publish(tmp_path)
    (case,) = page_data(tmp_path)["sources"][0]["cases"]
    assert len(case["history"].get("regressions", [])) == count


def test_a_tap_on_a_point_chooses_that_case_and_clicks_on_nothing_else(visit, site):
    tab = visit(site, "family=update_inputs", is_mobile=True, **PHONE)
    chart(tab, "cold")
    point = tab.locator("#chart-cold .point").last
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    tab.evaluate(
        """window.strays = []; addEventListener("click",
        e => e.target.closest(".chart") || strays.push(e.target.outerHTML), true)"""
    )
    tab.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    tab.wait_for_url(re.compile("case="))
    tab.wait_for_timeout(400)  # a browser may hold a tap's click back for 300 ms
    assert (tab.inner_text("#detail h3"), tab.evaluate("strays")) == (TUNED, [])
    assert is_in_sight(tab, "#detail h3")


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["desktop", "phone"])
def test_a_link_to_a_case_opens_at_that_case_and_names_its_machine(visit, site, screen):
    case = "context_memory/corrected/direct/fp32/long"
    tab = visit(site, f"case={case}", **screen)
    assert tab.inner_text("#detail h3") == case
    assert is_in_sight(tab, "#detail h3")
    assert tab.inner_text("#detail .place") == f"ahead · {STACK}"
    assert tab.locator(".card.memory").count() == 1

    tab.evaluate(f"scrollTo(0, 0); location.hash = 'case={TUNED}'")
    tab.wait_for_selector(f"#detail h3:text-is('{TUNED}')")
    assert is_in_sight(tab, "#detail h3")


def test_a_sections_link_opens_at_that_section_and_keeps_the_view(visit, site):
    tab = visit(site, "machines")
    chart(tab, "cold")
    assert is_in_sight(tab, "#machines-title")
    tab.select_option("[name=family]", "paged_state")
    assert "section" not in in_url(tab)
    link = tab.get_attribute("nav >> text=History", "href")
    tab.click("nav >> text=History")
    assert tab.url.endswith(link)

    tab = visit(site, f"{link[1:]}&case=paged_state/tuned/direct/fp32/for-good", **PHONE)
    chart(tab, "cold")
    assert is_in_sight(tab, "#history-title")
    assert tab.input_value("[name=family]") == "paged_state"


def test_the_link_that_a_click_makes_names_the_machine(visit, site):
    tab = visit(site)
    tab.locator("#grid button").first.click()
    assert in_url(tab)["source"] == f"ahead/{STACK}"


def test_memcpy_is_drawn_at_its_cases_size_and_can_be_read_beside_it(visit, site):
    tab = visit(site, "family=strided_qkv")
    chart(tab, "cold")
    tab.locator("#chart-cold").scroll_into_view_if_needed()
    memcpy, tuned = (one.bounding_box() for one in tab.locator("#chart-cold .point").all())
    middle = tuned["x"] + tuned["width"] / 2
    assert memcpy["x"] + memcpy["width"] / 2 == pytest.approx(middle, abs=1)

    speeds = {n: f"{real(n).outcome.metric('throughput'):.0f}" for n in ("memcpy", "tuned")}
    tab.mouse.move(middle, tuned["y"] + tuned["height"] / 2)
    tooltip = tab.text_content("#chart-cold .hovertext")
    assert all(f"{name}: {speed} GB/s" in tooltip for name, speed in speeds.items())
    (row,) = rows_of(tab, "#speeds")
    assert row.startswith(f"fp32 1x128x4096 2 MiB {speeds['memcpy']} {speeds['tuned']} ")


def test_the_csv_has_the_graphs_speed_and_the_peak(visit, site):
    (row,) = downloaded(visit(site, "variant=tuned"), "#csv-shown")
    outcome = real("tuned").outcome
    in_graph = outcome.metric("traffic") / outcome.seconds("graph") / 1e9
    assert float(row["graph_gb_per_s"]) == pytest.approx(in_graph, rel=1e-4)
    assert float(row["peak_gb_per_s"]) == real("tuned").environment.peak_gb_per_s


def test_traces_follow_the_chosen_case_and_say_when_they_show_anothers(visit, site):
    tab = visit(site)
    tab.get_by_label("memcpy, fp32 1x128x4096").click()
    assert re.fullmatch(
        "This is the trace of .*, not of the chosen case, memcpy, .*, which has none.",
        tab.inner_text("#trace-whose"),
    )
    tab.select_option("[name=trace]", real("any_format").case.id)
    tab.get_by_label("tuned, fp32 1x128x4096: correct").click()
    assert tab.input_value("[name=trace]") == TUNED
    assert not tab.is_visible("#trace-whose")


def test_memory_is_of_the_grids_choice_from_the_first_and_shows_what_nvml_agrees_with(visit, site):
    tab = visit(site, "family=context_memory&variant=sized_once")
    assert "fp32 long" in tab.inner_text("#memory-caption")
    assert rows_of(tab, "#memory-table")[0].endswith("800 MiB 802 MiB, agrees")
    tab.select_option("[name=variant]", "")
    shape = tab.inner_text("#detail h3").rpartition("/")[2]
    assert f"fp32 {shape}" in tab.inner_text("#memory-caption")
    tab.get_by_label("corrected, fp32 unmetered").click()
    assert tab.inner_text("#chart-memory").startswith("No memory was measured")


def test_a_machine_that_lacks_the_family_says_so_and_the_url_follows(visit, site):
    tab = visit(site, "family=context_memory")
    assert not tab.is_visible("#notice")
    tab.select_option("[name=source]", f"behind/{STACK}")
    assert "has no results of family context_memory" in tab.inner_text("#notice")
    assert is_in_sight(tab, "#notice")
    assert in_url(tab)["family"] == tab.input_value("[name=family]") == "update_inputs"
    tab.go_back()
    tab.wait_for_selector(".card.memory")


def test_asvs_pages_are_linked_only_once_they_are_built(visit, site, tmp_path):
    assert visit(site).locator("#history a").count() == 0
    shutil.copytree(site / "results" / "apart", tmp_path / "results" / "apart")
    (tmp_path / "site" / "asv").mkdir(parents=True)
    (tmp_path / "site" / "asv" / "index.html").touch()
    publish(tmp_path)
    assert visit(tmp_path).get_attribute("#history a", "href") == "asv/index.html"
