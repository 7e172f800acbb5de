"""Builds a model's engine and OLD's, verifies and times it, and explains the difference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from plugbench.comparing.results import TimeRatio
from plugbench.comparing.verdicts import Criteria
from plugbench.core import dtypes, progress
from plugbench.core.errors import BuildError, CannotRun
from plugbench.core.finding import Fault, Finding
from plugbench.core.ops import Plugin
from plugbench.graphs.graph import Node
from plugbench.measure.ratio import Ratio
from plugbench.measure.turns import Pairs
from plugbench.models.node_plugin import NodePlugin
from plugbench.models.original.recorded import Original
from plugbench.models.planning import ModelPlan
from plugbench.models.running import divergence
from plugbench.whole import attribution, blame, outputs, pairing, recipes
from plugbench.whole.in_worker import Arrays, EngineFile, Inspected, PluginNode
from plugbench.whole.node_checks import ChosenChecks
from plugbench.whole.outputs import ExpectedTensors
from plugbench.whole.recipes import Setting
from plugbench.whole.results import EngineProfile, PluginCost, WholeData
from plugbench.whole.workshop import Workshop

_BUSY = (
    "Another process had work on the GPU, so the times are unsure. Run it again when the GPU is "
    "free, or choose another with --device."
)
_UNCALIBRATED = (
    "With --int8 and no Q/DQ nodes, the scales are made up, as in trtexec. So the outputs were "
    "verified in engines without int8."
)


@dataclass(frozen=True, kw_only=True)
class OtherModel:
    """OLD, or the one that gives the expected outputs."""

    name: str
    model: Original
    libraries: Sequence[Plugin]


class Study:
    """Each step adds to `report`. Any raises CannotRun where the run cannot go on."""

    def __init__(
        self, plan: ModelPlan, setting: Setting, workshop: Workshop, report: WholeData
    ) -> None:
        self.plan, self.setting, self.workshop, self.report = plan, setting, workshop, report
        self.files: dict[str, EngineFile] = {}
        """By the name that the report gives to each."""
        each = (plan.rulings.plugin(node) for node in plan.rulings.nodes)
        self.nodes = {
            own.node.name: PluginNode(
                own.plugin, (len(own.tensor_inputs), len([*filter(None, own.node.outputs)]))
            )
            for own in each
            if isinstance(own, NodePlugin)
        }
        self._expected: tuple[OtherModel, ExpectedTensors] | None = None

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
            raise CannotRun(
                f"TensorRT fails on {other.name}, so nothing was compared. {error}"
            ) from error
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
            try:
                self.add(objections=blame.of_failure(error, self.plan, self.setting, attempt))
            except CannotRun as doubt:
                alone = ChosenChecks(self.plan, self.setting.sizes, {}).reports
                self.add(children=[one for one in alone if one.findings], gaps=[str(doubt)])
            return False
        self.name = name
        return True

    def check_plugins(self) -> None:
        self._checks = own = ChosenChecks(self.plan, self.setting.sizes, self.inspected.given)
        self.add(children=own.reports, gaps=own.gaps, notes=dict.fromkeys(own.notes))

    def verify(self, other: OtherModel, theirs: EngineFile) -> None:
        files, flows, model = (theirs, self.new), (other.model.flow, self.plan.flow), other.model
        has_scales = any(node.op_type.endswith("uantizeLinear") for node in flows[1].graph.nodes)
        if is_rebuilt := dtypes.INT8 in self.setting.recipe.precisions and not has_scales:
            kept = self.setting.recipe.precisions - {dtypes.INT8}
            old, new = (
                self.workshop.build(replace(f, recipe=replace(f.recipe, precisions=kept)))
                for f in files
            )
            files = old, new
            self.add(notes=[_UNCALIBRATED])
        rounding = outputs.rounding_of(files[1].recipe, flows)
        inputs = [self.setting.inputs, *outputs.shaken(self.setting.inputs, rounding)]
        expected = ExpectedTensors(self.workshop.results(files[0], inputs), rounding)
        errors = expected.errors(self.workshop.results(files[1], inputs[:1])[0], model.outputs)
        self._expected = None if is_rebuilt else (other, expected)
        self.add(judged_by=other.name, outputs=errors)
        if lacked := [
            name for name in model.flow.graph.outputs if name not in model.outputs.values()
        ]:
            self.add(
                gaps=[
                    f"{other.name} has the output {lacked[0]!r}, and {self.name} has none like it."
                ]
            )
        if unsteady := [one.name for one in errors if divergence.is_unsteady(one)]:
            doubt = (
                f"Rounding alone changes the output {unsteady[0]!r}, so it says little about the "
                "plugins."
            )
            self.add(
                **{
                    "notes" if len(unsteady) < len(errors) or self._are_judged() else "gaps": [
                        doubt
                    ]
                }
            )
        if not (wrong := [one for one in errors if one.error > one.allowed]):
            return
        told, node = [blame.difference(wrong[0], other.name)], None
        if not self.report.findings:
            self._checks.check_the_rest()
        if not self.report.findings:
            search = blame.WrongOutputs(
                workshop=self.workshop,
                files=files,
                flows=flows,
                outputs=model.outputs,
                inputs=inputs,
                rounding=rounding,
            )
            where, node = search.located()
            told += ["Each plugin passes alone."] if self._are_judged() else []
            told.append(where)
        if blame.is_a_tie(node):
            self._expected = None
            self.add(notes=[" ".join([*told, "Rounding can tip such a choice."])])
            return
        symptom = " ".join(filter(None, told))
        finding = Finding(
            kind="wrong-values",
            symptom=symptom,
            tensor=wrong[0].name,
            node=node.name if node else None,
        )
        self.add(objections=[finding])

    def _are_judged(self) -> bool:
        reports = self._checks.reports
        return (
            bool(reports)
            and not self._checks.gaps
            and all(one.has_reference and one.ok for one in reports)
        )

    def time_against(self, old: EngineFile, percent: float | None, *, can_fail: bool) -> None:
        """Both are built again, and the interval also covers what that changes."""
        with progress.step("building both again"):
            again = self.workshop.build(old), self.workshop.build(self.new)
        with progress.step("timing"):
            race = self.workshop.race([(old, self.new), again], self.setting.inputs)
        for results in race.results[1::2]:
            self._require_still_right(results)
        if self.report.findings:
            return
        criteria = Criteria.of(percent, on_gpu=True, ratios=len(race.figures[0]))
        times = {name: _of_builds([own[name] for own in race.figures]) for name in race.figures[0]}
        for name, time in times.items() if not race.was_busy else ():
            fails = can_fail and criteria.fails(time.estimate)
            times[name] = replace(time, verdict=criteria.verdict(time.estimate), fails=fails)
        self.add(
            times=times,
            builder_noise=2 * times["cold"].estimate.slack,
            threshold_percent=round(100 * criteria.threshold, 9) if can_fail else None,
            gaps=[_BUSY] if race.was_busy else [],
        )

    def _require_still_right(self, results: Arrays) -> None:
        if self._expected and not self.report.findings:
            other, expected = self._expected
            errors = expected.errors(results, other.model.outputs)
            if wrong := next((one for one in errors if one.error > one.allowed), None):
                told = (
                    f"{blame.difference(wrong, other.name)} It was right at first, and is wrong "
                    "after many launches."
                )
                self.add(objections=[Finding(kind="wrong-values", symptom=told, tensor=wrong.name)])

    def profile(self, old: tuple[OtherModel, EngineFile] | None) -> None:
        inputs, workshop = self.setting.inputs, self.workshop
        self.files = {**({old[0].name: old[1]} if old else {}), self.name: self.new}
        with progress.step("timing each layer"):
            inspected = [*([workshop.inspect(old[1], {}, inputs)] if old else []), self.inspected]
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
            is_original = original and original.samefile(old[1].recipe.path)
            pairs = pairing.of(
                old[0].model, self.plan.flow, self._checks.pieces if is_original else {}
            )
            *changes, others = attribution.changes(layers[0], layers[1], pairs)
            self.add(costs=_by_op_type(changes, self.plan.rulings.nodes), other_changes=others)


def _of_builds(each: Sequence[Pairs]) -> TimeRatio:
    ratios = [own.ratio for own in each]
    slack = (max(one.log for one in ratios) - min(one.log for one in ratios)) / 2
    estimate = replace(Ratio.geometric_mean(ratios), slack=slack)
    joined = replace(each[0], seconds=[pair for own in each for pair in own.seconds])
    return replace(TimeRatio.of(joined), estimate=estimate)


def _by_op_type(changes: Sequence[attribution.Change], nodes: Sequence[Node]) -> list[PluginCost]:
    op_types: Mapping[str | None, str] = {node.name: node.op_type for node in nodes}
    found: dict[str, list[attribution.Change]] = {}
    for change in changes:
        found.setdefault(op_types.get(change.node, str(change.node)), []).append(change)
    return [PluginCost(*one) for one in found.items()]
