"""The table of checks, and the records of what a check found."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from plugbench.checking.preparing import Variation
from plugbench.records import set_fields
from plugbench.result import Environment, Finding, Kind, Outcome, Suspect

State = Literal["passed", "failed", "not run"]


class Check(NamedTuple):
    shows: str
    kinds: tuple[Kind, ...] = ()


CHECKS = {
    "runs": Check("it returns success, in time", ("timeout", "crash", "error")),
    "round-trip": Check("a clone and a serialized copy work alike", ("state-lost",)),
    "late-inputs": Check("its work is on the stream that it is given", ("stream-order",)),
    "guards": Check("nothing is written outside outputs and workspace", ("out-of-bounds",)),
    "fences": Check("nothing is read past either end of a buffer"),
    "inputs": Check("the inputs stay as they were", ("input-modified",)),
    "repeats": Check("launches agree, on differently poisoned memory", ("nondeterministic",)),
    "written": Check("every output byte is written", ("unwritten",)),
    "values": Check("the values are right", ("wrong-values",)),
    "graph": Check(
        "it can be captured, and replayed on new inputs", ("not-capturable", "stale-capture")
    ),
    "reshape": Check("a larger shape after a smaller one, and the reverse"),
}
"""A finding of an earlier one is the more telling, since the later ones often follow from it."""

KINDS = tuple(kind for check in CHECKS.values() for kind in check.kinds)


def in_order(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: KINDS.index(finding.kind)))


@dataclass(frozen=True, kw_only=True)
class Examined:
    """One case."""

    variation: Variation = field(repr=False)
    outcome: Outcome
    checks: Mapping[str, State] = field(default_factory=dict)
    """Without those that do not apply."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    """For each that was not run."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.outcome.findings

    @property
    def types(self) -> str:
        """As `fp16, int32 -> fp16.chw2`."""
        names, count = list(map(str, self.variation.kind)), len(self.variation.point.sources)
        return " -> ".join(", ".join(side) for side in (names[:count], names[count:]) if side)

    @property
    def shape(self) -> str:
        after = self.variation.after
        return str(self.variation.point) + (f" after {after}" if after else "")

    @property
    def id(self) -> str:
        return f"{self.types} at {self.shape}"

    def to_json(self) -> dict[str, Any]:
        outcome = self.outcome
        return {
            "id": self.id,
            "example": self.variation.point.example,
            "types": self.types,
            "shape": self.shape,
            "edge": self.variation.point.edge,
            "verdict": outcome.verdict,
            "reason": outcome.reason,
            "findings": [set_fields(finding) for finding in self.findings],
            "checks": dict(self.checks),
            "not_run": dict(self.reasons),
            "bytes_expected": outcome.bytes_expected,
            "bytes_correct": outcome.bytes_correct,
            "cold_seconds": outcome.seconds("cold"),
            "graph_seconds": outcome.seconds("graph"),
            "gb_per_s": outcome.metric("throughput"),
            "memcpy_gb_per_s": outcome.metric("memcpy_throughput"),
        }


@dataclass(frozen=True, kw_only=True)
class Failure:
    """The cases whose most telling finding is of one kind, in one tensor."""

    cases: Sequence[Examined]
    smallest: Examined
    is_shrunk: bool
    """False if shrinking was skipped, or ran out of time."""
    repeat: str
    """A shell command; or a line of Python, for an op or arrays that only the caller has."""

    @property
    def finding(self) -> Finding:
        return self.cases[0].findings[0]

    def to_json(self) -> dict[str, Any]:
        return {
            **set_fields(self.finding),
            "cases": [case.id for case in self.cases],
            "smallest": self.smallest.to_json(),
            "shrunk": self.is_shrunk,
            "repeat": self.repeat,
        }


class Verdict(NamedTuple):
    guilty: bool | None
    reason: str


@dataclass(frozen=True, kw_only=True, repr=False)
class Checked:
    op: str
    host: str
    interface: str | None
    environment: Environment
    cases: Sequence[Examined]
    failures: Sequence[Failure]
    suspects: Mapping[Suspect, Verdict]
    """Empty unless an output was damaged."""
    not_run: Mapping[str, str]
    """What no case stands for, with the reason."""
    seconds: float

    @property
    def findings(self) -> list[Finding]:
        return [finding for case in self.cases for finding in case.findings]

    @property
    def ok(self) -> bool:
        return not self.findings and any(c.outcome.verdict == "correct" for c in self.cases)

    def tally(self, check: str) -> Counter[State]:
        return Counter(case.checks[check] for case in self.cases if check in case.checks)

    def why_not_run(self, check: str) -> list[str]:
        reasons = [self.not_run.get(check), *(case.reasons.get(check) for case in self.cases)]
        return [reason for reason in dict.fromkeys(reasons) if reason]

    def to_json(self) -> dict[str, Any]:
        states: tuple[State, ...] = ("passed", "failed", "not run")
        return {
            "ok": self.ok,
            "op": self.op,
            "host": self.host,
            "interface": self.interface,
            "device": self.environment.device,
            "findings": [{**set_fields(f), "case": c.id} for c in self.cases for f in c.findings],
            "failures": [failure.to_json() for failure in self.failures],
            "suspects": {name: verdict._asdict() for name, verdict in self.suspects.items()},
            "checks": {
                name: {
                    **{state.replace(" ", "_"): self.tally(name)[state] for state in states},
                    "reasons": self.why_not_run(name),
                }
                for name in CHECKS
            },
            "not_run": dict(self.not_run),
            "cases": [case.to_json() for case in self.cases],
            "seconds": self.seconds,
            "environment": set_fields(self.environment),
        }
