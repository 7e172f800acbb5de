"""What a whole check found, and its JSON form."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from plugbench.core.finding import Finding, Note, Suspect, SuspectVerdict
from plugbench.core.records import set_fields
from plugbench.core.result import Environment
from plugbench.properties.case_result import CheckResult, State
from plugbench.properties.table import PROPERTIES


@dataclass(frozen=True, kw_only=True)
class Failure:
    """The cases whose most telling finding is of one kind, in one tensor."""

    cases: Sequence[CheckResult]
    smallest: CheckResult
    is_shrunk: bool
    """False if shrinking was skipped, or ran out of time."""
    repeat: str
    """A shell command; or a line of Python, for an op or arrays that only the caller has."""

    @property
    def finding(self) -> Finding:
        return self.cases[0].findings[0]

    def to_json(self) -> dict[str, Any]:
        return {
            **self.finding.to_json(),
            "cases": [case.id for case in self.cases],
            "smallest": self.smallest.to_json(),
            "shrunk": self.is_shrunk,
            "repeat": self.repeat,
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class ReportData:
    op: str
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
    seconds: float
    notes: Sequence[Note] = ()
    incomplete: Sequence[str] = ()
    """What was asked for, and did not run or could not be judged."""
    strict: bool = False

    @property
    def findings(self) -> list[Finding]:
        return [finding for case in self.cases for finding in case.findings]

    @property
    def status(self) -> Literal["passed", "faulty", "incomplete"]:
        if self.findings or (self.strict and self.notes):
            return "faulty"
        return "incomplete" if self.incomplete else "passed"

    @property
    def ok(self) -> bool:
        return self.status == "passed"

    def tally(self, check: str) -> Counter[State]:
        return Counter(case.checks[check] for case in self.cases if check in case.checks)

    def why_not_run(self, check: str) -> list[str]:
        reasons = [self.not_run.get(check), *(case.reasons.get(check) for case in self.cases)]
        return [reason for reason in dict.fromkeys(reasons) if reason]

    def to_json(self) -> dict[str, Any]:
        states: tuple[State, ...] = ("passed", "failed", "not run")
        return {
            "ok": self.ok,
            "status": self.status,
            "incomplete": list(self.incomplete),
            "notes": [{**asdict(note), "cases": list(note.cases)} for note in self.notes],
            "op": self.op,
            "host": self.host,
            "interface": self.interface,
            "tensorrt": self.tensorrt,
            "device": self.environment.device,
            "findings": [{**f.to_json(), "case": c.id} for c in self.cases for f in c.findings],
            "failures": [failure.to_json() for failure in self.failures],
            "suspects": {name: asdict(verdict) for name, verdict in self.suspects.items()},
            "checks": {
                name: {
                    **{state.replace(" ", "_"): self.tally(name)[state] for state in states},
                    "reasons": self.why_not_run(name),
                }
                for name in PROPERTIES
            },
            "not_run": dict(self.not_run),
            "cases": [case.to_json() for case in self.cases],
            "seconds": self.seconds,
            "environment": set_fields(self.environment),
        }
