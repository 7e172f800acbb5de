"""What a profiler's trace shows of a case, and its JSON form."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import msgspec

from plugbench.core.records import Integer, Real, Words
from plugbench.core.result import Result

WorkKind = Words["memcpy", "memset", "kernel"]
BytesFrom = Words["trace", "verification"]
CopyLength = Words["short", "exact", "long"]


@dataclass(frozen=True, kw_only=True)
class Operation:
    """A copy or a kernel. Times are None in a case that gets no time."""

    kind: WorkKind
    name: str
    bytes: Integer | None
    """None for a kernel, whose bytes are not in a trace."""
    own: bool
    """Whether the variant asked for it, and not the engine around it."""
    layer: str | None
    start: Real | None
    """Seconds after the launch's first operation began."""
    seconds: Real | None
    bytes_needed: Integer | None = None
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
    count: Integer
    """How many were traced."""
    gpu_seconds: Real | None
    """For how long at least one of its operations ran."""
    span_seconds: Real | None
    """From the start of its first operation to the end of its last."""

    @property
    def bytes_traced(self) -> int:
        return sum(operation.bytes or 0 for operation in self.operations)


@dataclass(frozen=True, kw_only=True)
class Trace:
    bytes_needed: Integer
    """What the variant must write, in the types and formats that it was given."""
    bytes_moved: Integer
    bytes_from: BytesFrom
    """Where `bytes_moved` comes from: verification, if the variant launched a kernel."""
    copy: CopyLength
    notes: list[str]
    """Which copy is of the wrong length."""
    gb_per_s: Real | None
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
        return cls(Result.from_json(data), msgspec.convert(data["trace"], Trace | None))
