"""Chooses the cases for an op's trials, and puts what those show into the cases' results."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from plugbench.cases import sweep
from plugbench.cases.case import SweepCase
from plugbench.cases.sweep import Point
from plugbench.checking.attempts import BRIEF
from plugbench.checking.examiner import Examiner
from plugbench.core import progress
from plugbench.core.errors import CannotRun, ReferenceFailed
from plugbench.core.finding import Fault, Finding, Note
from plugbench.core.job import Job
from plugbench.execute import judging
from plugbench.properties import alignment, dispatch, library_kernels, sanitizer
from plugbench.properties.case_result import CheckResult
from plugbench.properties.table import TRIALS

_FORMATS_A_TYPE = 2
_MOST_SANITIZED, _SMALL_ELEMENTS = 64, 1 << 16

Seen = tuple[Sequence[Finding], Sequence[Note]]

_ON_CONTEXTS = "A callable does not promise otherwise, but two streams or threads cannot share it."
_ON_SHAPES = (
    "It is right if it is given the first shapes again before the replay. So each of its graphs "
    "needs a context of its own, as TensorRT advises."
)


class Trials:
    def __init__(self, examiner: Examiner, points: Sequence[Point]) -> None:
        self.not_run: dict[str, str] = {}
        """The trials that were left out of some formats, or of all, each with the reason."""
        self._examiner, self._options, self._worker = examiner, examiner.options, examiner.worker
        self._points = [point for point in points if not point.edge and point.elements]
        self._chosen: dict[object, SweepCase] = {}
        """For each kernel, its first case that passed."""
        self._are_right: dict[tuple[Point, object], bool] = {}
        self._were_sanitized: set[object] = set()
        self._formats = Counter[object]()
        self._is_spoiled = False

    def early(self, case: CheckResult) -> CheckResult:
        """For each case as it ends. An op that grows a buffer must not have met larger shapes."""
        swept = case.swept
        if not _has_passed(case) or swept.point.edge or swept.kernel in self._chosen:
            return case
        key = swept.input_types[:1], swept.tactic
        if self._formats[key] == _FORMATS_A_TYPE:
            why = f"they are made in {_FORMATS_A_TYPE} formats of each type; `--only` picks another"
            self.not_run |= {name: why for name in TRIALS if name != "sanitizer"}
            return case
        self._formats[key] += 1
        self._chosen[swept.kernel] = swept
        with progress.step("graph-lifetime"):
            return self._made("graph-lifetime", case)

    def late(self, cases: Sequence[CheckResult]) -> list[CheckResult]:
        """For all cases. What may spoil the op's process comes last."""
        faulty = {case.swept.kernel for case in cases if case.findings}
        results = {case.swept: case for case in cases if case.swept.kernel not in faulty}
        chosen = [swept for swept in self._chosen.values() if swept in results]
        for name in ("leaks", "sanitizer", "alignment", "contexts"):
            if name == "sanitizer":
                results |= self._sanitized(list(filter(_has_passed, results.values())))
            elif name != "alignment" or self._options.host == "callable":
                sound = [results[swept] for swept in chosen if not results[swept].findings]
                each = progress.counted(name, sound, lambda case: case.id)
                results |= {case.swept: self._made(name, case) for case in each}
        done = [results.get(case.swept, case) for case in cases]
        for name in TRIALS:
            if name == "alignment" and self._options.host != "callable":
                self.not_run.pop(name, None)  # TensorRT aligns a plugin's tensors
            elif name in self._options.skip:
                self.not_run[name] = "it was skipped on request"
            elif not any(name in case.checks for case in done):
                self.not_run.setdefault(name, "it needs a type and format that passes the rest")
        return done

    def _made(self, name: str, case: CheckResult) -> CheckResult:
        if name in self._options.skip:
            return case
        trial = {
            "graph-lifetime": self._graph_lifetime,
            "leaks": self._leaks,
            "alignment": self._alignment,
            "contexts": self._contexts,
        }[name]
        try:
            return _with(name, case, *trial(case))
        except (CannotRun, ReferenceFailed) as error:
            return _not_run(name, case, error)

    def _attempt(
        self, name: str, case: CheckResult, swept: SweepCase, **more: bool
    ) -> list[Finding]:
        job = self._job(swept)
        may_fork = "fences" not in case.outcome.not_run
        job = replace(job, before=None, other=job.before)
        found = dispatch.attempt(name, job, self._worker, may_fork=may_fork, **more)
        return self._examiner.attempts.unskipped(found, job)

    def _job(self, swept: SweepCase) -> Job:
        try:
            return self._examiner.attempts.job(swept, {})[0]
        except Fault as fault:
            self._examiner.tested.side_findings.append((swept, fault.finding))
            raise CannotRun(fault.finding.symptom) from None

    def _graph_lifetime(self, case: CheckResult) -> Seen:
        name, swept = "graph-lifetime", case.swept
        if case.checks.get("graph") != "passed":
            raise CannotRun(case.reasons.get("graph", "it cannot be captured"))
        if partner := self._partner(swept):
            beside = replace(swept, after=partner)
            with contextlib.suppress(CannotRun, ReferenceFailed):
                if not (found := self._attempt(name, case, beside)):
                    kept = self._attempt(name, case, beside, restores=False) if swept.forced else []
                    return [], [
                        Note("graph-lifetime", f"{one.symptom} {_ON_SHAPES}") for one in kept[:1]
                    ]
                if self._is_right(swept, partner):
                    return _beside(found, partner), []
        return self._attempt(name, case, swept), []

    def _leaks(self, case: CheckResult) -> Seen:
        return self._attempt("leaks", case, case.swept), []

    def _alignment(self, case: CheckResult) -> Seen:
        return alignment.seen(self._examiner, self._job(case.swept), case.outcome.kernels)

    def _contexts(self, case: CheckResult) -> Seen:
        if self._is_spoiled:
            raise CannotRun("an earlier type may have spoiled what the op shares")
        found = next(filter(None, self._in_pairs(case)), [])
        self._is_spoiled = bool(found) and not self._worker.survives_crashes
        if self._options.host != "callable":
            return found, []
        own = [one for one in found if one.check == "contexts"]
        notes = [Note("contexts", f"{one.message} {_ON_CONTEXTS}") for one in own[:1]]
        return [one for one in found if one not in own], notes

    def _in_pairs(self, case: CheckResult) -> Iterator[list[Finding]]:
        """Kernels of one shape overlap the most. Two shapes show sizes that are shared."""
        swept = case.swept
        yield self._attempt("contexts", case, swept)
        if (partner := self._partner(swept)) and self._is_right(swept, partner):
            for own, other in ((swept.point, partner), (partner, swept.point)):
                with contextlib.suppress(CannotRun):
                    pair = replace(swept, point=own, after=other)
                    yield _beside(self._attempt("contexts", case, pair), other)

    def _partner(self, swept: SweepCase) -> Point | None:
        """Another shape for the same instance, and a larger one if there is any."""
        is_fixed = swept.forced and not self._examiner.tested.plugin.info.is_dynamic
        if is_fixed or "reshape" in self._options.skip:
            return None
        others = [*sweep.larger(swept.point, self._options), *self._points]
        fitting = (one for one in others if _can_follow(swept.point, one))
        return max(fitting, key=lambda one: one.elements, default=None)

    def _is_right(self, swept: SweepCase, point: Point) -> bool:
        """Whether that shape passes alone, and the case after it. A fault there is no trial's."""
        if (key := (point, swept.kernel)) not in self._are_right:
            plain = (replace(swept, point=point), replace(swept, after=point))
            self._are_right[key] = all(map(self._passes, plain))
        return self._are_right[key]

    def _passes(self, swept: SweepCase) -> bool:
        with contextlib.suppress(ReferenceFailed):
            result = self._examiner.examine(swept, {**BRIEF, "other-values": ""}, explain=False)
            self._examiner.tested.side_findings += [(swept, f) for f in result.findings[:1]]
            return _has_passed(result)
        return False

    def _sanitized(self, cases: Sequence[CheckResult]) -> Mapping[SweepCase, CheckResult]:
        cases = [case for case in cases if case.swept.kernel not in self._were_sanitized]
        if "sanitizer" in self._options.skip or not cases:
            return {}
        self._were_sanitized |= {case.swept.kernel for case in cases}
        try:
            sanitizer.require(self._worker)
            plain = [case for case in cases if not (case.swept.after or case.swept.point.grown)]
            chosen = _to_sanitize(plain, self._worker.call(library_kernels.of_triton))
            jobs = [self._job(case.swept) for case in chosen]
            with progress.step(f"sanitizer, on {len(jobs)} of the cases at once"):
                seen = sanitizer.races(jobs, self._worker, [c.outcome.kernels for c in chosen])
        except (CannotRun, Fault, ReferenceFailed) as error:
            self.not_run["sanitizer"] = str(error).rstrip(".")
            return {}
        return {
            case.swept: _not_run("sanitizer", case, own)
            if isinstance(own, CannotRun)
            else _with("sanitizer", case, own, [])
            for case, own in zip(chosen, seen, strict=True)
        }


def _has_passed(case: CheckResult) -> bool:
    is_right = case.outcome.verdict == "correct" and not case.findings
    return is_right and bool(case.outcome.bytes_expected and case.swept.point.elements)


def _can_follow(point: Point, other: Point) -> bool:
    def told(own: Point) -> object:
        return [spec.name for spec in own.inputs], own.dtypes, list(map(len, own.shapes))

    is_other = other.shapes != point.shapes and other.nbytes <= sweep.MOST_EDGE_BYTES
    return is_other and told(other) == told(point)


def _to_sanitize(cases: Sequence[CheckResult], of_triton: set[str]) -> list[CheckResult]:
    """The smallest case of each kernel first, and then other small ones."""
    firsts, others, seen = [], [], set[object]()
    for case in sorted(
        cases, key=lambda case: (bool(case.swept.point.edge), case.swept.point.elements)
    ):
        names, point = case.outcome.kernels, case.swept.point
        own = {(case.swept.kernel, name) for name in library_kernels.own(names or ()) - of_triton}
        own = {(case.swept.kernel, "")} if names is None else own
        if own - seen and (not point.edge or point.elements <= 8 * _SMALL_ELEMENTS):
            firsts.append(case)
            seen |= own
        elif own and point.elements <= _SMALL_ELEMENTS:
            others.append(case)
    if not firsts and any(library_kernels.own(c.outcome.kernels or ()) - of_triton for c in cases):
        raise CannotRun("its own kernels ran only at large edges; give a small shape that has them")
    if not firsts:
        raise CannotRun("it launches no kernel, or only libraries' and Triton's")
    return (firsts + others)[:_MOST_SANITIZED]


def _beside(found: Sequence[Finding], other: Point) -> list[Finding]:
    return [replace(one, symptom=f"{one.symptom} The other shape was {other}.") for one in found]


def _with(
    name: str, case: CheckResult, found: Sequence[Finding], notes: Sequence[Note]
) -> CheckResult:
    if not found:
        if notes:
            return replace(
                _not_run(name, case, "it ended with a note"), notes=(*case.notes, *notes)
            )
        return replace(case, checks={**case.checks, name: "passed"})
    untimed = judging.faulty(case.outcome, found)
    return replace(case, outcome=untimed, checks={**case.checks, name: "failed"}, needs_sweep=True)


def _not_run(name: str, case: CheckResult, why: object) -> CheckResult:
    outcome = replace(case.outcome, not_run={**case.outcome.not_run, name: str(why).rstrip(".")})
    return replace(case, outcome=outcome, checks={**case.checks, name: "not run"})
