"""Finds the types and formats that an engine can give a plugin, one build at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from plugbench.checking import combinations, plugin_info
from plugbench.checking.combinations import Combination, TensorFormat, in_formats
from plugbench.checking.plugin_info import PluginInfo
from plugbench.core.case import Case
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Job
from plugbench.core.ops import Plugin
from plugbench.core.plan import Plan, Step, Tensor, Terms
from plugbench.execute import pipeline
from plugbench.execute.executor import BUILD_SECONDS
from plugbench.execute.workers import Worker

_LEFT_OUT = (
    "trial builds try each type and format on all tensors together, and then on one at a time"
)


class TrialBuilds:
    def __init__(self, plugin: Plugin, worker: Worker) -> None:
        self.crashes: dict[Combination, Finding] = {}
        """Such a build counts as accepted, so that its own case reports the crash."""
        self._plugin, self._worker = plugin, worker
        self._seconds = worker.settings.timeout_seconds + BUILD_SECONDS
        self._accepted: dict[object, list[Combination]] = {}
        """Builds are slow, so one shape of each rank stands for the others."""
        self._fatal: dict[Combination, bool] = {}

    def info(self, inputs: Sequence[Tensor], only: Combination | None) -> PluginInfo:
        """Raises Fault, or CannotRun if nothing builds."""
        info = self._declared(inputs)
        if only:
            return replace(info, accepted=[only])
        tensors, refusals = [*inputs, *info.outputs], []

        def builds(chosen: Combination) -> bool:
            try:
                self._build(in_formats(tensors, chosen), chosen, inputs)
            except CannotRun as error:
                refusals.append(str(error))
                return False
            return True

        key = tuple((tensor.dtype, len(tensor.shape)) for tensor in tensors)
        if not self._accepted.get(key):
            self._accepted[key] = combinations.one_at_a_time(info.to_build, builds)
        if not self._accepted[key]:
            raise CannotRun(f"no type and format builds; for those given, {refusals[0]}")
        fatal = [" and ".join(map(str, types)) for types, is_so in self._fatal.items() if is_so]
        more = f"; the plugin crashes or hangs in a network with inputs of {', or '.join(fatal)}"
        return replace(info, accepted=self._accepted[key], left_out=_LEFT_OUT + more * bool(fatal))

    def _declared(self, inputs: Sequence[Tensor]) -> PluginInfo:
        ask = partial(plugin_info.from_builder, self._plugin, inputs)
        return self._worker.call(ask, self._seconds)

    def _build(
        self, tensors: Sequence[Tensor], chosen: Combination, inputs: Sequence[Tensor]
    ) -> None:
        # NVIDIA's plugins abort as they are added to a network whose types they dislike. That is a
        # refusal, and no fault: a builder never changes those types.
        types = tuple(TensorFormat(one.dtype) for one in chosen[: len(inputs)])
        if types not in self._fatal:
            try:
                self._declared(in_formats(inputs, types))
                self._fatal[types] = False
            except Fault as fault:
                self._fatal[types] = fault.finding.kind != "error"
        if self._fatal[types]:
            raise CannotRun("the plugin refuses these types")
        names = {"family": "check", "variant": self._plugin.name, "dtype": "", "shape": ""}
        case = Case(**names, host="engine", role="corrected")
        job = Job(case=case, op=self._plugin, plan=partial(_plan, tuple(tensors)))
        try:
            self._worker.call(partial(pipeline.create_only, job), self._seconds)
        except Fault as fault:
            self.crashes[chosen] = fault.finding


def _plan(tensors: tuple[Tensor, ...], _: Terms) -> Plan:
    inputs, outputs = (tuple(t.name for t in tensors if t.direction == d) for d in ("in", "out"))
    steps = (Step(inputs=inputs, outputs=outputs),)
    return Plan(tensors=tensors, steps=steps, writes=(), bytes_read=0)
