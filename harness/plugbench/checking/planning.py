"""Turns a sweep's points into cases: one for each way in which the subject can be run there."""

from collections.abc import Iterator, Sequence

from plugbench.cases import profiles, sweep
from plugbench.cases.case import SweepCase
from plugbench.cases.generator import NONE_MADE
from plugbench.cases.point import Point
from plugbench.checking import sparing
from plugbench.checking.examiner import Examiner
from plugbench.core import progress
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Fault
from plugbench.properties.case_result import CheckResult
from plugbench.spec.options import require_few

_KEEPS_FAILING = "the plugin failed to declare its outputs at the shapes before this one"


class PlannedCases:
    """Raises UsageError for a sweep that is past a limit."""

    def __init__(self, examiner: Examiner, points: Sequence[Point]) -> None:
        self._examiner, options = examiner, examiner.options
        self._points: set[object] = set()
        self._seen: set[object] = set()
        self.cases = list(self.at(points))
        """One that cannot run has its result already."""
        to_run = [one.point for one in self.cases if isinstance(one, SweepCase)]
        require_few(len(self.cases) - sum(not sweep.is_counted(point) for point in to_run))
        sweep.require_light(options, sum(point.nbytes for point in to_run if not point.edge))
        is_open = not examiner.subject.why_one_shape and "reshape" not in options.skip
        if is_open and options.host == "engine":
            shared = dict.fromkeys(point for point in to_run if not point.grown)
            examiner.attempts.shared_profiles = profiles.shared(shared)

    def has(self, point: Point) -> bool:
        return (point.key, point.dtypes) in self._points

    def at(self, points: Sequence[Point]) -> Iterator[SweepCase | CheckResult]:
        """Without the cases that it has given before."""
        examiner, losses = self._examiner, 0
        for point in progress.counted("planning shape", points):
            self._points.add((point.key, point.dtypes))
            plain = SweepCase(point=point, values=examiner.options.values)
            try:
                if reason := sweep.why_left_out(examiner.options, point):
                    raise CannotRun(reason)
                if not examiner.attempts.jobs.has_inputs(point):
                    raise CannotRun(NONE_MADE)
                if losses >= sparing.LOSSES_IN_A_ROW["timeout"]:
                    raise CannotRun(_KEEPS_FAILING)
                cases, losses = examiner.subject.cases_like(plain), 0
            except Fault as fault:
                losses += 1
                yield examiner.stopped(plain, fault.finding)
            except CannotRun as error:
                yield examiner.skipped(plain, error)
            else:
                for case in cases:
                    if (key := (point.key, case.kernel)) not in self._seen:
                        self._seen.add(key)
                        yield case
