"""`compare`, the roofline and the counters on a real GPU."""

import json
import subprocess
import sys

import pytest

import commands
import plugbench
from commands import SUPPORT
from plugbench.core.errors import UsageError
from plugbench.core.finding import TRIALS
from plugbench.profile import ncu

X = [("x:fp32:2048x2048",)]
LOAD = """
from plugbench.device import discovery
gpu = discovery.gpus()[0].open()
print(flush=True)
while True:
    gpu.flush_cache()
"""


@pytest.fixture
def ops(real_gpu, torch):
    import gpu_rivals

    return gpu_rivals


def test_a_second_kernel_is_slower_cold_and_in_a_graph(ops):
    names = (f"{SUPPORT}/gpu_rivals.py:{name}" for name in ("doubled", "in_two_steps"))
    report = plugbench.compare(*names, X, device=0, skip=[*TRIALS, "other-values"])
    (case,) = report.cases
    assert (report.status, case.apart) == ("slower", None)
    assert {name: time.verdict for name, time in case.times.items()} == {
        "cold": "slower",
        "graph": "slower",
    }


def test_the_hosts_time_is_shown_though_the_gate_hides_it(ops):
    (case,) = plugbench.compare(ops.doubled, ops.dawdles, X, ops.doubled, 0, skip=TRIALS).cases
    assert case.times["cold"].new_seconds < 0.001 < case.host_seconds[1]


def test_a_busy_gpu_gives_unsure(ops):
    with subprocess.Popen([sys.executable, "-c", LOAD], stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            report = plugbench.compare(
                ops.doubled,
                ops.doubled,
                [("x:fp32:64",)],
                ops.doubled,
                0,
                skip=[*TRIALS, "other-values"],
            )
        finally:
            other.kill()
    assert (report.status, report.cases[0].verdict) == ("incomplete", "unsure")


def test_a_large_product_gets_both_times_a_roofline_and_its_references_time(ops):
    examples = [("a:fp16:4096x4096", "b:fp16:4096x4096")]
    report = plugbench.check(ops.product, examples, ops.product, 0, skip=[*TRIALS, "other-values"])
    outcome = report.cases[0].outcome
    assert set(outcome.timings) == {"cold", "graph"}
    assert (outcome.roofline.flops, outcome.roofline.bound) == (2 * 4096**3, "arithmetic")
    assert 0 < outcome.roofline.share < 1
    assert outcome.metric("reference_time") > 0


def test_counters_show_a_kernel_that_writes_twice(ops, real_nsys, tmp_path):
    try:
        ncu.find()
    except UsageError as error:
        pytest.skip(str(error))
    words = (f"{SUPPORT}/gpu_rivals.py:in_two_steps", "--input", "x:fp32:512x512", "--device", 0)
    done = commands.plugbench("profile", *words, "--counters", "--json", cwd=tmp_path, gpus=True)
    if "cannot read this GPU's counters" in done.stderr:
        pytest.skip(done.stderr)
    trace = json.loads(done.stdout)[0]["trace"]
    assert (trace["bytes_from"], trace["copy"], trace["bytes_moved"]) == (
        "counters",
        "long",
        2 << 20,
    )
    assert [one["bytes_written"] for one in trace["cold"]["operations"]] == [1 << 20] * 2
