"""Runs one case of a sweep, follows up on what it shows, and makes its result."""

import signal
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from plugbench.cases import sweep
from plugbench.cases.case import SweepCase
from plugbench.cases.point import Point
from plugbench.checking import declined_sizes, known
from plugbench.checking.attempts import BRIEF, Attempt, Attempts
from plugbench.checking.experiments import Experiments
from plugbench.checking.yardsticks import Yardsticks
from plugbench.core.case import Case
from plugbench.core.errors import CannotRun, OpOutOfMemory
from plugbench.core.finding import OBJECTIONS, Finding, Note
from plugbench.core.job import Job
from plugbench.core.plan import Tensor
from plugbench.core.result import Outcome
from plugbench.execute import judging, last_words, pipeline
from plugbench.execute.workers import Worker
from plugbench.oracle import explanations
from plugbench.oracle.case_judge import CaseJudge
from plugbench.oracle.reference import Reference
from plugbench.properties import other_values, sanitizer, states
from plugbench.properties.case_result import CheckResult, Idle, State
from plugbench.properties.other_values import OtherValues
from plugbench.spec import acceptance
from plugbench.spec.acceptance import Accepted
from plugbench.spec.options import Options
from plugbench.spec.values import Mix

_UNJUDGED = (
    "the reference gives no finite result that the output can hold, or none that is larger than "
    "what rounding explains. State other values for the inputs, as in `x:fp32:BxH:1..2`"
)
_NOTHING_OF_ITS_OWN = (
    "its own result has no finite value to hold it against. Give `--reference FILE.py:FUNCTION`"
)


class Examiner:
    def __init__(self, options: Options, worker: Worker, stand_in: Reference | None = None) -> None:
        self.options, self.worker, self._stand_in = options, worker, stand_in
        self.attempts = Attempts(options, worker, stand_in)
        self.subject = self.attempts.jobs.subject
        self.reference = self.attempts.jobs.reference
        self._experiments = Experiments(worker)
        self._yardsticks = Yardsticks(options, worker)
        self._had_note_values: set[object] = set()
        self._exercised: set[int] = set()
        self._located: set[str] = set()
        self._read_on_host: list[str] | None = None

    def at_sizes_taken(self) -> "Examiner":
        """Itself, unless its op takes only a few values of a size, and not the usual one."""
        if not (sizes := declined_sizes.listed(self.options, self.subject.declines)):
            return self
        options = replace(self.options, sizes={**self.options.sizes, **sizes})
        other = Examiner(options, self.worker, self._stand_in)
        flag = " ".join(f"--size {name}={','.join(map(str, own))}" for name, own in sizes.items())
        told = f"It declined the sizes that check tries first, so it ran as with `{flag}`."
        other.subject.notes = [Note("declined", told)]
        return other

    def points(self) -> list[Point]:
        return sweep.points(self.options, self.attempts.jobs.generator)

    def skipped(self, case: SweepCase, why: str | CannotRun) -> CheckResult:
        if isinstance(why, OpOutOfMemory) and not sweep.is_promised(case.point, self.options):
            why = str(why)  # nobody asked for so much
        outcome = replace(judging.skipped(why), reason=str(why).rstrip("."))
        return self.result(case, outcome, {})

    def stopped(self, case: SweepCase, finding: Finding) -> CheckResult:
        """For a failure that ends a case before any check."""
        if self._is_declined(case, [finding]):
            return replace(self.skipped(case, finding.symptom), left_out_by="op")
        outcome = Outcome(verdict="faulty", as_predicted=False, findings=(finding,))
        return self.result(case, outcome, {"runs": "failed"})

    def _is_declined(self, case: SweepCase, found: Sequence[Finding]) -> bool:
        """An op may refuse a shape that the sweep adds, unless that is within its stated limits."""
        is_refusal = len(found) == 1 and found[0].is_refusal
        return is_refusal and not (case.after or sweep.is_promised(case.point, self.options))

    def result(self, case: SweepCase, outcome: Outcome, checks: Mapping[str, State]) -> CheckResult:
        """Accepted findings leave the outcome here."""
        found, accepted = self.split(case, outcome.findings)
        return CheckResult(
            case=self.subject.name_of(case),
            outcome=replace(outcome, findings=found),
            environment=self.worker.environment,
            swept=case,
            checks=checks,
            accepted=accepted,
        )

    def split(
        self, case: SweepCase, found: Sequence[Finding]
    ) -> tuple[tuple[Finding, ...], tuple[Accepted, ...]]:
        return acceptance.split(
            found, known.for_case(self.options, case), f"{case.types} at {case.shape}"
        )

    @np.errstate(all="ignore")  # infinities and NaN are among the values that are tried
    def examine(
        self,
        case: SweepCase,
        skip: Mapping[str, str],
        *,
        explain: bool = True,
        name: Case | None = None,
    ) -> CheckResult:
        """`skip` has a reason for each check to leave out. Raises ReferenceFailed."""
        tried = self.attempts.run(case, skip, name)
        case, found = tried.case, tried.findings
        if tried.outcome.verdict == "skipped":
            return self.skipped(case, tried.outcome.unmet.get("runs") or str(tried.outcome.reason))
        if not tried.job or self._is_declined(case, found):
            return self.stopped(case, found[0])
        if not found:
            return self._passed(tried, explain=explain)
        found = tuple(f.because("buffer-sizing", None) if f.check == "fences" else f for f in found)
        if explain and not found[0].is_numeric and found[0].kind not in OBJECTIONS:
            found = self._of_strides(case, self._experiments.explain(tried.job, found))
            found = self._of_host_inputs(case, found)
        first, *rest = found
        seen, first = first, self._where(tried.job, first) if explain else first
        if excuse := self.subject.excuse(
            case, first, is_placed=first != seen and first.signal != signal.SIGABRT
        ):
            skipped = self.skipped(case, excuse)
            return replace(
                skipped, outcome=replace(skipped.outcome, unmet={"runs": CannotRun(excuse)})
            )
        faulty = self._faulty(tried, [first, *rest])
        return self._in_spite_of(faulty, tried, explain=explain) or faulty

    def _in_spite_of(
        self, faulty: CheckResult, tried: Attempt, *, explain: bool
    ) -> CheckResult | None:
        """A case whose findings are all accepted goes on as a pass, if its values are right."""
        kinds = {one.finding.kind for one in faulty.accepted}
        is_right = tried.outcome.is_complete and kinds <= known.BESIDE_THE_VALUES | known.OF_A_GRAPH
        if faulty.findings or not (is_right and tried.job):
            return None
        if kinds & known.OF_A_GRAPH:
            if "graph" in tried.skip:
                return None
            skip = {**tried.skip, "graph": "it has an accepted finding"}
            result = self.examine(tried.case, skip, explain=explain, name=tried.job.case)
        else:
            clean = replace(tried.outcome, verdict="correct", findings=(), strips=())
            tried = self.attempts.further(
                tried._replace(outcome=clean, findings=()), tried.job.case
            )
            result = (
                self._faulty(tried, tried.findings)
                if tried.findings
                else self._passed(tried, explain=explain, accepted_kinds=kinds)
            )
        return result.with_accepted_of(faulty)

    def _where(self, job: Job, finding: Finding) -> Finding:
        """memcheck takes seconds, so it is asked once for a crash, and once for a fence."""
        is_illegal = finding.kind == "crash" or finding.check == "fences"
        if not is_illegal or finding.kind in self._located:
            return finding
        self._located.add(finding.kind)
        if finding.signal == signal.SIGABRT:
            launch = partial(pipeline.outputs_of, job, ["real"])
            return last_words.added(finding, launch, self.worker)
        if "sanitizer" in self.options.skip:
            return finding
        return sanitizer.located(finding, sanitizer.illegal_access(job, self.worker))

    def _faulty(self, tried: Attempt, found: Sequence[Finding]) -> CheckResult:
        case = tried.case
        findings = other_values.marked(found, case.values) if case.values else tuple(found)
        untimed = judging.faulty(tried.outcome, findings).having_run("round-trip")
        result = self.result(case, *states.of(self.options, case, untimed))
        if not (judge := tried.judge):
            return result
        return replace(
            result, accuracy=judge.accuracy, by_task=judge.by_task, ranges=judge.draws.ranges
        )

    def _passed(
        self, tried: Attempt, *, explain: bool, accepted_kinds: Collection[str] = ()
    ) -> CheckResult:
        """On ordinary values, so far."""
        case, outcome, judge, job = tried.case, tried.outcome, tried.judge, tried.job
        if judge and judge.judged_nothing and self.reference.verdict != "unjudged":
            why = _NOTHING_OF_ITS_OWN if self.reference.is_own else _UNJUDGED
            return replace(self.skipped(case, why), is_unjudged=True)
        outcome = replace(outcome, verdict=self.reference.verdict).having_run("round-trip")
        notes = [*outcome.notes, *self.subject.notes]
        failed: list[CheckResult] = []
        if outcome.remembers:
            notes.append(Note("remembers", str(outcome.reason)))
        if (
            judge
            and job
            and other_values.are_tried(case, self.options)
            and "other-values" not in job.skip
        ):
            may_fork = self.worker.survives_crashes and "fences" not in outcome.not_run
            others = OtherValues(job, judge, self.worker, may_fork, notes, accepted_kinds)
            is_first = case.kernel not in self._had_note_values
            self._had_note_values.add(case.kernel)
            try:
                for mix, found in others.failures(with_notes=is_first):
                    failed.append(self._on_values(tried, mix, found, explain=explain))
                    if failed[-1].findings:
                        return failed.pop().with_accepted_of(*failed)
                outcome = outcome.having_run("other-values")
            except CannotRun as error:
                if other_values.apply_to(case, self.options):
                    outcome = outcome.without("other-values", error)
        if not all(one.outcome.is_clean for one in failed):
            why = "It gets no time, since it is not right on all kinds of values."
            outcome = replace(outcome, timings={}, metrics={}, reason=why)
        notes += explanations.notes(judge) if judge else ()
        outcome = replace(self._yardsticks.beside(outcome, tried), notes=tuple(notes))
        return replace(
            self.result(case, *states.of(self.options, case, outcome)),
            outputs=_outputs_of(job),
            accuracy=judge.accuracy if judge else None,
            other_values=judge.kinds_passed if judge else (),
            by_task=judge.by_task if judge else None,
            idle=self._idle(judge) if judge and explain else None,
        ).with_accepted_of(*failed)

    def _on_values(
        self, tried: Attempt, mix: Mix, found: Sequence[Finding], *, explain: bool
    ) -> CheckResult:
        """The whole case on those values says more, if it fails too."""
        case, skip = replace(tried.case, values=mix), {**tried.skip, "timing": ""}
        name = tried.job.case if tried.job else None
        again = self.examine(case, skip, explain=explain, name=name)
        return again if again.findings else self._faulty(tried._replace(case=case), found)

    def _idle(self, judge: CaseJudge) -> Idle | None:
        """Each example is tried until one of its cases exercises all inputs."""
        point, draws = judge.draws.point, judge.draws
        if point.edge or point.example in self._exercised or not judge.has_reference:
            return None
        if (position := judge.answers.idle) is None:
            self._exercised.add(point.example)
            return None
        ours = [
            repr(spec.name)
            for n, spec in enumerate(point.inputs)
            if spec.array is None
            and point.dtypes[n].numpy.kind in "iub"
            and n not in draws.generated
        ]
        told = f"Most of '{point.inputs[position].name}' has no effect on the reference's result"
        if not ours:
            return Idle(f"{told} with these integers, so the check shows little.", is_ours=False)
        how = "Give integers that belong together, with `--generator`, `:offsets` or a file."
        return Idle(f"{told} with what was drawn for {', '.join(ours)}. {how}", is_ours=True)

    def _of_strides(self, case: SweepCase, found: tuple[Finding, ...]) -> tuple[Finding, ...]:
        inputs = self.subject.inputs_of(case)
        strided = [f"'{t.name}' has strides {list(t.strides)}" for t in inputs if t.strides]
        strided += [
            f"'{t.name}' starts {t.shift_bytes} B past an aligned address"
            for t in inputs
            if t.shift_bytes
        ]
        if not strided or self.attempts.run(replace(case, is_dense=True), {"timing": ""}).findings:
            return found
        why = f"{' and '.join(strided)}, and it is right on contiguous copies"
        return tuple(finding.because("dimensions", why) for finding in found)

    def _of_host_inputs(self, case: SweepCase, found: tuple[Finding, ...]) -> tuple[Finding, ...]:
        """A plugin that reads device memory on the CPU is killed. Pinned memory serves both."""
        is_killed = found[0].signal == signal.SIGSEGV
        if not (is_killed and self.options.host == "plugin" and self.options.on_gpu):
            return found

        def runs(names: Collection[str]) -> bool:
            specs = (replace(s, on_host=s.on_host or s.name in names) for s in case.point.inputs)
            moved = replace(case, point=replace(case.point, inputs=tuple(specs)))
            tried = self.attempts.run(moved, {**BRIEF, "fences": ""})
            return tried.outcome.verdict != "skipped" and not tried.may_have_wrong_sizes

        if self._read_on_host is None:
            every = [spec.name for spec in case.point.inputs if not spec.on_host]
            needed = (name for name in every if not every[1:] or not runs({*every} - {name}))
            self._read_on_host = list(needed) if every and runs(every) else []
        if not (names := self._read_on_host):
            return found
        why = (
            f"it reads {' and '.join(map(repr, names))} on the CPU. If that is meant, give "
            f"`{' '.join(f'--host-input {name}' for name in names)}`"
        )
        return found[0].because(None, why), *found[1:]


def _outputs_of(job: Job | None) -> tuple[Tensor, ...]:
    """Without their values, which are large."""
    tensors = map(job.nominal_plan.tensor, job.nominal_plan.steps[-1].outputs) if job else ()
    return tuple(replace(tensor, values=None, decoys=None) for tensor in tensors)
