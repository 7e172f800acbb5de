"""Pairs each case of NEW's check with the one of OLD's that does the same work."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from plugbench.checking.results import ReportData
from plugbench.comparing.results import ComparedCase
from plugbench.core.errors import CannotRun
from plugbench.properties.case_result import CheckResult
from plugbench.spec.combinations import TensorFormat
from plugbench.spec.shapes import text_of


def inputs_of(case: CheckResult) -> object:
    point = case.swept.point
    return point.key, case.swept.formats[: len(point.inputs)]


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


def matches(old: ReportData, new: ReportData) -> Iterator[ComparedCase]:
    """NEW has no finding that OLD lacks. A case with one is kept if its outputs are right."""
    of_old, of_new = _timed(old), _timed(new)
    asked = {
        (point.key, tuple(map(TensorFormat, point.dtypes)))
        for point in (case.swept.point for case in new.cases)
        if not point.edge
    }
    for key, cases in of_new.items():
        by_outputs = defaultdict(list)
        for case in cases:
            if any(tensor.elements for tensor in case.outputs):
                by_outputs[outputs_of(case)].append(case)
        for own in by_outputs.values():
            match = ComparedCase(result=_fastest(own), is_asked=key in asked)
            try:
                yield replace(match, rival=_rival(match.result, of_old.get(key, [])))
            except CannotRun as error:
                yield replace(match, reason=str(error))


def _rival(new: CheckResult, olds: Sequence[CheckResult]) -> CheckResult:
    if findings := [finding for case in olds for finding in case.findings]:
        raise CannotRun(f"OLD is faulty. {findings[0].kind}: {findings[0].message}")
    if not (ran := [case for case in olds if case.outputs]):
        why = f": {olds[0].outcome.reason}" if olds else ""
        raise CannotRun(f"OLD does not run on these inputs{why}.")
    if not (alike := [case for case in ran if outputs_of(case) == outputs_of(new)]):
        raise CannotRun(
            f"Their outputs differ: OLD gives {outputs_of(ran[0])}, and NEW {outputs_of(new)}."
        )
    old = _fastest(alike)
    for name, outcome in (("OLD", old.outcome), ("NEW", new.outcome)):
        if not (outcome.seconds("cold") or outcome.findings):
            why = outcome.reason or f"{outcome.not_run.get('timing', 'It was not timed')}."
            raise CannotRun(f"{name} has no time. {why}")
    return old
