"""The checks of a model's plugin nodes as people read them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from plugbench.models.results import ModelData, NodeCheck
from plugbench.report import check_report
from plugbench.report.document import Block, Bullets, Heading, Table

STRICT = "; FAULTY, since notes are strict"
_WORDS = {"passed": "passed", "faulty": "FAULTY", "incomplete": "INCOMPLETE"}


def _status(check: NodeCheck) -> str:
    return _WORDS[check.report.status if check.report else "incomplete"]


def summary(report: ModelData) -> str:
    nodes, checks = len({n for check in report.checks for n in check.nodes}), len(report.checks)
    if not checks:
        return f"{report.model}: INCOMPLETE; no plugin node."
    each = ", ".join(f"{n} {word}" for word, n in Counter(map(_status, report.checks)).items())
    return (
        f"{report.model}: {nodes} plugin node{'s' * (nodes > 1)} "
        f"in {checks} check{'s' * (checks > 1)}; {each}{STRICT * report.fails_on_notes}."
    )


def write_up(report: ModelData, *, verbose: bool = False) -> Iterator[Block]:
    """The whole comes last, where a terminal shows it."""
    for title, own in report.reports:
        _, *rest = check_report.write_up(own, verbose=verbose)
        yield Heading(title + check_report.summary(own).removeprefix(own.op), level=1)
        yield from rest
    yield Heading(summary(report), level=1)
    if report.checks:
        headers = ("plugin", "node", "like it", "verdict", "findings", "reference")
        yield Table(headers, list(map(_row, report.checks)))
    yield from remarks(report.unchecked, report.notes)


def failures(report: ModelData) -> Iterator[Block]:
    for title, own in report.reports:
        if not own.ok:
            yield Heading(title, level=1)
            yield from check_report.failures(own)
    yield from remarks(report.unchecked, report.notes)


def remarks(unchecked: Sequence[str], notes: Sequence[str]) -> Iterator[Block]:
    for title, items in (("Incomplete", unchecked), ("Notes", notes)):
        if items:
            yield Heading(title)
            yield Bullets(items)


def _row(check: NodeCheck) -> list[str]:
    failures = check.report.failures if check.report else ()
    return [
        check.op_type,
        check.name,
        str(len(check.nodes) - 1),
        _status(check),
        ", ".join(dict.fromkeys(failure.finding.kind for failure in failures)),
        "" if not check.report else "yes" if check.settings.get("reference") else "none",
    ]
