"""Has one instance of an op run a large shape after a small one, and the reverse."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from plugbench.cases import edges
from plugbench.cases.case import SweepCase
from plugbench.core.errors import CannotRun
from plugbench.properties.case_result import CheckResult
from plugbench.subjects.subject import Subject


def cases_after(results: Sequence[CheckResult], subject: Subject) -> list[SweepCase]:
    """From the smallest and the largest shape that passed in each format. Raises CannotRun."""
    if subject.why_one_shape:
        raise CannotRun(subject.why_one_shape)
    alike = defaultdict(list)
    for result in results:
        point = result.swept.point
        if result.outcome.is_clean and point.edge in (None, edges.ODD) and point.elements:
            names = tuple(spec.name for spec in point.inputs)
            alike[result.swept.kernel, names, tuple(map(len, point.shapes))].append(result.swept)
    found = []
    for cases in alike.values():
        ordered = sorted(cases, key=lambda case: case.point.elements)
        small, large = ordered[0], ordered[-1]
        if small.point.shapes != large.point.shapes:
            found += [replace(large, after=small.point), replace(small, after=large.point)]
    if not found:
        raise CannotRun("it needs two shapes that have the same rank and pass on their own")
    return found
