"""A model's checks, before and after they have run."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from plugbench.checking.phrases import count_of
from plugbench.checking.results import ReportData
from plugbench.checking.status import NO_REFERENCE
from plugbench.checking.tree import ReportGroup, ReportTree
from plugbench.core.finding import Finding
from plugbench.spec.acceptance import Accepted

NO_NODES = (
    "The model has no plugin node: TensorRT's parser imports all of its ops itself. Give the model "
    "as TensorRT gets it, after any step that puts plugins in."
)
_NO_REFERENCE = (
    "No reference judged its values. Give the model from before its plugins, as in `--reference "
    "original.onnx`; or `--reference OP=FILE.py:FUNCTION`; or `--reference self` to hold it only "
    "against its own fp32."
)


class OutputError(NamedTuple):
    """Of one of the model's outputs with the real plugins in it, against the original's."""

    name: str
    error: float
    """Like all errors here: the root mean square of the difference, over that of the values."""
    allowed: float
    """What rounding explains."""


@dataclass(frozen=True, kw_only=True)
class NodeRun:
    """One launch of one node, on its own weights."""

    node: str
    op_type: str
    inputs: str
    """Where its activations come from, in words."""
    report: ReportData
    error: float | None = None
    """Against its reference, on the same inputs."""
    error_so_far: float | None = None
    """With the real plugins in all earlier nodes too."""
    allowed: float | None = None
    """What rounding explains of that."""

    @property
    def name(self) -> str:
        return f"node {self.node} on {self.inputs}"

    @property
    def labelled(self) -> ReportData:
        return replace(self.report, name=f"{self.op_type}, {self.name}")


@dataclass(frozen=True, kw_only=True)
class NodeCheck(ReportTree):
    """The sweep of one node, and a run of each that is like it."""

    op_type: str
    nodes: tuple[str, ...]
    """The first is the one that is swept."""
    where: str = ""
    """The model's sizes, if the node needs a check for each set of them."""
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """As in a check's file. There are none if it cannot run."""
    generated: Collection[str] = ()
    """The inputs that the model itself computes for each case."""
    likeness: Hashable = field(default=None, repr=False)
    gap: str | None = None
    """Why it cannot run or be judged, and what to give."""
    objections: Sequence[Finding] = ()
    report: ReportData | None = None
    runs: Sequence[NodeRun] = ()
    piece: bytes | None = field(default=None, repr=False)
    """Its reference as an ONNX file, if the check is to be written."""

    @property
    def name(self) -> str:
        return f"{self.nodes[0]} at {self.where}" if self.where else self.nodes[0]

    @property
    def title(self) -> str:
        """Its id in JUnit and in a comparison, by which CI follows it from run to run.

        >>> NodeCheck(op_type="Norm", nodes=("a", "b", "c")).title
        'Norm (a and 2 like it)'
        """
        more = f" and {len(self.nodes) - 1} like it" if self.nodes[1:] else ""
        return f"{self.op_type} ({self.name}{more})"

    @property
    def label(self) -> str:
        count = len(self.nodes)
        return f"{count} nodes such as {self.name}" if count > 1 else f"node {self.name}"

    @property
    def children(self) -> Sequence[ReportData]:
        """The sweep, or else the first run; then the runs that add something to that."""
        name = f"{self.op_type}, {self.label}"
        each = [] if self.report is None else [replace(self.report, name=name)]
        each += (run.labelled for run in self.runs)
        shown = each[:1]
        for one in each[1:]:
            known = {accepted.by for earlier in shown for accepted in earlier.accepted}
            is_news = {*one.gaps} - {*each[0].gaps} or {own.by for own in one.accepted} - known
            shown += [one] if one.findings or is_news else []
        return shown

    @property
    def gaps(self) -> Sequence[str]:
        return [f"Not checked: {self.gap.rstrip('.')}."] if self.gap else []

    @property
    def incomplete(self) -> Sequence[str]:
        """A gap already says what to give."""
        each = (text for text in super().incomplete if not (self.gap and NO_REFERENCE in text))
        return [text.replace(NO_REFERENCE, _NO_REFERENCE) for text in each]


def distinct(
    checks: Iterable[NodeCheck], likeness: Callable[[NodeCheck], Hashable] = lambda c: c.likeness
) -> list[NodeCheck]:
    groups: dict[Hashable, list[NodeCheck]] = {}
    for check in checks:
        groups.setdefault(likeness(check), []).append(check)
    return [
        replace(
            own[0],
            nodes=tuple(dict.fromkeys(check.nodes[0] for check in own)),
            runs=[run for check in own for run in check.runs],
        )
        for own in groups.values()
    ]


@dataclass(frozen=True, kw_only=True, repr=False)
class ModelData(ReportTree):
    model: str
    checks: Sequence[NodeCheck]
    objections: Sequence[Finding] = ()
    """To its libraries, and to its outputs."""
    own_accepted: Sequence[Accepted] = ()
    unmet: Sequence[str] = ()
    """What could not be done for the model as a whole, such as to load a library."""
    runs: Sequence[NodeRun] = ()
    """In the order that the model computes them."""
    outputs: Sequence[OutputError] = ()
    notes: Sequence[str] = ()
    """On what the parser does to the nodes. Each check's report has its own."""
    size_names: Collection[str] = ()
    matched_at: Mapping[str, int] = field(default_factory=dict)
    """The sizes at which it ran beside its original, unless a sample gave them."""
    references: Sequence[tuple[str, Any]] = field(default=(), repr=False)
    """Those that were given, each after the op type or the node that it was taken to be for."""
    seconds: float = 0.0
    strict: bool = False

    @property
    def label(self) -> str:
        return self.model

    @property
    def children(self) -> Sequence[ReportGroup]:
        """One for each plugin."""
        return [
            ReportGroup(label=f"{op_type}, {count_of(node_count(own), 'node')}", children=own)
            for op_type, own in self.plugins.items()
        ]

    @property
    def plugins(self) -> dict[str, list[NodeCheck]]:
        op_types = dict.fromkeys(check.op_type for check in self.checks)
        return {name: [c for c in self.checks if c.op_type == name] for name in op_types}

    @property
    def gaps(self) -> Sequence[str]:
        return self.unmet or ([] if self.checks or self.objections else [NO_NODES])

    @property
    def unchecked(self) -> list[str]:
        each = (f"{c.op_type}, {c.label}: {gap}" for c in self.checks for gap in c.gaps)
        return [*self.gaps, *each]

    @property
    def refused(self) -> list[str]:
        own = [("", one) for one in self.objections]
        each = [(f"{c.op_type}, {c.label}: ", one) for c in self.checks for one in c.objections]
        return [f"{where}{one.kind}: {one.message}" for where, one in (*own, *each)]


def node_count(checks: Iterable[NodeCheck]) -> int:
    return len({node for check in checks for node in check.nodes})
