"""Runs cases under nsys, and joins their results with what the trace shows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from plugbench.core.case import Case
from plugbench.core.errors import UsageError
from plugbench.core.result import Result
from plugbench.core.trace import Profiled
from plugbench.device.discovery import DeviceInfo
from plugbench.execute.suite import Suite
from plugbench.profile import attribution, target
from plugbench.profile.events import Events
from plugbench.profile.nsys import Nsys
from plugbench.profile.summary import summarise
from plugbench.report.progress import tracked
from plugbench.storage import provenance


def reported_cases(suite: Suite, devices: Sequence[DeviceInfo]) -> list[Case]:
    """Each family's best-known fault beside its fixes; in an engine too, if one can be built."""
    builds = devices[0].is_gpu and provenance.installed_version(*provenance.TENSORRT_PACKAGES)
    return [c for c in suite.reported_cases() if builds or not c.host.startswith("engine")]


def record(nsys: Nsys, folder: Path, suite: Suite, order: target.Order) -> list[Result]:
    """Leaves the report in the folder, which must be empty and private."""
    command = order._replace(settings=replace(order.settings, traced=True)).place_in(folder)
    said = []
    with nsys.recording(command, folder) as lines:
        for _ in (case for device in order.devices for case in tracked(order.cases, device.label)):
            for line in lines:
                if target.CASE_DONE in line:
                    break
                said.append(line)
    answer: target.Answer = target.answer_in(folder, said)
    results, suite.files_used = answer
    return results


def join(results: Sequence[Result], events: Events, nsys_version: str) -> list[Profiled]:
    """UsageError if the trace lacks what was run."""
    launches, labels = attribution.launches(events), attribution.workers(events)
    with_cuda = {labels.get(work.process) for work in events.work if work.queue and work.launched}
    profiled = []
    for result in results:
        environment, outcome = result.environment, result.outcome
        was_lost = any(finding.kind in ("crash", "timeout") for finding in outcome.findings)
        if outcome.verdict == "skipped" or was_lost:
            profiled.append(Profiled(result, None))
            continue
        found = launches.get((environment.label, result.case.id), attribution.CaseLaunches())
        if environment.cuda and environment.label not in with_cuda:
            raise UsageError(
                f"The trace has no CUDA events from {environment.label}, though cases ran there. "
                f"An nsys that is older than the driver ({environment.driver or 'unknown'}) "
                "records none: name a newer one with --nsys. Another profiler, such as DCGM's, "
                "can also hold the GPU's tracing."
            )
        # What is missing would read as a short copy.
        is_whole = found.is_followed or not environment.cuda
        trace = summarise(result, found, nsys_version) if is_whole else None
        if trace is None and events.met_unknown_call:
            raise UsageError(
                f"nsys {nsys_version} dropped the trace of {result.case.id} after a CUDA call that "
                "it does not know. Name an nsys as new as the CUDA of your op with --nsys."
            )
        if trace is None and is_whole and outcome.timings:
            raise UsageError(
                f"The trace has no NVTX ranges of {result.case.id}. Run plugbench outside any "
                "other profiler, or name another nsys with --nsys."
            )
        profiled.append(Profiled(result, trace))
    return profiled
