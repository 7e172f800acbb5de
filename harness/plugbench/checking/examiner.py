"""Runs one case of a sweep, follows up on what it shows, and says how each check went."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from plugbench.checking import conventions, explanations, other_values
from plugbench.checking.cases import CheckResult, State, SweepCase
from plugbench.checking.combinations import TensorFormat
from plugbench.checking.experiments import Experiments
from plugbench.checking.jobs import JobMaker, Made
from plugbench.checking.other_values import OtherValues
from plugbench.checking.request import IDENTITY, Request
from plugbench.checking.sweep import Point
from plugbench.core.case import Case
from plugbench.core.dtypes import FP32
from plugbench.core.errors import CannotRun
from plugbench.core.finding import CHECKS, Fault, Finding, Note, in_order
from plugbench.core.job import Job
from plugbench.core.judge import FRESH, REAL
from plugbench.core.result import Outcome
from plugbench.execute import executor, judging
from plugbench.execute.executor import execute
from plugbench.execute.workers import Worker
from plugbench.families import baseline
from plugbench.numerics.values import Mix

_QUICK = ("timing", "other-values")
_OF_WRONG_SIZE = ("error", "crash", "out-of-bounds")
_NO_DECOYS = "it takes no other inputs than these"
_UNJUDGED = (
    "the reference gives no finite result that the output can hold, on any values that were tried. "
    "State a range for the inputs, as in `x:fp32:BxH:1..2`"
)


class Examiner:
    def __init__(self, request: Request, worker: Worker) -> None:
        self.jobs = JobMaker(request, worker)
        self.request, self.worker = request, worker
        self.points: dict[Case, Point] = {}
        """Of every job so far."""
        self._experiments = Experiments(worker)
        self._memcpy: dict[int, Outcome] = {}
        self._fp32_is_right: dict[object, bool] = {}
        self._is_wide: dict[object, bool] = {}
        self._had_note_values: set[object] = set()

    def skipped(self, case: SweepCase, reason: str) -> CheckResult:
        return self._result(case, judging.skipped(reason.rstrip(".")), {})

    def stopped(self, case: SweepCase, finding: Finding) -> CheckResult:
        """For a fault that shows before there is a job to run."""
        if _is_declined(case, (finding,)):
            return self._declined(case, finding)
        outcome = Outcome(verdict="faulty", as_predicted=False, findings=(finding,))
        return self._result(case, outcome, {"runs": "failed"})

    def _declined(self, case: SweepCase, finding: Finding) -> CheckResult:
        return replace(self.skipped(case, finding.symptom), left_out_by="op")

    def _result(
        self, case: SweepCase, outcome: Outcome, checks: Mapping[str, State]
    ) -> CheckResult:
        name, environment = self.jobs.name_of(case), self.worker.environment
        return CheckResult(
            case=name, outcome=outcome, environment=environment, swept=case, checks=checks
        )

    def examine(
        self,
        case: SweepCase,
        skip: Mapping[str, str],
        *,
        explain: bool = True,
        name: Case | None = None,
    ) -> CheckResult:
        """`skip` has a reason for each check to leave out. Raises ReferenceFailed."""
        skip = {**dict.fromkeys(self.request.skip, "it was skipped on request"), **skip}
        is_wide = self._is_wide.get(case.formats, case.has_wide_outputs)
        tried = self._run(replace(case, has_wide_outputs=is_wide), skip, name)
        if tried.findings and tried.findings[0].kind in _OF_WRONG_SIZE:
            tried = (
                self._with_wide_outputs(tried, name)
                or self._with_plain_decoys(tried, name)
                or tried
            )
        case, found = tried.case, tried.findings
        if tried.outcome.verdict == "skipped":
            return self.skipped(case, str(tried.outcome.reason))
        if _is_declined(case, found):
            return self._declined(case, found[0])
        if not tried.job:
            return self.stopped(case, found[0])
        if not found:
            return self._passed(tried, explain=explain, name=name)
        found = tuple(f.because("buffer-sizing", None) if f.needs_fences else f for f in found)
        if explain and not found[0].is_numeric:
            found = self._of_strides(case, self._experiments.explain(tried.job, found))
        if self.jobs.convention.returns is None and found[0].kind in ("error", "unwritten"):
            found = (
                replace(found[0], symptom=f"{found[0].symptom} {conventions.ADVICE}"),
                *found[1:],
            )
        return self._faulty(
            tried, other_values.marked(found, case.values) if case.values else found
        )

    def _run(self, case: SweepCase, skip: Mapping[str, str], name: Case | None) -> "_Tried":
        skip = dict(skip)
        try:
            in_fp32 = None if self.request.reference else self._in_fp32(case, skip)
            job, made = self.jobs.make(case, in_fp32)
        except Fault as fault:
            return _Tried(
                case, skip, Outcome(verdict="faulty", as_predicted=False), (fault.finding,)
            )
        except CannotRun as error:
            return _Tried(case, skip, judging.skipped(str(error)))
        is_exposed = "fences" in skip and self.worker.can_restart
        job = replace(job, case=name or job.case, skip={**job.skip, **skip})
        job = replace(
            job,
            wide_guards=job.wide_guards
            or is_exposed
            or (made.may_be_wider and not self.worker.survives_crashes),
        )
        self.points[job.case] = case.point
        outcome = execute(job, self.worker).outcome
        found: Sequence[Finding] = outcome.findings
        if made.judge and outcome.verdict != "skipped":
            found = explanations.of_judge(made.judge, found)
        has_no_reference = "values" in skip and not case.after
        found = _as_unsteady(found) if has_no_reference else _without_chance(found)
        kept = in_order(_unskipped(found, self.request.skip, has_reference=not has_no_reference))
        if outcome.findings and not kept:
            outcome = replace(outcome, verdict="correct", as_predicted=True, findings=(), strips=())
        return _Tried(case, skip, outcome, kept, job, made)

    def _with_wide_outputs(self, tried: "_Tried", name: Case | None) -> "_Tried | None":
        """A reference's fp64 result may be meant, and the op may write just that."""
        case = tried.case
        if not (tried.made and tried.made.may_be_wider) or case.formats in self._is_wide:
            return None
        again = self._run(replace(case, has_wide_outputs=True), tried.skip, name)
        self._is_wide[case.formats] = not any(f.kind in _OF_WRONG_SIZE for f in again.findings)
        return again if self._is_wide[case.formats] else None

    def _with_plain_decoys(self, tried: "_Tried", name: Case | None) -> "_Tried | None":
        """An op may rightly fail on decoys that the reference fails on, or that were not given."""
        case, judge = tried.case, tried.made and tried.made.judge
        is_given = any(spec.array is not None and not spec.is_fixed for spec in case.point.inputs)
        is_suspect = (is_given and tried.findings[0].is_refusal) or (
            judge and not judge.takes_decoys
        )
        if case.has_plain_decoys or not is_suspect:
            return None
        skip = {**tried.skip, "late-inputs": _NO_DECOYS}
        again = self._run(replace(case, has_plain_decoys=True), skip, name)
        if any(finding.kind in _OF_WRONG_SIZE for finding in again.findings):
            return None
        # A failure that the decoys do not bring back was not theirs.
        brief = {**dict.fromkeys(executor.SLOW_CHECKS[1:], ""), **tried.skip}
        return again if self._run(case, brief, name).findings else None

    def _passed(self, tried: "_Tried", *, explain: bool, name: Case | None) -> CheckResult:
        case, outcome, judge = tried.case, tried.outcome, tried.made and tried.made.judge
        if judge and judge.judged_nothing:
            return replace(self.skipped(case, _UNJUDGED), is_unjudged=True)
        notes = [Note("remembers", str(outcome.reason))] * outcome.remembers
        if reason := self._why_no_other_values(tried):
            outcome = replace(outcome, not_run={**outcome.not_run, "other-values": reason})
        elif judge and tried.job:
            may_fork = self.worker.survives_crashes and "fences" not in outcome.not_run
            others = OtherValues(tried.job, judge, self.worker, may_fork)
            try:
                failure = others.first_failure(with_notes=case.formats not in self._had_note_values)
            except CannotRun as error:
                failure = None
                outcome = replace(
                    outcome, not_run={**outcome.not_run, "other-values": str(error).rstrip(".")}
                )
            self._had_note_values.add(case.formats)
            if failure:
                return self._on_values(tried, *failure, explain=explain, name=name)
            notes += others.notes
        result = self._sorted_out(case, self._beside_memcpy(outcome))
        if not judge:
            return replace(result, notes=tuple(notes))
        swept = (
            name.split("+")
            for name, one in judge.comparisons.items()
            if name not in (REAL, FRESH) and not one.mismatches
        )
        return replace(
            result,
            notes=(*notes, *explanations.notes(judge)),
            accuracy=judge.accuracy,
            other_values=tuple(dict.fromkeys(kind for mix in swept for kind in mix)),
        )

    def _why_no_other_values(self, tried: "_Tried") -> str | None:
        if not _takes_other_values(tried.case, self.request):
            return "it does not apply"
        if not self.request.reference:
            return "there is no reference"
        return (
            (tried.skip["other-values"] or "it is not needed here")
            if "other-values" in tried.skip
            else None
        )

    def _on_values(
        self,
        tried: "_Tried",
        mix: Mix,
        found: Sequence[Finding],
        *,
        explain: bool,
        name: Case | None,
    ) -> CheckResult:
        """The whole case again on those values says more, if it fails too."""
        case = replace(tried.case, values=mix)
        again = self.examine(case, {**tried.skip, "timing": ""}, explain=explain, name=name)
        return (
            again
            if again.findings
            else self._faulty(tried._replace(case=case), other_values.marked(found, mix))
        )

    def _faulty(self, tried: "_Tried", found: Sequence[Finding]) -> CheckResult:
        outcome = replace(
            tried.outcome, verdict="faulty", as_predicted=False, findings=tuple(found)
        )
        result = self._sorted_out(tried.case, replace(outcome, reason=None, timings={}, metrics={}))
        judge = tried.made and tried.made.judge
        return replace(result, accuracy=judge.accuracy if judge else None)

    def _in_fp32(self, case: SweepCase, skip: dict[str, str]) -> SweepCase | None:
        """With no reference: the same case in linear fp32, if that is another one, and passes."""
        point = case.point
        wide = [FP32 if dtype.is_float else dtype for dtype in point.dtypes]
        plain = SweepCase(point=point)
        if case.forced:
            declared = self.jobs.plugin.info(point, case.forced).outputs
            wide += [FP32 if t.dtype.is_float else t.dtype for t in declared]
            plain = replace(plain, forced=tuple(map(TensorFormat, wide)))
        elif all(dtype in one.dtypes for dtype, one in zip(wide, point.inputs, strict=True)):
            plain = SweepCase(point=replace(point, dtypes=tuple(wide)))
        if plain.formats == case.formats:
            skip["values"] = "there is no reference"
            return None
        key = point.example, point.shapes, plain.formats
        if key not in self._fp32_is_right:
            quick = dict.fromkeys((*_QUICK, "repeats", "late-inputs", "graph"), "")
            result = self.examine(plain, quick, explain=False)
            self._fp32_is_right[key] = result.outcome.verdict == "correct"
            self.jobs.side_findings += [(plain, finding) for finding in result.findings[:1]]
        if not self._fp32_is_right[key]:
            skip["values"] = "there is no reference, and the op does not pass in linear fp32"
        return plain if self._fp32_is_right[key] else None

    def _of_strides(self, case: SweepCase, found: tuple[Finding, ...]) -> tuple[Finding, ...]:
        inputs = self.jobs.inputs_of(case)
        strided = [f"'{t.name}' has strides {list(t.strides)}" for t in inputs if t.strides]
        if not strided:
            return found
        dense = self.examine(replace(case, is_dense=True), dict.fromkeys(_QUICK, ""), explain=False)
        why = f"{' and '.join(strided)}, and it is right on contiguous inputs"
        is_cured = dense.outcome.verdict == "correct"
        return tuple(f.because("dimensions", why) for f in found) if is_cured else found

    def _beside_memcpy(self, outcome: Outcome) -> Outcome:
        if not (traffic := int(outcome.metric("traffic") or 0)):
            return outcome
        if traffic not in self._memcpy:
            self._memcpy[traffic] = execute(baseline.job_of(traffic), self.worker).outcome
        return baseline.beside(outcome, self._memcpy[traffic])

    def _sorted_out(self, case: SweepCase, outcome: Outcome) -> CheckResult:
        """Says of each check whether it passed, failed or was not run."""
        found, reasons = outcome.findings, dict(outcome.not_run)
        names = [name for name in CHECKS if name != "round-trip" or case.forced]
        names = ["reshape"] if case.after else [name for name in names if name != "reshape"]
        names = [
            n
            for n in names
            if n != "other-values" or _takes_other_values(replace(case, values=()), self.request)
        ]
        is_swept = bool(case.values) and not self.request.values and "other-values" in names
        kinds = {finding.kind for finding in found if not (finding.needs_fences or is_swept)}
        failed = {name for name in names if kinds & set(CHECKS[name].kinds)}
        failed |= {"fences" for finding in found if finding.needs_fences}
        failed |= {"reshape"} if found and case.after else set()
        if found and is_swept:
            failed = {"other-values"}
        elif found:
            reasons["other-values"] = "it already fails on ordinary values"
        if self.request.host == "engine" and (failed or not self.request.reference):
            reasons["round-trip"] = "in an engine, only a result that is known to be right shows it"
        if "guards" in failed:
            reasons.setdefault("fences", "writes past an end hide reads there")
        if not outcome.is_complete or "round-trip" in failed:
            reasons = dict.fromkeys(names, "an earlier finding ended the case")
        checks: dict[str, State] = {
            name: "failed" if name in failed else "not run" if name in reasons else "passed"
            for name in names
        }
        reasons = {
            name: why for name, why in reasons.items() if name != "other-values" or name in names
        }
        return self._result(case, replace(outcome, not_run=reasons), checks)


class _Tried(NamedTuple):
    case: SweepCase
    skip: Mapping[str, str]
    outcome: Outcome
    findings: tuple[Finding, ...] = ()
    job: Job | None = None
    made: Made | None = None


def _takes_other_values(case: SweepCase, request: Request) -> bool:
    """Copies are exact whatever the values, and edges are there for their shapes."""
    is_drawn = any(spec.array is None and not spec.bounds for spec in case.point.inputs)
    is_plain = not (case.point.edge or case.after or case.values or request.values)
    return is_drawn and is_plain and request.reference != IDENTITY


def _is_declined(case: SweepCase, found: Sequence[Finding]) -> bool:
    return bool(case.point.edge) and not case.after and len(found) == 1 and found[0].is_refusal


def _unskipped(
    found: Sequence[Finding], skip: Collection[str], *, has_reference: bool
) -> list[Finding]:
    """Other checks can show a finding too. A launch that differs from the reference is wrong."""
    kinds = {kind for name in skip if name in CHECKS for kind in CHECKS[name].kinds}
    kept = [finding for finding in found if finding.kind not in kinds]
    is_wrong = any(finding.kind in ("wrong-values", "unwritten") for finding in kept)
    if has_reference and not is_wrong:
        unsteady = [f for f in found if f.kind == "nondeterministic" and f.kind in kinds]
        kept += [replace(finding, kind="wrong-values") for finding in unsteady[:1]]
    return kept


def _without_chance(findings: Sequence[Finding]) -> list[Finding]:
    """One random byte in 65,536 equals both poisons, and so looks unwritten."""
    unsteady = {f.tensor: f.bytes_affected or 0 for f in findings if f.kind == "nondeterministic"}
    return [
        f
        for f in findings
        if f.kind != "unwritten" or 1000 * (f.bytes_affected or 0) > unsteady.get(f.tensor, 0)
    ]


def _as_unsteady(findings: Sequence[Finding]) -> list[Finding]:
    """What differs from the op's own earlier result is not known to be wrong, but is unsteady."""
    unsteady = {finding.tensor for finding in findings if finding.kind == "nondeterministic"}
    kept = [finding for finding in _without_chance(findings) if finding.kind != "wrong-values"]
    for finding in findings:
        if finding.kind == "wrong-values" and finding.tensor not in unsteady:
            where = f"'{finding.tensor}' first at index {finding.first_index}"
            symptom = f"Two launches on the same inputs differ, in {where}."
            kept.append(
                replace(finding.because(None, None), kind="nondeterministic", symptom=symptom)
            )
    return kept
