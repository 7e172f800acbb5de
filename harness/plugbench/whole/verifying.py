"""Judges the outputs of NEW's engine by those of another model's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from plugbench.core import dtypes
from plugbench.core.finding import Finding
from plugbench.graphs.graph import Node
from plugbench.models.results import OutputError
from plugbench.models.running import divergence
from plugbench.whole import blame, outputs
from plugbench.whole.in_worker import Arrays, EngineFile
from plugbench.whole.outputs import ExpectedTensors
from plugbench.whole.study import OtherModel, Study

_UNCALIBRATED = (
    "With --int8 and no Q/DQ nodes, the scales are made up, as in trtexec. So the outputs were "
    "verified in engines without int8."
)


class OutputJudge:
    """It adds what it finds to the study's report."""

    def __init__(self, study: Study, other: OtherModel, theirs: EngineFile) -> None:
        self._study, self._other, self._names = study, other, other.model.outputs
        self._flows = other.model.flow, study.plan.flow
        self._files = self._calibrated(theirs), self._calibrated(study.new)
        self._judges_timed = self._files[1] is study.new
        study.add(judged_by=other.name, notes=[] if self._judges_timed else [_UNCALIBRATED])
        self._rounding = outputs.rounding_of(self._files[1].recipe, self._flows)
        self._inputs = [study.setting.inputs, *outputs.shaken(study.setting.inputs, self._rounding)]
        results = study.workshop.results(self._files[0], self._inputs)
        self._expected = ExpectedTensors(results, self._rounding)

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
        study = self._study
        (results,) = study.workshop.results(self._files[1], self._inputs[:1])
        errors = self._expected.errors(results, self._names)
        study.add(outputs=errors)
        self._tell_unjudged(errors)
        if not (wrong := _first_wrong(errors)):
            return
        told, node = self._located()
        told.insert(0, self._difference(wrong))
        if _is_a_choice(node):
            self._judges_timed = False
            study.add(notes=[" ".join([*told, "Rounding can tip such a choice."])])
            return
        if not all(onnx.defs.has(own.op_type) for own in self._flows[0].graph.nodes):
            told.append(f"If {self._other.name} is the wrong one, give --reference original.onnx.")
        symptom, name = " ".join(told), node.name if node else None
        study.add(
            objections=[Finding(kind="wrong-values", symptom=symptom, tensor=wrong.name, node=name)]
        )

    def after_timing(self, each: Sequence[Arrays]) -> None:
        errors = (one for results in each for one in self._expected.errors(results, self._names))
        if self._judges_timed and (wrong := _first_wrong(list(errors))):
            told = f"{self._difference(wrong)} That is after many launches; the first was right."
            finding = Finding(kind="wrong-values", symptom=told, tensor=wrong.name)
            self._study.add(objections=[finding], times={})

    def _tell_unjudged(self, errors: Sequence[OutputError]) -> None:
        study, other = self._study, self._other.name
        lacked = (n for n in self._flows[0].graph.outputs if n not in self._names.values())
        study.add(
            gaps=[f"{other} has the output {n!r}, and {study.name} has none." for n in lacked]
        )
        doubts = []
        for one in errors:
            expected = self._expected.tensors[self._names[one.name]]
            if divergence.is_unsteady(one):
                doubts.append(f"Rounding alone changes the output {one.name!r}, so it says little.")
            elif expected.size and not np.isfinite(expected).any():
                doubts.append(f"The output {one.name!r} of {other} has no finite value.")
        if len(doubts) < len(errors) or self._plugins_pass():
            study.add(notes=doubts)
        else:
            study.add(
                gaps=[f"{doubt} Give a sample, as in `--input sample.npz`." for doubt in doubts]
            )

    def _plugins_pass(self) -> bool:
        report = self._study.report
        are_judged = all(one.has_reference and one.ok for one in report.children)
        return bool(report.children) and are_judged and not report.gaps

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
            rounding=self._rounding,
        )
        told, node = search.located()
        return ["Each plugin passes alone.", *told] if self._plugins_pass() else told, node

    def _difference(self, wrong: OutputError) -> str:
        return divergence.in_words(wrong, "The engine's output", self._other.name)


def _first_wrong(errors: Sequence[OutputError]) -> OutputError | None:
    return next((one for one in errors if one.error > one.allowed), None)


def _is_a_choice(node: Node | None) -> bool:
    return bool(node and node.kind == "standard" and node.op_type in divergence.CHOOSING.split())
