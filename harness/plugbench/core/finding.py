"""Evidence against an op, and notes on it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from plugbench.core.case import Case
from plugbench.core.errors import Unbuildable, Unloadable
from plugbench.core.records import Integer, Words

_Kinds = Literal[
    "unloadable",
    "unbuildable",
    "timeout",
    "crash",
    "error",
    "state-lost",
    "wrong-device",
    "stream-order",
    "out-of-bounds",
    "input-modified",
    "nondeterministic",
    "unwritten",
    "wrong-values",
    "not-capturable",
    "stale-capture",
    "uninitialized",
    "shared-state",
    "leak",
    "race",
    "dropped",
]
"""An earlier kind says more, since later ones often follow from it."""
Kind = Words[_Kinds]
KINDS: tuple[Kind, ...] = get_args(_Kinds)
OBJECTIONS: tuple[Kind, ...] = ("unloadable", "unbuildable")
NoteKind = Words[
    "declined",
    "rounding",
    "special-values",
    "overflow",
    "ties",
    "unread",
    "scale",
    "idle",
    "in-place",
    "remembers",
    "graph",
    "contexts",
    "graph-lifetime",
    "alignment",
    "accepted",
]
Suspect = Words["formats", "dimensions", "buffer-sizing", "cuda-copy"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: Kind
    symptom: str
    """What was seen, in sentences. A finding that is read from a file has all of its text here."""
    cause: Suspect | None = None
    explanation: str | None = None
    """The likely cause, as a clause."""
    tensor: str | None = None
    first_index: list[Integer] | None = None
    bytes_affected: Integer | None = None
    check: str | None = None
    """The one that showed it, where its kind does not say."""
    needs_earlier: Case | None = None
    """A case that must run first, in the same process, for it to show."""
    is_refusal: bool = False
    """Whether the op itself reported the failure, or a builder would, before it gave any result."""
    follows_refused_launch: bool = False
    """Whether CUDA refused a launch, and the op did not report that."""
    signal: Integer | None = None
    """That killed the op's process."""
    is_numeric: bool = False
    """Whether it lies in the arithmetic: a near miss, or one that needs a kind of values."""
    values: str | None = None
    """The kind of values that shows it, if ordinary ones do not."""
    node: str | None = None
    """That a finding of a whole model's run blames."""

    @classmethod
    def of_objection(cls, error: Unbuildable | Unloadable) -> "Finding":
        kind: Kind = "unloadable" if isinstance(error, Unloadable) else "unbuildable"
        return cls(
            kind=kind, symptom=f"{str(error).rstrip('.')}.", is_refusal=kind == "unbuildable"
        )

    @property
    def message(self) -> str:
        return self.symptom + (f" Likely cause: {self.explanation}." if self.explanation else "")

    def because(self, cause: Suspect | None, explanation: str | None) -> "Finding":
        """With this cause in place of the one that it had."""
        return replace(self, cause=cause, explanation=explanation)

    def to_json(self) -> dict[str, Any]:
        keys = ("kind", "message", "cause", "tensor", "first_index", "bytes_affected", "values")
        return {key: value for key in keys if (value := getattr(self, key)) is not None}


@dataclass(frozen=True)
class Note:
    """Worth knowing, and no evidence against the op."""

    kind: NoteKind
    message: str
    cases: tuple[str, ...] = ()
    """The ids of those that it holds for."""

    def __str__(self) -> str:
        return self.message


class Fault(Exception):
    """A finding that ends its case, such as a crash."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding

    def __str__(self) -> str:
        return self.finding.message


@dataclass(frozen=True, kw_only=True)
class SuspectVerdict:
    guilty: bool | None
    """None if it could not be tested."""
    reason: str | None = None


def in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: KINDS.index(finding.kind)))
