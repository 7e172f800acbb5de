"""What a profiler's trace shows of a case, and its JSON form."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from plugbench.records import build
from plugbench.result import Result

WorkKind = Literal["memcpy", "memset", "kernel"]


@dataclass(frozen=True, kw_only=True)
class Operation:
    """A copy or a kernel. Times are None in a case that gets no time."""

    kind: WorkKind
    name: str
    bytes: int | None
    """None for a kernel, whose bytes are not in a trace."""
    own: bool
    """Whether the variant asked for it, and not the engine around it."""
    layer: str | None
    start: float | None
    """Seconds after the launch's first operation began."""
    seconds: float | None
    bytes_needed: int | None = None
    """Set on a copy that is taken to be of the wrong length."""

    @property
    def gb_per_s(self) -> float | None:
        if not self.bytes or not self.seconds:
            return None
        return self.bytes * (2 if self.kind == "memcpy" else 1) / self.seconds / 1e9


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One real launch: of those traced, the one with the median GPU time."""

    operations: tuple[Operation, ...]
    count: int
    """How many were traced."""
    gpu_seconds: float | None
    """For how long at least one of its operations ran."""
    span_seconds: float | None
    """From the start of its first operation to the end of its last."""

    @property
    def bytes_traced(self) -> int:
        return sum(operation.bytes or 0 for operation in self.operations)


@dataclass(frozen=True, kw_only=True)
class Trace:
    bytes_needed: int
    """What the variant must write, in the types and formats that it was given."""
    bytes_moved: int
    bytes_from: Literal["trace", "verification"]
    """Where `bytes_moved` comes from: verification, if the variant launched a kernel."""
    copy: Literal["short", "exact", "long"]
    notes: list[str]
    """Which copy is of the wrong length."""
    gb_per_s: float | None
    cold: Launch
    graph: Launch | None
    nsys: str
    """The version that recorded it."""


@dataclass(frozen=True)
class Profiled:
    result: Result
    trace: Trace | None
    """None if the case was skipped, or its events were lost with a worker."""

    def to_json(self) -> dict[str, Any]:
        trace = self.trace
        return {
            **self.result.to_json(),
            "bytes_traced": trace.cold.bytes_traced if trace else None,
            "trace": asdict(trace) if trace else None,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Profiled":
        if trace := data["trace"]:
            launches = {key: trace[key] and _launch(trace[key]) for key in ("cold", "graph")}
            trace = build(Trace, {**trace, **launches})
        return cls(Result.from_json(data), trace or None)


def _launch(data: Mapping[str, Any]) -> Launch:
    operations = tuple(build(Operation, item) for item in data["operations"])
    return build(Launch, {**data, "operations": operations})
