"""Pairs each case of NEW's check with the one of OLD's that does the same work."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plugbench.checking.results import ReportData
from plugbench.properties.case_result import CheckResult
from plugbench.spec.combinations import TensorFormat
from plugbench.spec.shapes import text_of


class Match(NamedTuple):
    new: CheckResult
    old: CheckResult | None
    reason: str | None = None
    """Why they cannot be timed."""
    is_asked: bool = True
    """False for a shape or a format that the check added."""


def inputs_of(case: CheckResult) -> object:
    point = case.swept.point
    return point.example, point.shapes, case.swept.formats[: len(point.inputs)]


def outputs_of(case: CheckResult) -> str:
    """One element may be a scalar."""
    shapes = (text_of(t.shape if t.elements != 1 else (1,)) for t in case.outputs)
    return ", ".join(f"{t.type_and_format} {s}" for t, s in zip(case.outputs, shapes, strict=True))


def _fastest(cases: Sequence[CheckResult]) -> CheckResult:
    """Of a plugin's tactics, as a builder would choose."""
    return min(cases, key=lambda case: case.outcome.seconds("cold") or math.inf)


def _timed(report: ReportData) -> dict[object, list[CheckResult]]:
    groups = defaultdict(list)
    for case in report.cases:
        if case.swept.point.is_timed and not case.swept.after:
            groups[inputs_of(case)].append(case)
    return groups


def matches(old: ReportData, new: ReportData) -> Iterator[Match]:
    """NEW has no finding."""
    of_old, of_new = _timed(old), _timed(new)
    asked = {
        (point.example, point.shapes, tuple(map(TensorFormat, point.dtypes)))
        for point in (case.swept.point for case in new.cases)
        if not point.edge
    }
    for key, cases in of_new.items():
        by_outputs = defaultdict(list)
        for case in cases:
            if any(tensor.elements for tensor in case.outputs):
                by_outputs[outputs_of(case)].append(case)
        for own in by_outputs.values():
            yield _match(_fastest(own), of_old.get(key, []))._replace(is_asked=key in asked)


def _match(new: CheckResult, olds: Sequence[CheckResult]) -> Match:
    if faulty := [case for case in olds if case.findings]:
        first = faulty[0].findings[0]
        return Match(new, faulty[0], f"OLD is faulty. {first.kind}: {first.message}")
    if not (ran := [case for case in olds if case.outputs]):
        why = f": {olds[0].outcome.reason}" if olds else ""
        return Match(new, None, f"OLD does not run on these inputs{why}.")
    if not (alike := [case for case in ran if outputs_of(case) == outputs_of(new)]):
        return Match(
            new,
            None,
            f"Their outputs differ: OLD gives {outputs_of(ran[0])}, and NEW {outputs_of(new)}.",
        )
    old = _fastest(alike)
    for name, case in (("OLD", old), ("NEW", new)):
        if not case.outcome.seconds("cold"):
            why = (
                case.outcome.reason or f"{case.outcome.not_run.get('timing', 'It was not timed')}."
            )
            return Match(new, old, f"{name} has no time. {why}")
    return Match(new, old)
