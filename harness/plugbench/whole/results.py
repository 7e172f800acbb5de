"""What a run of whole engines found."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from plugbench.checking.results import ReportData
from plugbench.checking.tree import ReportTree, Status
from plugbench.comparing.results import TimeRatio
from plugbench.core.finding import Finding
from plugbench.core.result import Environment
from plugbench.models.results import OutputError
from plugbench.whole.attribution import PARTS, LayerChange, Part
from plugbench.whole.layers import EngineLayer


@dataclass(frozen=True, kw_only=True)
class EngineProfile:
    name: str
    seconds: float
    """Of one cold launch."""
    memory_bytes: int
    """Of its context."""
    layers: Sequence[EngineLayer]
    owners: Mapping[EngineLayer, str] = field(default_factory=dict, repr=False)
    """The plugin node that each layer is, or is there for."""


class PluginCost(NamedTuple):
    """Of all nodes of one op type."""

    op_type: str
    changes: Sequence[LayerChange]

    def seconds(self, part: Part) -> float:
        return sum(change.seconds(part) for change in self.changes)

    def added(self, part: Part) -> int:
        """How many more layers of that part NEW has."""
        return sum(change.count(part) for change in self.changes)

    @property
    def total(self) -> float:
        return sum(change.total for change in self.changes)

    @property
    def cause(self) -> Part:
        """The part that adds most. The plugin's own is what it takes beyond what it replaced."""
        own: dict[Part, float] = {part: self.seconds(part) for part in PARTS}
        own["plugin"] += own.pop("replaced")
        return max(own, key=own.__getitem__)


@dataclass(frozen=True, kw_only=True)
class Ceiling:
    """The engine with an empty stand-in in some place, in the formats that the builder chose."""

    place: str
    """An op type, or a range of nodes."""
    time: TimeRatio
    """The stand-in's engine against the real one."""
    formats: Mapping[str, int] = field(default_factory=dict)
    """Those that the plugin does not get, each with its number of nodes. The commonest is first."""
    conversions_saved: int = 0
    format_seconds: float | None = None
    """What they save, beyond the plugin's own time; None unless that is sure."""

    @property
    def gain_seconds(self) -> float:
        return (self.time.old_seconds or 0) * (1 - self.time.ratio)


@dataclass(frozen=True, kw_only=True, repr=False)
class WholeData(ReportTree):
    label: str = ""
    environment: Environment
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Of the inputs."""
    old: EngineProfile | None = None
    new: EngineProfile | None = None
    judged_by: str | None = None
    outputs: Sequence[OutputError] = ()
    times: Mapping[str, TimeRatio] = field(default_factory=dict)
    threshold_percent: float | None = None
    """None where being slower fails nothing."""
    builder_noise: float | None = None
    """The share by which a second build of both engines moved the ratio."""
    costs: Sequence[PluginCost] = ()
    other_changes: LayerChange | None = None
    ceilings: Sequence[Ceiling] = ()
    children: Sequence[ReportData] = ()
    """The checks of its plugins, in the formats that the builder chose."""
    objections: Sequence[Finding] = ()
    gaps: Sequence[str] = ()
    notes: Sequence[str] = ()
    strict: bool = False
    seconds: float = 0.0
    build_seconds: float = 0.0

    @property
    def difference_seconds(self) -> float:
        """By which NEW is slower."""
        cold = self.times.get("cold")
        return (cold.old_seconds or 0) * math.expm1(cold.estimate.log) if cold else 0

    @property
    def rest_seconds(self) -> float:
        """Of that, what no changed layer explains."""
        others = self.other_changes.total if self.other_changes else 0
        return self.difference_seconds - others - sum(cost.total for cost in self.costs)

    @property
    def status(self) -> Status:
        status, is_slower = super().status, any(time.fails for time in self.times.values())
        return "slower" if is_slower and status != "faulty" else status
