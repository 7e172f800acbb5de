"""Runs the families' cases, each beside its `memcpy`."""

import functools
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace

from plugbench.core.case import Case
from plugbench.core.job import Settings
from plugbench.core.result import Metric, Outcome, Result
from plugbench.device.discovery import DeviceInfo
from plugbench.execute.executor import execute
from plugbench.execute.suite import Suite
from plugbench.execute.workers import ProcessWorker, Worker
from plugbench.suite import baseline, catalog
from plugbench.suite.trials import FamilyTrials


class Families(Suite):
    def cases(self) -> list[Case]:
        return catalog.all_cases()

    def reported_cases(self) -> list[Case]:
        """Each family's best-known fault, beside its fixes."""
        families = catalog.all_families().values()
        return [c for f in families if f.reported for c in catalog.select([*f.cases()], f.reported)]

    def run(
        self, cases: Sequence[Case], device: DeviceInfo, settings: Settings
    ) -> Generator[Result, None, None]:
        settings = replace(settings, times_kernels=not settings.quick)
        with ProcessWorker(device, settings) as worker:
            once = functools.cache(lambda case: _execute(case, worker))
            trials = FamilyTrials(cases, worker)
            for case in cases:
                yield trials.after(_with_comparisons(case, worker, once))


def _execute(case: Case, worker: Worker, *skip: str) -> Result:
    device = worker.device
    job = catalog.job(case, worker.settings, on_gpu=device.is_gpu)
    result = execute(job.without(*skip), worker)
    if not (job.needs_peer and device.peer):
        return result
    is_same = device.peer.is_gpu and device.peer.uuid == device.uuid
    peer = "the same GPU" if is_same else device.peer.label
    return replace(result, environment=replace(result.environment, peer=peer))


def _with_comparisons(case: Case, worker: Worker, once: Callable[[Case], Result]) -> Result:
    """A timed result also carries the throughput of its `memcpy`, from this same run.

    One from an engine carries what that adds to `direct`, which is timed just after it.
    """
    memcpy, twin = catalog.baseline_of(case), catalog.direct_twin_of(case)
    result = once(case) if case == memcpy else _execute(case, worker)
    outcome = result.outcome
    if memcpy and "throughput" in outcome.metrics:
        outcome = baseline.beside(outcome, once(memcpy).outcome)
    if twin and outcome.timings:
        outcome = _with_cost_over(_execute(twin, worker, "fences").outcome, outcome)
    return replace(result, outcome=outcome)


def _with_cost_over(direct: Outcome, outcome: Outcome) -> Outcome:
    costs = {
        f"{name}_over_direct": Metric(round(timing.median - direct.timings[name].median, 12), "s")
        for name, timing in outcome.timings.items()
        if name in direct.timings
    }
    return replace(outcome, metrics={**outcome.metrics, **costs})
