"""The line of progress, as a terminal receives it."""

import contextlib
import fcntl
import json
import os
import pty
import re
import subprocess
import sys
import termios
from types import SimpleNamespace

import pytest
from rich.cells import cell_len

from commands import SUPPORT, plugbench
from plugbench.core import progress
from plugbench.device import discovery
from plugbench.report import progress as shown_progress

CLEAR = "\r\x1b[K"
OPS = """
def copy(inputs, outputs, stream):
    outputs[0][...] = inputs[0]

def short_in_fp32(inputs, outputs, stream):
    count = 2 if inputs[0].itemsize == 4 else None
    outputs[0][:count] = inputs[0][:count]
"""
OPTIONS = ("--reference=identity", "--json", "--skip=leaks,repeats,other-values")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)
    return tmp_path


def on_terminal(*arguments, cwd, columns=100, term="xterm"):
    """What Python wrote to stdout, a file; and each line that it drew on stderr, a terminal."""
    ours, theirs = pty.openpty()
    size = (24).to_bytes(2, sys.byteorder) + columns.to_bytes(2, sys.byteorder) + bytes(4)
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, size)
    with (cwd / "stdout").open("w") as out:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=cwd,
            env={**os.environ, "TERM": term, "PYTHONIOENCODING": "utf-8"},
            stdout=out,
            stderr=theirs,
        )
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # that is how a terminal ends
        while more := os.read(ours, 1 << 16):
            shown += more
    os.close(ours)
    process.wait()
    return (cwd / "stdout").read_text(), [line.strip() for line in shown.decode().split(CLEAR)]


def test_check_shows_each_stage_and_leaves_nothing(folder):
    words = ("check", "ops.py:short_in_fp32", "--input=x:fp16,fp32:8/16", *OPTIONS)
    out, lines = on_terminal("-m", "plugbench", *words, cwd=folder)
    assert json.loads(out)["status"] == "faulty"
    expected = [
        "Checking > loading the op",
        "Checking > case 1 of 4: fp16 at 8",
        "Checking > FOUND unwritten > case 4 of 4: fp32 at 16",
        "Checking > FOUND unwritten > reshape 2 of 2: fp16 at 8 after 16",
        "Checking > FOUND unwritten > contexts 1 of 1: fp16 at 8",
        "Checking > shrinking 1 of 1: unwritten > trying 1",
    ]
    assert [line for line in dict.fromkeys(lines) if line in expected] == expected
    assert (lines[-1], "\n" in "".join(lines)) == ("", False)
    assert plugbench(*words, cwd=folder, env={"FORCE_COLOR": "1"}).stderr == ""


def test_compare_says_whose_case_it_is_at(folder):
    words = ("compare", "ops.py:copy", "ops.py:copy", "--input=x:fp32:8", *OPTIONS)
    out, lines = on_terminal("-m", "plugbench", *words, cwd=folder)
    assert len(json.loads(out)["cases"]) == 1
    stages = ("OLD > case", "NEW > case", "timing")
    assert {f"Comparing > {stage} 1 of 1: fp32 at 8" for stage in stages} <= set(lines)


IN_PROCESS = f"""
import sys, threading
sys.path.append({str(SUPPORT)!r})
import doubling
from plugbench.core import progress
from plugbench.device import discovery
from plugbench.report import progress as shown_progress
from plugbench.report.progress import busy

def op(inputs, outputs, stream):
    assert threading.active_count() == 1
    doubling.double(inputs, outputs, stream)

with busy("Checking"):
    for _ in progress.counted("node", ["[/bold]\\x1b[2J\\n" + "層" * 200]):
        print(doubling.check(op, skip=["contexts", "leaks"]).status)
"""


def test_names_stay_text_within_the_line_and_no_thread_runs_beside_the_op(folder):
    out, lines = on_terminal("-c", IN_PROCESS, cwd=folder, columns=80)
    assert out == "passed\n"
    pattern = r"Checking > node 1 of 1: \[/bold\]\?\[2J\?層+ ?\.\.\. > case 1 of 1: fp32 at 12x20"
    assert any(re.fullmatch(pattern, line) for line in lines)
    assert max(map(cell_len, lines)) < 79


def test_a_dumb_terminal_gets_nothing(folder):
    script = "from plugbench.report.progress import busy\nwith busy('Checking'): print('done')"
    assert on_terminal("-c", script, cwd=folder, term="dumb") == ("done\n", [""])


def test_a_loop_that_is_left_early_tells_nothing_after_its_listener_has_gone():
    told = []
    with progress.listening(told.append):
        next(each := progress.counted("case", "ab"))
    each.close()
    assert told == [("case 1 of 2: a",)]


def test_a_run_counts_a_case_as_done_only_when_it_has_its_result(monkeypatch):
    events = []

    def tracked(cases, device):
        for case in cases:
            events.append(f"shows {case}")
            yield case

    def run(cases, device, settings):
        for case in list(cases):
            events.append(f"runs {case}")
            yield case

    monkeypatch.setattr(shown_progress, "tracked", tracked)
    results = shown_progress.run_with_progress(SimpleNamespace(run=run), "ab", discovery.CPU, None)
    assert (results, events) == (["a", "b"], ["shows a", "runs a", "shows b", "runs b"])
