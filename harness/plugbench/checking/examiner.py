"""Runs one case of a sweep, follows up on what it shows, and says how each check went."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from plugbench.checking.cases import CheckResult, State, SweepCase
from plugbench.checking.combinations import TensorFormat
from plugbench.checking.experiments import Experiments
from plugbench.checking.jobs import JobMaker
from plugbench.checking.request import Request
from plugbench.checking.sweep import Point
from plugbench.core.case import Case
from plugbench.core.dtypes import FP32
from plugbench.core.errors import CannotRun
from plugbench.core.finding import CHECKS, Fault, Finding, in_order
from plugbench.core.result import Outcome
from plugbench.execute import judging
from plugbench.execute.executor import execute
from plugbench.execute.workers import Worker
from plugbench.families import baseline

_KEEPS_RESULT = Finding(
    kind="wrong-values",
    symptom="It gave its first result again for other inputs, where the reference gives another.",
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

    def skipped(self, case: SweepCase, reason: str) -> CheckResult:
        return self._result(case, judging.skipped(reason.rstrip(".")), {})

    def stopped(self, case: SweepCase, finding: Finding) -> CheckResult:
        """For a fault that shows before there is a job to run."""
        outcome = Outcome(verdict="faulty", as_predicted=False, findings=(finding,))
        return self._result(case, outcome, {"runs": "failed"})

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
        try:
            in_fp32 = None if self.request.reference else self._in_fp32(case, skip)
            job, arrays = self.jobs.make(case, in_fp32)
        except Fault as fault:
            return self.stopped(case, fault.finding)
        except CannotRun as error:
            return self.skipped(case, str(error))
        is_exposed = "fences" in skip and self.worker.can_restart
        job = replace(job, case=name or job.case, skip={**job.skip, **skip})
        job = replace(job, wide_guards=job.wide_guards or is_exposed)
        self.points[job.case] = case.point
        outcome = execute(job, self.worker).outcome
        if outcome.verdict == "skipped":
            return self.skipped(case, str(outcome.reason))
        found = outcome.findings
        if not found and outcome.ignores_inputs and self.jobs.differs_on_decoys(case, arrays):
            found = (_KEEPS_RESULT,)
        if not found:
            return self._sorted_out(case, self._beside_memcpy(outcome))
        found = tuple(f.because("buffer-sizing", None) if f.needs_fences else f for f in found)
        if explain:
            found = self._of_strides(case, self._experiments.explain(job, found))
        has_no_reference = "values" in skip and not case.after
        found = in_order(_as_unsteady(found) if has_no_reference else _without_chance(found))
        faulty = replace(outcome, verdict="faulty", as_predicted=False, findings=found)
        return self._sorted_out(case, replace(faulty, reason=None, timings={}, metrics={}))

    def _in_fp32(self, case: SweepCase, skip: dict[str, str]) -> SweepCase | None:
        """With no reference: the same case in linear fp32, if that is another one, and passes."""
        point = case.point
        wide = [FP32 if dtype.is_float else dtype for dtype in point.dtypes]
        plain = SweepCase(point=point)
        if case.forced:
            declared = self.jobs.plugin_info(point, case.forced).outputs
            wide += [FP32 if t.dtype.is_float else t.dtype for t in declared]
            plain = replace(plain, forced=tuple(map(TensorFormat, wide)))
        elif all(dtype in one.dtypes for dtype, one in zip(wide, point.inputs, strict=True)):
            plain = SweepCase(point=replace(point, dtypes=tuple(wide)))
        if plain.formats == case.formats:
            skip["values"] = "there is no reference"
            return None
        key = point.example, point.shapes, plain.formats
        if key not in self._fp32_is_right:
            quick = dict.fromkeys(("timing", "repeats", "late-inputs", "graph"), "")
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
        dense = self.examine(replace(case, is_dense=True), {"timing": ""}, explain=False)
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
        kinds = {finding.kind for finding in found if not finding.needs_fences}
        failed = {name for name in names if kinds & set(CHECKS[name].kinds)}
        failed |= {"fences" for finding in found if finding.needs_fences}
        failed |= {"reshape"} if found and case.after else set()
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
        return self._result(case, replace(outcome, not_run=reasons), checks)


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
