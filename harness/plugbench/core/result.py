"""What came of running a case, and its JSON form."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import datetime, timezone
from typing import Any

import msgspec

from plugbench.core.case import Case
from plugbench.core.errors import CannotRun, MachineLimit
from plugbench.core.finding import Finding, Note
from plugbench.core.records import Integer, Real, Words, set_fields

Verdict = Words["correct", "consistent", "unjudged", "faulty", "skipped"]
"""With no finding, a case is `correct` by a reference, `consistent` with the op's own results under
`--reference self`, and else `unjudged`."""
FlopsFrom = Words["stated", "counted"]
Bound = Words["memory", "arithmetic", "launch latency"]

NVML_SLACK_BYTES = 8 << 20
"""Each allocation is rounded up to 2 MiB, and graphs take some memory of their own."""


@dataclass(frozen=True)
class Metric:
    value: Integer | Real
    unit: str


@dataclass(frozen=True, kw_only=True)
class Timing:
    """Seconds a launch."""

    median: Real
    q25: Real
    q75: Real
    count: Integer
    steady: bool
    """False when the time cap ended the sampling."""
    gated: bool
    """False when the host's launch overhead is inside the span."""
    dropped_throttled: Integer
    launches_per_sample: Integer
    throttled_mhz: Integer | None = None
    """The SMs' clock, if every sample met a power or thermal limit; 0 if it is not known."""
    samples: tuple[float, ...] = field(default=(), repr=False, compare=False)
    """Handed to asv; not part of the JSON form."""


@dataclass(frozen=True, kw_only=True)
class GpuState:
    sm_clock_mhz: Integer | None
    memory_clock_mhz: Integer | None
    temperature_c: Integer | None
    throttle_reasons: list[str] | None
    """All that were seen during the timing; None if NVML does not report them."""
    busy: bool | None = None
    """Whether another process had work on the GPU; None if that was not looked for."""


@dataclass(frozen=True, kw_only=True)
class Environment:
    """Where a result came from. A version is None when the package is not installed."""

    device: str
    gpu_index: Integer | None
    peak_gb_per_s: Real | None
    driver: str | None
    cuda: str | None
    tensorrt: str | None
    torch: str | None
    python: str
    plugbench: str
    commit: str | None
    slot: Integer | None = None
    """Which of several workers on the same hardware, as with `--device cpu:2`."""
    peer: str | None = None
    """The second device of a case that has two."""
    card: str | None = None
    """A digest that tells cards of one model apart."""

    @property
    def label(self) -> str:
        return device_label(self.gpu_index, self.slot)


def device_label(gpu_index: int | None, slot: int | None) -> str:
    """Tells the devices of one run apart.

    >>> device_label(1, None), device_label(None, 1), device_label(0, 1)
    ('GPU 1', 'cpu 1', 'GPU 0 worker 1')
    """
    if gpu_index is None:
        return "cpu" if slot is None else f"cpu {slot}"
    return f"GPU {gpu_index}" + ("" if slot is None else f" worker {slot}")


@dataclass(frozen=True, kw_only=True)
class Strip:
    """Where the damage lies in one output."""

    tensor: str
    bytes: Integer
    cells: str
    """The storage in equal parts: `.` right, `U` unwritten, `W` wrong, `u` and `w` in part so, and
    a space where nothing is to be written."""
    before: Integer
    after: Integer
    """Bytes written outside it."""


@dataclass(frozen=True, kw_only=True)
class Given:
    """A tensor as a plugin's enqueue was told of it."""

    name: str
    dtype: str
    format: str
    shape: list[Integer]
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
class Roofline:
    """How far a cold launch is from the card's limits. On cpu only its arithmetic is known."""

    flops: Real | None
    """None where the op does no arithmetic that was stated or could be counted."""
    flops_from: FlopsFrom | None
    flop_per_s: Real | None
    flops_per_byte: Real | None
    share: Real | None = None
    """The least time that the peaks allow, over the cold time."""
    bound: Bound | None = None
    peak_flop_per_s: Real | None = None
    peak_from: str | None = None
    """How that peak is worked out, in words."""
    launch_seconds: Real | None = None
    """The cold time of a copy of one byte."""


@dataclass(frozen=True, kw_only=True)
class WorstError:
    """The error that is largest for what was allowed there. None stands for infinity."""

    share: Real | None
    error: Real | None
    allowed: Real | None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What verification and the timer observed."""

    verdict: Verdict
    as_predicted: bool
    reason: str | None = None
    """Why the case was skipped, was not as predicted, or has no time."""
    findings: tuple[Finding, ...] = ()
    bytes_expected: Integer = 0
    bytes_correct: Integer = 0
    timings: Mapping[str, Timing] = field(default_factory=dict)
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    gpu_state: GpuState | None = None
    hosting: Hosting | None = None
    strips: tuple[Strip, ...] = ()
    """Of a case with findings, from the launch that got least right."""
    fenced: bool = False
    """Whether it was also launched with unmapped pages behind its buffers."""
    roofline: Roofline | None = None
    notes: tuple[Note, ...] = ()
    accuracy: WorstError | None = None
    """These two are of a repository's check."""
    trials_not_run: Mapping[str, str] = field(default_factory=dict)
    """Of a case that was chosen for the trials: those that could not run, each with the reason."""

    # These are not stored.
    ran: frozenset[str] = field(default=frozenset(), compare=False)
    """The checks that were made. No other can have passed."""
    not_run: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The checks that were left out, each with the reason."""
    unmet: Mapping[str, CannotRun] = field(default_factory=dict, compare=False)
    """Those of them that were needed, as when memory was short. With any, there is no pass."""
    is_complete: bool = field(default=True, compare=False)
    """False if a finding ended the case early."""
    remembers: bool = field(default=False, compare=False)
    """Whether it has no time because it is faster on inputs that it has seen."""
    kernels: frozenset[str] | None = field(default=None, compare=False)
    """The mangled names of those that a launch runs, if a graph has shown them."""
    inspected: Any = field(default=None, compare=False)
    """What the job's `inspect` gave."""

    def __post_init__(self) -> None:
        """A roofline is that of a cold time, and goes when a late finding takes the times away."""
        if "cold" not in self.timings:
            object.__setattr__(self, "roofline", None)

    def having_run(self, *checks: str) -> "Outcome":
        return replace(self, ran=self.ran.union(checks))

    def without(self, check: str, why: str | CannotRun) -> "Outcome":
        """With that check as not run."""
        unmet = {**self.unmet, check: why} if isinstance(why, MachineLimit) else self.unmet
        return replace(self, not_run={**self.not_run, check: str(why).rstrip(".")}, unmet=unmet)

    @property
    def is_clean(self) -> bool:
        """Whether it ran, and has no finding."""
        return self.verdict in ("correct", "consistent", "unjudged")

    @property
    def is_broken(self) -> bool:
        """Whether it should have run here and could not, as when its op does not load."""
        return self.verdict == "skipped" and not self.as_predicted

    @property
    def is_news(self) -> bool:
        """Whether it takes the place of an earlier result. A case that was passed over does not."""
        return self.verdict != "skipped" or self.is_broken

    @property
    def nvml_disagrees(self) -> bool:
        """Whether the device's used memory grew by other than the allocators say they took."""
        seen, reserved = self.metric("memory_nvml"), self.metric("memory_reserved")
        return seen is not None and reserved is not None and abs(seen - reserved) > NVML_SLACK_BYTES

    @property
    def was_busy(self) -> bool:
        return bool(self.gpu_state and self.gpu_state.busy)

    def seconds(self, timing: str) -> float | None:
        return self.timings[timing].median if timing in self.timings else None

    def metric(self, name: str) -> float | None:
        return self.metrics[name].value if name in self.metrics else None


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


@dataclass(frozen=True, kw_only=True)
class Result:
    case: Case
    outcome: Outcome
    environment: Environment
    measured_at: str = field(default_factory=_now)
    """ISO 8601, in UTC."""
    machine: str | None = None
    """The folder of results/ that it was read from, if it was."""

    def to_json(self) -> dict[str, Any]:
        outcome = self.outcome
        notes = [{"kind": note.kind, "message": note.message} for note in outcome.notes]
        return {
            **self.case.to_json(),
            "device": self.environment.device,
            "verdict": outcome.verdict,
            "reason": outcome.reason,
            "as_predicted": outcome.as_predicted,
            "findings": [finding.to_json() for finding in outcome.findings],
            "bytes_expected": outcome.bytes_expected,
            "bytes_correct": outcome.bytes_correct,
            "cold_seconds": outcome.seconds("cold"),
            "graph_seconds": outcome.seconds("graph"),
            "metrics": {name: asdict(metric) for name, metric in outcome.metrics.items()},
            "timings": {
                name: {key: value for key, value in set_fields(timing).items() if key != "samples"}
                for name, timing in outcome.timings.items()
            },
            "gpu_state": set_fields(outcome.gpu_state) if outcome.gpu_state else None,
            **({"hosting": asdict(outcome.hosting)} if outcome.hosting else {}),
            **({"strips": [asdict(strip) for strip in outcome.strips]} if outcome.strips else {}),
            **({"fenced": True} if outcome.fenced else {}),
            **({"roofline": asdict(outcome.roofline)} if outcome.roofline else {}),
            **({"notes": notes} if notes else {}),
            **({"accuracy": asdict(outcome.accuracy)} if outcome.accuracy else {}),
            **({"trials_not_run": dict(outcome.trials_not_run)} if outcome.trials_not_run else {}),
            "environment": set_fields(self.environment),
            "measured_at": self.measured_at,
            **({"machine": self.machine} if self.machine else {}),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Result":
        """Passes over unknown keys, since a later release may add some."""
        outcome = {key: data[key] for key in _STORED if key in data}
        outcome["findings"] = [{**one, "symptom": one["message"]} for one in data["findings"]]
        parts = {key: data[key] for key in ("environment", "measured_at")}
        return msgspec.convert({"case": data, "outcome": outcome, **parts}, cls)


_STORED = [one.name for one in fields(Outcome) if one.compare]
