"""What a check does with the findings that its user has accepted."""

from collections.abc import Iterable, Sequence

from plugbench.cases import edges
from plugbench.cases.case import SweepCase
from plugbench.core.errors import UsageError
from plugbench.core.finding import Kind
from plugbench.properties.case_result import CheckResult
from plugbench.properties.table import PROPERTIES
from plugbench.spec.acceptance import Acceptance
from plugbench.spec.options import Options

OF_A_GRAPH: frozenset[Kind] = frozenset({"not-capturable", "stale-capture"})
BESIDE_THE_VALUES: frozenset[Kind] = frozenset(
    {"input-modified", "out-of-bounds", "uninitialized", "wrong-device"}
)
"""With no other kinds than these two sets, a plain launch has given the right values."""


def require_edges(acceptances: Iterable[Acceptance]) -> None:
    """Raises UsageError."""
    for name in (name for one in acceptances for name in one.edges):
        if name.partition(" in ")[0] not in edges.NAMES:
            raise UsageError(
                f"accept names {name!r}, which is no type, format or edge. A reason goes after "
                f"`=`. The edges are: {', '.join(edges.NAMES)}."
            )


def for_case(options: Options, case: SweepCase) -> list[Acceptance]:
    return [one for one in options.accept if _covers(one, case)]


def _covers(acceptance: Acceptance, case: SweepCase) -> bool:
    return acceptance.covers(case.formats, case.point.edge.name if case.point.edge else None)


def tolerated(options: Options, case: SweepCase) -> frozenset[Kind]:
    """The kinds that do not keep the case from being timed."""
    kinds = {one.kind for one in for_case(options, case)}
    return frozenset(kind for kind in BESIDE_THE_VALUES if kind in kinds)


def disproved(options: Options, cases: Sequence[CheckResult]) -> list[Acceptance]:
    """Those whose check has passed in a case that they cover. One that did not run says nothing."""

    def has_passed(acceptance: Acceptance, case: CheckResult) -> bool:
        names = [name for name, row in PROPERTIES.items() if acceptance.kind in row.kinds]
        has_run = any(case.checks.get(name) == "passed" for name in names)
        return has_run and _covers(acceptance, case.swept)

    return [one for one in options.accept if any(has_passed(one, case) for case in cases)]
