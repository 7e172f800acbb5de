"""Builds a model's engine and OLD's, verifies and times it, and explains the difference."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from plugbench.checking.tree import ReportTree
from plugbench.comparing.results import TimeRatio
from plugbench.comparing.verdicts import Criteria
from plugbench.core import progress
from plugbench.core.errors import BuildError, CannotRun
from plugbench.core.finding import Fault
from plugbench.core.ops import Plugin
from plugbench.graphs.graph import Node
from plugbench.measure.ratio import Ratio
from plugbench.measure.turns import Pairs
from plugbench.models.node_plugin import NodePlugin
from plugbench.models.original.recorded import Original
from plugbench.models.planning import ModelPlan
from plugbench.whole import attribution, blame, pairing, recipes
from plugbench.whole.in_worker import Arrays, EngineFile, Inspected, PluginNode, Race
from plugbench.whole.node_checks import ChosenChecks
from plugbench.whole.recipes import Setting
from plugbench.whole.results import EngineProfile, PluginCost, WholeData
from plugbench.whole.workshop import Workshop

_BUSY = (
    "Another process had work on the GPU, so the times are unsure. Run it again when the GPU is "
    "free, or choose another with --device."
)
_TOO_NOISY = (
    "That covers the noise of the GPU and of the builder. Run it again, or give a larger "
    "--threshold."
)
_UNSEEN = "{} was checked in the model's types, since its formats in the engine were not seen."


@dataclass(frozen=True, kw_only=True)
class OtherModel:
    """OLD, or the one that gives the expected outputs."""

    name: str
    model: Original
    libraries: Sequence[Plugin]

    @property
    def has_plugins(self) -> bool:
        return not self.model.flow.is_standard


class Study:
    """Each step adds to `report`. Any raises CannotRun where the run cannot go on."""

    def __init__(
        self,
        plan: ModelPlan,
        setting: Setting,
        workshop: Workshop,
        report: WholeData,
        checks: Future[ChosenChecks],
    ) -> None:
        self.checks = checks
        self.plan, self.setting, self.workshop, self.report = plan, setting, workshop, report
        self.files: dict[str, EngineFile] = {}
        """By the name that the report gives to each."""
        self.lacks_checks = False
        """Whether some plugin could not be checked alone."""
        each = (plan.rulings.plugin(node) for node in plan.rulings.nodes)
        self.nodes = {
            own.node.name: PluginNode(
                own.plugin, (len(own.tensor_inputs), len([*filter(None, own.node.outputs)]))
            )
            for own in each
            if isinstance(own, NodePlugin)
        }

    def add(self, **parts: Any) -> None:
        """Findings, gaps and notes join those that it has."""
        lists = {
            key: [*getattr(self.report, key), *parts[key]]
            for key in parts.keys() & {"objections", "gaps", "notes"}
        }
        self.report = replace(self.report, **{**parts, **lists})

    def wanted(self, setting: Setting) -> EngineFile:
        names = {name: name for name in setting.inputs}
        return EngineFile(
            recipe=setting.recipe, libraries=self.plan.libraries.loaded, input_names=names
        )

    def build_other(self, other: OtherModel) -> EngineFile:
        recipe = recipes.for_other(self.setting.recipe, other.model)
        wanted = EngineFile(
            recipe=recipe, libraries=other.libraries, input_names=other.model.inputs
        )
        try:
            with progress.step(f"building {other.name}"):
                file = self.workshop.build(wanted)
                self.workshop.results(file, [self.setting.inputs])
        except (BuildError, Fault) as error:
            told = f"TensorRT fails on {other.name}, so nothing was compared. {error}"
            if other.has_plugins:
                told += " `plugbench check` of that model looks for the cause in its plugins."
            raise CannotRun(told) from error
        return file

    def build_new(self, name: str) -> bool:
        """Gives whether it builds and runs."""

        def attempt(setting: Setting) -> tuple[EngineFile, Inspected]:
            file = self.workshop.build(self.wanted(setting))
            return file, self.workshop.inspect(file, self.nodes, setting.inputs)

        try:
            with progress.step(f"building {name}"):
                self.new, self.inspected = attempt(self.setting)
        except (BuildError, Fault) as error:
            checks = self.checks.result()  # the plan is not for two threads
            try:
                self.add(objections=blame.of_failure(error, self.plan, self.setting, attempt))
            except CannotRun as doubt:
                alone = checks.of_the_first({}).children
                self.add(children=[one for one in alone if one.findings], gaps=[str(doubt)])
            return False
        self.name = name
        return True

    def add_checks(self, checks: ReportTree) -> None:
        self.add(children=[*self.report.children, *checks.children], gaps=checks.gaps)
        self.lacks_checks |= bool(checks.gaps)

    def check_plugins(self) -> None:
        given, checks = self.inspected.given, self.checks.result()
        self.add(notes=checks.notes)
        self.add_checks(checks.of_the_first(given))
        unseen = (node.op_type for node in self.plan.chosen if node.name not in given)
        if not self.lacks_checks:
            self.add(notes=[_UNSEEN.format(op_type) for op_type in dict.fromkeys(unseen)])

    def race(self, pairs: Sequence[tuple[EngineFile, EngineFile]]) -> Race:
        race = self.workshop.race(pairs, self.setting.inputs)
        if race.was_busy and _BUSY not in self.report.gaps:
            self.add(gaps=[_BUSY])
        return race

    def time_against(
        self, other: OtherModel, old: EngineFile, percent: float | None, *, can_fail: bool
    ) -> Sequence[Arrays]:
        """Both are built again, and the interval also covers what that changes.

        Gives the results of both of NEW's engines afterwards.
        """
        is_settled = old.is_from_cache and not other.has_plugins  # no cache has a plugin's times
        with progress.step("building again"):
            again = old if is_settled else self.workshop.build(old), self.workshop.build(self.new)
        with progress.step("timing"):
            race = self.race([(old, self.new), again])
        criteria = Criteria.of(percent, on_gpu=True, ratios=len(race.figures[0]))
        times = {name: _of_builds([own[name] for own in race.figures]) for name in race.figures[0]}
        for name, time in times.items() if not race.was_busy else ():
            fails = can_fail and criteria.fails(time.estimate)
            times[name] = replace(time, verdict=criteria.verdict(time.estimate), fails=fails)
        is_judged = can_fail and not (race.was_busy or any(time.fails for time in times.values()))
        gaps = [
            f"{criteria.why_open(name, time.estimate)} {_TOO_NOISY}"
            for name, time in times.items()
            if is_judged and criteria.is_open(time.estimate)
        ]
        self.add(
            gaps=gaps[:1],
            times=times,
            builder_noise=2 * times["cold"].estimate.slack,
            threshold_percent=round(100 * criteria.threshold, 9) if can_fail else None,
        )
        return race.results[1], race.results[-1]

    def profile(self, old: tuple[OtherModel, EngineFile] | None) -> None:
        inputs, workshop, inspected = self.setting.inputs, self.workshop, [self.inspected]
        self.files = {self.name: self.new}
        with progress.step("timing each layer"):
            if old:
                other, file = old
                self.files = {other.name: file, **self.files}
                inspected.insert(0, workshop.inspect(file, {}, inputs))
            times = workshop.layer_times([*self.files.values()], inputs)
        layers = attribution.with_times([one.layers for one in inspected], times)
        *before, after = (
            EngineProfile(
                name=name,
                seconds=time.unprofiled_seconds,
                memory_bytes=one.memory_bytes,
                layers=own,
                owners=attribution.around_plugins(own),
            )
            for name, time, one, own in zip(self.files, times, inspected, layers, strict=True)
        )
        self.add(old=before[0] if before else None, new=after)
        if old:
            original = self.plan.references.original
            is_original = original and original.samefile(file.recipe.path)
            pieces = self.checks.result().pieces if is_original else {}
            pairs = pairing.of(other.model, self.plan.flow, pieces)
            *changes, others = attribution.changes(layers[0], layers[1], pairs)
            self.add(costs=_by_op_type(changes, self.plan.rulings.nodes), other_changes=others)


def _of_builds(each: Sequence[Pairs]) -> TimeRatio:
    """The interval also holds the ratio of each pair of builds."""
    ratios = [own.ratio for own in each]
    slack = (max(one.log for one in ratios) - min(one.log for one in ratios)) / 2
    estimate = replace(Ratio.geometric_mean(ratios), slack=slack)
    joined = replace(each[0], seconds=[pair for own in each for pair in own.seconds])
    return TimeRatio.of(joined, estimate)


def _by_op_type(
    changes: Sequence[attribution.LayerChange], nodes: Sequence[Node]
) -> list[PluginCost]:
    op_types: Mapping[str | None, str] = {node.name: node.op_type for node in nodes}
    found: dict[str, list[attribution.LayerChange]] = {}
    for change in changes:
        found.setdefault(op_types.get(change.node, str(change.node)), []).append(change)
    return [PluginCost(*one) for one in found.items()]
