"""A command that cannot finish never exits with 0 or 1, and leaves no file that says "passed"."""

import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from stored import data_in

CHECK = "check op.py:run --input x:fp32:4 --reference identity --device cpu --skip timing"
PROGRAM = """
import os, signal, sys
import plugbench.cli

def work(**_):
    {}

plugbench.cli.main.get_command(None, "list").callback = work
plugbench.cli.main(["list"])
"""


def python(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, stdout=stdout, stderr=stderr, text=True, check=False, **options)


@pytest.fixture(autouse=True)
def _buffered(monkeypatch):
    """As for most users, so that Python still holds output when it exits."""
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@pytest.fixture
def unwritable():
    reading, writing = os.pipe()
    os.close(reading)
    streams = {"closed": writing, "full": os.open("/dev/full", os.O_WRONLY)}
    yield streams
    for descriptor in streams.values():
        os.close(descriptor)


@pytest.mark.parametrize(
    ("error", "is_bug"), [("KeyError", True), ("EOFError", True), ("MemoryError", False)]
)
def test_only_a_bug_has_a_traceback(error, is_bug):
    done = python("-c", PROGRAM.format(f"raise {error}"))
    assert (done.returncode, "Traceback" in done.stderr) == (2, is_bug)


@pytest.mark.parametrize("stream", ["closed", "full"])
@pytest.mark.parametrize("words", ["--version", "list tuned", "list tuned --json"])
def test_output_that_cannot_be_written_gets_one_line(unwritable, stream, words):
    done = python("-m", "plugbench", *words.split(), stdout=unwritable[stream])
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr


def test_so_may_the_message_itself(unwritable):
    assert python("-m", "plugbench", "--no-such-option", stderr=unwritable["full"]).returncode == 2


@pytest.mark.parametrize("stream", ["closed", "full"])
def test_a_pass_that_cannot_be_printed_is_withdrawn(tmp_path, unwritable, stream):
    (tmp_path / "op.py").write_text("def run(x):\n    return x + 0\n")
    words = f"{CHECK} --junit out.xml --html out.html".split()
    done = python("-m", "plugbench", *words, stdout=unwritable[stream], cwd=tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "Cannot finish" in done.stderr
    assert ElementTree.parse(tmp_path / "out.xml").getroot().get("errors") == "1"
    assert data_in((tmp_path / "out.html").read_text())["status"] == "error"


def test_a_second_signal_does_not_cut_the_cleaning_short():
    work = """try: signal.raise_signal(signal.SIGTERM)
    finally: signal.raise_signal(signal.SIGHUP); print("cleaned")"""
    done = python("-c", PROGRAM.format(work))
    assert (done.returncode, done.stdout) == (143, "cleaned\n")


def test_an_ignored_signal_stays_ignored_and_a_fork_dies_as_usual():
    work = """signal.raise_signal(signal.SIGHUP)
    if not os.fork(): signal.raise_signal(signal.SIGTERM)
    print(os.waitstatus_to_exitcode(os.wait()[1]))"""
    done = python(
        "-c", PROGRAM.format(work), preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    )
    assert (done.returncode, done.stdout) == (0, "-15\n")
