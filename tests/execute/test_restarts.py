"""A lost worker is replaced without a new import, and a crash is reported whatever a retry says."""

import json
import shlex

import pytest

import plugbench
from commands import plugbench as run

QUICK = ["shrinking", "timing", "reshape"]

LOGGING = """
import os, pathlib

def log(name, text=""):
    with (pathlib.Path(__file__).parent / name).open("a") as file:
        print(text or os.getpid(), file=file)
"""

FAILS_AND_CRASHES = """
import library

def op(inputs, outputs, stream):
    library.log("calls")
    if inputs[0].size in (0, 1025):
        raise ValueError("not this size")
    if inputs[0].size in CRASHES_AT:
        library.os.abort()
    outputs[0][...] = inputs[0]
"""


@pytest.fixture
def check(tmp_path):
    (tmp_path / "library.py").write_text(LOGGING + "\nlog('library imports')")

    def check(source, shapes="N", **options):
        (tmp_path / "op.py").write_text(source)
        options = {"reference": "identity", "skip": QUICK, "max_mib": 1, **options}
        return plugbench.check(f"{tmp_path}/op.py:op", [(f"x:fp32:{shapes}",)], **options)

    check.folder = tmp_path
    check.lines = lambda name: (tmp_path / name).read_text().split()
    return check


def kinds_by_shape(report):
    return {case.shape: case.findings[0].kind for case in report.cases if case.findings}


def test_an_exception_costs_no_restart(check):
    report = check(FAILS_AND_CRASHES + "CRASHES_AT = ()", skip=["shrinking"])
    assert kinds_by_shape(report) == {}
    assert report.notes[0].cases == ("fp32 at 0", "fp32 at 1025")
    assert len(set(check.lines("calls"))) == 1


def test_a_crash_costs_no_import(check):
    report = check(FAILS_AND_CRASHES + "CRASHES_AT = 3, 65537\nlibrary.log('op imports')", skip=[])
    assert kinds_by_shape(report) == {"3": "crash", "65537": "crash"}
    assert len(set(check.lines("calls"))) > 4
    assert len(check.lines("op imports")) == len(check.lines("library imports")) == 1


NEEDS_ITS_THREAD = """
import library
from concurrent.futures import ThreadPoolExecutor

pool = ThreadPoolExecutor(1)
pool.submit(int).result()

def op(inputs, outputs, stream):
    if inputs[0].size in (3, 1025):
        library.os.abort()
    outputs[0][...] = pool.submit(inputs[0].copy).result()
"""


def test_an_op_that_starts_a_thread_is_imported_by_each_worker_and_its_libraries_once(check):
    report = check(NEEDS_ITS_THREAD, timeout=10, skip=["shrinking"])
    assert kinds_by_shape(report) == {"3": "crash", "1025": "crash"}
    assert len(check.lines("library imports")) == 1


def test_an_op_that_only_one_process_can_load_is_not_accused_of_that(check):
    holds_a_lock = """
import fcntl
lock = open(__file__)
fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
"""
    report = check(NEEDS_ITS_THREAD + holds_a_lock, timeout=10, skip=["shrinking"])
    assert kinds_by_shape(report) == {"3": "crash", "1025": "crash"}
    assert not any("loaded" in finding.message for finding in report.findings)


def test_an_op_can_watch_a_process_that_its_import_started(check):
    source = """
import subprocess
helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE)

def op(inputs, outputs, stream):
    assert helper.poll() is None
    outputs[0][...] = inputs[0]
"""
    check(source, "4").assert_ok()


def test_each_worker_reads_a_file_that_the_import_opened_from_its_start(check):
    source = """
import functools, os
weights = open(__file__, "rb")
load = functools.cache(weights.read)

def op(inputs, outputs, stream):
    if inputs[0].size == 3:
        os.abort()
    outputs[0][...] = inputs[0] * bool(load())
"""
    assert kinds_by_shape(check(source, "4/3/8")) == {"3": "crash"}


def test_imports_keep_their_place_after_other_statements(check):
    source = """
import os
os.environ["SET_FIRST"] = "1"
import late

def op(inputs, outputs, stream):
    outputs[0][...] = inputs[0] * late.FACTOR
"""
    (check.folder / "late.py").write_text("import os\nFACTOR = int(os.getenv('SET_FIRST', 2))")
    check(source, "4").assert_ok()


@pytest.mark.parametrize("source", ["import os; os.abort()", "import os; os._exit(3)"])
def test_a_crash_on_import_is_a_finding(check, source):
    (finding,) = check(source, "4").findings
    assert (finding.kind, "While it was loaded" in finding.message) == ("crash", True)


KEEPS_WORKSPACE = """
import ctypes

capacity = []

def op(inputs, outputs, stream):
    capacity.append(inputs[0].nbytes)
    if inputs[0].nbytes > capacity[0]:
        ctypes.memset(8, 0, 1)
    outputs[0][...] = inputs[0]
"""


@pytest.mark.parametrize("reference", ["identity", None])
@pytest.mark.parametrize("skip", [QUICK, [*QUICK, "fences"]])
def test_a_crash_that_needs_an_earlier_case_is_reported_with_it(check, reference, skip):
    report = check(KEEPS_WORKSPACE, "4/2/64", reference=reference, skip=skip)
    assert kinds_by_shape(report) == {"64": "crash"}
    assert "right in a new process, and fails again after fp32 at 4," in report.findings[0].message


def test_its_command_repeats_it_after_the_case_that_it_needs(check):
    """Not the first case, but the last before it, and in another dtype."""
    source = KEEPS_WORKSPACE.replace("> capacity[0]", "== 64 and 32 in capacity")
    (check.folder / "op.py").write_text(source)
    words = ("op.py:op", "--input", "x:fp16,fp32:2/16", "--reference", "identity", "--json")
    done = run("check", *words, "--skip", "reshape", cwd=check.folder)
    (failure,) = json.loads(done.stdout)["failures"]
    again = run(*shlex.split(failure["repeat"])[1:], "--json", cwd=check.folder)
    assert (done.returncode, again.returncode, failure["kind"]) == (1, 1, "crash")


@pytest.mark.parametrize(("how", "kind"), [("library.os.abort()", "crash"), ("1 / 0", "error")])
@pytest.mark.parametrize("shapes", ["4", "2/4"])
def test_a_failure_that_happens_once_is_still_reported(check, how, kind, shapes):
    source = f"""
import library

def op(inputs, outputs, stream):
    marker = library.pathlib.Path(__file__).with_name("has failed")
    if inputs[0].size == 4 and not marker.exists():
        marker.touch()
        {how}
    outputs[0][...] = inputs[0]
"""
    (finding,) = check(source, shapes).findings
    assert (finding.kind, "does not happen every time" in finding.message) == (kind, True)


def test_a_failure_in_the_fp32_case_that_stands_in_for_a_reference_is_reported(check):
    source = """
import library

def op(inputs, outputs, stream):
    marker = library.pathlib.Path(__file__).with_name("has failed")
    if inputs[0].itemsize == 4 and not marker.exists():
        marker.touch()
        library.os.abort()
    outputs[0][...] = inputs[0]
"""
    (check.folder / "op.py").write_text(source)
    report = plugbench.check(f"{check.folder}/op.py:op", [("x:fp16,fp32:4",)], skip=QUICK)
    assert [(case.types, case.findings[0].kind) for case in report.cases if case.findings] == [
        ("fp32", "crash")
    ]


def test_an_op_that_declines_the_fences_alignment_is_not_accused(check):
    source = """
def op(inputs, outputs, stream):
    assert inputs[0].ctypes.data % 64 == 0
    outputs[0][...] = inputs[0]
"""
    report = check(source, "4")
    assert (report.ok, report.cases[0].checks["fences"]) == (True, "not run")


ON_A_GPU = """
import library
import torch

{at_import}
library.log("op imports")

def op(inputs, outputs, stream):
    library.log("calls")
    x, y = torch.from_dlpack(inputs[0]), torch.from_dlpack(outputs[0])
    if len(x) == 2:
        raise ValueError("not this size")
    if len(x) == 5:
        x[torch.full((1,), 99, device="cuda")] = 0
    y.copy_(x)
"""


@pytest.mark.parametrize(
    ("at_import", "forks"), [("torch.cuda.is_available()", True), ("torch.ones(1).cuda()", False)]
)
def test_on_a_gpu_only_a_lost_context_costs_a_restart(real_gpu, torch, check, at_import, forks):
    if not torch.cuda.is_available():
        pytest.skip("needs a torch that can use the GPU")
    source = ON_A_GPU.format(at_import=at_import)
    assert kinds_by_shape(check(source, "1/2/3", device=0)) == {"2": "error"}
    assert len(set(check.lines("calls"))) == 1
    report = check(source, "1/5/3", device=0, skip=["shrinking", "reshape", "sanitizer"])
    assert report.cases[-1].outcome.gpu_state.temperature_c > 0  # NVML works in a fork
    assert (len(check.lines("op imports")) == 2) == forks
    assert kinds_by_shape(report) == {"5": "crash"}
    assert len(check.lines("library imports")) == 2  # once for each check
