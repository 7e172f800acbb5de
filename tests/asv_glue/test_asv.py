"""asv's commands, in a scratch clone, on cpu."""

import json
import math
import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest
from asv.results import Results

from commands import (
    ROOT,
    asv,
    by_variant,
    finish,
    git,
    hung_worker,
    make_checkout,
    plugbench,
    start,
    wait_for,
)
from plugbench.storage import store
from stored import named

PREFIX = "bench_update_inputs.UpdateInputs.track_"
SMALL = "fp32/1x1x4096"
ONE = f"tuned/direct/{SMALL}"


def stored(clone):
    files = (path for path in (clone / "results").rglob("*") if path.is_file())
    return {path.relative_to(clone): path.read_bytes() for path in files}


def asv_file(clone):
    (path,) = (clone / "results").glob(f"*/{git(clone, 'rev-parse', 'HEAD')[:8]}-*.json")
    return path


def figures(clone, name):
    """By the case's label, those that asv holds; None is `failed`."""
    results = Results.load(str(asv_file(clone)))
    params = results.get_result_params(PREFIX + name)
    pairs = zip(params[0], results.get_result_value(PREFIX + name, params), strict=True)
    return {k.strip("'"): v for k, v in pairs if v is None or not math.isnan(v)}


def label(variant, faulty=False):
    return f"update_inputs/{variant}/direct/{SMALL}" + " [FAULTY variant]" * faulty


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = make_checkout(tmp_path_factory.mktemp("asv") / "a clone")
    done = asv("run", "-b", SMALL, cwd=folder, env={"HOME": str(folder.parent)})
    assert done.returncode == 0
    assert "Saved in" in done.stdout, done.stdout
    assert "Running on cpu" in done.stdout
    return folder


@pytest.fixture
def clone(measured, tmp_path):
    """A checkout with one commit, and results for it."""
    return shutil.copytree(measured, tmp_path / "clone")


def test_a_run_saves_four_figures_and_marks_faulty_cases(measured):
    cold, right = figures(measured, "cold_time"), figures(measured, "bytes_right")
    assert len(cold) == len(right) == len(figures(measured, "gb_per_s")) == 9
    assert figures(measured, "graph_time") == {}
    assert right[label("tuned")] == 16384 + 48
    assert right[label("any_format", faulty=True)] == 8192 + 48
    results = by_variant(plugbench("report", "--json", cwd=measured / "harness"))
    assert cold[label("tuned")] == pytest.approx(results["tuned"]["cold_seconds"], rel=1e-4)
    assert results["tuned"]["environment"]["commit"] == git(measured, "rev-parse", "HEAD")
    faulty = [result["id"] for result in results.values() if result["verdict"] == "faulty"]
    assert len(faulty) == 3
    assert all(f"{name} [FAULTY variant]" in cold for name in faulty)


def test_results_hold_no_path_and_cpu_results_are_ignored_by_git(measured):
    assert git(measured, "status", "--porcelain", "-uall") == "?? results/benchmarks.json"
    assert not any(b"/tmp" in text or b"/bin" in text for text in stored(measured).values())
    assert not (measured.parent / ".asv-machine.json").exists()


def test_a_partial_run_keeps_the_other_results(clone):
    before = figures(clone, "cold_time")
    assert asv("run", "-b", "tuned/direct/half/1x1x4096$", cwd=clone).returncode == 0
    after = figures(clone, "cold_time")
    assert after.pop("update_inputs/tuned/direct/fp16/1x1x4096") > 0
    assert after == before
    assert len(json.loads(plugbench("report", "--json", cwd=clone).stdout)) == 11


def test_a_skip_does_not_erase_a_measurement(clone):
    before = figures(clone, "cold_time")
    done = asv(
        "run", "-b", f"{ONE}|corrected/direct/{SMALL}", cwd=clone, sabotage="tuned:no-memory"
    )
    assert "1 KiB is free" in done.stdout
    assert "Saved in" in done.stdout
    assert figures(clone, "cold_time")[label("tuned")] == before[label("tuned")]
    assert by_variant(plugbench("report", "--json", cwd=clone))["tuned"]["verdict"] == "correct"


@pytest.mark.parametrize(
    ("variant", "action", "faulty"), [("corrected", "flip", False), ("any_format", "heal", True)]
)
def test_a_surprise_gets_no_time_and_fails_the_run(clone, variant, action, faulty):
    done = asv(
        "run", "-b", f"{ONE}|{variant}/direct/{SMALL}", cwd=clone, sabotage=f"{variant}:{action}"
    )
    assert done.returncode == 1
    assert "NOT AS PREDICTED" in done.stdout
    for name in ("cold_time", "gb_per_s"):
        failed = [case for case, value in figures(clone, name).items() if value is None]
        assert failed == [label(variant, faulty)]
    assert plugbench("report", cwd=clone).returncode == 1


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--quick", "-b", ONE], 0, "Not saved"),
        (["--dry-run", "-b", ONE], 0, "Not saved"),
        (["-b", "just-discover"], 0, "Discovering"),
        (["-b", f"wrong_stream.*{SMALL}"], 1, "every case was skipped"),
        (["-b", "tunned"], 2, "Did you mean 'tuned'?"),
        (["-b", "("], 2, "not a regular expression"),
        (["--machine", "../up"], 2, "cannot be part of a folder's name"),
        (["HEAD~3..HEAD"], 2, "no commit but HEAD"),
        (["--set-commit-hash", "abcdef12"], 2, "no commit but HEAD"),
        (["-E", "virtualenv"], 2, "PYTHON="),
    ],
)
def test_runs_that_must_leave_the_results_alone(clone, arguments, status, words):
    before = stored(clone)
    done = asv("run", *arguments, cwd=clone)
    assert done.returncode == status
    assert words in done.stdout
    assert stored(clone) == before


@pytest.mark.parametrize(
    ("path", "commit", "words"),
    [
        ("README.md", False, "uncommitted changes (README.md)"),
        ("plugin_src/new.h", False, "uncommitted changes (plugin_src/new.h)"),
        ("plugin_src/update_inputs/tuned.cu", True, "does not match this checkout (the native cpu"),
        ("harness/plugbench/core/units.py", True, "does not match this checkout (core/units.py)"),
    ],
)
def test_code_that_is_not_the_commits_is_not_saved(clone, path, commit, words):
    with (clone / path).open("a") as file:
        file.write("\n")
    if commit:
        git(clone, "commit", "-qam", "Change")
    before = stored(clone)
    assert words in asv("run", "-b", ONE, cwd=clone).stdout
    assert stored(clone) == before


def test_changes_in_results_do_not_count_and_machine_is_a_prefix(clone):
    git(clone, "add", "results")
    git(clone, "commit", "-qm", "Results")
    (clone / "results" / "benchmarks.json").write_text("{}")
    (clone / "notes.txt").write_text("not code")
    asv("run", "-b", ONE, "--machine", "node7", cwd=clone)
    assert asv_file(clone).parent.name == "node7-cpu"
    assert git(clone, "status", "--porcelain") == "?? notes.txt"


def test_each_card_is_its_own_machine(clone):
    """Host memory poses as both."""
    done = asv("run", "-b", f"{ONE}|at_once.*-1x", cwd=clone, sabotage="two-cards")
    assert done.returncode == 0
    assert "Side by side, cold / in a graph: GPU 2, GPU 5" in done.stdout
    shown = json.loads(plugbench("report", "--machine", "card", "--json", cwd=clone).stdout)
    assert [(result["machine"], result["environment"].get("peer")) for result in shown] == [
        ("Card-gpu2", None),
        ("Card-gpu2", "GPU 5"),
        ("Card-gpu5", None),
        ("Card-gpu5", "GPU 2"),
    ]
    assert asv("show", "HEAD", cwd=clone).stdout.count("Inputs.track_cold_time [Card-gpu") == 2


def test_the_slurm_script_merges_each_nodes_folder(clone):
    """Without Slurm: its variables are set here, and the tasks run at once."""
    command = [ROOT / "scripts" / "slurm-array.sh", "-b", ONE]
    shared = {"SLURM_SUBMIT_DIR": clone, "PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    tasks = [
        subprocess.Popen(command, env={**os.environ, **shared, "SLURMD_NODENAME": node})
        for node in ("n1", "n2")
    ]
    assert [task.wait() for task in tasks] == [0, 0]
    shown = plugbench("report", "tuned/direct", cwd=clone).stdout
    assert "Side by side, cold / in a graph: cpu, n1-cpu, n2-cpu" in shown


def test_outside_a_checkout_there_is_one_clear_message(clone):
    shutil.rmtree(clone / ".git")
    done = asv("run", cwd=clone)
    assert done.returncode == 2
    assert "not in a git checkout" in done.stdout
    assert len(done.stdout.strip().splitlines()) == 1


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_and_a_second_run_lose_nothing(clone, tmp_path, how):
    before, pid_file = stored(clone), tmp_path / "pid"
    (scratch := tmp_path / "scratch").mkdir()
    env = {"SABOTAGE_PID_FILE": str(pid_file), "TMPDIR": str(scratch)}
    process = start("asv", "run", "-b", ONE, cwd=clone, sabotage="tuned:hang", env=env)
    is_gone = hung_worker(pid_file)
    second = asv("run", "-b", SMALL, cwd=clone)
    process.send_signal(how)
    assert (finish(process).returncode, list(scratch.iterdir())) == (128 + how, [])
    assert second.returncode == 2
    assert "Another `asv run`" in second.stdout
    wait_for(is_gone)
    assert stored(clone) == before


def test_output_that_cannot_be_written_ends_with_status_2(clone):
    def fill_output():
        os.dup2(os.open("/dev/full", os.O_WRONLY), 1)

    assert asv("run", "-b", SMALL, cwd=clone, preexec_fn=fill_output).returncode == 2


def test_a_full_disk_loses_nothing(clone):
    """The limit lets asv list the benchmarks, and stops it as it saves the results."""
    path = asv_file(clone).with_suffix(store.SUFFIX)
    results, listed = store.read(path), (clone / "results/benchmarks.json").stat().st_size
    copies = range(2 * listed // path.stat().st_size)
    more = [named(one, shape=f"{n}x2") for n in copies for one in results]
    store.write(path, [*results, *more])
    before = stored(clone)
    limit = max(map(len, before.values())) + 100

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    done = asv("run", "-b", "tuned/direct/fp16/1x1x4096", cwd=clone, preexec_fn=fill_disk)
    assert "Benchmarking" in done.stdout
    assert "Cannot write the results" in done.stdout
    assert done.returncode == 2
    assert stored(clone) == before


@pytest.mark.parametrize("suffix", [".json", store.SUFFIX])
def test_a_damaged_file_stops_the_run_and_is_left_as_it_is(clone, suffix):
    path = asv_file(clone).with_suffix(suffix)
    path.write_bytes(path.read_bytes()[:300])
    before = stored(clone)
    done = asv("run", "-b", SMALL, cwd=clone)
    assert done.returncode == 2
    assert path.name in done.stdout
    assert stored(clone) == before


def test_check_and_show(measured):
    assert "No problems found" in asv("check", cwd=measured).stdout
    assert label("as_reported", faulty=True) in asv("show", "HEAD", cwd=measured).stdout


def add_commits(clone, speed_up, count):
    """Each has the first commit's results, with every case `speed_up` times as fast."""
    (first,) = sorted((clone / "results/cpu").glob("*-*.json"), key=lambda p: p.stat().st_mtime)[:1]
    for _ in range(count):
        git(clone, "commit", "-qm", "Next", "--allow-empty")
        data, head = json.loads(first.read_text()), git(clone, "rev-parse", "HEAD")
        for name, factor in (("cold_time", 1 / speed_up), ("gb_per_s", speed_up)):
            row = data["results"][PREFIX + name]
            data["results"][PREFIX + name] = [[value * factor for value in row[0]], *row[1:3]]
        path = first.with_name(head[:8] + first.name[8:])
        path.write_text(json.dumps({**data, "commit_hash": head}))


@pytest.mark.parametrize(("speed_up", "mark"), [(10, "-"), (0.1, "+")])
def test_a_speed_up_is_never_a_regression_and_a_slow_down_is(clone, speed_up, mark):
    add_commits(clone, 1, 4)
    add_commits(clone, speed_up, 5)
    (clone / "results/other").mkdir()
    (clone / "results/other/machine.json").write_text('{"machine": "other", "version": 1}')

    done = asv("compare", "HEAD~5", "HEAD", "--only-changed", cwd=clone)
    rows = [line.split("|") for line in done.stdout.splitlines() if PREFIX in line]
    assert [row[1].strip() for row in rows] == [mark] * 18

    assert asv("publish", cwd=clone).returncode == 0
    regressions = json.loads((clone / ".asv/html/regressions.json").read_text())["regressions"]
    names = {regression[0].partition("(")[0] for regression in regressions}
    assert names == (set() if speed_up > 1 else {PREFIX + "cold_time"})


def test_memory_figures_are_benchmarks_of_their_own(checkout):
    done = asv("run", "-b", "max_profile/direct/fp16/prompts-37", cwd=checkout)
    assert done.returncode == 0
    results, found = Results.load(str(asv_file(checkout))), {}
    for figure in ("peak_bytes", "mean_bytes", "allocations"):
        name = f"bench_context_memory.ContextMemory.track_{figure}"
        values = results.get_result_value(name, results.get_result_params(name))
        (found[figure],) = (value for value in values if not math.isnan(value))
    assert found == {"peak_bytes": 512 << 20, "mean_bytes": 512 << 20, "allocations": 0}


def test_many_cases_get_tables_only_if_asked(checkout):
    quiet, verbose = (
        asv("run", "--quick", "-b", "update_inputs/.*/engine", *more, cwd=checkout).stdout
        for more in ((), ("-v",))
    )
    assert len(quiet.splitlines()) < 100 < len(verbose.splitlines())
    assert "give -v" in quiet
