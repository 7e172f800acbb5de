"""Evidence against an op, and the table of the checks that look for it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from plugbench.core.case import Case
from plugbench.core.records import Integer, Words

Kind = Words[
    "unwritten",
    "wrong-values",
    "out-of-bounds",
    "input-modified",
    "stream-order",
    "not-capturable",
    "stale-capture",
    "state-lost",
    "nondeterministic",
    "uninitialized",
    "race",
    "shared-state",
    "leak",
    "wrong-device",
    "error",
    "crash",
    "timeout",
]
NoteKind = Words[
    "declined",
    "rounding",
    "special-values",
    "overflow",
    "ties",
    "remembers",
    "contexts",
    "graph-lifetime",
    "alignment",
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
    """Whether the op itself reported the failure, before it gave any result."""
    is_numeric: bool = False
    """Whether it lies in the arithmetic: a near miss, or one that needs a kind of values."""
    values: str | None = None
    """The kind of values that shows it, if ordinary ones do not."""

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


@dataclass(frozen=True, kw_only=True)
class SuspectVerdict:
    guilty: bool | None
    """None if it could not be tested."""
    reason: str | None = None


class Check(NamedTuple):
    shows: str
    kinds: tuple[Kind, ...] = ()


CHECKS = {
    "runs": Check("it returns success, in time", ("timeout", "crash", "error")),
    "round-trip": Check("a clone and a serialized copy work alike", ("state-lost",)),
    "late-inputs": Check("its work is on the stream that it is given", ("stream-order",)),
    "joined": Check("its work has ended when the stream goes on"),
    "guards": Check("nothing is written outside outputs and workspace", ("out-of-bounds",)),
    "fences": Check("nothing is read past either end of a buffer"),
    "inputs": Check("the inputs stay as they were", ("input-modified",)),
    "repeats": Check("launches on the same inputs agree", ("nondeterministic",)),
    "written": Check("every output byte is written", ("unwritten",)),
    "values": Check("the values are right", ("wrong-values",)),
    "other-values": Check("they are right on large, tiny, zero and other kinds of values too"),
    "graph": Check(
        "it can be captured, and replayed on new inputs", ("not-capturable", "stale-capture")
    ),
    "shared-memory": Check("it reads no shared memory that it has not written", ("uninitialized",)),
    "reshape": Check("it takes a larger shape after a smaller one, and the reverse"),
    "graph-lifetime": Check("its graph stays right when it runs and captures other work"),
    "contexts": Check("two instances can run at once", ("shared-state",)),
    "leaks": Check("its memory does not grow without end", ("leak",)),
    "sanitizer": Check("compute-sanitizer finds no race and no bad barrier", ("race",)),
    "alignment": Check("it takes or declines tensors that are not aligned"),
    "widths": Check("it takes the widths of models, and rows of about 48 KiB"),
    "large": Check("it takes tensors past 2³¹ bytes and 2³¹ elements"),
}
"""A finding of an earlier check says more, since those of later ones often follow from it."""

TRIALS = ("graph-lifetime", "leaks", "sanitizer", "alignment", "contexts")
"""The checks that need an instance of their own. They are made on few of an op's cases."""


def in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    kinds = [kind for check in CHECKS.values() for kind in check.kinds]
    return tuple(sorted(findings, key=lambda finding: kinds.index(finding.kind)))
