"""A busy compiler is no hang, and a hang is still a timeout."""

import ctypes
import os
import subprocess
import time
from functools import partial
from mmap import mmap

import pytest

import plugbench
from arithmetic import QUICK
from plugbench.core.finding import Fault
from plugbench.core.job import Settings
from plugbench.device.discovery import CPU
from plugbench.execute import patience, workers
from plugbench.execute.local_worker import LocalWorker

TIMEOUT = 0.2
LONG = 3 * TIMEOUT
"""A timeout, unless the clock stops or slows."""

SPIN = """
import time
def {name}(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end: {body}
"""


def function(file, name, body="pass", **names):
    """It repeats `body` for so many seconds, and is known to Python as of that file."""
    exec(compile(SPIN.format(name=name, body=body), file, "exec"), names)
    return names[name]


spin = function("/op.py", "op")
synchronize = function("/torch/cuda/__init__.py", "synchronize")
triton = function("/triton/compiler/compiler.py", "compile", "time.sleep(0.005)")


@pytest.fixture
def worker():
    """Its op has had its first launch."""
    worker = LocalWorker(CPU, Settings(timeout_seconds=TIMEOUT), forks=True)
    worker.control = object()
    return worker


def ends(worker, work, *arguments):
    try:
        worker.call(lambda *_: work(*arguments) and None, risky=True)
    except Fault as fault:
        return fault.finding.kind
    return "in time"


@pytest.mark.parametrize(
    "work",
    [
        triton,
        function("/numba/core/dispatcher.py", "_compile_for_args"),
        function(
            "/triton/runtime/autotuner.py",
            "_bench",
            "wait(0.0002); sum(range(99999))",
            wait=synchronize,
        ),
        function("/plugin.py", "unknown", "mmap(-1, 4096).write(b'1')", mmap=mmap),
    ],
    ids=["waits for a lock", "in-process", "autotuner", "touches new memory"],
)
def test_a_compiler_may_run_at_any_launch(worker, work):
    assert ends(worker, work, LONG) == "in time"


def test_a_stack_is_forced_only_out_of_a_worker_that_has_not_answered(monkeypatch):
    """Python 3.12 can crash if that is done as it enters a function."""
    sent, busy = [], [patience.Process(1, 0, "python", True, 0, 0)]
    answers = [False, False, True, True, False, False, True]
    samples = iter([patience._Sample(busy, [], "", answer) for answer in answers])
    polls = iter([False] * len(answers) + [True])
    monkeypatch.setattr(patience._Sample, "of", lambda *_: next(samples))
    monkeypatch.setattr(os, "kill", lambda _, number: sent.append(number == patience._FORCE))
    patience.Patience().wait(lambda _: next(polls), 100, 1, None, is_first=False)
    assert sent == [False, False, False, True, True, False]


def test_so_may_one_in_another_process(worker, tmp_path):
    (tmp_path / "ptxas").symlink_to("/bin/sleep")
    assert ends(worker, subprocess.run, [tmp_path / "ptxas", str(LONG)]) == "in time"


@pytest.mark.parametrize(
    "work",
    [
        time.sleep,
        ctypes.CDLL(None).sleep,
        spin,
        function("/torch/_dynamo/eval_frame.py", "compile_wrapper"),
        function(
            "/triton/runtime/autotuner.py", "_bench", "wait(9)", wait=lambda _: synchronize(9)
        ),
        lambda seconds: (triton(LONG), time.sleep(seconds)),
    ],
    ids=["sleep", "native sleep", "loop", "compiled loop", "kernel in autotuner", "after compiler"],
)
def test_a_hang_is_a_timeout(worker, work):
    assert ends(worker, work, 2) == "timeout"


def test_a_busy_first_launch_gets_more_time_until_the_op_has_hung(worker):
    worker.control = None
    assert ends(worker, spin, LONG) == "in time"
    assert ends(worker, synchronize, 1.5) == "timeout"
    assert ends(worker, spin, 1.5) == "timeout"
    assert ends(worker, triton, LONG) == "in time"


def check_op(folder, at_import, at_launch):
    (folder / "triton").mkdir()
    (folder / "triton/__init__.py").write_text(
        SPIN.format(name="compile", body="time.sleep(0.005)")
    )
    (folder / "op.py").write_text(
        f"import sys\nsys.path.insert(0, {str(folder)!r})\nimport triton\n{at_import}\n"
        f"def op(inputs, outputs, stream): {at_launch}; outputs[0][...] = inputs[0]"
    )
    examples = [("x:fp32:4",)]
    return plugbench.check(f"{folder}/op.py:op", examples, "identity", "cpu", timeout=1, skip=QUICK)


@pytest.mark.parametrize("first", ["", "weights = open(__file__)"], ids=["fork server", "worker"])
def test_an_import_may_compile(monkeypatch, tmp_path, first):
    """An op that has a file open cannot be forked, so then the worker imports it once more."""
    monkeypatch.setattr(workers, "LOAD_SECONDS", 0)
    check_op(tmp_path, f"{first}\ntriton.compile(1.5)", "pass").assert_ok()


def test_a_compiler_that_never_ends_is_no_finding_and_no_pass(monkeypatch, tmp_path):
    monkeypatch.setattr(workers, "Patience", partial(patience.Patience, most_timeouts=1))
    report = check_op(tmp_path, "", "triton.compile(99)")
    assert (report.status, list(report.findings)) == ("incomplete", [])

    assert "still compiling" in report.cases[0].outcome.reason
