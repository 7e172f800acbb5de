"""What a whole check found."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from plugbench.checking.tree import ReportTree
from plugbench.core.finding import Finding, Note, Suspect, SuspectVerdict
from plugbench.core.result import Environment
from plugbench.properties.case_result import CheckResult, State
from plugbench.spec.acceptance import Acceptance, Accepted


@dataclass(frozen=True, kw_only=True)
class Failure:
    """The cases whose most telling finding is of one kind, in one tensor."""

    cases: Sequence[CheckResult]
    smallest: CheckResult
    is_shrunk: bool
    """False if shrinking was skipped, or ran out of time."""
    repeat: str
    """A shell command; or a line of Python, for an op or arrays that only the caller has."""
    stands_alone: bool = False
    """Whether the smallest case shows it with no other before it."""

    @property
    def finding(self) -> Finding:
        return self.cases[0].findings[0]


@dataclass(frozen=True, kw_only=True, repr=False)
class ReportData(ReportTree):
    op: str
    name: str | None = None
    """What a larger report calls it."""
    host: str
    interface: str | None
    tensorrt: str | None = None
    """The release that a plugin was checked for, as `10.3` or `10 or 11`."""
    judged_by: str | None = None
    """The reference: `identity`, `self`, `OLD`, or a function's name. None if there was none."""
    environment: Environment
    cases: Sequence[CheckResult]
    failures: Sequence[Failure]
    suspects: Mapping[Suspect, SuspectVerdict]
    """Empty unless an output was damaged."""
    not_run: Mapping[str, str]
    """The checks and combinations that were left out of every case, each with the reason."""
    seconds: float = 0.0
    objections: Sequence[Finding] = ()
    accepted_objections: Sequence[Accepted] = ()
    disproved: Sequence[Acceptance] = ()
    notes: Sequence[Note] = ()
    incomplete: Sequence[str] = ()
    strict: bool = False

    @property
    def label(self) -> str:
        return self.name or self.op

    @property
    def gaps(self) -> Sequence[str]:
        return self.incomplete

    @property
    def findings(self) -> list[Finding]:
        return [*self.objections, *(finding for case in self.cases for finding in case.findings)]

    @property
    def own_accepted(self) -> Sequence[Accepted]:
        return [*self.accepted_objections, *(one for case in self.cases for one in case.accepted)]

    @property
    def ran(self) -> list[CheckResult]:
        return [case for case in self.cases if case.outcome.verdict != "skipped"]

    @property
    def has_reference(self) -> bool:
        """Without one, no value may be called right."""
        return self.judged_by not in (None, "self")

    def tally(self, check: str) -> Counter[State]:
        return Counter(case.checks[check] for case in self.cases if check in case.checks)

    def why_not_run(self, check: str) -> list[str]:
        reasons = [self.not_run.get(check), *(case.reasons.get(check) for case in self.cases)]
        return [reason for reason in dict.fromkeys(reasons) if reason]


def checks_in(report: ReportTree) -> list[ReportData]:
    return [node for node in report.walk() if isinstance(node, ReportData)]
