"""`profile` with `check`'s arguments, with an old nsys, and with counters."""

import json
import os

import pytest

from commands import SUPPORT, by_variant, plugbench
from plugbench.core.errors import UsageError
from plugbench.core.job import Settings
from plugbench.core.trace import Launch, Operation
from plugbench.device.discovery import CPU
from plugbench.profile import counters, ncu
from plugbench.profile.ncu import Counts
from plugbench.profile.target import Order
from plugbench.storage import store
from stored import WITH_TRACES

MIB = 1 << 20


def profiled(folder, name, *more):
    return plugbench(
        "profile", f"{SUPPORT}/rivals.py:{name}", "--input", "x:fp16,fp32:4x64", *more, cwd=folder
    )


def test_an_op_is_profiled_with_no_repository_or_file(real_nsys, tmp_path):
    done = profiled(tmp_path, "quick", "--reference", f"{SUPPORT}/rivals.py:doubled", "--json")
    traces = [(one["dtype"], one["trace"]["bytes_needed"]) for one in json.loads(done.stdout)]
    assert (done.returncode, traces) == (0, [("fp16", 512), ("fp32", 1024)])


def test_a_faulty_op_is_short_and_fails(real_nsys, tmp_path):
    done = profiled(tmp_path, "half_written", "--dtype", "fp32")
    assert (done.returncode, "SHORT" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("absent.py:run", "--input", "x:fp32:4"), "There is no file"),
        ((f"{SUPPORT}/rivals.py:quick",), "There is no input"),
        (("libmine.so",), "No op is named"),
        ((f"{SUPPORT}/rivals.py:quick", "--input", "x:fp32:4", "--save"), "Put the op in checks/"),
        (("--counters",), "reads a GPU's counters"),
    ],
)
def test_bad_usage_says_why_and_writes_nothing(real_nsys, words, message, tmp_path):
    done = plugbench("profile", *words, cwd=tmp_path)
    assert (done.returncode, message in done.stderr, [*tmp_path.iterdir()]) == (2, True, [])


def test_an_nsys_from_before_2025_gives_the_same_sizes(lacking, device_name, tmp_path):
    if not (old := os.environ.get("OLD_NSYS")):
        lacking("needs an nsys of 2023 or 2024, named by OLD_NSYS")
    done = plugbench(
        "profile", "--nsys", old, "--device", device_name, "--json", cwd=tmp_path, gpus=True
    )
    trace = by_variant(done)["any_format"]["trace"]
    assert (trace["nsys"] < "2025", trace["copy"], trace["bytes_moved"]) == (
        True,
        "short",
        MIB + 1064,
    )


def test_a_gap_is_the_idle_time_before_an_operation():
    def at(start, seconds):
        return Operation(
            kind="kernel", name="", bytes=None, own=True, layer=None, start=start, seconds=seconds
        )

    launch = Launch(
        operations=(at(0, 5), at(1, 1), at(7, 1)), count=1, gpu_seconds=6, span_seconds=8
    )
    assert launch.gaps == [None, 0, 2]


def test_counters_are_read_by_the_range_around_their_launch():
    lines = [
        "==PROF== Connected to process 7",
        '"ID","thread Domain:Push/Pop_Range","Kernel Name","Metric Name","Metric Value"',
        '"0","7 ""plugbench:count5at1:none"" ","k(int, int)","a","1,024"',
        '"1","7 ""plugbench:count5at2:none"" ","k(int, int)","a","2,048"',
        '"1","7 ""plugbench:count5at2:none"" ","k(int, int)","b","n/a"',
        '"2","7 ""plugbench:count5at2:none"" ","other()","a","0.5"',
    ]
    assert ncu.parse(lines) == {"count5at": [{"a": 2048}, {"a": 0.5}]}


def test_an_ncu_that_may_not_read_counters_is_quoted(tmp_path):
    program = tmp_path / "ncu"
    program.write_text("#!/bin/sh\necho '==ERROR== ERR_NVGPUCTRPERM - no permission' >counts.csv\n")
    program.chmod(0o755)
    with pytest.raises(UsageError, match=r"cannot read this GPU's counters.* ERR_NVGPUCTRPERM"):
        ncu.count(str(program), Order({}, [], [CPU], Settings()))


@pytest.mark.parametrize(
    ("read", "written", "copy", "note"),
    [
        (1, 1, "exact", None),
        (1, 0.5, "short", "It writes 1 MiB where 2 MiB are needed."),
        (1, 2, "long", "It writes 4 MiB where 2 MiB are needed."),
        (3, 1, "exact", "Its kernels read 6 MiB for 2 MiB of inputs."),
    ],
)
def test_a_short_or_wasteful_kernel_shows(read, written, copy, note):
    each = store.read_traces(WITH_TRACES)
    tuned = next(one for one in each if one.result.case.id.endswith("tuned/direct/fp32/1x128x4096"))
    needed = tuned.trace.bytes_needed
    counted = counters.with_counts(tuned, [Counts(read * needed, round(written * needed), 0)])
    assert (counted.trace.copy, counted.trace.notes) == (copy, [note] * bool(note))
    assert type(counted).from_json(json.loads(json.dumps(counted.to_json()))) == counted
    assert counters.with_counts(tuned, []).trace.bytes_from == "verification"
