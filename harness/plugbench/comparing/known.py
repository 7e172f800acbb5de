"""Sorts two revisions' findings into the new, the known and the fixed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from plugbench.checking import repro_command
from plugbench.checking.phrases import count_of
from plugbench.checking.results import Failure, ReportData
from plugbench.core.finding import Finding
from plugbench.execute import judging
from plugbench.properties.case_result import CheckResult
from plugbench.spec.options import Options
from plugbench.storage import paths

_KNOWN = "OLD has its findings too"


@dataclass(frozen=True)
class Occurrences:
    """One kind of finding in one tensor."""

    finding: Finding
    cases: Sequence[str]

    def __str__(self) -> str:
        count = count_of(len(self.cases), "case")
        where = f" in {count}, first in {self.cases[0]}" if self.cases else ""
        return f"{self.finding.kind}{where}. {self.finding.message}"

    def to_json(self) -> dict[str, object]:
        return {**self.finding.to_json(), "cases": list(self.cases)}


class SortedFindings(NamedTuple):
    new: ReportData
    """NEW's report, in which a case that has only known findings is left out."""
    known: Sequence[Occurrences] = ()
    fixed: Sequence[Occurrences] = ()


def sort(old: ReportData, new: ReportData, options: Options) -> SortedFindings:
    """Both are whole checks. The options are NEW's."""
    known = [case for case in new.cases if case.findings and _is_known(case, old)]
    left_out = set(map(id, known))
    cases = [
        replace(case, outcome=judging.skipped(_KNOWN), checks={}) if id(case) in left_out else case
        for case in new.cases
    ]
    each = (_without(failure, left_out, options) for failure in new.failures)
    failures = [failure for failure in each if failure]
    has_new_notes = bool({note.kind for note in new.notes} - {note.kind for note in old.notes})
    objected = set(map(_objection, old.objections))
    rest = replace(
        new,
        cases=cases,
        failures=failures,
        objections=[one for one in new.objections if _objection(one) not in objected],
        suspects=new.suspects if failures else {},
        strict=new.strict and has_new_notes,
    )
    remaining = set(map(_what, new.findings))
    clean = {_where(case) for case in new.ran if not case.findings}
    gone = _seen([case for case in old.cases if _where(case) in clean])
    gone += [Occurrences(one, ()) for one in old.objections]
    kept = [
        *(Occurrences(one, ()) for one in new.objections if _objection(one) in objected),
        *_seen(known),
    ]
    return SortedFindings(rest, kept, [one for one in gone if _what(one.finding) not in remaining])


def _what(finding: Finding) -> object:
    """Not its message, which has numbers that vary."""
    return finding.kind, finding.tensor, finding.values


def _objection(finding: Finding) -> object:
    """Each revision has its library in another folder."""
    return finding.kind, paths.without_folders(finding.message)


def _kernel(case: CheckResult) -> object:
    return case.swept.point.example, case.swept.formats


def _where(case: CheckResult) -> object:
    return _kernel(case), case.shape


def _is_known(case: CheckResult, old: ReportData) -> bool:
    """By OLD's same case. If that did not run, as after crashes, by its others in those types."""
    alike = [one for one in old.ran if _kernel(one) == _kernel(case)]
    alike = [one for one in alike if one.shape == case.shape] or alike
    before = {_what(finding) for one in alike for finding in one.findings}
    return before.issuperset(map(_what, case.findings))


def _without(failure: Failure, left_out: set[int], options: Options) -> Failure | None:
    """What was shrunk may be a known case, so the smallest new one takes its place."""
    cases = [case for case in failure.cases if id(case) not in left_out]
    if len(cases) == len(failure.cases):
        return failure
    if not cases:
        return None
    least = min(cases, key=lambda case: case.swept.point.elements)
    gpu = least.environment.gpu_index
    device = "cpu" if gpu is None else str(gpu)
    repeat = repro_command.command(
        options, least.swept, device, is_swept=least.needs_sweep, ranges=least.ranges
    )
    return Failure(cases=cases, smallest=least, is_shrunk=False, repeat=repeat)


def _seen(cases: Sequence[CheckResult]) -> list[Occurrences]:
    found: dict[object, tuple[Finding, dict[str, None]]] = {}
    for case in cases:
        for finding in case.findings:
            found.setdefault(_what(finding), (finding, {}))[1][case.id] = None
    return [Occurrences(finding, [*ids]) for finding, ids in found.values()]
