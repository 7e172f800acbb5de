"""One case of a sweep, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from plugbench.checking.combinations import Combination, TensorFormat
from plugbench.checking.sweep import Point
from plugbench.core.finding import Finding
from plugbench.core.result import Result

State = Literal["passed", "failed", "not run"]


@dataclass(frozen=True, kw_only=True, eq=False)
class SweepCase:
    point: Point
    forced: Combination | None = None
    """The types and formats that a plugin is given; None for a callable."""
    after: Point | None = None
    """What the same plugin object is launched at first."""
    is_dense: bool = False
    """Whether strided arrays are made contiguous."""

    @property
    def formats(self) -> Combination:
        return self.forced or tuple(map(TensorFormat, self.point.dtypes))

    @property
    def types(self) -> str:
        """As `fp16, int32 -> fp16.chw2`."""
        names, count = list(map(str, self.formats)), len(self.point.inputs)
        return " -> ".join(", ".join(side) for side in (names[:count], names[count:]) if side)

    @property
    def shape(self) -> str:
        return str(self.point) + (f" after {self.after}" if self.after else "")


@dataclass(frozen=True, kw_only=True)
class CheckResult(Result):
    """A result as `Report.cases` holds it, with its place in the sweep."""

    swept: SweepCase = field(repr=False)
    checks: Mapping[str, State] = field(default_factory=dict)
    """Without those that do not apply."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.outcome.findings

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

    def to_json(self) -> dict[str, Any]:
        outcome = self.outcome
        return {
            "id": self.id,
            "example": self.swept.point.example,
            "types": self.types,
            "shape": self.shape,
            "edge": self.swept.point.edge,
            "verdict": outcome.verdict,
            "reason": outcome.reason,
            "findings": [finding.to_json() for finding in self.findings],
            "checks": dict(self.checks),
            "not_run": self.reasons,
            "bytes_expected": outcome.bytes_expected,
            "bytes_correct": outcome.bytes_correct,
            "cold_seconds": outcome.seconds("cold"),
            "graph_seconds": outcome.seconds("graph"),
            "gb_per_s": outcome.metric("throughput"),
            "memcpy_gb_per_s": outcome.metric("memcpy_throughput"),
        }
