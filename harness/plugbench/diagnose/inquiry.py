"""Runs the experiments for a question, and follows up on what they show."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from plugbench.core.case import Case
from plugbench.core.errors import UsageError
from plugbench.core.finding import Suspect
from plugbench.diagnose import evidence, experiments, verdicts
from plugbench.diagnose.diagnosis import Diagnosis, Hiding
from plugbench.diagnose.evidence import Evidence
from plugbench.diagnose.experiments import OUTPUTS, Experiment, Question
from plugbench.diagnose.verdicts import DiagnosedSuspect, Observation
from plugbench.execute.workers import Worker
from plugbench.suite.update_inputs import HiddenShape

# 2³¹ elements, the first size that a signed 32-bit count cannot hold.
_LARGE = HiddenShape.parse("64x8192x4096")


def diagnose(question: Question, worker: Worker, host: str | None = None) -> Diagnosis:
    """In an engine if TensorRT can run the control, and `host` does not say `direct`."""
    return _Inquiry(question, worker).conduct(host)


class _Inquiry:
    def __init__(self, question: Question, worker: Worker) -> None:
        self._question, self._worker = question, worker
        self._output = OUTPUTS[question.output]

    def conduct(self, host: str | None) -> Diagnosis:
        control, no_engine = self._control(host)
        others = experiments.against(control.experiment, self._question)
        # With no control there is nothing to compare, and a hang would be waited out each time.
        observations = [control, *map(self._observe, others if control.asked else ())]
        environment = self._worker.environment
        suspects = verdicts.judge(observations, on_gpu=environment.gpu_index is not None)
        return Diagnosis(
            question=self._question,
            environment=environment,
            no_engine=no_engine,
            observations=observations,
            symptom=self._symptom(observations),
            suspects=suspects,
            lookalikes=_lookalikes(suspects),
            hiding=self._hiding(observations),
            also_found=[*self._elsewhere(observations), *self._at_a_large_size(control)],
            fixed=self._fixed(suspects),
        )

    def _observe(
        self,
        experiment: Experiment,
        gather: Callable[[Case, Worker], Evidence] = evidence.observe,
    ) -> Observation:
        found = gather(experiment.case, self._worker)
        return Observation(experiment=experiment, evidence=found, output=self._output)

    def _control(self, host: str | None) -> tuple[Observation, str | None]:
        """And why it did not run in an engine."""
        no_engine = "That was asked for."
        if host != "direct":
            control = self._observe(experiments.control(self._question, in_engine=True))
            if control.arrived:
                return control, None
            no_engine = verdicts.why_not_run(control)
            if host == "engine":
                raise UsageError(f"{no_engine} `--host direct` needs no engine.")
        return self._observe(experiments.control(self._question, in_engine=False)), no_engine

    def _symptom(self, observations: Sequence[Observation]) -> Observation | None:
        """The first faulty one, preferring the shape that was asked about and the reported look."""

        def likeness(o: Observation) -> tuple[bool, ...]:
            is_asked_shape = o.experiment.case.shape == str(self._question.shape)
            return o.is_faulty, is_asked_shape, bool(o.arrived and o.arrived.has_right_head)

        return max((o for o in observations if o.evidence.corners), key=likeness, default=None)

    def _hiding(self, observations: Sequence[Observation]) -> Hiding | None:
        short = [o for o in observations if o.arrived and set(o.kinds or ()) == {"unwritten"}]
        for plain in short:
            hosting = plain.evidence.outcome.hosting
            is_staged = hosting and any(g.staged for g in hosting.given if g.name == self._output)
            if plain.experiment.case.host == "engine.weak" and is_staged:
                return self._behind_a_layer(plain)
        for plain in short:
            if plain.arrived and plain.arrived.passes_on_reused_memory:
                reused = (
                    "The harness left the right bytes in the output's buffer, as an earlier layer "
                    "can when an engine reuses its memory. Every byte then compared equal."
                )
                poisoned = (
                    f"On poisoned memory: {plain.outcome_text()} ({plain.experiment.case.id})."
                )
                return Hiding(hidden=True, in_engine=False, evidence=[reused, poisoned])
        return None

    def _behind_a_layer(self, plain: Observation) -> Hiding:
        behind, probed = (
            self._observe(replace(plain.experiment, case=replace(plain.experiment.case, host=host)))
            for host in ("engine.weak-abs", "engine.weak-abs-probed")
        )
        if not (behind.arrived and probed.arrived):
            failed = probed if behind.arrived else behind
            return Hiding(hidden=None, in_engine=True, evidence=[verdicts.why_not_run(failed)])
        hidden = not behind.is_faulty and probed.is_faulty
        seen = [
            "Behind an `abs` layer, on positive inputs and poisoned context memory: "
            f"{behind.outcome_text()}, though the plugin asked for {behind.asked_text()}.",
            "In the same engine, with the plugin's own output buffer poisoned just before it runs: "
            f"{probed.outcome_text()}.",
        ]
        reuse = "So the engine had used that buffer earlier in the run, and left the right values."
        return Hiding(hidden=hidden, in_engine=True, evidence=[*seen, reuse] if hidden else seen)

    def _elsewhere(self, observations: Sequence[Observation]) -> Iterator[str]:
        """The first finding of each kind in each other tensor."""
        seen = set()
        for observation in observations:
            for finding in observation.evidence.outcome.findings:
                key = finding.tensor, finding.kind
                if finding.tensor not in (self._output, None) and key not in seen:
                    seen.add(key)
                    flags = [flag for flag, name in OUTPUTS.items() if name == finding.tensor]
                    more = "".join(f" `--output {flag}` judges it." for flag in flags)
                    yield f"{observation.experiment.when}, {finding.kind}: {finding.message}{more}"

    def _at_a_large_size(self, control: Observation) -> Iterator[str]:
        if control.size == "right" and self._question.as_meant != _LARGE:
            case = self._question.case("direct", shape=_LARGE)
            large = self._observe(replace(control.experiment, case=case), evidence.ask_only)
            if large.is_faulty:
                yield (
                    f"At 2³¹ elements it would ask for {large.asked_text()}. "
                    f"`--shape {_LARGE}` judges it."
                )

    def _fixed(self, suspects: Mapping[Suspect, DiagnosedSuspect]) -> list[Observation]:
        convicting = dict.fromkeys(v.shown_by[0].experiment for v in suspects.values() if v.guilty)
        return [
            self._observe(replace(e, case=replace(e.case, variant="corrected", role="corrected")))
            for e in convicting
        ]


def _lookalikes(suspects: Mapping[Suspect, DiagnosedSuspect]) -> dict[Suspect, Observation]:
    found: dict[Suspect, Observation] = {}
    for observation in (o for verdict in suspects.values() for o in verdict.shown_by):
        suspect = observation.experiment.suspect
        if suspect and observation.arrived and observation.arrived.has_right_head:
            found.setdefault(suspect, observation)
    return found
