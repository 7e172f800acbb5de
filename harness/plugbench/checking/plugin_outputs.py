"""What a plugin declares and accepts at a point, through its driver or through trial builds."""

from collections.abc import Sequence
from functools import partial

from plugbench.checking import plugin_info
from plugbench.checking.cases import SweepCase
from plugbench.checking.combinations import Combination, in_formats
from plugbench.checking.plugin_info import PluginInfo
from plugbench.checking.request import Request
from plugbench.checking.sweep import Point
from plugbench.checking.trial_builds import TrialBuilds
from plugbench.core.errors import UsageError
from plugbench.core.finding import Finding
from plugbench.core.ops import Plugin
from plugbench.core.plan import Tensor
from plugbench.execute.workers import Worker


class PluginOutputs:
    def __init__(
        self,
        plugin: Plugin,
        request: Request,
        worker: Worker,
        crashes: list[tuple[SweepCase, Finding]],
    ) -> None:
        """Those of trial builds are added to `crashes`."""
        self._plugin, self._in_place, self._worker = plugin, request.in_place, worker
        self._builds = TrialBuilds(plugin, worker) if request.host == "engine" else None
        self._crashes = crashes
        self._asked: tuple[Point, PluginInfo] | None = None

    def info(self, point: Point, only: Combination | None) -> PluginInfo:
        """Raises Fault or CannotRun."""
        inputs = SweepCase(point=point).input_tensors()
        if not self._builds:
            ask = partial(plugin_info.from_driver, self._plugin, inputs, self._in_place, only)
            info = self._worker.call(ask)
        elif self._in_place:
            raise UsageError(
                "An engine's inputs and outputs cannot share memory. Use --host plugin."
            )
        else:
            info = self._builds.info(inputs, only)
            while self._builds.crashes:
                forced, finding = self._builds.crashes.popitem()
                self._crashes.append((SweepCase(point=point, forced=forced), finding))
        count = len(inputs) + len(info.outputs)
        if only and len(only) != count:
            raise UsageError(f"--only needs {count} entries: one for each input, then each output.")
        self._asked = point, info
        return info

    def declared(self, point: Point, forced: Combination) -> Sequence[Tensor]:
        known = self._asked
        info = known[1] if known and known[0] is point else self.info(point, forced)
        return in_formats(info.outputs, forced[len(point.inputs) :])
