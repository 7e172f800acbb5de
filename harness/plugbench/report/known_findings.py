"""The parts of a report on accepted findings."""

from collections.abc import Iterable, Iterator

from plugbench.checking.phrases import count_of, first_of
from plugbench.checking.tree import ReportTree
from plugbench.report.document import Block, Bullets
from plugbench.spec.acceptance import Acceptance, Accepted


def lines(accepted: Iterable[Accepted]) -> Iterator[str]:
    """One for each acceptance, with its first finding."""
    groups: dict[Acceptance, list[Accepted]] = {}
    for one in accepted:
        groups.setdefault(one.by, []).append(one)
    for by, own in groups.items():
        cases = dict.fromkeys(one.case for one in own if one.case)
        where = f" in {count_of(len(cases), 'case')}, first in {own[0].case}" if cases else ""
        reason = f" ({by.reason})" if by.reason else ""
        yield f"{by.kind}{reason}{where}: {own[0].finding.message}"


def of_node(node: ReportTree) -> list[Block]:
    told = list(lines(node.own_accepted))
    return [Bullets(told, f"Accepted in {node.label or 'NEW'}", "bold yellow")] if told else []


def counted(report: ReportTree) -> str:
    """For the headline."""
    kinds = dict.fromkeys(one.finding.kind for one in report.accepted)
    return f"; accepted: {first_of(kinds, 3).replace(';', ',')}" if kinds else ""


def to_drop(report: ReportTree) -> list[str]:
    return [f"{name} no longer occurs. Drop it from `accept`." for name in report.no_longer_found]


def no_longer_found(report: ReportTree) -> list[Block]:
    told = to_drop(report)
    return [Bullets(told, "Accepted, and not found", "bold yellow")] if told else []
