"""A reference that is named by file has a process of its own, and costs only what it fails at."""

import sys
import textwrap
from functools import partial
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest

import plugbench
from arithmetic import QUICK
from plugbench import ReferenceFailed, UsageError
from plugbench.core.errors import MachineLimit, OpError
from plugbench.core.job import Settings
from plugbench.core.ops import Function
from plugbench.device import discovery
from plugbench.execute import host_memory, in_sidecar, sidecar
from plugbench.execute.local_worker import LocalWorker
from plugbench.execute.sidecar import Sidecar, SidecarLost

call = methodcaller("__call__")
FAILURES = {
    "os.abort()": "ref crashed. The process was killed by signal 6",
    "raise RuntimeError('CUDA error: device-side assert triggered')": "ref faulted on the GPU",
    "held = np.ones(2**27); time.sleep(9)": "ref was stopped at",
    "return np.zeros(2**26)": "ref returned 512 MiB",
    "time.sleep(9)": "ref took over 0.5 s",
}


def doubled(x):
    return x * 2


@pytest.fixture
def reference(tmp_path):
    """Each call adds its process and its shape to the file `calls`."""

    def write(body="pass", head=""):
        (tmp_path / "ref.py").write_text(
            f"import os, time\nimport numpy as np\n{head}\ndef ref(x):\n"
            f"    with open({str(tmp_path / 'calls')!r}, 'a') as file:\n"
            "        print(os.getpid(), *x.shape, file=file)\n"
            f"{textwrap.indent(body, '    ')}\n    return x * 2\n"
        )
        return f"{tmp_path}/ref.py:ref"

    return write


def calls(folder):
    return [tuple(map(int, line.split())) for line in (folder / "calls").read_text().splitlines()]


def check(op, reference, example="x:fp32:N", **options):
    return plugbench.check(op, [(example,)], reference, "cpu", **{"skip": QUICK} | options)


@pytest.fixture
def side():
    yield (own := Sidecar(Settings()))
    own.close()


def test_it_runs_elsewhere_prints_to_standard_error_and_ends(reference, tmp_path, capfd):
    assert check(doubled, reference("print('hello')")).status == "passed"
    (pid,) = {one[0] for one in calls(tmp_path)}
    assert not Path(f"/proc/{pid}").exists()
    assert str(tmp_path) not in sys.path
    out, err = capfd.readouterr()
    assert ("hello" in out, "hello" in err) == (False, True)


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_at_an_edge_costs_only_that_case(reference, monkeypatch, failure):
    monkeypatch.setattr(sidecar, "_ADDED_BYTES", 64 << 20)
    if failure == "time.sleep(9)":
        monkeypatch.setattr(sidecar, "_LEAST_ADDED_SECONDS", 0.5)
        monkeypatch.setattr(sidecar, "_ADDED_SHARE", 0)
    report = check(doubled, reference(f"if x.size == 1: {failure}"))
    (lost,) = [case for case in report.cases if case.left_out_by == "reference"]
    assert report.status == "passed"
    assert FAILURES[failure] in lost.outcome.reason


def test_a_size_that_was_too_much_is_not_tried_again_nor_a_larger(reference, tmp_path, monkeypatch):
    monkeypatch.setattr(sidecar, "_ADDED_BYTES", 64 << 20)
    greedy = reference("if x.size > 60000: return np.zeros(2**27)")
    report = check(doubled, greedy, "x:fp32,fp16:N")
    tried = [size for _, size in calls(tmp_path) if size > 60000]
    assert report.status == "passed"
    assert len(tried) == 1 < sum(case.left_out_by == "reference" for case in report.cases)


def test_a_crash_in_an_asked_for_case_ends_the_check(reference):
    with pytest.raises(ReferenceFailed, match="failed at 8: ref crashed"):
        check(doubled, reference("os.abort()"), "x:fp32:8")


def test_earlier_findings_are_kept_then(reference):
    report = check(np.negative, reference("if x.size == 9: os.abort()"), sizes={"N": [8, 9]})
    assert (report.status, report.findings[0].kind) == ("faulty", "wrong-values")
    assert any("ref crashed" in gap for gap in report.incomplete)


def test_a_crash_in_shrinking_keeps_the_finding(reference):
    report = check(np.negative, reference("if x.size < 5: os.abort()"), "x:fp32:8", skip=QUICK[1:])
    assert report.failures[0].smallest.swept.point.shapes == ((5,),)


@pytest.mark.parametrize(
    ("head", "told"),
    [("import nothing_such", "Cannot import"), ("os.abort()", "cannot be imported: it crashed")],
)
def test_a_file_that_cannot_be_imported(reference, head, told):
    with pytest.raises(UsageError, match=told):
        check(doubled, reference(head=head))


def test_a_module_is_found_where_the_caller_would_find_it(reference, tmp_path, monkeypatch):
    reference()
    monkeypatch.syspath_prepend(tmp_path)
    assert check(doubled, "ref:ref", "x:fp32:8").status == "passed"
    assert "ref" not in sys.modules


def test_a_canonical_function_is_contained_too(reference):
    named = reference(head="def form(outputs, inputs): os.abort()")
    with pytest.raises(ReferenceFailed, match="canonical function form crashed"):
        check(doubled, named, "x:fp32:8", canonical=named.replace(":ref", ":form"))


def test_a_new_process_imports_nothing_again(side, tmp_path):
    (file := tmp_path / "own.py").write_text(
        "from os import abort, getpid\nfirst = getpid()\ndef pids(): return first, getpid()"
    )
    before = side.call(Function(str(file), "pids"), call)
    with pytest.raises(SidecarLost):
        side.call(Function(str(file), "abort"), call)
    after = side.call(Function(str(file), "pids"), call)
    assert (before[0] == after[0], before[1] == after[1]) == (True, False)
    assert file in side.imported_files()


def test_an_asked_for_case_is_stopped_before_memory_runs_out(side, monkeypatch):
    side.call(Function("os", "getpid"), call)
    monkeypatch.setattr(host_memory, "free_bytes", lambda: 64 << 20)
    with pytest.raises(SidecarLost, match="was stopped at"):
        side.call(Function("numpy", "ones"), methodcaller("__call__", 2**28))


def test_a_cgroup_lowers_what_is_free(tmp_path, monkeypatch):
    (tmp_path / "memory").mkdir()
    for name, text in {
        "memory.max": "1000\n",
        "memory.stat": "anon 300\nfile 500\nshmem 100\nanon_thp 7\n",
        "memory/memory.limit_in_bytes": "1000\n",
        "memory/memory.stat": "total_rss 300\ntotal_cache 500\ntotal_shmem 100\n",
    }.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host_memory, "_CGROUPS", tmp_path)
    assert host_memory.free_bytes() == 600


def test_an_object_whose_result_cannot_be_fetched_is_no_traceback():
    class Late:
        __dlpack__ = None

        def __array__(self, *_, **__):
            raise RuntimeError("CUDA error: device-side assert triggered")

    with pytest.raises(ReferenceFailed, match="device-side assert"):
        check(doubled, lambda x: Late(), "x:fp32:8")


def test_the_op_is_not_blamed_for_a_context_that_an_object_lost(monkeypatch):
    worker = LocalWorker(discovery.CPU, Settings(), forks=False)
    worker.device = discovery.DeviceInfo(name="a GPU", ordinal=0)

    def op_that_asks_the_reference(*_):
        worker.sidecar.call(
            partial(monkeypatch.setattr, in_sidecar, "has_lost_context", lambda: True), call
        )
        raise OpError("its launch failed")

    with pytest.raises(MachineLimit, match="CUDA context"):
        worker.call(op_that_asks_the_reference)


def test_a_torch_module_is_widened_and_counted_there(torch, tmp_path):
    (file := tmp_path / "net.py").write_text(
        "import torch\nnet = torch.nn.Linear(4, 4, bias=False)\ntorch.nn.init.eye_(net.weight)"
    )
    skip = [name for name in QUICK if name != "timing"]
    (case,) = check(np.copy, f"{file}:net", "x:fp32:2x4", skip=skip).cases[:1]
    assert (case.outcome.verdict, case.outcome.roofline.flops) == ("correct", 64)
