"""`execute`: the one path of every job, as the parent of its worker sees it."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from plugbench.core.errors import CannotRun, HarnessError
from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Job
from plugbench.core.judge import LENIENT
from plugbench.core.result import Outcome, Result, Timing
from plugbench.execute import fences, heap, judging, pipeline
from plugbench.execute.fences import NotRepeated
from plugbench.execute.patience import SECONDS_PER_GIB
from plugbench.execute.serving import Answer, Work
from plugbench.execute.workers import ProcessWorker, Worker
from plugbench.verify import allocations

BUILD_SECONDS = 90
_MOST_HISTORY_BYTES = 512 << 20


def execute(job: Job, worker: Worker) -> Result:
    """Fences, verification and timing. Whatever the op does, the worker can take the next job."""
    if not (worker.survives_crashes or worker.understudy):
        job = job.without("fences", reason="they need a worker; name the op as file.py:function")
    try:
        outcome = _attempt(job, worker)
    except Fault as fault:
        outcome = judging.cut_short(job, job.nominal_plan, fault.finding)
    except CannotRun as error:
        outcome = judging.skipped(error, job.nominal_plan.bytes_written())
    outcome = replace(outcome, not_run={**outcome.not_run, **job.skip})
    if kernels := _kernels_time(job, outcome, worker):
        outcome = replace(outcome, timings={**outcome.timings, "kernels": kernels})
    return Result(case=job.case, outcome=outcome, environment=worker.environment)


def _kernels_time(job: Job, outcome: Outcome, worker: Worker) -> Timing | None:
    """In a second process: once CUPTI has been in one, it would show there as the op's leak.

    An engine would have to be built again, and might then get other reformats.
    """
    settings, cold = worker.settings, outcome.timings.get("cold")
    is_wanted = settings.times_kernels and worker.device.is_gpu and not settings.traced
    if not (is_wanted and cold and isinstance(worker, ProcessWorker)):
        return None
    if job.setup.host == "engine" or job.needs_peer or not (twin := worker.twin()):
        return None
    try:
        return twin.call(partial(pipeline.kernels_time, job, cold), seconds_allowed(job, twin))
    except CannotRun:
        return None
    except (Fault, HarnessError):
        twin.restart()
        return None


def spare_the_caller(job: Job, worker: Worker) -> None:
    """Raises Fault if the job would damage the heap of the caller's process."""
    if not worker.can_restart and (
        found := heap.overrun(job, worker, seconds_allowed(job, worker))
    ):
        raise Fault(found)


def _attempt(job: Job, worker: Worker) -> Outcome:
    spare_the_caller(job, worker)
    strays, unfenced = None, None
    if "fences" not in job.skip:
        try:
            strays = _stray_accesses(job, worker)
        except CannotRun as error:
            unfenced = error
    if strays == [fences.WRONG_AT_FIRST]:
        outcome = _attempt(job.without("fences", "timing", reason=""), worker).having_run("fences")
        return outcome if outcome.findings else judging.cut_short(job, job.nominal_plan, *strays)
    if strays:
        job = replace(job, wide_guards=True)
    if "timing" not in job.skip:
        worker.wait_until_quiet()
    outcome = call(partial(pipeline.run, job, strays), job, worker)
    kinds = {finding.kind for finding in outcome.findings}
    if "not-capturable" in kinds:
        worker.restart()  # a failed capture may leave the op's libraries in any state
    elif not worker.device.is_gpu and any(f.check == allocations.NAME for f in outcome.findings):
        worker.restart()  # its heap is damaged
    elif "error" in kinds:
        recover(worker)
    elif outcome.verdict == "correct" and outcome.bytes_expected and job.case.role != "baseline":
        worker.control = worker.control or _unjudged(job)
    if unfenced:
        return outcome.without("fences", unfenced)
    return outcome if strays is None else outcome.having_run("fences")


def _stray_accesses(job: Job, worker: Worker) -> list[Finding]:
    earlier, risk = _earlier(job, worker), partial(call_once, job=job, worker=worker, risky=True)
    if worker.understudy:
        risk = partial(worker.rehearse, seconds=seconds_allowed(job, worker), judge=job.judge)
    # In the caller's process these are a fork's launches, and the op's first is still to come.
    verifies = worker.can_restart and job.nominal_plan.redraws and "repeats" not in job.skip
    try:
        return fences.stray_accesses(job, risk, on_gpu=worker.device.is_gpu, verifies=verifies)
    except NotRepeated as fault:
        raise _replay(fault.finding, partial(fences.launch, job), job, worker, earlier) from None
    except Fault as fault:
        if worker.can_restart or fault.finding.kind != "error":
            raise
        # The fork may be to blame. If the op is, it will fail in the caller's process too.
        raise CannotRun(f"they need a fork of this process. {fault.finding.message}") from None


def seconds_allowed(job: Job, worker: Worker) -> float:
    """Before it counts as hung. Large tensors take long, and so does a build."""
    seconds = worker.settings.timeout_seconds + round(SECONDS_PER_GIB * job.nbytes / 2**30)
    return seconds + BUILD_SECONDS if job.setup.host == "engine" else seconds


def call(work: Work[Answer], job: Job, worker: Worker) -> Answer:
    """Does some of a job's work in the worker. Raises CannotRun or Fault.

    A crash after other jobs is tried again alone. If that passes, NotRepeated says what it needs.
    """
    earlier = _earlier(job, worker)
    try:
        return call_once(work, job, worker)
    except Fault as fault:
        is_surprise = (
            fault.finding.kind == "crash" and "crash" not in job.predict(job.nominal_plan).kinds
        )
        if not (is_surprise and earlier):
            raise
        crash = fault.finding
    with contextlib.suppress(CannotRun):
        call_once(work, job, worker)
    raise _replay(crash, work, job, worker, earlier)


def call_once(work: Work[Answer], job: Job, worker: Worker, *, risky: bool = False) -> Answer:
    """As `call`, but a failure is not tried again."""
    _remember(job, worker)
    risky = risky or (job.wide_guards and not job.before)  # it has failed, or has never run
    seconds = seconds_allowed(job, worker)
    if job.case.role != "baseline":
        with contextlib.suppress(CannotRun):
            worker.rehearse(work, seconds, job.judge)
    try:
        return worker.call(work, seconds, risky=risky, judge=job.judge)
    except Fault as fault:
        if fault.finding.kind == "error":
            recover(worker)
        elif fault.finding.kind == "crash" and (found := heap.overrun(job, worker, seconds)):
            symptom = f"{found.symptom} With no guard there: {fault.finding.symptom}"
            raise Fault(replace(found, symptom=symptom)) from None
        raise


def _unjudged(job: Job) -> Job:
    """To be kept, and run again for its effects. A judge holds large arrays."""
    return replace(job, judge=LENIENT)


def _run_briefly(job: Job, worker: Worker) -> Outcome:
    brief = replace(job.brief(), inspect=None, wide_guards=True)
    return call_once(partial(pipeline.run, brief, None), brief, worker)


def recover(worker: Worker) -> None:
    """A CUDA call that fails leaves its status in the op's own runtime, where the next launch may
    report it again. So after an error on a GPU, the worker stays only if a good job passes."""
    if not (worker.device.is_gpu and worker.can_restart):
        return
    if not (worker.control and _run_briefly(worker.control, worker).verdict == "correct"):
        worker.restart()


def _earlier(job: Job, worker: Worker) -> list[Job]:
    return [one for one in worker.history if one.case != job.case]


def _remember(job: Job, worker: Worker) -> None:
    """A job may hold large arrays, so there is a limit; but the first is always kept."""
    history = worker.history
    is_new = job.case.role != "baseline" and all(one.case != job.case for one in history)
    if is_new and worker.can_restart:
        history.append(_unjudged(job))
        while len(history) > 2 and sum(one.nbytes for one in history[1:]) > _MOST_HISTORY_BYTES:
            history.remove(max(history[1:-1], key=lambda one: one.nbytes))


def _replay(
    failure: Finding, work: Work[object], job: Job, worker: Worker, earlier: Sequence[Job]
) -> NotRepeated:
    """For work that failed after the earlier jobs and then passed: finds those that it needs."""

    def fails_after(jobs: Sequence[Job]) -> bool:
        worker.restart()
        try:
            for one in jobs:
                _run_briefly(one, worker)
            call_once(work, job, worker)
        except (CannotRun, Fault) as error:
            return isinstance(error, Fault)
        return False

    guesses = dict.fromkeys(map(tuple, (earlier[:1], earlier[-1:], earlier))) if earlier else {}
    needed = next(filter(fails_after, guesses), ())
    if needed and not fails_after(()):
        first = needed[0].case
        more = f" and {len(needed) - 1} more cases" if len(needed) > 1 else ""
        is_alike = first.variant == job.case.variant
        name = first.dtype if is_alike else f"{first.variant} in {first.dtype}"
        told = (
            f"It is right in a new process, and fails again after {name} at {first.shape}{more}, "
            "so it keeps something from an earlier call."
        )
        failure = replace(failure, needs_earlier=first)
    else:
        told = "That does not happen every time: the same case then passed."
    return NotRepeated(replace(failure, symptom=f"{failure.symptom} {told}"))
