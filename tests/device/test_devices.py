"""Several devices: choosing them, the gpu_pair family, and the flags that set one apart."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from commands import plugbench
from plugbench.core.finding import Finding
from plugbench.core.result import GpuState
from plugbench.device import discovery
from plugbench.storage import differences, store
from scripted import run
from simulated_gpu import SimulatedGpu
from stored import WITH_PLUGINS, real, timed


def test_each_device_has_the_next_as_its_peer():
    cards = [discovery.DeviceInfo(name="Card", physical_index=n) for n in (2, 5, 7)]
    assert [one.peer.label for one in discovery.together(cards)] == ["GPU 5", "GPU 7", "GPU 2"]
    assert [one.label for one in discovery.select("CPU:2")] == ["cpu 0", "cpu 1"]
    assert discovery.select("cpu:1")[0].peer is None


def test_gpu_pair_shows_its_faults_on_two_workers(device_name):
    both = "cpu:2" if device_name == "cpu" else f"{device_name},{device_name}"
    done = plugbench("run", "gpu_pair.*-256x", "--device", both, "--quick", "--json", gpus=True)
    results = json.loads(done.stdout)
    assert done.returncode == 0
    assert [r["environment"]["slot"] for r in results] == [0] * 8 + [1] * 8
    kinds = {r["variant"]: [f["kind"] for f in r["findings"]] for r in results if r["findings"]}
    on_a_gpu = {} if device_name == "cpu" else {"unordered": ["stream-order"]}
    assert kinds == {"first_only": ["unwritten"], **on_a_gpu}
    half = next(r for r in results if r["variant"] == "first_only")
    assert (half["bytes_correct"], half["bytes_expected"]) == (2 << 20, 4 << 20)
    assert half["environment"]["peer"] == ("cpu 1" if device_name == "cpu" else "the same GPU")
    assert half["metrics"]["memcpy_throughput"]["value"] > 0


def test_gpu_pair_on_one_device_is_skipped_and_no_pass():
    done = plugbench("run", "gpu_pair")
    assert done.returncode == 1
    assert "It needs two devices" in done.stdout


def test_all_covers_every_card_and_compares_them():
    done = plugbench("run", "tuned/direct/fp16/1x1x4096", "--device", "all", sabotage="two-cards")
    assert "Side by side, cold / in a graph: GPU 2, GPU 5" in done.stdout


@pytest.fixture
def tuned():
    return real("tuned")


@pytest.mark.parametrize(
    ("first", "second", "spread", "flagged"),
    [
        (100e-6, 108e-6, 0, ["b"]),
        (108e-6, 100e-6, 0, ["a"]),
        (100e-6, 104e-6, 0, []),
        (10.88e-6, 12.06e-6, 0, []),  # the widest gap seen between two runs on one card
        (100e-6, 120e-6, 11e-6, []),
    ],
)
def test_only_a_gap_beyond_the_noise_is_flagged(tuned, first, second, spread, flagged):
    devices = {"a": [timed(tuned, first, spread)], "b": [timed(tuned, second, spread)]}
    assert [flag.device for flag in differences.flags(devices)] == flagged


def test_an_engines_reformats_widen_the_noise():
    four = next(r for r in store.read(WITH_PLUGINS) if r.case.host == "engine.weak")
    flags = [
        differences.flags({"a": [timed(four, 8e-6)], "b": [timed(four, t)]}) for t in (11e-6, 15e-6)
    ]
    assert list(map(len, flags)) == [0, 1]


def test_host_memory_and_other_work_are_not_held_against_a_gpu(tuned):
    on_cpu = replace(timed(tuned, 1.0), environment=replace(tuned.environment, gpu_index=None))
    larger = timed(tuned, 1.0, bytes_expected=1 << 40)
    assert differences.flags({"gpu": [tuned], "cpu": [on_cpu], "other": [larger]}) == []


def test_folders_from_several_hosts_are_compared(tuned, tmp_path):
    busy = GpuState(
        sm_clock_mhz=1, memory_clock_mhz=1, temperature_c=1, throttle_reasons=[], busy=True
    )
    found = (Finding(kind="wrong-values", symptom=""),)
    wrong = replace(tuned.outcome, verdict="faulty", as_predicted=False, findings=found, timings={})
    hosts = {
        "a": replace(tuned, outcome=wrong),
        "b": tuned,
        "c": timed(tuned, 1e-3, gpu_state=busy),
    }
    for name, result in hosts.items():
        (tmp_path / name).mkdir()
        store.write(tmp_path / name / f"x{store.SUFFIX}", [result])
    shown = json.loads(plugbench("report", "--results", tmp_path, "--json").stdout)
    assert [[(f["kind"], f["other"]) for f in r["flags"]] for r in shown] == [
        [("disagrees", "b")],
        [],
        [("slower", "b")],
    ]
    assert "while busy with other work" in shown[2]["flags"][0]["message"]
    text = plugbench("report", "--results", tmp_path).stdout
    for words in (
        "a disagrees on the verdict in 1",
        "c is slower beyond the noise",
        "GPU BUSY (1)",
    ):
        assert words in text


@pytest.mark.parametrize("seen", [(True, False), (False, True), (False, False)])
def test_other_work_before_or_after_the_timing_flags_the_result(seen):
    gpu = SimulatedGpu()
    gpu.is_busy = iter(seen).__next__
    assert run(gpu, lambda v: v.copy(v.y, v.x, 800)).was_busy == any(seen)


LOAD = """
from plugbench.device import discovery
gpu = discovery.gpus()[0].open()
print(flush=True)
while True:
    gpu.flush_cache()
"""


def test_a_real_gpu_is_flagged_only_while_another_process_works_on_it(real_gpu):
    def is_flagged():
        done = plugbench("run", "tuned/direct/fp16/1x1x4096", "--json", gpus=True)
        return json.loads(done.stdout)[0]["gpu_state"]["busy"]

    assert not is_flagged()
    with subprocess.Popen([sys.executable, "-c", LOAD], stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            assert is_flagged()
        finally:
            other.kill()
