"""What `plugbench publish` reads, computes and writes. test_dashboard.py opens the page."""

import shutil
from dataclasses import replace
from unittest import mock

import pytest

from commands import git
from plugbench.core.result import Result
from plugbench.report.dashboard import history
from plugbench.report.dashboard.collect import collect
from plugbench.report.dashboard.headline import headline
from plugbench.report.dashboard.history import HistoryPoint
from plugbench.storage import store
from plugbench.storage.differences import Spread
from stored import VERSION_1, WITH_TRACES, at, page_data, publish, put, real, timed


@pytest.fixture
def folder(tmp_path):
    put(tmp_path, "card", "good", store.read(VERSION_1))
    return tmp_path


@pytest.mark.parametrize("made", ["nothing", "results", "results/card"])
def test_no_results_is_an_error_with_the_fix(tmp_path, made):
    (tmp_path / made).mkdir(parents=True)
    done = publish(tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "`asv run` in a checkout stores some" in done.stderr
    assert not (tmp_path / "site").exists()


@pytest.mark.parametrize(
    ("name", "edit", "words", "status"),
    [
        (f"a{store.SUFFIX}", lambda text: text[:-40], "is damaged at line 11", 0),
        (f"z{store.SUFFIX}", lambda t: t.replace('"q25":', '"q25":NaN,"":'), "is damaged", 0),
        (f"z{store.SUFFIX}", lambda t: t.replace('"device":', '"device":[],"":'), "is damaged", 0),
        (f"z{store.SUFFIX}", lambda t: t.replace('"version":1', '"version":2'), "has format", 2),
        (f"z{store.TRACE_SUFFIX}", lambda text: text, "is damaged at line 1", 0),
        ("machine.json", lambda text: text[:20], "is damaged", 0),
    ],
)
def test_an_unreadable_file_is_named_and_the_rest_published(folder, name, edit, words, status):
    other = VERSION_1.read_text().replace('"update_inputs"', '"other"')
    (folder / "results" / "card" / name).write_text(edit(other))
    done = publish(folder, "--results", folder / "results")
    data = page_data(folder)
    assert done.returncode == status
    assert f"{folder}/results/card/{name} {words}" in done.stderr
    assert [problem.partition(words)[0] for problem in data["problems"]] == [f"card/{name} "]
    assert [case["family"] for case in data["sources"][0]["cases"]] == ["update_inputs"] * 10


def test_superseded_results_are_not_made_into_records_whatever_their_names(tmp_path):
    for year in "2001", "2002", "2003":
        put(tmp_path, "card", year, [at(real("tuned"), year, year)])
    with mock.patch.object(Result, "from_json", wraps=Result.from_json) as made:
        (source,), _ = collect(tmp_path / "results")
    assert made.call_count == 1
    assert sorted(source.first_measured) == ["2001", "2002", "2003"]


def test_only_its_own_page_is_ever_replaced(folder):
    (folder / "site" / "asv").mkdir(parents=True)
    theirs = [folder / "site" / name for name in ("notes.txt", "asv/index.html", "index.html")]
    for path in theirs:
        path.write_text("mine")
    done = publish(folder)
    assert done.returncode == 2
    assert "was not written by plugbench" in done.stderr
    assert theirs.pop().read_text() == "mine"

    (folder / "site" / "index.html").unlink()
    assert [publish(folder).returncode for _ in range(2)] == [0, 0]
    assert [path.read_text() for path in theirs] == ["mine", "mine"]
    assert len(list((folder / "site").iterdir())) == 3
    assert page_data(folder)["asv"] == "asv/index.html"


def test_a_folder_that_cannot_be_made_is_an_error_with_the_fix(folder):
    (folder / "file").write_text("")
    done = publish(folder, "--out", "file/site")
    assert done.returncode == 2
    assert "give another --out" in done.stderr


def test_a_traced_case_alone_is_shown_without_the_profilers_times(tmp_path):
    (tmp_path / "results" / "card").mkdir(parents=True)
    shutil.copy(WITH_TRACES, tmp_path / "results" / "card")
    assert publish(tmp_path).returncode == 0
    (source,) = page_data(tmp_path)["sources"]
    assert len(source["cases"]) == len(source["traces"]) == 8
    assert not any("cold" in case for case in source["cases"])


def test_the_headline_follows_the_data():
    results = [timed(real("any_format"), 4e-6), timed(real("tuned"), 10e-6)]
    found = headline(results)
    assert found.title == "A plugin with 50% of its output right looks 2.5× as fast as its fix."
    assert (found.wrong.figure, found.fix.figure) == ("50%", "1 of 1")
    assert found.speed.lines[0].startswith("2 MiB in 10 µs")

    assert headline([results[0], timed(results[1], 4e-6)]).title == "A fault shows in 1 of 2 cases."
    assert headline(results[1:]).title == "Every byte was right in 1 of 1 case."
    broken = headline([results[0], timed(results[1], 1, verdict="faulty", as_predicted=False)])
    assert broken.title == "Not as predicted: 1 of the 2 cases that ran."
    assert (broken.fix.figure, broken.speed) == ("0 of 1", None)
    assert headline([timed(results[1], 1, verdict="skipped")]).title.startswith("Every case was sk")


def test_a_cpu_figure_is_never_shown_as_a_gpus(folder):
    on_cpu = replace(real("tuned").environment, device="cpu", gpu_index=None, peak_gb_per_s=None)
    put(folder, "a-cpu", "a", [replace(r, environment=on_cpu) for r in store.read(VERSION_1)])
    publish(folder)
    first, second = page_data(folder)["sources"]
    assert (first["machine"], second["machine"]) == ("card", "a-cpu")
    assert "not on a GPU" in second["families"][0]["speed"]["label"]


def point(micros, figure="cold", gated=True, steady=True, **changes):
    times = {figure: Spread(*[micros * 1e-6] * 3, gated, steady)}
    usual = HistoryPoint("", is_news=True, times=times, work="", busy=False, as_predicted=True)
    return usual._replace(**changes)


def each(*micros, **alike):
    return [point(one, **alike) for one in micros]


@pytest.mark.parametrize(
    ("points", "found"),
    [
        ([100, 101, 130, 131, 129], [(2, "cold", 1.287, "lasts", 2)]),
        ([100, None, 130, 100], [(2, "cold", 1.3, "recovered", 1)]),
        ([100, 104, 100, 105], []),
        ([100, 108], []),
        ([100, 100, 108], [(2, "cold", 1.08, "unconfirmed", 2)]),
        (each(100, 100, 108, steady=False), []),
        (each(100, 100, 120, steady=False), [(2, "cold", 1.2, "unconfirmed", 2)]),
        (each(600, 600, 750, gated=False), []),
        (each(600, 1200, gated=False), [(1, "cold", 2, "unconfirmed", 1)]),
        (
            [point(600, gated=False, card="a"), point(1200, gated=False, card="b")],
            [(1, "cold", 2, "another card", 1)],
        ),
        (
            [point(600, gated=False, card="a"), point(1800, gated=False, card="b")],
            [(1, "cold", 3, "unconfirmed", 1)],
        ),
        ([8.1, 8.1, 10.3], [(2, "cold", 1.272, "unconfirmed", 2)]),
        (each(8.1, 8.1, 10.3, reformats=4), []),
        ([100, 100, 70, 100], []),
        ([100, point(200, busy=True), 100], []),
        ([100, point(200, throttled={"cold"}), 100], []),
        (each(2.3, 2.3, 2.5, figure="kernels"), []),
        (each(2.3, 2.3, 2.53, figure="kernels"), [(2, "kernels", 1.1, "unconfirmed", 2)]),
        ([100, point(200, work="twice the bytes")], []),
        ([100, point(0, times={}, as_predicted=False)], [(1, "verdict", None, "unconfirmed", 1)]),
    ],
)
def test_a_regression_is_a_step_beyond_the_noise_in_the_same_work(points, found):
    points = [point(p) if isinstance(p, (int, float)) else p for p in points]
    assert list(history.regressions(points, on_gpu=True)) == found


def test_commits_go_by_descent_even_if_measured_out_of_order(tmp_path):
    git(tmp_path, "init", "-q")
    for measured_at, seconds in (("2002", 1e-3), ("2001", 2e-3)):
        git(tmp_path, "commit", "--allow-empty", "-qm", "A commit")
        result = at(timed(real("tuned"), seconds), git(tmp_path, "rev-parse", "HEAD"), measured_at)
        put(tmp_path, "card", measured_at, [result])

    def cold_times():
        publish(tmp_path)
        (case,) = page_data(tmp_path)["sources"][0]["cases"]
        return case["history"]["cold"], case["cold"]

    assert cold_times() == ([1000, 2000], 1e-3)
    shutil.rmtree(tmp_path / ".git")
    assert cold_times() == ([2000, 1000], 1e-3)
