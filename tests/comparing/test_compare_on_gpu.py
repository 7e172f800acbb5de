"""`compare`, the roofline and the counters on a real GPU."""

import json
import shlex
import subprocess
import sys

import pytest

import commands
import plugbench
from commands import ROOT, SUPPORT, git
from plugbench.core.errors import UsageError
from plugbench.profile import ncu
from plugbench.properties.table import TRIALS

X = [("x:fp32:2048x2048",)]
BRIEF = [*TRIALS, "other-values"]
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
    report = plugbench.compare(*names, X, device=0, skip=BRIEF)
    (case,) = report.cases
    assert (report.status, case.apart) == ("slower", None)
    assert {name: time.verdict for name, time in case.times.items()} == {
        "cold": "slower",
        "graph": "slower",
    }


def test_the_hosts_time_is_shown_though_the_gate_hides_it(ops):
    (case,) = plugbench.compare(ops.doubled, ops.dawdles, X, ops.doubled, 0, skip=TRIALS).cases
    assert case.times["cold"].new_seconds < 0.001 < case.host_seconds[1]


def test_an_op_that_stalls_now_and_then_is_slower(ops):
    report = plugbench.compare(ops.doubled, ops.stalls, X, device=0, skip=BRIEF)
    assert (report.status, report.checks[0].old_is_reference) == ("slower", True), report
    assert report.cases[0].times["cold"].ratio > 1.3


def test_an_op_that_turns_on_tf32_for_both_is_timed_apart(real_gpu, torch, tmp_path):
    for name, allows in (("old", False), ("new", True)):
        (tmp_path / f"{name}.py").write_text(
            f"import torch\ntorch.backends.cuda.matmul.allow_tf32 = {allows}\n"
            "def run(a, b):\n    return torch.matmul(a, b)\n"
        )
    names = (f"{tmp_path}/{name}.py:run" for name in ("old", "new"))
    inputs, reference = [("a:fp32:1024x1024", "b:fp32:1024x1024")], lambda a, b: a @ b
    report = plugbench.compare(*names, inputs, reference, 0, precision="tf32", skip=BRIEF)
    (case,) = report.cases
    assert case.apart == "OLD takes another time beside the other than alone", report
    assert {name: time.verdict for name, time in case.times.items()} == dict.fromkeys(
        ("cold", "graph", "kernels"), "faster"
    )


def plugin_that_waits(clocks):
    """The tutorial's, with a kernel before its copy. Every build gives that the same symbol."""
    source = (ROOT / "examples/own_plugin/pass_through.cpp").read_text()
    body = f"for (auto const start = clock64(); clock64() - start < {clocks};) {{}}"
    return source.replace(
        "using namespace", f"__global__ void spin() {{ {body} }}\nusing namespace"
    ).replace("size_t bytes = 2;", "size_t bytes = 2; spin<<<1, 1, 0, stream>>>();")


def nvcc(header_flags):
    flags = "-arch=native", "-shared", "-Xcompiler=-fPIC", *header_flags
    return shlex.join(["nvcc", *flags, "mine.cu", "-o", "libmine.so"])


def assert_slower_by_a_wait(times):
    """40,000 clocks take 20 µs at 2 GHz."""
    for time in (times["cold"], times["graph"]):
        assert time["verdict"] == "slower"
        assert time["new_seconds"] - time["old_seconds"] > 10e-6


@pytest.mark.parametrize(
    "host",
    [
        pytest.param("plugin", marks=pytest.mark.tensorrt("plugin host")),
        pytest.param("engine", marks=pytest.mark.tensorrt("engines")),
    ],
)
def test_two_builds_of_a_plugin_each_launch_their_own_kernel(
    real_gpu, header_flags, sdk, tmp_path, request, host
):
    if host == "engine":
        request.getfixturevalue("default_engines")
    for name, clocks in (("old", 0), ("new", 40_000)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "mine.cu").write_text(plugin_that_waits(clocks))
        subprocess.run(nvcc(header_flags), shell=True, cwd=tmp_path / name, check=True)
    done = commands.plugbench(
        *("compare", "old/libmine.so:PassThrough:2", "new/libmine.so:PassThrough:2", "--json"),
        *("--input", "x:fp16:64x4096", "--reference", "identity", "--host", host, "--device", 0),
        *("--tensorrt", sdk.split(".")[0], "--skip", ",".join(BRIEF)),
        cwd=tmp_path,
        gpus=True,
    )
    assert done.returncode == 1, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["status"] == "slower"
    for case in report["cases"]:
        assert bool(case["apart"]) == (host == "engine")
        assert_slower_by_a_wait(case["times"])


@pytest.mark.tensorrt("plugin host")
def test_two_revisions_of_a_plugin_are_built_and_compared(real_gpu, header_flags, sdk, tmp_path):
    (tmp_path / "checks").mkdir()
    (tmp_path / "checks/mine.toml").write_text(
        'library = "libmine.so"\nplugin = "PassThrough"\nversion = "2"\nreference = "identity"\n'
        f'inputs = ["x:fp16:64x4096"]\ntensorrt = "{sdk.split(".")[0]}"\n'
        f"build = {json.dumps(nvcc(header_flags))}\nskip = {json.dumps(BRIEF)}\n"
    )
    git(tmp_path, "init", "-q")
    for clocks in (0, 40_000):
        (tmp_path / "checks/mine.cu").write_text(plugin_that_waits(clocks))
        git(tmp_path, "add", ".")
        git(tmp_path, "commit", "-qm", "A change")
    words = ("compare", "--revisions", "HEAD~1", "HEAD", "--device", 0, "--json")
    done = commands.plugbench(*words, cwd=tmp_path, gpus=True)
    assert done.returncode == 1, done.stdout + done.stderr
    assert_slower_by_a_wait(json.loads(done.stdout)["cases"][0]["times"])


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
                skip=BRIEF,
            )
        finally:
            other.kill()
    assert (report.status, report.cases[0].verdict) == ("incomplete", "unsure")


def test_a_large_product_gets_both_times_a_roofline_and_its_references_time(ops):
    examples = [("a:fp16:4096x4096", "b:fp16:4096x4096")]
    report = plugbench.check(ops.product, examples, ops.product, 0, skip=BRIEF)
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
