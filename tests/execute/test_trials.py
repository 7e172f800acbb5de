"""The trials on the suite's variants, and work that its stream does not wait for."""

from dataclasses import replace
from functools import partial

import pytest

from plugbench.core.finding import Finding
from plugbench.core.job import Settings
from plugbench.core.result import Result
from plugbench.device import discovery
from plugbench.properties import graph_lifetime, leaks
from plugbench.properties.specimen import Specimen
from plugbench.suite import catalog
from plugbench.suite.families import Families
from scripted import case_of, copy_plan, job_of, kinds, run
from simulated_gpu import SimulatedGpu

SIZE = copy_plan().bytes_written()


@pytest.mark.parametrize(
    ("variant", "found"), [("corrected", set()), ("grow_only", {"stale-capture"})]
)
def test_a_graph_outlives_a_larger_launch(device, variant, found):
    small, larger = (case_of(f"graph_workspace/{variant}", s) for s in ("1x4096", "37x4096"))
    job = replace(job_of(small, device), other=partial(catalog.plan, larger))
    assert {finding.kind for finding in graph_lifetime.run(job, device, Settings())} == found


def test_each_right_variant_has_its_trials_once_a_dtype_and_a_finding_costs_its_time(monkeypatch):
    made = []

    def attempt(specimen, work, job, when):
        made.append((work, job.case.variant, job.case.shape, bool(job.other)))
        return [Finding(kind="leak", symptom="It grows.")] * (work is leaks.run)

    monkeypatch.setattr(Specimen, "attempt", attempt)
    named = (("tuned", "1x1x4096"), ("tuned", "1x5x4096"), ("any_format", "1x1x4096"))
    cases = [case_of(f"update_inputs/{variant}", shape) for variant, shape in named]
    first, *rest = (r.outcome for r in Families().run(cases, discovery.CPU, Settings(quick=True)))
    assert (first.as_predicted, first.timings, kinds(first)) == (False, {}, {"leak"})
    assert all(outcome.as_predicted for outcome in rest)
    assert made == [
        (graph_lifetime.run, "tuned", "1x1x4096", True),
        (leaks.run, "tuned", "1x1x4096", False),
    ]


def test_a_trial_that_could_not_run_is_stored_with_its_reason():
    (result,) = Families().run(
        [case_of("update_inputs/tuned", "1x1x4096")], discovery.CPU, Settings(quick=True)
    )
    stored = Result.from_json(result.to_json())
    assert stored.outcome.trials_not_run == {"sanitizer": "it needs a GPU"}


def test_work_that_lands_after_the_stream_has_gone_on():
    """The model runs what is deferred here at the next wait, as a forked stream may."""
    gpu, deferred = SimulatedGpu(), []
    wait = gpu.synchronize

    def synchronize():
        wait()
        while deferred:
            deferred.pop()()

    gpu.synchronize = synchronize
    outcome = run(gpu, lambda v: deferred.append(lambda: v.copy(v.y, v.x, SIZE)))
    (finding,) = outcome.findings
    assert (finding.kind, finding.check) == ("stream-order", "joined")
    assert "forks a stream" in finding.message


@pytest.mark.parametrize("minded", [0xFF, 0x7B, 0xFB])
def test_a_result_that_depends_on_shared_memory(minded):
    gpu = SimulatedGpu()
    outcome = run(gpu, lambda v: v.copy(v.y, v.x, SIZE, flip=gpu.shared == minded))
    assert (kinds(outcome), gpu.shared) == ({"uninitialized"}, 0)


def leak_in(heap, device, least=2048):
    """With gauges that follow these functions of the count of times."""
    times = [0]

    def work():
        times[0] += 1

    gauges = [
        leaks._Gauge("Device", lambda: device(times[0]), 1, is_own=False),
        leaks._Gauge("Host", lambda: heap(times[0]), least, has_records=True),
    ]
    return [
        (f.symptom.split()[0], f.bytes_affected) for f in leaks._growth(work, gauges, 2048, "", "")
    ]


def in_pages(rate):
    return lambda times: rate * times >> 21 << 21


@pytest.mark.parametrize("rate", [1 << 17, 1 << 20, 1 << 24])
def test_device_memory_is_a_leak_where_cudas_records_grow_with_it(rate):
    assert leak_in(lambda times: 1200 * times, in_pages(rate)) == [("Device", rate)]


def test_device_memory_that_another_process_takes_is_no_leak():
    assert leak_in(lambda times: 0, in_pages(1 << 20)) == []


def test_a_small_log_for_each_instance_is_no_leak():
    assert leak_in(lambda times: 1 << (518 * times).bit_length(), in_pages(0)) == []


def test_an_op_that_starts_before_the_kernel_before_it_has_ended():
    gpu, late = SimulatedGpu(), []
    gpu.fill_late = late.extend

    def starts_early(v):
        v.copy(v.y, v.x, SIZE)
        gpu.fill(late)
        late.clear()

    (finding,) = run(gpu, starts_early).findings
    assert (finding.kind, "programmatic dependent launch" in finding.message) == (
        "stream-order",
        True,
    )
