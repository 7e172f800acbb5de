"""A model's checks, before and after they have run."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from plugbench.checking.results import ReportData
from plugbench.core.finding import Finding

NO_NODES = (
    "The model has no plugin node: TensorRT's parser imports all of its ops itself. Give the model "
    "as TensorRT gets it, after any step that puts plugins in."
)


@dataclass(frozen=True, kw_only=True)
class NodeCheck:
    """The check of one node, which stands for those that are like it."""

    op_type: str
    nodes: tuple[str, ...]
    """The first is the one that runs."""
    where: str = ""
    """The model's sizes, if the node needs a check for each set of them."""
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """As in a check's file."""
    likeness: Hashable = field(default=None, repr=False)
    gap: str | None = None
    """Why it cannot run, and what to give."""
    report: ReportData | None = None

    @property
    def name(self) -> str:
        return self.nodes[0] + f" at {self.where}" * bool(self.where)

    @property
    def title(self) -> str:
        """
        >>> NodeCheck(op_type="Norm", nodes=("a", "b", "c")).title
        'Norm (a and 2 like it)'
        """
        more = f" and {len(self.nodes) - 1} like it" * (len(self.nodes) > 1)
        return f"{self.op_type} ({self.name}{more})"

    @property
    def why_unchecked(self) -> str | None:
        return self.gap and f"{self.title} was not checked: {self.gap.rstrip('.')}."


@dataclass(frozen=True, kw_only=True)
class ModelPlan:
    checks: Sequence[NodeCheck]
    """One or more for every node."""
    notes: Sequence[str]


def distinct(
    checks: Iterable[NodeCheck], likeness: Callable[[NodeCheck], Hashable] = lambda c: c.likeness
) -> list[NodeCheck]:
    groups: dict[Hashable, list[NodeCheck]] = {}
    for check in checks:
        groups.setdefault(likeness(check), []).append(check)
    return [
        replace(own[0], nodes=tuple(dict.fromkeys(check.nodes[0] for check in own)))
        for own in groups.values()
    ]


@dataclass(frozen=True, kw_only=True, repr=False)
class ModelData:
    model: str
    checks: Sequence[NodeCheck]
    notes: Sequence[str]
    """On what the parser does to the nodes. Each check's report has its own."""
    seconds: float
    strict: bool = False

    @property
    def fails_on_notes(self) -> bool:
        return self.strict and bool(self.notes)

    @property
    def reports(self) -> list[tuple[str, ReportData]]:
        return [(check.title, check.report) for check in self.checks if check.report]

    @property
    def findings(self) -> list[Finding]:
        return [finding for _, report in self.reports for finding in report.findings]

    @property
    def unchecked(self) -> list[str]:
        found = [text for check in self.checks if (text := check.why_unchecked)]
        return found if self.checks else [NO_NODES]

    @property
    def incomplete(self) -> list[str]:
        each = (f"{name}: {text}" for name, report in self.reports for text in report.incomplete)
        return [*self.unchecked, *each]

    @property
    def status(self) -> Literal["passed", "faulty", "incomplete"]:
        if self.fails_on_notes or any(report.status == "faulty" for _, report in self.reports):
            return "faulty"
        return "incomplete" if self.incomplete else "passed"

    @property
    def ok(self) -> bool:
        return self.status == "passed"

    def to_json(self) -> dict[str, Any]:
        checks = [
            {
                "name": check.name,
                "op_type": check.op_type,
                "nodes": list(check.nodes),
                "status": check.report.status if check.report else "incomplete",
                "reason": check.gap,
                "report": check.report.to_json() if check.report else None,
            }
            for check in self.checks
        ]
        return {
            "ok": self.ok,
            "status": self.status,
            "model": self.model,
            "incomplete": self.incomplete,
            "notes": list(self.notes),
            "findings": [
                {**finding.to_json(), "node": check.name, "case": case.id}
                for check in self.checks
                for case in (check.report.cases if check.report else ())
                for finding in case.findings
            ],
            "checks": checks,
            "seconds": self.seconds,
        }
