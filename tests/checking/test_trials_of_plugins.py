"""Plugins that are right in one quiet launch, and fail beside a second context or over time."""

import functools
import os
import shlex
import subprocess

import pytest

import commands
import plugbench
from commands import ROOT, SUPPORT
from doubling import doubled

pytestmark = pytest.mark.tensorrt("plugin host")


@pytest.fixture(scope="module")
def library(header_flags, tmp_path_factory):
    @functools.cache
    def built(on_gpu, *defines):
        own = tmp_path_factory.mktemp("trials") / "libtrials.so"
        on_host = [f"-I{ROOT}/plugin_src", f"-I{ROOT}/plugin_src/tensorrt/host", "-x", "c++"]
        command = (
            ["nvcc", "-arch=native", "-diag-suppress=997", "-Xcompiler", "-fPIC"]
            if on_gpu
            else [os.environ.get("CXX", "c++"), "-fPIC", *on_host]
        )
        flags = ["-std=c++17", "-shared", f"-I{ROOT}/benchmarks/peers/faulty", *header_flags]
        source = SUPPORT / "trial_plugins.cu"
        subprocess.run([*command, *flags, *defines, source, "-o", own], check=True)
        return own

    return built


def check(library, name, version, device, shape="BxH", **options):
    plugin = plugbench.Plugin(library(device != "cpu"), name, version=version)
    options.setdefault("skip", ["widths", "timing", "other-values", "sanitizer"])
    return plugbench.check(plugin, [(f"x:fp32:{shape}",)], doubled, device, **options)


def only_finding(report):
    (failure,) = report.failures
    return failure.finding


@pytest.mark.parametrize("name", ["CachedSize", "SharedScratch"])
def test_state_that_contexts_share(library, device_name, name):
    report = check(library, name, 1, device_name)
    assert (only_finding(report).kind, report.tally("contexts")["failed"]) == ("shared-state", 1)
    twin = check(library, name, 2, device_name)
    assert (twin.status, twin.tally("contexts")) == ("passed", {"passed": 1})


def test_a_trials_failure_has_a_command_that_shows_it_again(library):
    report = check(library, "CachedSize", 1, "cpu", sizes={"B": [2, 3]}, skip=["widths"])
    words = shlex.split(report.failures[0].repeat)
    assert {"x:fp32:[B,H]", "B=2,3"} <= set(words)
    done = commands.plugbench(*words[1:])
    assert (done.returncode, "shared-state" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("name", "nbytes", "words"),
    [("LeaksInEnqueue", 200, "each launch"), ("LeaksInInitialize", 8000, "each instance")],
)
def test_a_leak_has_its_rate_and_a_pool_is_none(library, device_name, name, nbytes, words):
    finding = only_finding(check(library, name, 1, device_name, "4x256"))
    assert (finding.kind, words in finding.message) == ("leak", True)
    assert finding.bytes_affected == pytest.approx(nbytes, rel=0.15)
    twin = check(library, name, 2, device_name, "4x256")
    assert (twin.status, twin.tally("leaks")) == ("passed", {"passed": 1})


@pytest.mark.parametrize(
    ("name", "skipped"), [("CachedSize", "contexts"), ("LeaksInEnqueue", "leaks")]
)
def test_a_skipped_trial_is_listed(library, name, skipped):
    report = check(library, name, 1, "cpu", "4x256/8x512", skip=[skipped])
    assert report.ok
    assert report.not_run[skipped] == "it was skipped on request"


@pytest.mark.parametrize(("name", "rate"), [("LeaksOnDevice", "512 B"), ("NeverFrees", "1 MiB")])
def test_a_leak_of_device_memory(library, real_gpu, name, rate):
    finding = only_finding(check(library, name, 1, "0", "4x256"))
    assert finding.message.startswith(f"Device memory grows by {rate} with each launch")


@pytest.mark.parametrize(("name", "shape"), [("StagingBuffer", "4x256"), ("GrowingBuffer", "BxH")])
def test_a_graph_that_outlives_a_buffer(library, real_gpu, name, shape):
    report = check(library, name, 1, "0", shape)
    assert only_finding(report).kind == "stale-capture"
    assert report.tally("graph-lifetime") == {"failed": 1}
    assert check(library, name, 2, "0", shape).tally("graph-lifetime") == {"passed": 1}


def test_state_that_follows_the_shape_is_a_note(library, real_gpu):
    report = check(library, "TableOfShape", 1, "0")
    assert report.ok
    assert "graph-lifetime" in {note.kind for note in report.notes}


@pytest.mark.tensorrt("engines")
@pytest.mark.parametrize(
    ("name", "trial", "kind"),
    [
        ("CachedSize", "contexts", "shared-state"),
        ("GrowingBuffer", "graph-lifetime", "stale-capture"),
        ("LeaksInEnqueue", "leaks", "leak"),
    ],
)
def test_the_trials_find_faults_in_an_engine(library, default_engines, name, trial, kind):
    def in_engine(version):
        plugin = plugbench.Plugin(library(True, "-DREGISTERS"), name, version=version)
        skip = ["widths", "large", "timing", "other-values", "sanitizer", "shrinking"]
        examples = [("x:fp32:4x256/8x512",)]
        return plugbench.check(plugin, examples, doubled, 0, host="engine", skip=skip)

    report, twin = in_engine(1), in_engine(2)
    assert (only_finding(report).kind, report.tally(trial)) == (kind, {"failed": 1})
    assert (twin.status, twin.tally(trial)) == ("passed", {"passed": 1}), twin.to_markdown()
