"""What an inquiry found, and its JSON form."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from plugbench.core.finding import Suspect
from plugbench.core.result import Environment
from plugbench.diagnose.evidence import Observation
from plugbench.diagnose.experiments import Question
from plugbench.diagnose.verdicts import DiagnosedSuspect

FIXES: dict[Suspect, str] = {
    "formats": (
        "In supportsFormatCombination, accept the linear format only, and for each output only its "
        "input's type. Take the element size from the descriptor's type."
    ),
    "dimensions": (
        "Size and place each copy from that tensor's own descriptor, over all of its nbDims. Where "
        "rows differ in length, use a 2-D copy."
    ),
    "buffer-sizing": "Count in 64 bits, write the whole of the output, and return every status.",
    "cuda-copy": "Put all work on the stream that enqueue is given, and return every status.",
}

ONE_LINE = (
    '{ auto& h = inputDesc[1]; printf("type %d, format %d, rank %d, %ld ids, %ld rows\\n", '
    "(int)h.type, (int)h.format, h.dims.nbDims, (long)inputDesc[0].dims.d[1], "
    "(long)h.dims.d[h.dims.nbDims - 2]); }"
)
ITS_READING = (
    "Any type but 1 (fp16; 0 is fp32), or any format but 0, means formats. "
    "Any rank but 3, or fewer ids than rows, means dimensions."
)


@dataclass(frozen=True, kw_only=True)
class Hiding:
    """Whether a layer before the plugin can make the fault pass a comparison."""

    hidden: bool | None
    """None if the experiment did not run."""
    in_engine: bool
    evidence: list[str]


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    question: Question
    environment: Environment
    no_engine: str | None
    """Why the experiments ran on `direct`."""
    observations: list[Observation]
    """The control first."""
    symptom: Observation | None
    suspects: Mapping[Suspect, DiagnosedSuspect]
    lookalikes: Mapping[Suspect, Observation]
    """For each suspect that leaves the head right and the tail zeros, how it does."""
    hiding: Hiding | None
    also_found: list[str]
    fixed: list[Observation]
    """`corrected`, in an experiment that convicted each suspect."""

    @property
    def as_predicted(self) -> bool:
        """False too if no suspect could be tested."""
        tested = any(verdict.guilty is not None for verdict in self.suspects.values())
        return tested and all(o.outcome.as_predicted for o in self.observations + self.fixed)

    def to_json(self) -> dict[str, Any]:
        question, symptom = self.question, self.symptom
        return {
            "variant": question.variant,
            "output": question.output,
            "shape": str(question.shape),
            "device": self.environment.device,
            "host": "direct" if self.no_engine else "engine",
            "types_forced": bool(self.no_engine),
            "no_engine_reason": self.no_engine,
            "as_predicted": self.as_predicted,
            "symptom": symptom
            and {
                "id": symptom.experiment.case.id,
                "faulty": symptom.is_faulty,
                **{end: asdict(corners) for end, corners in symptom.corners.items()},
            },
            "suspects": {
                name: {
                    "guilty": verdict.guilty,
                    "reason": verdict.reason,
                    "evidence": list(verdict.evidence),
                    "fix": FIXES[name] if verdict.guilty else None,
                }
                for name, verdict in self.suspects.items()
            },
            "lookalikes": {name: o.experiment.case.id for name, o in self.lookalikes.items()},
            "tell_apart": {"code": ONE_LINE, "reading": ITS_READING}
            if len(self.lookalikes) > 1
            else None,
            "hiding": self.hiding and asdict(self.hiding),
            "also_found": self.also_found,
            "experiments": [_experiment(observation) for observation in self.observations],
            "fixed": [_experiment(observation) for observation in self.fixed],
            "environment": asdict(self.environment),
        }


def _experiment(observation: Observation) -> dict[str, Any]:
    experiment, outcome = observation.experiment, observation.outcome
    return {
        "id": experiment.case.id,
        "change": experiment.change,
        "suspect": experiment.suspect,
        "kinds": None if observation.kinds is None else sorted(observation.kinds),
        "as_predicted": outcome.as_predicted,
        "reason": outcome.reason if observation.kinds is None or not outcome.as_predicted else None,
        "asked": observation.asked and asdict(observation.asked),
        "arrived": observation.arrived and asdict(observation.arrived),
        "findings": [finding.message for finding in outcome.findings],
        "hosting": outcome.hosting and asdict(outcome.hosting),
    }
