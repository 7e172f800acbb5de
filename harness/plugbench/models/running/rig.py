"""Launches and checks one plugin node on given inputs, in a worker that all nodes share."""

import contextlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from plugbench.cases.case import SweepCase
from plugbench.checking import arguments, runner
from plugbench.checking.examiner import Examiner
from plugbench.checking.results import ReportData
from plugbench.core import arrays, formats
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.finding import Fault, Finding
from plugbench.core.plan import Array
from plugbench.graphs.evaluation import Unevaluable, Value
from plugbench.graphs.graph import Node
from plugbench.hosts import loading
from plugbench.models.node_inputs import input_names
from plugbench.models.node_plugin import NodePlugin
from plugbench.models.planning import ModelPlan
from plugbench.properties import table
from plugbench.spec.combinations import Combination
from plugbench.spec.inputs import Input
from plugbench.subjects import own_results

Settings = Mapping[str, Any]

_OF_A_SWEEP = ("sizes", "generator", "values", "flops")
_LOSSES = ("crash", "timeout")
_MOST_LOSSES = 3
"""Of workers, to one plugin. Its other nodes are then left out."""


class Rig:
    def __init__(self, plan: ModelPlan) -> None:
        self._plan, self._losses = plan, Counter[str]()
        self.crashes: dict[Node, Finding] = {}
        """And hangs, in the latest `launch` of each node."""
        self._combinations: dict[object, Combination] = {}

    def plugin(self, node: Node) -> NodePlugin:
        """Raises Unevaluable."""
        if not isinstance(own := self._plan.rulings.plugin(node), NodePlugin):
            raise Unevaluable(f"the {node.op_type} node {node.name} cannot be run")
        return own

    def settings(self, node: Node, values: Mapping[str, Value]) -> Settings:
        """Of a check on these very inputs. Raises CannotRun."""
        own, plan = self.plugin(node), self._plan
        tensors = [node.inputs[position] for position in own.tensor_inputs]
        names = input_names(tensors)
        types = (own.dtype_at(n, plan.usual[node.inputs[n]]) for n in own.tensor_inputs)
        each = zip(names, types, tensors, strict=True)
        shapes = {f"shape{n}": values[node.inputs[n]].ravel().tolist() for n in own.shape_inputs}
        dropped = _OF_A_SWEEP if node in plan.checks else (*_OF_A_SWEEP, "only", "tactic")
        return {
            **{key: one for key, one in plan.settings_of(own).items() if key not in dropped},
            "inputs": [Input(name, dtype, None, values[tensor]) for name, dtype, tensor in each],
            "shape_inputs": dict(sorted(shapes.items())) or None,
            "host_inputs": [n for n, t in zip(names, tensors, strict=True) if t in plan.on_host],
        }

    def check(self, settings: Settings, skip: Collection[str] = table.SKIPPABLE) -> ReportData:
        """At its first shape, and in the model's types unless the settings name others.

        Raises CannotRun or UsageError.
        """
        examiner = self._examiner(settings, skip).at_sizes_taken()
        report = runner.examine(examiner, examiner.points()[:1])
        self._losses[report.op] += any(one.kind in _LOSSES for one in report.findings)
        return report

    def launch(self, node: Node, values: Mapping[str, Value]) -> dict[str, Array]:
        """Empty if it fails."""
        self.crashes.pop(node, None)
        try:
            examiner = self._examiner({**self.settings(node, values), "reference": None})
            case, *_ = examiner.subject.cases_like(SweepCase(point=examiner.points()[0]))
            results = own_results.results_of(examiner.subject, case, _arrays_of(case))
            return _by_name(node, results[0])
        except Fault as fault:
            if fault.finding.kind in _LOSSES:
                self.crashes[node] = fault.finding
                self._losses[node.op_type] += 1
        except (CannotRun, UsageError):
            pass
        return {}

    def answer(self, node: Node, settings: Settings) -> dict[str, Array]:
        """Of the user's own reference. Empty if that does not say what the outputs hold."""
        with contextlib.suppress(CannotRun, UsageError):
            examiner = self._examiner(settings)
            if not (examiner.reference.is_own or examiner.options.canonical):
                point = examiner.points()[0]
                given = _arrays_of(SweepCase(point=point))
                return _by_name(node, examiner.reference.results(point, given, needs_types=False))
        return {}

    def _examiner(self, settings: Settings, skip: Collection[str] = table.SKIPPABLE) -> Examiner:
        options, _ = arguments.options_and_device({**settings, "skip": [*skip]})
        plugin: Any = options.op
        if self._losses[plugin.name] >= _MOST_LOSSES:
            raise CannotRun("its plugin kept crashing or hanging in earlier nodes")
        worker = self._plan.libraries.worker_for(plugin)
        point = (examiner := Examiner(options, worker)).points()[0]
        key = plugin.name, plugin.version, plugin.namespace, point.dtypes, options.only
        if key not in self._combinations:
            with contextlib.suppress(Fault):  # which its case will then report
                worker.call(partial(loading.load, plugin, options.host))
                cases = examiner.subject.cases_like(SweepCase(point=point))
                self._combinations[key] = min(cases, key=_strangeness).formats
        return Examiner(replace(options, only=self._combinations.get(key, options.only)), worker)


def _strangeness(case: SweepCase) -> tuple[int, int, int]:
    """How far it is from the model's own types, in linear formats."""
    return (
        sum(one.dtype.itemsize < 2 for one in case.formats),
        sum(a != b for a, b in zip(case.input_types, case.point.dtypes, strict=True)),
        sum(one.format != formats.LINEAR for one in case.formats),
    )


def _arrays_of(case: SweepCase) -> list[Array]:
    pairs = zip(case.point.inputs, case.input_types, strict=True)
    return [arrays.convert(spec.array, dtype) for spec, dtype in pairs if spec.array is not None]


def _by_name(node: Node, results: Sequence[Array]) -> dict[str, Array]:
    return dict(zip(filter(None, node.outputs), results, strict=False))
