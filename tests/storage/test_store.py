"""The stored format, and `plugbench report` on it."""

import errno
import json
import os
import re
import shutil
from dataclasses import replace

import pytest

from commands import ROOT, plugbench
from plugbench.core.errors import UsageError
from plugbench.storage import new_files, store
from stored import VERSION_1, WITH_PLUGINS, WITH_TRACES


@pytest.fixture
def results():
    return store.read(VERSION_1)


@pytest.fixture
def machine(tmp_path):
    folder = tmp_path / "results" / "machine"
    folder.mkdir(parents=True)
    return folder


def report(machine, *arguments):
    return plugbench("report", "--results", machine.parent, *arguments)


def test_version_1_opens_whole(results):
    lines = [json.loads(line) for line in VERSION_1.read_text().splitlines()[1:]]
    assert len(lines) == 10
    assert [result.to_json() for result in results] == lines


def test_version_1_with_plugins_opens_whole_and_shows_what_they_were_given(machine):
    lines = [json.loads(line) for line in WITH_PLUGINS.read_text().splitlines()[1:]]
    assert len(lines) == 6
    assert json.loads(json.dumps([r.to_json() for r in store.read(WITH_PLUGINS)])) == lines
    shutil.copy(WITH_PLUGINS, machine)
    row = r"^tuned +fp16 +1x128x4096 +fp32 -> fp32 +correct .* 4 +\+10.41 µs +\+7.95 µs$"
    assert re.search(row, report(machine).stdout, re.M)


def test_version_1_of_a_trace_opens_whole_with_its_strips():
    lines = [json.loads(line) for line in WITH_TRACES.read_text().splitlines()[1:]]
    assert len(lines) == 8
    assert sum("strips" in line for line in lines) == 4
    assert json.loads(json.dumps([p.to_json() for p in store.read_traces(WITH_TRACES)])) == lines


def test_every_committed_results_file_opens():
    latest, problems = store.latest(ROOT / "results")
    assert problems == []
    assert any(r.environment.gpu_index is not None for r in latest)


def test_keys_added_by_a_later_release_are_passed_over(machine, results):
    path = machine / f"a{store.SUFFIX}"
    path.write_text(VERSION_1.read_text().replace('"python":', '"new":1,"python":'))
    assert store.read(path) == results


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text[:-40], "damaged at line 11"),
        (lambda text: "", "damaged at line 1"),
        (lambda text: "[]\n", "damaged at line 1"),
        (lambda text: text.replace('"verdict"', '"v"'), "damaged at line 2"),
        (lambda text: text.replace('"median":', '"median":"x","m":'), "damaged at line 2"),
        (lambda text: text.replace('"version":1', '"version":2'), "has format version 2"),
    ],
)
def test_an_unreadable_file_is_named_and_the_rest_still_shown(machine, edit, words):
    (machine / f"bad{store.SUFFIX}").write_text(edit(VERSION_1.read_text()))
    shutil.copy(VERSION_1, machine)
    done = report(machine, "--json")
    assert done.returncode == 2
    assert f"bad{store.SUFFIX} {'is ' * ('damaged' in words)}{words}" in done.stderr
    assert len(json.loads(done.stdout)) == 10


def test_report_takes_each_cases_latest_result_or_a_commits(machine, results):
    environment = replace(results[0].environment, commit="abc123")
    store.write(machine / f"b{store.SUFFIX}", results)
    store.write(
        machine / f"a{store.SUFFIX}",
        [replace(results[0], measured_at="3000", environment=environment)],
    )
    commits = [r["environment"]["commit"] for r in json.loads(report(machine, "--json").stdout)]
    assert commits == ["abc123", *[results[0].environment.commit] * 9]
    assert len(json.loads(report(machine, "--json", "--commit", "ABC1").stdout)) == 1
    assert "Use one of: machine" in report(machine, "--machine", "A100").stderr


def test_report_keeps_like_machines_apart(machine):
    shutil.copy(VERSION_1, machine)
    shutil.copytree(machine, machine.with_name("twin"))
    shown = json.loads(report(machine, "tuned", "--json").stdout)
    assert [result["machine"] for result in shown] == ["machine", "twin"]
    assert report(machine, "tuned").stdout.count("Stored for") == 2


def test_stored_text_stays_text(machine, results):
    name = "[bold]card[/red] :smile:"
    odd = replace(results[0], environment=replace(results[0].environment, device=name))
    store.write(machine / f"a{store.SUFFIX}", [replace(odd, case=replace(odd.case, shape=name))])
    assert report(machine).stdout.count(name) == 2


def test_machines_and_stacks_are_named_for_what_ran(results):
    gpu = replace(results[0].environment, device="NVIDIA H100 NVL", gpu_index=1)
    assert store.machine_name(gpu) == store.machine_name(gpu, "H100-NVL-gpu1") == "H100-NVL-gpu1"
    assert store.machine_name(gpu, "node7") == "node7-H100-NVL-gpu1"
    stack = replace(gpu, python="3.10.12", cuda="12.5", tensorrt="10.3.0", torch=None)
    assert store.stack_name(stack) == "py3.10-cuda12.5-trt10.3"
    with pytest.raises(UsageError, match="folder's name"):
        store.machine_name(gpu, "a/b")


def test_a_disk_that_fills_during_the_save_leaves_every_old_file(machine, monkeypatch):
    old = [machine / "first", machine / "second"]
    for path in old:
        path.write_text("old")
    calls = []

    def fsync(descriptor):
        calls.append(descriptor)
        if len(calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        new_files.add((path, b"new") for path in old)
    assert {path: path.read_text() for path in machine.iterdir()} == dict.fromkeys(old, "old")
