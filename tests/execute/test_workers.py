"""What a bad variant can cost, and that no worker outlives its run."""

import signal
from pathlib import Path

import pytest

from commands import by_variant, finish, hung_worker, plugbench, start, wait_for
from plugbench.core.job import Settings
from plugbench.device.discovery import CPU
from plugbench.execute.executor import seconds_allowed
from plugbench.execute.local_worker import LocalWorker
from plugbench.execute.workers import ProcessWorker
from plugbench.suite import catalog

THREE = "/(memcpy|corrected|tuned)/direct/fp16/1x1x4096"


def run(device_name, sabotage, *arguments, pattern=THREE):
    options = ("--json", "--quick", "--device", device_name)
    return plugbench("run", pattern, *options, *arguments, sabotage=sabotage, gpus=True)


@pytest.mark.parametrize(
    ("action", "kind"),
    [("flip", "wrong-values"), ("wild-write", "crash"), ("abort", "crash"), ("hang", "timeout")],
)
def test_a_bad_variant_costs_its_own_case_only(device_name, action, kind):
    done = run(device_name, f"corrected:{action}", "--timeout", 4 if action == "hang" else 60)
    results = by_variant(done)
    bad = results["corrected"]
    assert done.returncode == 1
    assert [finding["kind"] for finding in bad["findings"]] == [kind]
    assert (bad["verdict"], bad["as_predicted"]) == ("faulty", False)
    assert (bad["cold_seconds"], bad["graph_seconds"]) == (None, None)
    assert results["tuned"]["verdict"] == "correct"
    assert results["tuned"]["cold_seconds"] > 0


def test_a_large_case_on_cpu_is_given_time_for_its_size():
    small, large = catalog.select(catalog.all_cases(), "tuned/direct/fp16/(1x1|64x8192)x4096")
    worker = LocalWorker(CPU, Settings(), forks=False)
    jobs = (catalog.job(case, Settings(), on_gpu=False) for case in (small, large))
    assert [seconds_allowed(job, worker) for job in jobs] == [30, 270]


def test_a_fault_that_goes_unnoticed_fails_the_run(device_name):
    done = run(device_name, "any_format:heal", pattern="any_format/.*/fp32/1x1x4096")
    result = by_variant(done)["any_format"]
    assert done.returncode == 1
    assert (result["as_predicted"], result["cold_seconds"]) == (False, None)


def test_a_variants_prints_stay_out_of_the_json():
    done = run("cpu", "tuned:print")
    assert len(by_variant(done)) == 3
    assert "a variant's own words" in done.stderr


def test_a_mistake_in_the_harness_is_an_error_and_no_verdict():
    done = run("cpu", "tuned:bug")
    assert (done.returncode, done.stdout) == (2, "")
    assert "a mistake in the harness" in done.stderr


@pytest.fixture
def hung(tmp_path):
    pid_file = tmp_path / "pid"
    environment = {"SABOTAGE_PID_FILE": str(pid_file)}
    process = start("plugbench", "run", THREE, sabotage="corrected:hang", env=environment)
    yield process, hung_worker(pid_file), pid_file.read_text()
    process.kill()
    process.communicate()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_its_run(hung, how):
    process, is_gone, _ = hung
    process.send_signal(how)
    done = finish(process)
    assert done.returncode == (-how if how == signal.SIGKILL else 128 + how)
    assert "Traceback" not in done.stderr
    wait_for(is_gone)


def test_the_workers_channel_has_no_address(hung):
    process, _, worker = hung
    links = [str(fd.readlink()) for pid in (process.pid, worker) for fd in _descriptors(pid)]
    sockets = {link[8:-1] for link in links if link.startswith("socket:")}
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    unnamed = {row[6] for row in rows if len(row) == 7}
    assert len(sockets) == 3  # ours to the fork server, and both ends of the worker's
    assert sockets <= unnamed


def _descriptors(pid):
    return Path("/proc", str(pid), "fd").iterdir()


def test_a_twin_is_another_process_that_ends_with_its_worker():
    with ProcessWorker(CPU, Settings()) as worker:
        own, twins = worker.start().pid, worker.twin().start().pid
        assert own != twins == worker.twin().start().pid
    assert not Path(f"/proc/{twins}").exists()
