"""Times a pair of cases: in one process if the ops can share it, and else in their own two."""

import functools
import math
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from plugbench.checking.cases import CheckResult
from plugbench.checking.examiner import Examiner
from plugbench.comparing.results import ComparedCase, TimeRatio
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.finding import Fault
from plugbench.core.job import Job
from plugbench.core.plan import Tensor
from plugbench.core.result import Timing
from plugbench.execute import executor, pairing, sharing
from plugbench.execute.local_worker import LocalWorker
from plugbench.execute.pairing import Pace, PairTimes
from plugbench.execute.sharing import Tenant
from plugbench.execute.workers import Worker
from plugbench.measure.turns import Pairs
from plugbench.storage import differences

_NAMES = ("OLD", "NEW")
_TURNS_APART = 6
_SLACK_ON_CPU = 0.1
"""Two processes on the host may be given cores of different speeds."""
_LAUNCHES_ALLOWED = 100


class PairTimer:
    def __init__(self, old: Examiner, new: Examiner, spare: Worker, scratch: Path) -> None:
        """Both ops are loaded into the `spare`, unless only this process has one of them."""
        self._examiners, self._device = (old, new), spare.device
        self._scratch = scratch
        is_local = not (old.worker.can_restart and new.worker.can_restart)
        self._worker = LocalWorker(spare.device, spare.settings, forks=False) if is_local else spare

    @functools.cached_property
    def _footprints(self) -> list[sharing.Footprint]:
        return [one.worker.call(sharing.footprint) for one in self._examiners]

    def files_loaded(self) -> frozenset[Path]:
        """By either op, if it was timed."""
        each = vars(self).get("_footprints", ())
        return frozenset(Path(f) for one in each for f in (*one.libraries, *one.modules.values()))

    @functools.cached_property
    def _tenants(self) -> tuple[Tenant, Tenant] | str:
        """Or why they cannot share a process."""
        try:
            alone = self._footprints
            packages = sharing.namesake_packages(*alone)
            if packages and not self._worker.can_restart:
                return f"each has its own module {min(packages)}"
            old, new = (
                Tenant(
                    name=name, op=e.request.op, host=e.request.host, alone=own, packages=packages
                )
                for name, e, own in zip(_NAMES, self._examiners, alone, strict=True)
            )
            old = sharing.with_own_statics(old, new, self._scratch)
            seconds = 2 * self._worker.settings.timeout_seconds + executor.BUILD_SECONDS
            self._worker.call(partial(sharing.load_both, old, new), seconds)
        except (CannotRun, Fault, OSError, UsageError) as error:
            return _why(error)
        return old, new

    def time(self, old: CheckResult, new: CheckResult) -> ComparedCase:
        tenants, timings = self._tenants, [case.outcome.timings for case in (old, new)]
        pace = Pace(
            seconds=max(own["cold"].median for own in timings),
            gated=all(own["cold"].gated for own in timings),
            has_graphs=all("graph" in own and own["graph"].gated for own in timings),
        )
        apart = None
        for examiner in self._examiners:
            examiner.worker.wait_until_quiet()
        try:
            job, began = self._job(1, new), time.monotonic()
            try:
                if isinstance(tenants, str):
                    raise CannotRun(tenants)
                times = self._together(tenants, old, new, job, pace)
            except (CannotRun, Fault, UsageError) as error:
                apart = _why(error)
                if isinstance(error, Fault):  # its process may be gone, or spoiled
                    self._tenants = apart
                times = self._apart((self._job(0, old), job), pace)
        except Fault as fault:
            return ComparedCase(
                result=new, reason=f"It failed as it was timed. {fault.finding.message}"
            )
        except (CannotRun, UsageError) as error:
            return ComparedCase(result=new, reason=f"It could not be timed: {_why(error)}.")
        of_checks = tuple(filter(None, (case.outcome.metric("host_time") for case in (old, new))))
        return ComparedCase(
            result=new,
            times={name: TimeRatio.of(pairs) for name, pairs in times.figures.items()},
            host_seconds=times.host_seconds or of_checks,
            apart=apart,
            was_busy=times.was_busy,
            seconds=time.monotonic() - began,
        )

    def _job(self, side: int, case: CheckResult) -> Job:
        return self._examiners[side].attempts.job(case.swept, {})[0]

    def _seconds_allowed(self, job: Job, pace: Pace) -> float:
        return 2 * executor.seconds_allowed(job, self._worker) + _LAUNCHES_ALLOWED * pace.seconds

    def _together(
        self,
        tenants: tuple[Tenant, Tenant],
        old: CheckResult,
        new: CheckResult,
        job: Job,
        pace: Pace,
    ) -> PairTimes:
        """OLD takes NEW's job, and so its buffers, its inputs and its judge."""
        tested, rival = (examiner.tested for examiner in self._examiners)
        if _placing(tested.inputs_of(old.swept), old.outputs) != _placing(
            rival.inputs_of(new.swept), new.outputs
        ):
            raise CannotRun("they take their tensors in different places or strides")
        op = tenants[0].op if tenants[0].library else tested.op
        jobs = replace(job, op=op, case=old.case, tactic=old.swept.tactic), job
        work = partial(pairing.in_turns, tenants, jobs, pace)
        times = self._worker.call(work, self._seconds_allowed(job, pace), judge=job.judge)
        for side, case in enumerate((old, new) if not times.was_busy else ()):
            self._require_as_alone(times.figures["cold"], side, case.outcome.timings["cold"])
        return times

    def _require_as_alone(self, pairs: Pairs, side: int, alone: Timing) -> None:
        """One op may change a setting of the process, or replace code, that the other uses."""
        if alone.gated != pairs.gated or (alone.throttled_mhz, pairs.throttled_mhz) != (None, None):
            return
        low, high = sorted((alone.median, statistics.median(one[side] for one in pairs.seconds)))
        noise = differences.noise_of("cold", on_gpu=self._device.is_gpu and alone.gated)
        if high > low * (1 + noise.share) + noise.seconds:
            raise CannotRun(f"{_NAMES[side]} takes another time beside the other than alone")

    def _apart(self, jobs: tuple[Job, Job], pace: Pace) -> PairTimes:
        figures, was_busy = defaultdict[str, Pairs](Pairs), False
        for first in random.sample([0, 1] * (_TURNS_APART // 2), _TURNS_APART):
            taken: dict[int, Mapping[str, Timing]] = {}
            for side in (first, 1 - first):
                worker, job = self._examiners[side].worker, jobs[side]
                work = partial(pairing.alone, job, pace)
                taken[side], is_busy = worker.call(work, self._seconds_allowed(job, pace))
                was_busy |= is_busy
            for name in (name for name in taken[0] if name in taken[1]):
                old, new, pairs = taken[0][name], taken[1][name], figures[name]
                pairs.seconds.append((old.median, new.median))
                pairs.gated = old.gated and new.gated
                pairs.throttled_mhz = old.throttled_mhz or new.throttled_mhz or pairs.throttled_mhz
                pairs.slack = self._slack(name, min(old.median, new.median))
        if not (kept := {n: pairs for n, pairs in figures.items() if len(pairs.seconds) >= 4}):
            raise CannotRun("its launches could not be queued in time")
        return PairTimes(kept, was_busy=was_busy)

    def _slack(self, figure: str, seconds: float) -> float:
        """A process can be slower than another for as long as it lives."""
        if not self._device.is_gpu:
            return _SLACK_ON_CPU
        noise = differences.noise_of(figure, on_gpu=True)
        return math.log1p(noise.share + noise.seconds / max(seconds, 1e-9))


def _why(error: Exception) -> str:
    return (error.finding.message if isinstance(error, Fault) else str(error)).rstrip(".")


def _placing(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[object]:
    tensors = (*inputs, *outputs)
    return [
        (t.name, t.strides, t.flipped, t.shift_bytes, t.on_host, bool(t.extents)) for t in tensors
    ]
