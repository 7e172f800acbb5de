"""With no reference, OLD's results are what NEW must give."""

import re
from collections.abc import Sequence
from dataclasses import replace

from plugbench.cases.case import SweepCase
from plugbench.cases.point import Point
from plugbench.checking.examiner import Examiner
from plugbench.checking.results import ReportData
from plugbench.core import arrays, formats
from plugbench.core.dtypes import FP32, DType
from plugbench.core.errors import CannotRun, ReferenceFailed, UsageError
from plugbench.core.finding import Fault
from plugbench.core.plan import Array
from plugbench.oracle.reference import Reference, Way
from plugbench.subjects import own_results


class OldAsReference(Reference):
    """It runs in its own worker, and only in types in which it has passed its check."""

    name = "OLD"
    takes_any_integers = False

    def __init__(self, examiner: Examiner, report: ReportData) -> None:
        super().__init__()
        self._examiner = examiner
        self._passed: dict[tuple[int, tuple[DType, ...]], SweepCase] = {}
        # The first in the widest outputs, of those that need no scales or padding.
        for case in sorted(report.cases, key=lambda c: -sum(t.dtype.itemsize for t in c.outputs)):
            swept = case.swept
            is_linear = all(one.format == formats.LINEAR for one in swept.formats)
            if case.outputs and is_linear and not swept.after:
                self._passed.setdefault((swept.point.example, swept.input_types), swept)

    def _ways(
        self, point: Point, place: str | None, values: Sequence[Array]
    ) -> tuple[Way, Way, Way]:
        wide = tuple(FP32 if t.is_float and t.itemsize < 4 else t for t in point.dtypes)
        own = tuple(map(arrays.dtype_of, values))

        def first_of(*each: tuple[DType, ...]) -> Way:
            return Way(None, next((t for t in each if (point.example, t) in self._passed), own))

        widest = first_of(wide, own, point.dtypes)
        return widest, widest, first_of(own, wide, point.dtypes)

    def on_host(self, point: Point, values: Sequence[Array]) -> None:
        return None

    def call(self, point: Point, way: Way, values: Sequence[Array]) -> list[Array]:
        why = "it has not passed in these types"
        if passed := self._passed.get((point.example, way.types)):
            try:
                return self._results(passed, point, way, values)
            except (CannotRun, Fault, UsageError) as error:
                why = str(error)
        raise ReferenceFailed(
            f"OLD stands in for a reference, and gives no result at {point}: {why.rstrip('.')}. "
            "Give --reference."
        )

    def _results(
        self, passed: SweepCase, point: Point, way: Way, values: Sequence[Array]
    ) -> list[Array]:
        own = replace(passed.point, terms=point.terms, sizes=point.sizes, edge=point.edge)
        if (shapes := tuple(x.shape for x in values)) != own.shapes:
            own = replace(own, terms=shapes)
        case = SweepCase(
            point=own, combination=passed.combination, tactic=passed.tactic, is_dense=True
        )
        given = [arrays.convert(x, dtype) for x, dtype in zip(values, way.types, strict=True)]
        return own_results.results_of(self._examiner.subject, case, given)[-1]


def naming_old(message: str) -> str:
    """
    >>> naming_old("Its answer is not the reference's.")
    "Its answer is not OLD's."
    """
    return re.sub(r"\b[Tt]he reference\b", "OLD", message)
