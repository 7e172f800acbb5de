"""Runs the experiments for a question, and follows up on what they show."""

from collections.abc import Iterator, Mapping, Sequence

from plugbench.core.errors import UsageError
from plugbench.core.finding import Suspect
from plugbench.diagnose import experiments, verdicts
from plugbench.diagnose.diagnosis import Diagnosis, Hiding
from plugbench.diagnose.evidence import Observation, ask_only, observe
from plugbench.diagnose.experiments import OUTPUTS, Experiment, Question
from plugbench.diagnose.verdicts import DiagnosedSuspect
from plugbench.execute.workers import Worker

# 2³¹ elements, the first size that a signed 32-bit count cannot hold.
_LARGE = "64x8192x4096"


def diagnose(question: Question, worker: Worker, host: str | None = None) -> Diagnosis:
    """In an engine if TensorRT can run the control, and `host` does not say `direct`."""
    control, no_engine = _control(question, worker, host)
    # With no control there is nothing to compare, and a hang would be waited out each time.
    others = experiments.against(control.experiment, question) if control.asked else ()
    observations = [control, *(observe(one, worker) for one in others)]
    suspects = verdicts.of(observations, on_gpu=worker.environment.gpu_index is not None)
    convicting = dict.fromkeys(v.shown_by[0].experiment for v in suspects.values() if v.guilty)
    return Diagnosis(
        question=question,
        environment=worker.environment,
        no_engine=no_engine,
        observations=observations,
        symptom=_symptom(observations, question),
        suspects=suspects,
        lookalikes=_lookalikes(suspects),
        hiding=_hiding(observations, worker),
        also_found=[*_elsewhere(observations), *_at_a_large_size(control, worker)],
        fixed=[observe(e.on(variant="corrected", role="corrected"), worker) for e in convicting],
    )


def _control(
    question: Question, worker: Worker, host: str | None
) -> tuple[Observation, str | None]:
    """And why it did not run in an engine."""
    no_engine = "That was asked for."
    if host != "direct":
        control = observe(experiments.control(question, in_engine=True), worker)
        if control.arrived:
            return control, None
        no_engine = verdicts.why_not_run(control)
        if host == "engine":
            raise UsageError(f"{no_engine} `--host direct` needs no engine.")
    return observe(experiments.control(question, in_engine=False), worker), no_engine


def _symptom(observations: Sequence[Observation], question: Question) -> Observation | None:
    """The first faulty one, preferring the shape that was asked about and the reported look."""

    def likeness(o: Observation) -> tuple[bool, ...]:
        is_asked_shape = o.experiment.case.shape == str(question.shape)
        return o.is_faulty, is_asked_shape, bool(o.arrived and o.arrived.has_right_head)

    return max((o for o in observations if o.corners), key=likeness, default=None)


def _hiding(observations: Sequence[Observation], worker: Worker) -> Hiding | None:
    short = [o for o in observations if o.arrived and set(o.kinds or ()) == {"unwritten"}]
    for plain in short:
        hosting = plain.outcome.hosting
        is_staged = hosting and any(g.staged for g in hosting.given if g.name == plain.output)
        if plain.experiment.case.host == "engine.weak" and is_staged:
            return _behind_a_layer(plain.experiment, worker)
    for plain in short:
        if plain.arrived and plain.arrived.passes_on_reused_memory:
            reused = (
                "The harness left the right bytes in the output's buffer, as an earlier layer "
                "can when an engine reuses its memory. Every byte then compared equal."
            )
            poisoned = f"On poisoned memory: {plain.outcome_text()} ({plain.experiment.case.id})."
            return Hiding(hidden=True, in_engine=False, evidence=[reused, poisoned])
    return None


def _behind_a_layer(plain: Experiment, worker: Worker) -> Hiding:
    behind = observe(plain.on(host="engine.weak-abs"), worker)
    probed = observe(plain.on(host="engine.weak-abs-probed"), worker)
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


def _elsewhere(observations: Sequence[Observation]) -> Iterator[str]:
    """The first finding of each kind in each other tensor."""
    seen = set()
    for observation in observations:
        for finding in observation.outcome.findings:
            key = finding.tensor, finding.kind
            if finding.tensor not in (observation.output, None) and key not in seen:
                seen.add(key)
                flags = [flag for flag, name in OUTPUTS.items() if name == finding.tensor]
                more = "".join(f" `--output {flag}` judges it." for flag in flags)
                yield f"{observation.experiment.when}, {finding.kind}: {finding.message}{more}"


def _at_a_large_size(control: Observation, worker: Worker) -> Iterator[str]:
    if control.size == "right" and control.experiment.case.shape != _LARGE:
        large = ask_only(control.experiment.on(host="direct", shape=_LARGE), worker)
        if large.is_faulty:
            asked = large.asked_text()
            yield f"At 2³¹ elements it would ask for {asked}. `--shape {_LARGE}` judges it."


def _lookalikes(suspects: Mapping[Suspect, DiagnosedSuspect]) -> dict[Suspect, Observation]:
    found: dict[Suspect, Observation] = {}
    for observation in (o for verdict in suspects.values() for o in verdict.shown_by):
        suspect = observation.experiment.suspect
        if suspect and observation.arrived and observation.arrived.has_right_head:
            found.setdefault(suspect, observation)
    return found
