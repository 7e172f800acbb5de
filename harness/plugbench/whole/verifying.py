"""Judges the outputs of NEW's engine by those of another model's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plugbench.core import dtypes
from plugbench.core.finding import Finding
from plugbench.graphs.evaluation import FLOATS
from plugbench.graphs.graph import Node
from plugbench.models.results import OutputError
from plugbench.models.running import divergence
from plugbench.whole import blame, outputs
from plugbench.whole.in_worker import Arrays, EngineFile
from plugbench.whole.outputs import EngineTolerance, ExpectedTensors
from plugbench.whole.study import OtherModel, Study

_UNCALIBRATED = (
    "With --int8 and no Q/DQ nodes, the scales are made up, as in trtexec. So the outputs were "
    "verified in engines without int8."
)
_OTHER_INPUTS = "Give other inputs, as in `--input sample.npz`."
_MOST_TIPPED = 0.5
"""Of an output's size. More is not surely the work of rounding."""


class OutputJudge:
    """It adds what it finds to the study's report."""

    def __init__(
        self, study: Study, other: OtherModel, theirs: EngineFile, stated: Mapping[str, Any]
    ) -> None:
        """`stated` are the user's tolerances."""
        self._study, self._other, self._names = study, other, other.model.outputs
        self._flows, inputs = (other.model.flow, study.plan.flow), study.setting.inputs
        self._files = self._calibrated(theirs), self._calibrated(study.new)
        self._judges_timed = self._files[1] is study.new
        study.add(judged_by=other.name, notes=[] if self._judges_timed else [_UNCALIBRATED])
        self._tolerance = EngineTolerance.of(self._files[1].recipe, self._flows, inputs, stated)
        self._inputs = [inputs, *outputs.shaken(inputs, self._tolerance.rounding)]
        results = study.workshop.results(self._files[0], self._inputs)
        self._expected = ExpectedTensors(results, self._tolerance)

    def _calibrated(self, file: EngineFile) -> EngineFile:
        """Itself, or else one without int8."""
        kept = file.recipe.precisions - {dtypes.INT8}
        nodes = (node for flow in self._flows for node in flow.graph.nodes)
        if kept == file.recipe.precisions or any("uantizeLinear" in n.op_type for n in nodes):
            return file
        return self._study.workshop.build(
            replace(file, recipe=replace(file.recipe, precisions=kept))
        )

    def before_timing(self) -> None:
        study, other = self._study, self._other
        (got,) = study.workshop.results(self._files[1], self._inputs[:1])
        if not (other.has_plugins or study.plan.asked.skips_activations):
            self._ask_the_host(got)
        errors = self._expected.errors(got, self._names)
        study.add(outputs=errors)
        self._tell_unjudged(errors)
        if not (wrong := _wrong(errors)):
            return
        told, node = self._located()
        told.insert(0, self._difference(wrong[0], got))
        if node and self._may_have_tipped(node, wrong):
            self._judges_timed = False
            told.append("Rounding can tip such a choice.")
            if max(one.error for one in wrong) < _MOST_TIPPED:
                study.add(notes=[" ".join(told)])
            else:
                study.add(gaps=[" ".join([*told, _OTHER_INPUTS])])
            return
        if other.has_plugins:
            told.append(f"If {other.name} is the wrong one, give --reference original.onnx.")
        symptom, name = " ".join(told), node.name if node else None
        finding = Finding(kind="wrong-values", symptom=symptom, tensor=wrong[0].name, node=name)
        study.add(objections=[finding])

    def after_timing(self, each: Sequence[Arrays]) -> None:
        """The results of NEW's engine, and of its second build."""
        whens = "That is after many launches; the first was right.", "That is in a second build."
        for got, when in zip(each, whens, strict=True) if self._judges_timed else ():
            if wrong := _wrong(self._expected.errors(got, self._names)):
                told = f"{self._difference(wrong[0], got)} {when}"
                finding = Finding(kind="wrong-values", symptom=told, tensor=wrong[0].name)
                self._study.add(objections=[finding], times={})
                return

    def _ask_the_host(self, got: Arrays) -> None:
        """Where the engines disagree, the other one may be wrong, as when it overflows in fp16."""
        model, expected = self._other.model, self._expected
        doubted = {
            own: ours for ours, own in self._names.items() if expected.is_doubted(got[ours], own)
        }
        if doubted:
            model.run(self._study.setting.inputs)
        for own, ours in doubted.items():
            if own in model.results and expected.amend(own, model.results[own], got[ours]):
                told = f"The output {ours!r} was judged by a run of {self._other.name} on the host"
                self._study.add(notes=[f"{told}, in fp32, since its engine is too far from that."])

    def _doubts(self, errors: Sequence[OutputError]) -> Iterator[tuple[str, str]]:
        """Each output that says little, and why."""
        for one in errors:
            expected = self._expected.tensors[self._names[one.name]]
            finite, whose = expected[np.isfinite(expected)], f"The output {one.name!r}"
            if divergence.is_unsteady(one):
                yield (
                    one.name,
                    f"Rounding alone changes the output {one.name!r}, so it says little.",
                )
            elif not finite.size:
                yield one.name, f"{whose} of {self._other.name} has no finite value."
            elif finite.size > 1 and not finite.any():
                yield one.name, f"{whose} of {self._other.name} is all zeros, so it says little."

    def _tell_unjudged(self, errors: Sequence[OutputError]) -> None:
        """That is a gap if it leaves some plugin, or the whole engine, with no judge."""
        study, other, (theirs, ours) = self._study, self._other.name, self._flows
        for name in (name for name in theirs.graph.outputs if name not in self._names.values()):
            study.add(gaps=[f"{other} has the output {name!r}, and {study.name} has none."])
        doubts = dict(self._doubts(errors))
        judged = ours.needed_for(name for name in self._names if name not in doubts)
        plugins = {*study.plan.chosen}.intersection(ours.needed_for(ours.graph.outputs))
        has_values = any(np.isfinite(one).any() for one in self._expected.tensors.values())
        is_enough = (judged and plugins <= {*judged}) or (has_values and self._plugins_pass())
        told = [one if is_enough else f"{one} {_OTHER_INPUTS}" for one in doubts.values()]
        for name in (name for name in ours.graph.outputs if name not in self._names):
            told.append(f"Nothing judged the output {name!r}, since {other} has none.")
        study.add(**{"notes" if is_enough else "gaps": told})

    def _plugins_pass(self) -> bool:
        """Whether a reference has judged them all, alone."""
        report, plan = self._study.report, self._study.plan
        are_judged = all(one.has_reference and one.ok for one in report.children)
        are_all = bool(report.children) and plan.chosen == plan.rulings.nodes
        return are_all and are_judged and not self._study.lacks_checks

    def _located(self) -> tuple[list[str], Node | None]:
        """Nothing, if a plugin is wrong alone."""
        study = self._study
        if not study.report.findings:
            study.add_checks(study.checks.result().of_the_rest(study.inspected.given))
        if study.report.findings:
            return [], None
        search = blame.WrongOutputs(
            workshop=study.workshop,
            files=self._files,
            flows=self._flows,
            outputs=self._names,
            inputs=self._inputs,
            tolerance=self._tolerance,
        )
        told, node = search.located()
        lead = ["Each plugin passes alone."] if self._plugins_pass() else []
        return [*lead, *told], node

    def _may_have_tipped(self, node: Node, wrong: Sequence[OutputError]) -> bool:
        """Whether the node makes a choice among floats, and all that is wrong follows from it."""
        plan = self._study.plan
        if not all(node in plan.flow.needed_for([one.name]) for one in wrong):
            return False
        if node.kind != "plugin":
            return node.op_type in outputs.CHOOSING
        takes, gives = (
            [plan.usual[name].element_type in FLOATS for name in names if name]
            for names in (node.inputs, node.outputs)
        )
        is_unordered = bool(plan.asked.settings.get("canonical"))
        return self._plugins_pass() and any(takes) and (is_unordered or not all(gives))

    def _difference(self, wrong: OutputError, got: Arrays) -> str:
        theirs = self._names[wrong.name]
        how = self._expected.difference(wrong, got[wrong.name], theirs)
        which = "that" if theirs == wrong.name else repr(theirs)
        return (
            f"The engine's output {wrong.name!r} differs from {which} of {self._other.name} {how}."
        )


def _wrong(errors: Sequence[OutputError]) -> list[OutputError]:
    return [one for one in errors if one.error > one.allowed]
