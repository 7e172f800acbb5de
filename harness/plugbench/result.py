"""What came of running a case, and its JSON form."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from types import UnionType
from typing import Any, Literal, TypeVar

from plugbench.case import Case, Role

Kind = Literal[
    "unwritten",
    "wrong-values",
    "out-of-bounds",
    "input-modified",
    "stream-order",
    "not-capturable",
    "stale-capture",
    "state-lost",
    "nondeterministic",
    "wrong-device",
    "error",
    "crash",
    "timeout",
]
Suspect = Literal["formats", "dimensions", "buffer-sizing", "cuda-copy"]
Verdict = Literal["correct", "faulty", "skipped"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: Kind
    message: str
    cause: Suspect | None = None
    tensor: str | None = None
    first_index: list[int] | None = None
    bytes_affected: int | None = None


@dataclass(frozen=True)
class Metric:
    value: float
    unit: str


@dataclass(frozen=True, kw_only=True)
class Timing:
    """Seconds a launch."""

    median: float
    q25: float
    q75: float
    count: int
    steady: bool
    """False when the time cap ended the sampling."""
    gated: bool
    """False when the host's launch overhead is inside the span."""
    dropped_throttled: int
    launches_per_sample: int
    samples: tuple[float, ...] = field(default=(), repr=False, compare=False)
    """Handed to asv; not part of the JSON form."""


@dataclass(frozen=True, kw_only=True)
class GpuState:
    sm_clock_mhz: int | None
    memory_clock_mhz: int | None
    temperature_c: int | None
    throttle_reasons: list[str] | None
    """All that were seen during the timing; None if NVML does not report them."""


@dataclass(frozen=True, kw_only=True)
class Environment:
    """Where a result came from. A version is None when the package is not installed."""

    device: str
    gpu_index: int | None
    peak_gb_per_s: float | None
    driver: str | None
    cuda: str | None
    tensorrt: str | None
    torch: str | None
    python: str
    plugbench: str
    commit: str | None


@dataclass(frozen=True, kw_only=True)
class Given:
    """A tensor as a plugin's enqueue was told of it."""

    name: str
    dtype: str
    format: str
    shape: list[int]
    staged: bool
    """Whether it was in a buffer of the engine's, and not the caller's."""


@dataclass(frozen=True, kw_only=True)
class Hosting:
    """How a variant ran as a TensorRT plugin."""

    interface: str
    headers: str | None
    """The TensorRT version that the C++ adapter was built for; None for the Python one."""
    given: tuple[Given, ...]
    summary: str
    """The types and formats of the largest move, in and out."""
    reformats: list[str] | None
    """The layers that the builder added; None if there was no builder."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What verification and the timer observed."""

    verdict: Verdict
    as_predicted: bool
    reason: str | None = None
    """Why the case was skipped, was not as predicted, or has no time."""
    findings: tuple[Finding, ...] = ()
    bytes_expected: int = 0
    bytes_correct: int = 0
    timings: Mapping[str, Timing] = field(default_factory=dict)
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    gpu_state: GpuState | None = None
    hosting: Hosting | None = None

    def seconds(self, timing: str) -> float | None:
        return self.timings[timing].median if timing in self.timings else None

    def metric(self, name: str) -> float | None:
        return self.metrics[name].value if name in self.metrics else None


@dataclass(frozen=True, kw_only=True)
class Result:
    case: Case
    outcome: Outcome
    environment: Environment
    measured_at: str
    """ISO 8601, in UTC."""
    machine: str | None = None
    """The folder of results/ that it was read from, if it was."""

    def to_json(self) -> dict[str, Any]:
        outcome = self.outcome
        return {
            **self.case.to_json(),
            "device": self.environment.device,
            "verdict": outcome.verdict,
            "reason": outcome.reason,
            "as_predicted": outcome.as_predicted,
            "findings": [
                {key: value for key, value in vars(finding).items() if value is not None}
                for finding in outcome.findings
            ],
            "bytes_expected": outcome.bytes_expected,
            "bytes_correct": outcome.bytes_correct,
            "cold_seconds": outcome.seconds("cold"),
            "graph_seconds": outcome.seconds("graph"),
            "metrics": {name: asdict(metric) for name, metric in outcome.metrics.items()},
            "timings": {
                name: {key: value for key, value in vars(timing).items() if key != "samples"}
                for name, timing in outcome.timings.items()
            },
            "gpu_state": asdict(outcome.gpu_state) if outcome.gpu_state else None,
            **({"hosting": asdict(outcome.hosting)} if outcome.hosting else {}),
            "environment": asdict(self.environment),
            "measured_at": self.measured_at,
            **({"machine": self.machine} if self.machine else {}),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Result":
        nested = {
            "findings": tuple(_build(Finding, item) for item in data["findings"]),
            "timings": {name: _build(Timing, item) for name, item in data["timings"].items()},
            "metrics": {name: _build(Metric, item) for name, item in data["metrics"].items()},
            "gpu_state": data["gpu_state"] and _build(GpuState, data["gpu_state"]),
        }
        if hosting := data.get("hosting"):
            given = tuple(_build(Given, item) for item in hosting["given"])
            nested["hosting"] = _build(Hosting, {**hosting, "given": given})
        return cls(
            case=_build(Case, data),
            outcome=_build(Outcome, {**data, **nested}),
            environment=_build(Environment, data["environment"]),
            measured_at=data["measured_at"],
        )


_Record = TypeVar(
    "_Record", Case, Environment, Finding, Given, GpuState, Hosting, Metric, Outcome, Timing
)

_JSON_TYPES: dict[object, type | UnionType] = {
    **{plain: plain for plain in (str, int, bool, str | None, int | None)},
    **dict.fromkeys((Kind, Role, Verdict), str),
    list[int]: list,
    list[str] | None: list | None,
    float: float | int,
    float | None: float | int | None,
}


def _build(record: type[_Record], data: Mapping[str, Any]) -> _Record:
    """Passes over unknown keys, since a later release may add some."""
    present = [f for f in fields(record) if f.name in data]
    for f in present:
        if not isinstance(data[f.name], _JSON_TYPES.get(f.type, object)):
            raise TypeError(f"{f.name} cannot be {data[f.name]!r}")
    return record(**{f.name: data[f.name] for f in present})
