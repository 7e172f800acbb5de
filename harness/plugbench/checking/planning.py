"""Turns a sweep's points into cases: one for each combination and tactic that a plugin accepts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from plugbench.cases import profiles, sweep
from plugbench.cases.case import SweepCase
from plugbench.cases.sweep import Point
from plugbench.checking import sparing
from plugbench.checking.examiner import Examiner
from plugbench.core import formats, progress
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Fault
from plugbench.properties.case_result import CheckResult
from plugbench.spec.combinations import Combination
from plugbench.spec.options import require_few
from plugbench.subjects.plugin_info import PluginInfo

_MOST_FORMATS_AT_WIDTHS = 4


class PlannedCases:
    """Raises UsageError for a sweep that is past a limit."""

    def __init__(self, examiner: Examiner, points: Sequence[Point]) -> None:
        self.info: PluginInfo | None = None
        self.not_run: dict[str, str] = {}
        self._examiner, self._options = examiner, examiner.options
        self.cases = list(self._planned(points))
        """One that cannot run has its result already."""
        to_run = [one.point for one in self.cases if isinstance(one, SweepCase)]
        require_few(len(self.cases) - sum(not sweep.is_counted(point) for point in to_run))
        sweep.require_light(self._options, sum(point.nbytes for point in to_run if not point.edge))
        is_open = self.info and self.info.is_dynamic and "reshape" not in self._options.skip
        if is_open and self._options.host == "engine":
            shared = dict.fromkeys(point for point in to_run if not point.grown)
            examiner.attempts.shared_profiles = profiles.shared(shared)

    def _planned(self, points: Sequence[Point]) -> Iterator[SweepCase | CheckResult]:
        seen, losses = set(), 0
        for point in progress.counted("planning shape", points):
            plain = SweepCase(point=point, values=self._options.values)
            if reason := sweep.why_left_out(self._options, point):
                yield self._examiner.skipped(plain, reason)
            elif self._options.host == "callable":
                yield plain
            elif losses >= sparing.LOSSES_IN_A_ROW["timeout"]:
                yield self._examiner.skipped(
                    plain,
                    "the plugin failed to declare its outputs at the shapes before this one",
                )
            else:
                try:
                    accepted, losses = self._combinations(point), 0
                except Fault as fault:
                    losses += 1
                    yield self._examiner.stopped(plain, fault.finding)
                except CannotRun as error:
                    yield self._examiner.skipped(plain, str(error))
                else:
                    for forced in accepted:
                        if (key := (point.example, point.shapes, forced)) not in seen:
                            seen.add(key)
                            own = replace(plain, forced=forced)
                            tactics = self._examiner.tested.plugin.tactics(own)
                            yield from (replace(own, tactic=tactic) for tactic in tactics)

    def _combinations(self, point: Point) -> Sequence[Combination]:
        plugin = self._examiner.tested.plugin
        self.info = plugin.info
        if not (accepted := plugin.accepted(point, self._options.only)):
            raise CannotRun("the plugin accepts no type and format for these inputs")
        self.not_run |= plugin.not_run
        if sweep.is_counted(point):
            return accepted
        linear = [f for f in accepted if all(one.format == formats.LINEAR for one in f)]
        own = sorted(
            linear, key=lambda f: tuple(one.dtype for one in f[: len(point.dtypes)]) != point.dtypes
        )
        return (
            own[:1]
            if point.grown
            else list(dict.fromkeys([*own, *accepted]))[:_MOST_FORMATS_AT_WIDTHS]
        )
