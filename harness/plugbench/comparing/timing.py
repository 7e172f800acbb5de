"""Times a pair of cases: in one process if the ops can share it, and else in their own two."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from plugbench.checking.attempts import BRIEF
from plugbench.checking.examiner import Examiner
from plugbench.comparing import own_files
from plugbench.comparing.results import ComparedCase, TimeRatio
from plugbench.comparing.verdicts import Criteria
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.finding import Fault
from plugbench.core.job import Job
from plugbench.core.result import Timing
from plugbench.device import locks
from plugbench.execute import executor, pairing, sharing
from plugbench.execute.local_worker import LocalWorker
from plugbench.execute.pairing import Pace, PairTimes
from plugbench.execute.sharing import Tenant
from plugbench.execute.workers import Worker
from plugbench.measure import sampling
from plugbench.measure.turns import Pairs
from plugbench.properties.case_result import CheckResult
from plugbench.storage import differences

_NAMES = ("OLD", "NEW")
_TURNS_APART = 6
_SLACK_ON_CPU = 0.1
"""Two processes on the host may be given cores of different speeds."""
_LAUNCHES_ALLOWED = 100
_MORE_SECONDS_A_CASE, _MORE_SECONDS_IN_ALL = 15, 60
"""For sampling on, while a slowdown past the threshold is neither shown nor ruled out."""
_MANY_RATIOS = 1000
"""Sampling ends early only for a slowdown that would fail among so many."""


class PairTimer:
    def __init__(
        self, old: Examiner, new: Examiner, spare: Worker, scratch: Path, threshold: float | None
    ) -> None:
        """Both ops are loaded into the `spare`, unless only this process has one of them."""
        self._examiners, self._scratch = (old, new), scratch
        self._criteria = Criteria.of(threshold, on_gpu=spare.device.is_gpu, ratios=_MANY_RATIOS)
        self._seconds_left: float = _MORE_SECONDS_IN_ALL
        self._footprints: list[sharing.Footprint] = []
        self._why_mixed: str | None = None
        self._tenants: tuple[Tenant, Tenant] | str | None = None
        self._is_parted = old.worker.can_restart or new.worker.can_restart
        is_local = not (old.worker.can_restart and new.worker.can_restart)
        self._worker = LocalWorker(spare.device, spare.settings, forks=False) if is_local else spare

    @property
    def files_loaded(self) -> frozenset[Path]:
        """By either op, if it was timed."""
        return frozenset(Path(file) for one in self._footprints for file in one.files)

    def _share(self, cases: tuple[CheckResult, CheckResult]) -> tuple[Tenant, Tenant] | str:
        """Loads both ops into one process; or says why they cannot share it."""
        try:
            for examiner, case in zip(self._examiners, cases, strict=True):
                if examiner.worker.has_restarted:  # an op may load its code as it is launched
                    examiner.attempts.run(case.swept, BRIEF)
                self._footprints.append(examiner.worker.call(sharing.footprint))
            ops = self._examiners[0].options.op, self._examiners[1].options.op
            self._why_mixed = own_files.why_mixed(ops, *self._footprints)
            packages = sharing.namesake_packages(*self._footprints)
            if packages and not self._worker.can_restart:
                return f"each has its own module {min(packages)}"
            is_guest = self._is_parted and not self._worker.can_restart
            if is_guest and (paths := sharing.maybe_outdated(*self._footprints)):
                return f"this process may hold an earlier {paths[0].name}"
            old, new = (
                Tenant(
                    name=name, op=e.options.op, host=e.options.host, alone=own, packages=packages
                )
                for name, e, own in zip(_NAMES, self._examiners, self._footprints, strict=True)
            )
            old = sharing.with_own_statics(old, new, self._scratch)
            seconds = 2 * self._worker.settings.timeout_seconds + executor.BUILD_SECONDS
            self._worker.call(partial(sharing.load_both, old, new), seconds)
        except (CannotRun, Fault, OSError, UsageError) as error:
            return _why(error)
        return old, new

    def timed(self, match: ComparedCase) -> ComparedCase:
        old, new = match.rival, match.result
        if old is None:
            return match
        self._tenants = self._tenants or self._share((old, new))
        if self._why_mixed:
            return replace(match, reason=self._why_mixed)
        for examiner in self._examiners:
            examiner.worker.wait_until_quiet()
        try:
            job, began = self._job(1, new), locks.clock()
            with locks.turn(self._worker.device):
                times, apart = self._times(old, new, job)
        except (CannotRun, Fault, UsageError) as error:
            return replace(match, reason=f"It could not be timed: {_why(error)}.")
        of_checks = tuple(filter(None, (case.outcome.metric("host_time") for case in (old, new))))
        return replace(
            match,
            times={name: TimeRatio.of(pairs) for name, pairs in times.figures.items()},
            host_seconds=times.host_seconds or (of_checks if of_checks[1:] else ()),
            apart=apart,
            was_busy=times.was_busy,
            seconds=locks.clock() - began,
        )

    def _times(self, old: CheckResult, new: CheckResult, job: Job) -> tuple[PairTimes, str | None]:
        """And why they were taken in separate processes, if they were."""
        # A case with a known finding has no times from its check.
        timings = [old.outcome.timings, new.outcome.timings or old.outcome.timings]
        pace = Pace(
            seconds=max(own["cold"].median for own in timings),
            gated=all(own["cold"].gated for own in timings),
            has_graphs=all("graph" in own and own["graph"].gated for own in timings),
        )
        in_one = partial(self._together, old, new, job, pace)

        def in_two() -> PairTimes:
            return self._apart((self._job(0, old), job), pace)

        try:
            together = in_one()
        except (CannotRun, Fault, UsageError) as error:
            if isinstance(error, Fault):  # its process may be gone, or spoiled
                self._tenants = _why(error)
            return self._settled(in_two(), in_two), _why(error)
        in_checks = [own["cold"].median for own in timings]
        if self._is_parted and self._disturbed(together, in_checks):
            # A check's time is one short sample, so the two are first timed alone again.
            apart = in_two()
            if name := self._disturbed(together, apart.figures["cold"].medians):
                why = f"{name} takes another time beside the other than alone"
                return self._settled(apart, in_two), why
        return self._settled(together, in_one), None

    def _settled(self, times: PairTimes, more: Callable[[], PairTimes]) -> PairTimes:
        """With more samples, until they decide the case or its time is up."""
        began, allowed = locks.clock(), min(_MORE_SECONDS_A_CASE, self._seconds_left)
        while locks.clock() - began < allowed and not times.was_busy:
            ratios = [pairs.ratio for pairs in times.figures.values()]
            is_slower = any(map(self._criteria.fails, ratios))
            if is_slower or not any(map(self._criteria.needs_samples, ratios)):
                break
            times = times.joined(more())
        self._seconds_left -= locks.clock() - began
        return times

    def _disturbed(self, together: PairTimes, alone: Sequence[float]) -> str | None:
        """One op may change a setting of the process, or replace code, that the other uses."""
        cold = together.figures["cold"]
        if together.was_busy or cold.throttled_mhz is not None:
            return None
        noise = differences.noise_of("cold", on_gpu=cold.gated)
        for name, *seconds in zip(_NAMES, cold.medians, alone, strict=True):
            if max(seconds) > min(seconds) * (1 + noise.share) + noise.seconds:
                return name
        return None

    def _job(self, side: int, case: CheckResult) -> Job:
        return self._examiners[side].attempts.job(case.swept, {})[0]

    def _seconds_allowed(self, job: Job, pace: Pace) -> float:
        return 2 * executor.seconds_allowed(job, self._worker) + _LAUNCHES_ALLOWED * pace.seconds

    def _together(self, old: CheckResult, new: CheckResult, job: Job, pace: Pace) -> PairTimes:
        """OLD takes NEW's job, and so its buffers, its inputs and its judge."""
        if not isinstance(tenants := self._tenants, tuple):
            raise CannotRun(tenants)
        if _placing(self._examiners[0], old) != _placing(self._examiners[1], new):
            raise CannotRun("they take their tensors in different places or strides")
        op = tenants[0].op if tenants[0].library else self._examiners[0].subject.op_for(old.swept)
        jobs = replace(job, op=op, case=old.case, tactic=old.swept.tactic), job
        work = partial(pairing.in_turns, tenants, jobs, pace)
        return self._worker.call(work, self._seconds_allowed(job, pace), judge=job.judge)

    def _apart(self, jobs: tuple[Job, Job], pace: Pace) -> PairTimes:
        times = self._in_own_processes(jobs, pace, None)
        if times.figures["cold"].ratio.may_hide_stalls:
            # Longer turns, and not more: an op may set itself up once in each.
            return self._in_own_processes(jobs, pace, sampling.LONG)
        return times

    def _in_own_processes(
        self, jobs: tuple[Job, Job], pace: Pace, cold_budget: sampling.Budget | None
    ) -> PairTimes:
        figures, was_busy = defaultdict[str, Pairs](Pairs), False
        for first in random.sample([0, 1] * (_TURNS_APART // 2), _TURNS_APART):
            taken: dict[int, Mapping[str, Timing]] = {}
            for side in (first, 1 - first):
                worker, job = self._examiners[side].worker, jobs[side]
                work = partial(pairing.alone, job, pace, cold_budget)
                taken[side], is_busy = worker.call(work, self._seconds_allowed(job, pace))
                was_busy |= is_busy
            for name in (name for name in taken[0] if name in taken[1]):
                old, new, pairs = taken[0][name], taken[1][name], figures[name]
                pairs.seconds.append((old.median, new.median))
                pairs.samples += zip(old.samples, new.samples, strict=False)
                pairs.gated = old.gated and new.gated
                pairs.throttled_mhz = old.throttled_mhz or new.throttled_mhz or pairs.throttled_mhz
                pairs.slack = self._slack(name, min(old.median, new.median))
        kept = {name: pairs for name, pairs in figures.items() if len(pairs.seconds) >= 4}
        if "cold" not in kept:
            raise CannotRun("its launches could not be queued in time")
        return PairTimes(kept, was_busy=was_busy)

    def _slack(self, figure: str, seconds: float) -> float:
        """A process can be slower than another for as long as it lives."""
        if not self._worker.device.is_gpu:
            return _SLACK_ON_CPU
        noise = differences.noise_of(figure, on_gpu=True)
        return math.log1p(noise.share + noise.seconds / max(seconds, 1e-9))


def _why(error: Exception) -> str:
    return str(error).rstrip(".")


def _placing(examiner: Examiner, case: CheckResult) -> list[object]:
    tensors = (*examiner.subject.inputs_of(case.swept), *case.outputs)
    return [
        (t.name, t.strides, t.flipped, t.shift_bytes, t.on_host, bool(t.extents)) for t in tensors
    ]
