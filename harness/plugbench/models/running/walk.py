"""Goes through a model node by node. At each plugin it finds the reference, checks the plugin on
the inputs that really reach it, and goes on with the reference's results."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from plugbench.checking.results import ReportData
from plugbench.core import progress
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.finding import Finding
from plugbench.core.units import format_bytes
from plugbench.execute import host_memory
from plugbench.graphs import tracks
from plugbench.graphs.evaluation import Unevaluable, Value
from plugbench.graphs.graph import Node
from plugbench.graphs.piece import Piece
from plugbench.graphs.tracks import Tracks
from plugbench.models import parser_rules
from plugbench.models.dimensions import Assignment
from plugbench.models.original.matching import Matcher, NoPiece
from plugbench.models.original.recorded import Original
from plugbench.models.planning import ModelPlan
from plugbench.models.results import NodeRun, OutputError
from plugbench.models.running import divergence, model_inputs
from plugbench.models.running.divergence import Divergence
from plugbench.models.running.rig import Rig, Settings
from plugbench.oracle.numerics.rule import ROUNDINGS
from plugbench.spec import precision

_BYTES_AN_ELEMENT = 4
_COPIES = 3
"""Of a node's weights, as they are read, widened and used."""


@dataclass
class Walked:
    pieces: dict[Node, Piece | str] = field(default_factory=dict)
    """Of the original; or why there is none."""
    runs: dict[Node, NodeRun] = field(default_factory=dict)
    real_inputs: dict[Node, Settings] = field(default_factory=dict)
    """For the nodes that it is asked to keep them for, a check on them."""
    outputs: Sequence[OutputError] = ()
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


class Walk:
    def __init__(
        self,
        plan: ModelPlan,
        rig: Rig,
        kept: Sequence[Node] | None = None,
        sizes: Assignment | None = None,
    ) -> None:
        """With some nodes whose inputs are to be `kept`, it checks none."""
        self._plan, self._flow, self._rig, self._kept = plan, plan.flow, rig, kept
        self._nodes = [node for node in plan.chosen if not node.may_be_skipped]
        self._found, self._is_sample, self._sizes = Walked(), False, sizes or {}
        self._matcher: Matcher | None = None
        self._divergence: Divergence | None = None

    def run(self) -> Walked:
        plan, original = self._plan, self._original()
        wanted = [name for node in self._nodes for name in node.outputs if name]
        wanted += self._flow.graph.outputs if original else ()
        has_all = plan.chosen == plan.rulings.nodes and not plan.asked.skips_activations
        is_whole = bool(original) and self._kept is None and has_all
        count = 3 if is_whole else 2 if self._kept is None else 1
        self._tracks = self._started(wanted, original, count)
        if original:
            self._matcher = Matcher(original, self._tracks, plan.usual, plan.shapes, self._launch)
            self._divergence = Divergence(original, self._tracks) if is_whole else None
        with progress.step("running the model"):
            for node in self._tracks.steps(wanted):
                if node.kind == "plugin":
                    self._at_plugin(node)
                    continue
                self._tracks.compute(node)
                if self._divergence:
                    self._divergence.after(node)
        if original and self._divergence:
            self._compare(original, self._divergence)
        return self._found

    def _original(self) -> Original | None:
        if path := self._plan.references.original:
            try:
                return Original(path, self._flow, self._plan.shapes)
            except CannotRun as error:
                self._found.gaps.append(f"{error}. Give the model that this one was made of.")
        return None

    def _started(self, wanted: Sequence[str], original: Original | None, count: int) -> Tracks:
        try:
            if self._plan.asked.skips_activations:
                raise Unevaluable("`--skip activations` was given")
            fixed = original.fixed_sizes(self._plan.probes.dimensions) if original else {}
            inputs = model_inputs.of(self._plan, {**self._sizes, **fixed})
            self._is_sample = inputs.is_sample
            self._require_room(wanted, inputs, count)
            if original:
                with progress.step(f"running {original.name}"):
                    original.run(inputs.arrays)
        except Unevaluable as error:
            (stopped := Tracks(self._flow, {}, count)).lose(self._flow.graph.inputs, str(error))
            return stopped
        return Tracks(self._flow, inputs.arrays, count)

    def _require_room(
        self, wanted: Sequence[str], inputs: model_inputs.ModelInputs, count: int
    ) -> None:
        known = self._plan.probes.inference.at(inputs.sizes)

        def size(name: str) -> int:
            return math.prod(known[name].whole_shape or ()) if name in known else 0

        held, most = dict[str, int](), 0
        for node, spent in self._flow.in_steps(wanted, ()):
            held |= {name: size(name) for name in node.outputs}
            weights = sum(size(name) for name in node.inputs if name in self._flow.constants)
            most = max(most, (count + 1) * sum(held.values()) + _COPIES * weights)
            held = {name: own for name, own in held.items() if name not in spent}
        if (needed := _BYTES_AN_ELEMENT * most) > host_memory.free_bytes() / 2:
            raise Unevaluable(f"running it would take about {format_bytes(needed)} of memory")

    def _as_in_model(self, results: Mapping[str, Value]) -> dict[str, Value]:
        return {n: tracks.typed(x, self._plan.usual[n].element_type) for n, x in results.items()}

    def _launch(self, node: Node, values: Mapping[str, Value]) -> dict[str, Value]:
        with contextlib.suppress(Unevaluable):
            return self._as_in_model(self._rig.launch(node, self._tracks.operands(node, values)))
        return {}

    def _piece(self, node: Node) -> Piece | None:
        """None also if the user has named another reference."""
        selector = self._plan.references.selector(node)
        if self._plan.references.stated(node) is not None and not (selector and self._matcher):
            return None
        if self._matcher:
            try:
                inputs = [node.inputs[n] for n in self._rig.plugin(node).tensor_inputs]
                piece = self._found.pieces[node] = self._matcher.piece_for(node, inputs, selector)
                return piece
            except (NoPiece, Unevaluable) as error:
                self._found.pieces[node] = str(error)
        return self._plan.body_of(node)

    def _answer(
        self, node: Node, piece: Piece | None, values: Mapping[str, Value]
    ) -> dict[str, Value]:
        """Of its reference. Empty if that gives none."""
        with contextlib.suppress(CannotRun, UsageError):
            operands = self._tracks.operands(node, values)
            if not piece:
                return self._as_in_model(self._rig.answer(node, self._rig.settings(node, operands)))
            given = [operands[node.inputs[n]] for n in self._rig.plugin(node).tensor_inputs]
            results = piece.computed(given, tracks.WIDTH)
            return self._as_in_model(dict(zip(filter(None, node.outputs), results, strict=False)))
        return {}

    def _at_plugin(self, node: Node) -> None:
        true, *others = self._tracks.each
        piece = self._piece(node)
        try:
            settings = self._rig.settings(node, self._tracks.operands(node, true))
        except CannotRun as error:
            self._tracks.lose(node.outputs, str(error))
            self._tell_unreached(node, str(error))
            return
        settings = {**settings, "reference": piece.as_function()} if piece else settings
        if self._kept and node in self._kept:
            self._found.real_inputs[node] = settings
        answer = self._answer(node, piece, true)
        got = self._launch(node, true) if others or not answer else {}
        crash = self._rig.crashes.pop(node, None) if others else None
        true |= got | answer
        failed = f"the {node.op_type} node {node.name} gives no result"
        self._tracks.lose((name for name in node.outputs if name not in true), failed)
        own = max((divergence.error(got[n], answer[n]) for n in answer if n in got), default=None)
        for real in others[:1]:
            is_same = all(real.get(name) is true.get(name) for name in node.inputs)
            real |= got if is_same else self._launch(node, real)
            crash = crash or self._rig.crashes.pop(node, None)
        report = self._checked(node, settings) if self._kept is None else None
        if crash and self._is_checked(node) and not (report and report.findings):
            told = f"As the model ran, in the {node.op_type} node {node.name}: {crash.symptom}"
            self._found.findings.append(replace(crash, symptom=told, node=node.name))
        if self._divergence:
            noisy = others[1]
            noisy |= (answer and self._answer(node, piece, noisy)) or self._launch(node, noisy)
            is_right = report and report.ok and all(case.outcome.is_clean for case in report.ran)
            has_passed = bool(is_right) if answer else None
            measured = own if own and has_passed else 0
            rounding = max(measured, self._rounding(node, is_judged=bool(answer)))
            self._divergence.after_plugin(node, rounding, has_passed=has_passed)
        if report:
            inputs = "the sample" if self._is_sample else "drawn inputs of the model"
            run = NodeRun(node=node.name, op_type=node.op_type, inputs=inputs, report=report)
            self._found.runs[node] = self._with_errors(replace(run, error=own), node)

    def _with_errors(self, run: NodeRun, node: Node) -> NodeRun:
        true, real, *_ = self._tracks.each
        if not (results := [name for name in node.outputs if name in true and name in real]):
            return run
        so_far = max(divergence.error(real[name], true[name]) for name in results)
        allowed = max(map(self._divergence.allowed, results)) if self._divergence else None
        return replace(run, error_so_far=so_far, allowed=allowed)

    def _is_checked(self, node: Node) -> bool:
        is_asked = node in self._plan.runnable
        return is_asked and (self._is_sample or self._plan.takes_any_inputs(node))

    def _checked(self, node: Node, settings: Settings) -> ReportData | None:
        """On inputs that plugbench drew, a check that is refused or has no verdict is dropped."""
        if not self._is_checked(node):
            return None
        try:
            report = self._rig.check(settings)
        except (CannotRun, UsageError) as error:
            if self._is_sample:
                told = f"{node.op_type}, node {node.name} was not checked on the sample: {error}"
                self._found.gaps.append(f"{told.rstrip('.')}.")
            return None
        is_judged = report.ok or not all(finding.is_refusal for finding in report.findings)
        return report if self._is_sample or is_judged else None

    def _rounding(self, node: Node, *, is_judged: bool) -> float:
        """That its types allow. Nothing has measured that of a plugin with no reference."""
        known = (self._plan.usual[name] for name in (*node.inputs, *node.outputs) if name)
        types = filter(None, (parser_rules.dtype_of(one.element_type) for one in known))
        stated = self._plan.asked.settings.get("precision")
        own = precision.parse(stated) if stated else precision.implied_by(types)
        return own.rounding * (1 if is_judged else ROUNDINGS)

    def _tell_unreached(self, node: Node, why: str) -> None:
        told = f"The model was not run up to all of its plugins, since {why}."
        told += " Those nodes were checked on drawn inputs."
        own = self._found.gaps if self._is_sample else self._found.notes
        if node in self._plan.runnable and told not in own:
            own.append(told)

    def _compare(self, original: Original, measured: Divergence) -> None:
        found, graph = self._found, self._flow.graph
        has_all = len(original.outputs) == len(original.flow.graph.outputs)
        due = (n for n in (original if has_all else graph).outputs if n not in self._flow.constants)
        found.outputs = list(measured.of_outputs())
        if wrong := [own for own in found.outputs if own.error > own.allowed]:
            found.findings.append(measured.finding(wrong[0]))
        found.notes += (
            f"Rounding alone changes the output {own.name!r}, so it says little about the plugins."
            for own in found.outputs
            if divergence.is_unsteady(own)
        )
        if lacked := [name for name in due if name not in {own.name for own in found.outputs}]:
            is_made = lacked[0] in self._tracks.each[1]
            why = "it has no such one" if is_made else "a plugin gave no result"
            why = self._tracks.why_lost(lacked) or original.failure or why
            found.gaps.append(
                f"The output {lacked[0]!r} was not held against {original.name}: {why}."
            )
