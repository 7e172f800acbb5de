"""Runs the job of a case; and again, where check's own guess may be what made it fail."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from plugbench.cases.case import SweepCase
from plugbench.cases.point import Point
from plugbench.cases.profiles import Profiles
from plugbench.checking import known
from plugbench.core.case import Case
from plugbench.core.dtypes import FP8, INT8
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.finding import Fault, Finding, Note, in_order
from plugbench.core.job import Job, no_finding
from plugbench.core.plan import Profile
from plugbench.core.result import Outcome
from plugbench.execute import judging
from plugbench.execute.executor import execute
from plugbench.execute.workers import Worker
from plugbench.oracle import explanations, unsteady
from plugbench.oracle.case_judge import CaseJudge
from plugbench.oracle.reference import Reference
from plugbench.properties import table
from plugbench.spec import shapes
from plugbench.spec.options import Options
from plugbench.subjects import conventions
from plugbench.subjects.callable import CallableSubject
from plugbench.subjects.jobs import CaseSetup, JobMaker

BRIEF = dict.fromkeys(("timing", "repeats", *table.PROBES), "")
_NO_GRAPH = "A callable does not promise that, but it has no `graph` time."
_FEW = 16
"""So many elements could be right by chance."""
_WRAPPED_SHARE = 32
"""An int8 that wraps is off by about 256 steps. A smaller error may be the finer scale's doing."""
_OF_WRONG_SIZE = ("error", "crash", "out-of-bounds")


class Attempt(NamedTuple):
    case: SweepCase
    skip: Mapping[str, str]
    outcome: Outcome
    findings: tuple[Finding, ...] = ()
    job: Job | None = None
    """None if the case ended before there was one."""
    judge: CaseJudge | None = None
    may_be_wider: bool = False

    @property
    def may_have_wrong_sizes(self) -> bool:
        return any(finding.kind in _OF_WRONG_SIZE for finding in self.findings)


def _was_called_wrongly(tried: Attempt) -> bool:
    return any(finding.kind in ("error", "unwritten") for finding in tried.findings)


class Attempts:
    def __init__(self, options: Options, worker: Worker, stand_in: Reference | None) -> None:
        self.jobs = JobMaker(options, worker, stand_in)
        self.points: dict[Case, Point] = {}
        """Of every job so far."""
        self._options, self._worker = options, worker
        self._fp32_is_right: dict[object, bool] = {}
        self._is_wide: dict[object, bool] = {}
        self._ignores_fp8_scales: set[object] = set()
        self.shared_profiles: Mapping[Point, Profiles] = {}
        """Within these, an engine that was built for one point serves others."""
        self._tuned: set[object] = set()
        self._unshared: set[object] = set()
        self._uncaptured: dict[object, Note] = {}

    def run(self, case: SweepCase, skip: Mapping[str, str], name: Case | None = None) -> Attempt:
        """`skip` has a reason for each check to leave out. Raises ReferenceFailed."""
        skip = {**dict.fromkeys(self._options.skip, table.ON_REQUEST), **skip}
        if self.jobs.reference.verdict == "unjudged":
            skip["timing"] = "there is no reference"
        is_wide = self._is_wide.get(case.formats, case.has_wide_outputs)
        is_plain = case.kernel in self._ignores_fp8_scales
        case = replace(case, has_wide_outputs=is_wide, has_plain_fp8=is_plain)
        tried = self._in_shared_engine(case, skip, name) or self._once(case, skip, name)
        tried = self._as_returning(tried, name) or tried
        tried = self._with_plain_fp8(tried, name) or tried
        if not tried.may_have_wrong_sizes:
            return self.further(tried, name)
        return self._with_wide_outputs(tried, name) or self._with_plain_decoys(tried, name) or tried

    def further(self, tried: Attempt, name: Case | None) -> Attempt:
        """With what is looked for only where there is no finding so far."""
        return self._saturated(tried, name) or self._while_tuning(tried) or tried

    def _in_shared_engine(
        self, case: SweepCase, skip: Mapping[str, str], name: Case | None
    ) -> Attempt | None:
        """A failure there may be the profile's, so it is tried again in an engine of its own."""
        points = list(filter(None, (case.point, case.after)))
        within = next(filter(None, map(self.shared_profiles.get, points)), None)
        if not within or (case.formats, within) in self._unshared:
            return None
        if not all(all(map(Profile.holds, within, point.shapes)) for point in points):
            return None
        shared = self._once(case, skip, name, within)
        if shared.outcome.is_clean and not shared.findings:
            return shared
        alone = self._once(case, skip, name)
        if alone.outcome.is_clean and not alone.findings:
            self._unshared.add((case.formats, within))
            for seen in (one for one in shared.findings[:1] if not one.is_refusal):
                span = " to ".join(shapes.text_of(one) for one in (within[0].min, within[0].max))
                told = f"In an engine whose profile spans {span}: {seen.symptom}"
                self.jobs.subject.side_findings.append((case, replace(seen, symptom=told)))
        return alone

    def _as_returning(self, tried: Attempt, name: Case | None) -> Attempt | None:
        """Where a signature allows both ways to call an op, the first that works is kept."""
        subject, has_failed = self.jobs.subject, _was_called_wrongly(tried)
        if not isinstance(subject, CallableSubject) or tried.outcome.verdict == "skipped":
            return None
        if not subject.could_be_either:
            return None
        subject.guess = has_failed
        if not has_failed:
            return None
        with contextlib.suppress(UsageError):
            again = self._once(tried.case, tried.skip, name)
            before, now = ({f.kind for f in one.findings} for one in (tried, again))
            if again.job and ("error" in before - now or not _was_called_wrongly(again)):
                return again
        subject.guess = False
        first, *rest = tried.findings
        return tried._replace(
            findings=(replace(first, symptom=f"{first.symptom} {conventions.ADVICE}"), *rest)
        )

    def _with_plain_fp8(self, tried: Attempt, name: Case | None) -> Attempt | None:
        """A plugin may use the scales of fp8 tensors, or ignore them. The better reading counts."""
        case, is_plugin_host = tried.case, self._options.host == "plugin"
        is_wrong = any(finding.kind == "wrong-values" for finding in tried.findings)
        tensors = (*tried.judge.input_tensors, *tried.judge.output_tensors) if tried.judge else ()
        if not (is_plugin_host and is_wrong and any(t.scale and t.dtype == FP8 for t in tensors)):
            return None
        again = self._once(replace(case, has_plain_fp8=True), tried.skip, name)
        if again.outcome.bytes_correct <= tried.outcome.bytes_correct:
            return None
        if not again.findings and case.point.elements > _FEW:
            self._ignores_fp8_scales.add(case.kernel)
        return again

    def _saturated(self, tried: Attempt, name: Case | None) -> Attempt | None:
        """A calibration may cut off the largest values, so an int8 output must clamp them."""
        case, outputs = tried.case, tried.judge.output_tensors if tried.judge else ()
        has_int8 = any(tensor.scale and tensor.dtype == INT8 for tensor in outputs)
        has_passed = tried.outcome.is_clean and not tried.findings
        if not (has_passed and has_int8 and self._options.host == "plugin") or case.after:
            return None
        skip = {**tried.skip, **BRIEF, "fences": ""}
        again = self._once(replace(case, saturates=True), skip, name)
        accuracy = again.judge and again.judge.accuracy
        if not (again.findings and accuracy and accuracy.share > _WRAPPED_SHARE):
            return None
        first, why = again.findings[0], "it does not clamp its results to the range of int8"
        told = f"With an output scale that cuts off the largest values: {first.symptom}"
        found = replace(first.because(None, why), symptom=told, is_numeric=True)
        return tried._replace(findings=(found,), judge=again.judge)

    def _while_tuning(self, tried: Attempt) -> Attempt | None:
        """Once for each kernel. A builder reads no results, so only damage counts."""
        case, job = tried.case, tried.job
        if not (job and tried.outcome.is_clean) or tried.findings or case.kernel in self._tuned:
            return None
        self._tuned.add(case.kernel)
        if not self.jobs.subject.is_tuned(case):
            return None
        tuning = replace(job.brief(), lifecycle="tuning", wide_guards=True)
        found = execute(tuning, self._worker).outcome.findings
        if not (seen := next((one for one in found if one.kind in _OF_WRONG_SIZE), None)):
            return None
        told = (
            "To choose a format or a tactic, a builder launches a copy that was never serialized. "
            f"Only there: {seen.symptom}"
        )
        return tried._replace(findings=(Finding(kind="unbuildable", symptom=told),))

    def job(
        self, case: SweepCase, skip: Mapping[str, str], within: Profiles | None = None
    ) -> tuple[Job, CaseSetup]:
        """Raises Fault, CannotRun or ReferenceFailed."""
        skip = dict(skip)
        in_fp32 = self._in_fp32(case, skip) if self.jobs.reference.is_own else None
        job, setup = self.jobs.make(case, in_fp32, within)
        if tolerated := known.tolerated(self._options, case):
            job = replace(job, predict=partial(no_finding, tolerated=tolerated))
        return replace(job, skip={**job.skip, **skip}, probes=table.PROBES), setup

    def unskipped(self, found: Sequence[Finding], job: Job) -> list[Finding]:
        """Those of a job's findings that are to be reported, in the kinds that its judge allows."""
        has_reference = "values" not in job.skip or bool(job.before)
        kept = unsteady.without_chance(found) if has_reference else unsteady.as_unsteady(found)
        return unsteady.unskipped(
            kept, table.kinds_of(self._options.skip), has_reference=has_reference
        )

    def _once(
        self,
        case: SweepCase,
        skip: Mapping[str, str],
        name: Case | None,
        within: Profiles | None = None,
    ) -> Attempt:
        worker, uncaptured = self._worker, self._uncaptured.get(case.kernel)
        if uncaptured:
            skip = {"graph": "it cannot be captured", **skip}
        try:
            job, setup = self.job(case, skip, within)
        except Fault as fault:
            return Attempt(
                case, skip, Outcome(verdict="faulty", as_predicted=False), (fault.finding,)
            )
        except CannotRun as error:
            return Attempt(case, skip, judging.skipped(error))
        skip = {**skip, **{name: why for name, why in job.skip.items() if name == "values"}}
        is_exposed = "fences" in skip and worker.can_restart
        is_exposed |= setup.may_be_wider and not worker.survives_crashes
        job = replace(job, case=name or job.case, wide_guards=job.wide_guards or is_exposed)
        self.points[job.case] = case.point
        outcome = execute(job, worker).outcome
        found = list(outcome.findings)
        failed = next((one for one in found if one.kind == "not-capturable"), None)
        if failed and not (self.jobs.subject.promises_capture or uncaptured):
            self._uncaptured[case.kernel] = Note("graph", f"{failed.message} {_NO_GRAPH}")
            found = [one for one in found if one.kind != "not-capturable"]
            if not found:  # a second run must not undo any other finding
                return self._once(case, skip, name, within)
        if uncaptured:
            outcome = replace(outcome, notes=(uncaptured,))
        if setup.judge and outcome.verdict != "skipped":
            found = explanations.of_judge(setup.judge, found)
        found = self.unskipped(found, job)
        if outcome.findings and not found:
            outcome = replace(outcome, verdict="correct", as_predicted=True, findings=(), strips=())
            outcome = replace(
                outcome, reason="It gets no time, since it fails a check that was skipped."
            )
        ordered = (
            explanations.with_advice(setup.judge, in_order(found))
            if setup.judge
            else in_order(found)
        )
        return Attempt(case, skip, outcome, ordered, job, setup.judge, setup.may_be_wider)

    def _with_wide_outputs(self, tried: Attempt, name: Case | None) -> Attempt | None:
        """A reference's wider result may be meant, and the op may write just that."""
        case = tried.case
        if not tried.may_be_wider or case.formats in self._is_wide:
            return None
        again = self._once(replace(case, has_wide_outputs=True), tried.skip, name)
        self._is_wide[case.formats] = not again.may_have_wrong_sizes
        return again if self._is_wide[case.formats] else None

    def _with_plain_decoys(self, tried: Attempt, name: Case | None) -> Attempt | None:
        """An op may rightly refuse decoys in place of given arrays, or fail on those that do not
        suit its reference."""
        case = tried.case
        is_given = any(spec.array is not None and not spec.is_fixed for spec in case.point.inputs)
        is_refused = is_given and tried.findings[0].is_refusal
        if case.has_plain_decoys or not (
            is_refused or (tried.judge and not tried.judge.takes_decoys)
        ):
            return None
        skip = {**tried.skip, "late-inputs": "it takes no other inputs than these"}
        again = self._once(replace(case, has_plain_decoys=True), skip, name)
        if again.may_have_wrong_sizes:
            return None
        # A failure that the decoys do not bring back was not theirs.
        return again if self._once(case, {**BRIEF, **tried.skip}, name).findings else None

    def _in_fp32(self, case: SweepCase, skip: dict[str, str]) -> SweepCase | None:
        """With no reference: the same case in linear fp32, if that is another one, and passes."""
        point, subject = case.point, self.jobs.subject
        plain = subject.in_fp32(case)
        if plain.kernel == case.kernel:
            skip["values"] = "there is no reference"
            return None
        key = point.key, plain.formats
        if key not in self._fp32_is_right:
            tried = self.run(plain, BRIEF)
            self._fp32_is_right[key] = not tried.findings and tried.outcome.is_clean
            subject.side_findings += [(plain, finding) for finding in tried.findings[:1]]
        if not self._fp32_is_right[key]:
            skip["values"] = "there is no reference, and the op does not pass in linear fp32"
        return plain if self._fp32_is_right[key] else None
