"""Runs the cases of a sweep, all at once or a group at a time, and then shrinks each failure."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from plugbench.cases import sweep
from plugbench.cases.case import SweepCase
from plugbench.cases.case_groups import EVERY_CASE, CaseGroup
from plugbench.cases.point import Point
from plugbench.checking import (
    declined_sizes,
    known,
    large,
    repro_command,
    shrinking,
    sparing,
    status,
    suspects,
)
from plugbench.checking.attempts import BRIEF
from plugbench.checking.examiner import Examiner
from plugbench.checking.planning import PlannedCases
from plugbench.checking.results import Failure, ReportData
from plugbench.checking.trials import SweepTrials
from plugbench.core import progress
from plugbench.core.errors import CannotRun, ReferenceFailed, UsageError
from plugbench.core.finding import OBJECTIONS
from plugbench.core.ops import name_of
from plugbench.properties import reshape, table
from plugbench.properties.case_result import CheckResult
from plugbench.spec import acceptance
from plugbench.spec.shapes import Limits
from plugbench.subjects.plugin import PluginSubject

_MOST_SHRUNK = 8


class SweepRun:
    """Its methods raise UsageError."""

    def __init__(self, examiner: Examiner, points: Sequence[Point]) -> None:
        self._examiner, self._options, self._worker = examiner, examiner.options, examiner.worker
        self._points, self._planned = points, PlannedCases(examiner, points)
        self._history: dict[object, list[CheckResult]] = defaultdict(list)
        self._faulty_kernels: set[object] = set()
        self._first: Point | None = None
        self._not_run: dict[str, str] = {}
        self._news = contextlib.ExitStack()
        """Holds the first finding in the line of progress, while the other cases run."""

    def report(self, group: CaseGroup = EVERY_CASE) -> ReportData:
        """Runs that group's cases. The op keeps whatever earlier groups have left in it."""
        began, options, subject = time.monotonic(), self._options, self._examiner.subject
        info = subject.info if isinstance(subject, PluginSubject) else None
        reference, self._not_run = self._examiner.reference, dict(subject.not_run)
        with self._news:
            cases = suspects.explained(self._cases(group))
        with progress.step("finding its limits"):
            notes = status.notes(cases, self._limits(cases))
        each = progress.counted("shrinking", _by_failure(cases), lambda c: c[0].findings[0].kind)
        failures = [self._failure(alike, n < _MOST_SHRUNK) for n, alike in enumerate(each)]
        asked = [point for point in self._points if group.has(point.dtypes)]
        objections, accepted = acceptance.split(
            subject.objections, acceptance.everywhere(options.accept)
        )
        return ReportData(
            op=name_of(options.op),
            host=options.host,
            interface=info.interface if info else None,
            tensorrt=" or ".join(map(str, info.releases[-2:])) if info else None,
            judged_by=None if reference.verdict == "unjudged" else reference.name,
            environment=self._worker.environment,
            cases=cases,
            failures=failures,
            suspects=suspects.verdicts(cases),
            not_run=self._not_run,
            objections=objections,
            accepted_objections=accepted,
            disproved=known.disproved(options, cases),
            notes=notes,
            incomplete=status.gaps(
                options, asked, cases, is_judged=reference.verdict != "unjudged"
            ),
            strict=options.strict,
            seconds=round(time.monotonic() - began, 3),
        )

    def _cases(self, group: CaseGroup) -> list[CheckResult]:
        planned = [one for one in self._planned.cases if group.has(_swept(one).input_types)]
        # Formats of the same input types run in a row, and so share the reference's results.
        rows = defaultdict(list)
        for one in planned:
            if isinstance(one, SweepCase):
                rows[one.point, one.input_types].append(one)
        ordered = [one for own in rows.values() for one in own]
        trials = SweepTrials(self._examiner, self._points)
        usual = _counted("case", [one for one in ordered if not one.point.grown])
        results = {one: trials.early(self._examine(one)) for one in usual}
        pairs = _counted("reshape", self._reshaped([*results.values()]))
        reshaped = [self._examine(swept) for swept in pairs]
        # These are the likeliest to crash, which in the caller's process ends the check.
        grown = _counted("large case", [one for one in ordered if one.point.grown])
        results |= {one: self._examine(one) for one in grown}
        cases = [results[one] if isinstance(one, SweepCase) else one for one in planned]
        cases = trials.late([*cases, *self._within_limits(cases, group), *reshaped])
        self._not_run |= trials.not_run(cases)
        for name, row in table.PROPERTIES.items():
            if not isinstance(row, table.AtEdges):
                continue
            if name in self._options.skip:
                self._not_run[name] = table.ON_REQUEST
            elif not any(point.edge in row.edges for point in self._points):
                self._not_run[name] = "it needs a size with a name, as in BxH, and no fixed value"
            elif not any(name in case.checks for case in cases):
                self._not_run[name] = "none of its shapes ran"
        return [*cases, *self._seen_on_the_side(cases)]

    def _within_limits(
        self, cases: Sequence[CheckResult], group: CaseGroup
    ) -> Iterator[CheckResult]:
        """An edge that was declined may also have had a size that the op must take."""
        for case in (case for case in cases if case.left_out_by == "op"):
            point = sweep.within_limits(case.swept.point, self._options)
            if point.is_valid and not self._planned.has(point):
                for one in self._planned.at([point]):
                    if group.has(_swept(one).input_types):
                        yield self._examine(one) if isinstance(one, SweepCase) else one

    def _seen_on_the_side(self, cases: Sequence[CheckResult]) -> Iterator[CheckResult]:
        """A kernel may have failed as it prepared another case. A pass does not undo that."""
        self._faulty_kernels |= {case.swept.kernel for case in cases if case.findings}
        shown = {one.by for case in cases for one in case.accepted}
        for swept, finding in self._examiner.subject.side_findings:
            if self._history[swept.kernel] and swept.kernel not in self._faulty_kernels:
                case = self._examiner.stopped(swept, finding)
                if not any(one.by in shown for one in case.accepted):
                    yield case
                shown |= {one.by for one in case.accepted}
                if case.findings:
                    self._faulty_kernels.add(swept.kernel)

    def _examine(self, swept: SweepCase) -> CheckResult:
        history, point = self._history[swept.kernel], swept.point
        if reason := sparing.why_spared(swept, self._history):
            return self._examiner.skipped(swept, reason)
        skip = {}
        if swept.after or not point.is_timed:
            skip["timing"] = "it is an edge"
        if sweep.may_be_table(self._options, point):
            skip |= dict.fromkeys([*BRIEF, "fences"], "it is there only for its indices")
        # Each of these would cost a worker, or a gate's timeout, in every case.
        kinds = {finding.kind for case in history for finding in case.findings}
        if "out-of-bounds" in kinds and self._worker.can_restart:
            skip["fences"] = (
                "an earlier shape in these types and formats already went out of bounds"
            )
        if "not-capturable" in kinds:
            skip["graph"] = "an earlier shape in these types and formats already failed this check"
        if skip.keys() & {"fences", "graph"}:
            skip["timing"] = "it may have a fault that was not looked for"
        self._first = self._first or point
        try:
            if sweep.is_grown_on_gpu(self._options, point):
                case = large.examine(self._examiner, swept)
            else:
                case = self._examiner.examine(swept, skip)
        except ReferenceFailed as error:
            if not (point.edge or swept.after or self._has_findings):
                raise
            return replace(self._examiner.skipped(swept, str(error)), left_out_by="reference")
        if case.findings and not self._has_findings:
            self._news.enter_context(progress.step(f"FOUND {case.findings[0].kind}"))
        history.append(case)
        return case

    @property
    def _has_findings(self) -> bool:
        return any(one.findings for own in self._history.values() for one in own)

    def _reshaped(self, cases: Sequence[CheckResult]) -> list[SweepCase]:
        try:
            if "reshape" in self._options.skip:
                raise CannotRun(table.ON_REQUEST)
            return reshape.cases_after(cases, self._examiner.subject)
        except CannotRun as error:
            self._not_run["reshape"] = str(error)
            return []

    def _limits(self, cases: Sequence[CheckResult]) -> dict[str, Limits]:
        def accepts(swept: SweepCase) -> bool:
            if sweep.why_left_out(self._options, swept.point):
                return True
            with contextlib.suppress(UsageError):
                return self._examiner.examine(swept, BRIEF, explain=False).left_out_by is None
            return False

        names = dict.fromkeys(name for case in cases for name in case.swept.point.sizes)
        return declined_sizes.of(
            cases, [name for name in names if name not in self._options.sizes], accepts
        )

    def _failure(self, cases: Sequence[CheckResult], may_shrink: bool) -> Failure:
        device = self._worker.device.choice
        smallest, is_shrunk = min(cases, key=lambda case: case.swept.point.elements), False
        options, reference = self._options, self._examiner.reference
        if not (options.reference or reference.is_own):  # no command can name OLD as one
            options = replace(options, reference=reference.call)
        if smallest.needs_sweep:
            repeat = repro_command.command(options, smallest.swept, device, is_swept=True)
            return Failure(cases=cases, smallest=smallest, is_shrunk=False, repeat=repeat)
        if (
            may_shrink
            and smallest.findings[0].kind not in OBJECTIONS
            and "shrinking" not in self._options.skip
        ):
            smallest, is_shrunk = shrinking.shrink(self._options, self._examiner, smallest)
        swept = self._with_history(smallest)
        repeat = repro_command.command(options, swept, device, ranges=smallest.ranges)
        found = Failure(cases=cases, smallest=smallest, is_shrunk=is_shrunk, repeat=repeat)
        return replace(found, stands_alone=not swept.after)

    def _with_history(self, case: CheckResult) -> SweepCase:
        """An op may keep something from its first call, and then needs that call to fail."""
        swept, first = case.swept, self._first
        if earlier := case.findings[0].needs_earlier:
            first = self._examiner.attempts.points.get(earlier, first)
        is_alike = first and first.inputs == swept.point.inputs
        is_cheap = case.findings[0].kind != "timeout" and "shrinking" not in self._options.skip
        if swept.after or not (is_alike and is_cheap and self._worker.can_restart):
            return swept
        self._worker.restart()
        with contextlib.suppress(ReferenceFailed):
            again = self._examiner.examine(swept, {"timing": "", "other-values": ""}, explain=False)
            return swept if again.findings else replace(swept, after=first)
        return swept


def _swept(case: SweepCase | CheckResult) -> SweepCase:
    return case if isinstance(case, SweepCase) else case.swept


def _counted(noun: str, cases: Sequence[SweepCase]) -> Iterator[SweepCase]:
    return progress.counted(noun, cases, lambda case: f"{case.types} at {case.shape}")


def _by_failure(cases: Sequence[CheckResult]) -> list[list[CheckResult]]:
    groups = defaultdict(list)
    for case in cases:
        if case.findings:
            first = case.findings[0]
            how = bool(case.swept.after), bool(first.values), case.needs_sweep
            groups[first.kind, first.tensor, how].append(case)
    return list(groups.values())
