"""`plugbench profile` with the real nsys, and the search for one."""

import contextlib
import csv
import json
import re
import signal
import sqlite3
import subprocess
import sys

import pytest

from commands import by_variant, finish, hung_worker, plugbench, start, wait_for
from plugbench.core.errors import UsageError
from plugbench.device import ranges
from plugbench.profile import nsys
from plugbench.storage import store

MIB = 1 << 20
SHORT = "update_inputs/any_format/direct/fp32/1x128x4096"
SECRET = "a-token-that-no-file-may-hold"


@pytest.fixture(scope="module")
def default(real_nsys, tmp_path_factory):
    """What a bare `plugbench profile` prints on cpu, and its folder."""
    folder = tmp_path_factory.mktemp("a profile")
    done = plugbench("profile", cwd=folder, env={"SOME_TOKEN": SECRET})
    assert done.returncode == 0, done.stderr
    return done, folder / "profiles"


def test_the_default_is_the_reported_fault_beside_its_fixes(default):
    shown = default[0].stdout
    assert re.search(r"^any_format +fp32 +1x128x4096 +FAULTY +1 MiB +2 MiB +SHORT", shown, re.M)
    assert re.search(r"^corrected .* 2 MiB +2 MiB +exact", shown, re.M)
    assert re.search(r"^tuned .*\(verified\) 2 MiB +2 MiB +exact", shown, re.M)
    assert "SHORT: A 1 MiB memcpy where 'hidden_out' needs 2 MiB." in shown
    assert "not a GPU" in shown


def test_the_report_has_nested_ranges_with_bytes_and_colours(default, real_nsys, tmp_path):
    export = ("export", "--type=sqlite", f"--output={tmp_path}/db", "profile1.nsys-rep")
    subprocess.run([real_nsys.path, *export], cwd=default[1], check=True, capture_output=True)
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as database:
        rows = database.execute(
            "SELECT start, end, coalesce(text, value), int64Value, color FROM NVTX_EVENTS "
            "LEFT JOIN StringIds ON id = textId WHERE end AND domainId = "
            "(SELECT domainId FROM NVTX_EVENTS WHERE text = 'plugbench') ORDER BY start"
        ).fetchall()
    paths, stack = set(), []
    for begin, end, name, payload, _ in rows:
        stack = [*(outer for outer in stack if outer[0] > begin), (end, name, payload)]
        paths.add(tuple(entry[1:] for entry in stack))
    whole, traffic = 2 * MIB + 1064, 4_196_392
    inner = ("launch", whole), ("enqueue", whole), ("ask for memcpy", MIB)
    assert ((SHORT, whole), ("verify", whole), *inner) in paths
    assert ((SHORT, whole), ("time cold", traffic), *inner) in paths
    colours = {name.split("/")[1]: colour for _, _, name, _, colour in rows if "/" in name}
    assert colours["any_format"] == colours["as_reported"] == ranges.COLOURS["faulty"]
    assert len(set(colours.values())) == 4


def test_the_files_have_the_figures_and_nothing_of_the_environment(default):
    _, folder = default
    with (folder / "profile1.csv").open() as file:
        row = next(row for row in csv.DictReader(file) if row["id"] == SHORT)
    assert (row["bytes_traced"], row["copy"]) == (str(MIB + 1064), "short")
    timeline = json.loads((folder / "profile1.perfetto.json").read_text())
    assert f"FAULTY {SHORT}" in {event["name"] for event in timeline["traceEvents"]}
    assert [SECRET.encode() in path.read_bytes() for path in folder.glob("profile*")] == [False] * 4


def test_a_report_that_nsys_did_put_variables_in_is_not_kept(real_nsys, tmp_path):
    """As one would that the preloaded library does not reach."""
    wrapper = tmp_path / "nsys"
    wrapper.write_text(f'#!/bin/sh\nLD_PRELOAD= exec "{real_nsys.path}" "$@"\n')
    wrapper.chmod(0o755)
    done = plugbench("profile", SHORT, "--nsys", wrapper, cwd=tmp_path)
    assert (done.returncode, "the report was not kept" in done.stderr) == (0, True)
    assert [path.suffix for path in sorted(tmp_path.glob("profiles/p*"))] == [
        ".csv",
        ".csv",
        ".json",
    ]


def test_git_ignores_a_report_in_any_repository(default):
    folder = default[1].parent
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=folder)
    assert b"profile1.csv" in listed
    assert b"nsys-rep" not in listed


def test_no_file_in_the_folder_is_replaced(real_nsys, tmp_path):
    (tmp_path / "profile1.csv").write_text("mine")
    assert plugbench("profile", SHORT, "--out", tmp_path).returncode == 0
    assert (tmp_path / "profile1.csv").read_text() == "mine"
    assert (tmp_path / "profile2.nsys-rep").exists()


def test_every_device_is_traced_and_a_crash_costs_its_own_case(real_nsys, device_name, tmp_path):
    both = "cpu:2" if device_name == "cpu" else f"{device_name},{device_name}"
    pattern = "/(corrected|tuned|any_format)/direct/fp32/1x128x4096"
    options = {"cwd": tmp_path, "sabotage": "tuned:wild-write", "gpus": True}
    done = plugbench("profile", pattern, "--device", both, "--json", **options)
    traced = [(r["environment"]["slot"], r["bytes_traced"]) for r in json.loads(done.stdout)]
    assert done.returncode == 1
    assert traced == [(slot, n) for slot in (0, 1) for n in (2 * MIB + 1064, None, MIB + 1064)]


def test_a_case_that_is_not_as_predicted_is_traced_and_gets_no_time(
    real_nsys, device_name, tmp_path
):
    options = {"cwd": tmp_path, "sabotage": "any_format:heal", "gpus": True}
    done = plugbench("profile", SHORT, "--device", device_name, "--json", **options)
    trace = by_variant(done)["any_format"]["trace"]
    assert (done.returncode, trace["bytes_moved"]) == (1, 2 * MIB + 1064)
    assert (trace["cold"]["gpu_seconds"], trace["gb_per_s"]) == (None, None)


def test_ctrl_c_leaves_no_worker(real_nsys, tmp_path):
    pid_file = tmp_path / "pid"
    options = {"sabotage": "any_format:hang", "env": {"SABOTAGE_PID_FILE": str(pid_file)}}
    process = start("plugbench", "profile", SHORT, cwd=tmp_path, **options)
    is_gone = hung_worker(pid_file)
    process.send_signal(signal.SIGINT)
    assert finish(process).returncode == 130
    wait_for(is_gone)


def test_save_stores_the_summary_of_a_clean_checkout_only(real_nsys, checkout):
    assert plugbench("profile", SHORT, "--save", "--machine", "n7", cwd=checkout).returncode == 0
    (path,) = checkout.glob(f"results/n7-cpu/*{store.TRACE_SUFFIX}")
    assert [one.trace.copy for one in store.read_traces(path)] == ["short"]
    (checkout / "README.md").write_text("changed")
    done = plugbench("profile", SHORT, "--save", cwd=checkout)
    assert done.returncode == 2
    assert "uncommitted changes (README.md)" in done.stderr


def stand_in(path, script="echo NVIDIA Nsight Systems version 2025.1.1.2-3"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A folder that stands for a machine with no nsys."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(nsys, "SYSTEM_FOLDERS", (tmp_path / "cuda", tmp_path / "nvidia"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "python"))
    return tmp_path


def test_nsys_is_looked_for_in_order_and_one_that_does_not_work_is_passed_over(bare):
    with pytest.raises(UsageError, match=r"No nsys was found.*nsight-compute.*--nsys"):
        nsys.find()
    stand_in(bare / "cuda/bin/nsys", "echo Nsight Systems is not installed; exit 1")
    for place in (
        "nvidia/nsight-compute/2025.9/host/target-linux-x64/nsys",
        "nvidia/nsight-compute/2025.10/host/target-linux-x64/nsys",
        "cuda/nsight-systems-2024.6/bin/nsys",
        "bin/nsys",
    ):
        assert stand_in(bare / place) == nsys.find().path
    assert nsys.find(str(bare / "cuda")).path == bare / "cuda/nsight-systems-2024.6/bin/nsys"


def test_an_nsys_that_makes_no_report_is_quoted(tmp_path):
    script = 'echo Nsight Systems version 1.0; [ "$1" = --version ] || echo "bad flag"'
    done = plugbench("profile", "--nsys", stand_in(tmp_path / "nsys", script), cwd=tmp_path)
    assert done.returncode == 2
    assert re.search(r"made no report.*bad flag", done.stderr)


def test_the_other_families_are_traced_with_their_graphs_and_many_copies(
    real_nsys, device_name, tmp_path
):
    pattern = "state_in_model_dtype/direct/fp16/mamba-8x1|tuned/direct/fp16/graphs-256-37-1$"
    arguments, options = (
        ("profile", pattern, "--device", device_name),
        {"cwd": tmp_path, "gpus": True},
    )
    routed, paged = json.loads(plugbench(*arguments, "--json", **options).stdout)
    kernels = routed["trace"]["cold"]["operations"]
    assert [(one["kind"], one["own"]) for one in kernels] == [("kernel", True)] * 9
    assert (paged["trace"]["copy"], paged["bytes_traced"]) == ("short", paged["bytes_correct"])
    assert "And 16 more" in plugbench(*arguments, **options).stdout
