"""Hands the cases of a sweep to the trials, and puts what those show into the cases' results."""

import contextlib
import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from plugbench.cases import free_sizes
from plugbench.cases.case import SweepCase
from plugbench.cases.point import Point
from plugbench.checking.attempts import BRIEF
from plugbench.checking.examiner import Examiner
from plugbench.core.errors import CannotRun, ReferenceFailed
from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Job
from plugbench.properties import scheduler, table
from plugbench.properties.case_result import CheckResult
from plugbench.properties.scheduler import Scheduler
from plugbench.properties.specimen import Specimen
from plugbench.spec.acceptance import Accepted
from plugbench.spec.options import MOST_EDGE_BYTES

_NEED_NO_VALUES = ("leaks", "sanitizer")


class SweepTrials:
    def __init__(self, examiner: Examiner, points: Sequence[Point]) -> None:
        self._examiner, self._scheduler = examiner, Scheduler()
        self._points = [point for point in points if not point.edge and point.elements]
        self._specimens: dict[SweepCase, _SweptSpecimen] = {}

    def early(self, case: CheckResult) -> CheckResult:
        """For each case of one shape, as it ends."""
        return self._enrolled(case, ()) if _has_passed(case) else case

    def _enrolled(self, case: CheckResult, without: Collection[str]) -> CheckResult:
        swept, examiner = case.swept, self._examiner
        specimen = self._specimens[swept] = _SweptSpecimen(
            case=case.case,
            outcome=case.outcome,
            worker=examiner.worker,
            kernel=swept.kernel,
            group=(swept.input_types[:1], swept.tactic),
            elements=swept.point.elements,
            is_edge=bool(swept.point.edge),
            skip=examiner.options.skip.union(without),
            examiner=examiner,
            result=case,
            points=self._points,
        )
        self._scheduler.early(specimen)
        return specimen.with_trials()

    def late(self, cases: Sequence[CheckResult]) -> list[CheckResult]:
        """For all cases. A kernel that has failed in any is left out."""
        faulty = {case.swept.kernel for case in cases if case.findings}
        # Wrong values that are accepted must not hide what shows without right ones.
        for case in (case for case in cases if case.accepted and case.outcome.is_complete):
            is_left = not (case.outcome.is_clean or self._scheduler.has_chosen(case.swept.kernel))
            if is_left and case.outcome.bytes_expected and not case.swept.after:
                self._enrolled(case, table.TRIALS.keys() - _NEED_NO_VALUES)
        own = {c.swept: one for c in cases if (one := self._specimens.pop(c.swept, None))}
        self._scheduler.late([one for one in own.values() if one.kernel not in faulty])
        return [own[case.swept].with_trials() if case.swept in own else case for case in cases]

    def not_run(self, cases: Sequence[CheckResult]) -> dict[str, str]:
        """The trials that were left out of some formats, or of all, each with the reason."""
        found, options = dict(self._scheduler.not_run), self._examiner.options
        for row in scheduler.rows_for(options.host):
            if row.name in options.skip:
                found[row.name] = table.ON_REQUEST
            elif not any(row.name in case.checks for case in cases):
                found.setdefault(row.name, "it needs a type and format that passes the rest")
        return found


@dataclass(kw_only=True, eq=False)
class _SweptSpecimen(Specimen):
    examiner: Examiner
    result: CheckResult
    points: Sequence[Point]
    """Those that were asked for."""
    accepted: tuple[Accepted, ...] = ()
    _is_sound: bool | None = None

    def with_trials(self) -> CheckResult:
        outcome, checks = self.outcome, dict(self.result.checks)
        failed = {self.failed_in, *(one.finding.check for one in self.accepted)}
        for name in table.TRIALS:
            if name in outcome.ran:
                checks[name] = "failed" if name in failed else "passed"
            elif name in outcome.not_run and name not in self.skip:
                checks[name] = "not run"
        return replace(
            self.result,
            outcome=outcome,
            checks=checks,
            needs_sweep=bool(self.failed_in),
            accepted=(*self.result.accepted, *self.accepted),
        )

    def unaccepted(self, found: Sequence[Finding]) -> Sequence[Finding]:
        failing, accepted = self.examiner.split(self.result.swept, found)
        seen = {one.by for one in self.result.accepted}
        self.accepted += tuple(one for one in accepted if one.by not in seen)
        return failing

    def job(self) -> Job:
        return self._job(self.result.swept)

    def pair(self, *, swapped: bool = False) -> tuple[Job, str]:
        if not self._partner:
            raise CannotRun("it has no other shape")
        swept = self.result.swept
        own, other = (self._partner, swept.point) if swapped else (swept.point, self._partner)
        job = self._job(replace(swept, point=own, after=other))
        return replace(job, before=None, other=job.before), str(other)

    def pair_is_sound(self) -> bool:
        if self._is_sound is None:
            swept, other = self.result.swept, self._partner
            plain = (replace(swept, point=other), replace(swept, after=other)) if other else ()
            self._is_sound = all(map(self._passes, plain))
        return self._is_sound

    def reported(self, found: Sequence[Finding], job: Job) -> list[Finding]:
        return self.examiner.attempts.unskipped(found, job)

    def _job(self, swept: SweepCase) -> Job:
        try:
            return self.examiner.attempts.job(swept, {})[0]
        except ReferenceFailed as error:
            raise CannotRun(str(error)) from error
        except Fault as fault:
            self.examiner.subject.side_findings.append((swept, fault.finding))
            raise CannotRun(fault.finding.symptom) from None

    @functools.cached_property
    def _partner(self) -> Point | None:
        """Another shape for the same instance, and a larger one if there is any."""
        if self.examiner.subject.why_one_shape or "reshape" in self.skip:
            return None
        point, jobs = self.result.swept.point, self.examiner.attempts.jobs
        others = [
            *filter(jobs.has_inputs, free_sizes.larger(point, self.examiner.options)),
            *self.points,
        ]
        fitting = (one for one in others if _can_follow(point, one))
        return max(fitting, key=lambda one: one.elements, default=None)

    def _passes(self, swept: SweepCase) -> bool:
        with contextlib.suppress(ReferenceFailed):
            result = self.examiner.examine(swept, {**BRIEF, "other-values": ""}, explain=False)
            self.examiner.subject.side_findings += [(swept, f) for f in result.findings[:1]]
            return _has_passed(result)
        return False


def _has_passed(case: CheckResult) -> bool:
    return case.outcome.is_clean and bool(case.outcome.bytes_expected and case.swept.point.elements)


def _can_follow(point: Point, other: Point) -> bool:
    def told(own: Point) -> object:
        return [spec.name for spec in own.inputs], own.dtypes, list(map(len, own.shapes))

    is_other = other.shapes != point.shapes and other.nbytes <= MOST_EDGE_BYTES
    return is_other and told(other) == told(point)
