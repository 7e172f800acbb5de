"""The result of one case of a sweep."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

from plugbench.cases.case import SweepCase
from plugbench.core.finding import Finding, Note
from plugbench.core.plan import Tensor
from plugbench.core.result import Result
from plugbench.oracle.numerics.comparison import Accuracy
from plugbench.spec.acceptance import Accepted

State = Literal["passed", "failed", "not run"]


class Idle(NamedTuple):
    """That a case's integers leave most of an input without effect."""

    message: str
    is_ours: bool
    """Whether plugbench chose them."""


@dataclass(frozen=True, kw_only=True)
class CheckResult(Result):
    """A result as `Report.cases` holds it, with its place in the sweep."""

    swept: SweepCase = field(repr=False)
    checks: Mapping[str, State] = field(default_factory=dict)
    """Without those that do not apply."""
    outputs: tuple[Tensor, ...] = field(default=(), repr=False)
    """Of a case that passed."""
    accuracy: Accuracy | None = None
    """None where bytes are only moved, or there is no reference."""
    other_values: tuple[str, ...] = ()
    """The kinds of values that it passed on, besides ordinary ones."""
    left_out_by: Literal["op", "reference"] | None = None
    """Of an edge that was not run, because one of these failed there."""
    is_unjudged: bool = False
    """Whether it ran, and the reference gave nothing to judge it by."""
    by_task: tuple[str, bool] | None = None
    """The task's own tolerance, and whether that allows the results."""
    idle: Idle | None = None
    ranges: Mapping[int, tuple[int, int]] = field(default_factory=dict, repr=False)
    """Of a faulty case: those that were chosen for its indices and lengths, by position."""
    needs_sweep: bool = False
    """Whether its findings need the check's named sizes or other shapes to be shown again."""
    accepted: tuple[Accepted, ...] = ()
    """They are not among its `findings`. Its verdict stays `faulty` if its values are in doubt."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.outcome.findings

    @property
    def notes(self) -> tuple[Note, ...]:
        return self.outcome.notes

    @property
    def reasons(self) -> dict[str, str]:
        """For each check that was not run."""
        return {
            n: self.outcome.not_run[n] for n, state in self.checks.items() if state == "not run"
        }

    @property
    def types(self) -> str:
        return self.swept.types

    @property
    def shape(self) -> str:
        return self.swept.shape

    @property
    def id(self) -> str:
        return f"{self.types} at {self.shape}"

    def with_accepted_of(self, *others: "CheckResult") -> "CheckResult":
        """Of other runs of the same case. The checks that failed there have not passed."""
        accepted, checks = {one.by: one for one in self.accepted}, dict(self.checks)
        for other in others:
            accepted |= {one.by: one for one in other.accepted if one.by not in accepted}
            checks |= {name: state for name, state in other.checks.items() if state == "failed"}
        return replace(self, accepted=tuple(accepted.values()), checks=checks) if others else self

    def to_json(self) -> dict[str, Any]:
        outcome = self.outcome
        return {
            "id": self.id,
            "example": self.swept.point.example,
            "types": self.types,
            "tactic": self.swept.tactic,
            "shape": self.shape,
            "edge": edge.name if (edge := self.swept.point.edge) else None,
            "verdict": outcome.verdict,
            "reason": outcome.reason,
            "findings": [finding.to_json() for finding in self.findings],
            **({"accepted": [one.to_json() for one in self.accepted]} if self.accepted else {}),
            "checks": dict(self.checks),
            "not_run": self.reasons,
            "notes": [note.message for note in self.notes],
            "accuracy": self.accuracy and self.accuracy.to_json(),
            **({"within_task_tolerance": self.by_task[1]} if self.by_task else {}),
            "other_values": list(self.other_values),
            "bytes_expected": outcome.bytes_expected,
            "bytes_correct": outcome.bytes_correct,
            "cold_seconds": outcome.seconds("cold"),
            "graph_seconds": outcome.seconds("graph"),
            "sustained_seconds": outcome.metric("sustained_time"),
            "sustained_mhz": outcome.metric("sustained_clock") or None,
            "gb_per_s": outcome.metric("throughput"),
            "memcpy_gb_per_s": outcome.metric("memcpy_throughput"),
            "host_seconds": outcome.metric("host_time"),
            "reference_seconds": outcome.metric("reference_time")
            or outcome.metric("reference_time_ungated"),
            "throttled_mhz": {
                n: t.throttled_mhz
                for n, t in outcome.timings.items()
                if t.throttled_mhz is not None
            },
            "roofline": outcome.roofline and asdict(outcome.roofline),
        }
