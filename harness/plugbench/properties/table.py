"""The properties that an op is checked for: one row each, in the order of the report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from plugbench.cases import edges
from plugbench.cases.case import SweepCase
from plugbench.cases.edges import Edge
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.finding import OBJECTIONS, Kind
from plugbench.properties import (
    alignment,
    contexts,
    graph,
    graph_lifetime,
    joined,
    late_inputs,
    leaks,
    other_values,
    sanitizer,
    shared_memory,
)
from plugbench.properties.specimen import Seen, Specimen
from plugbench.spec.options import Options
from plugbench.verify import allocations
from plugbench.verify.verifier import Verifier


@dataclass(frozen=True)
class Property:
    """It passes in a case only if the code that checks it has put its name in `Outcome.ran`."""

    name: str
    shows: str
    kinds: tuple[Kind, ...] = ()
    """Of the findings that fail it, besides those that name it as their `check`."""
    _: KW_ONLY
    can_skip: bool = True
    applies: Callable[[SweepCase, Options], bool] = lambda case, options: True


@dataclass(frozen=True, kw_only=True)
class Probe(Property):
    """More launches of every case, in its worker. It raises CannotRun, or adds its findings."""

    run: Callable[[Verifier], None]


@dataclass(frozen=True, kw_only=True)
class Trial(Property):
    """It needs an instance of its own, so it is made on one case of each type and format."""

    run: Callable[[Specimen], Seen]
    is_early: bool = False
    """Whether it must come before the op has met any larger shape."""
    may_spoil: bool = False
    """Whether an op that fails it may be of no more use in that process."""
    only_host: str | None = None


@dataclass(frozen=True, kw_only=True)
class Survey(Property):
    """A trial that is given all cases that passed, and chooses among them."""

    run: Callable[[Sequence[Specimen]], Mapping[Specimen, Seen | CannotRun]]


@dataclass(frozen=True, kw_only=True)
class AtEdges(Property):
    """The sweep has cases for it. Any finding in one fails it."""

    edges: tuple[Edge, ...]


_ROWS = (
    Property(
        "runs",
        "it returns success, in time",
        (*OBJECTIONS, "timeout", "crash", "error"),
        can_skip=False,
    ),
    Property(
        "round-trip",
        "a clone and a serialized copy work alike",
        ("state-lost",),
        can_skip=False,
        applies=lambda case, options: bool(case.combination),
    ),
    Probe(
        "late-inputs",
        "its work is on the stream that it is given",
        ("stream-order",),
        run=late_inputs.probe,
    ),
    Probe("joined", "its work has ended when the stream goes on", run=joined.probe),
    Property(
        "guards",
        "nothing is written outside outputs and workspace",
        ("out-of-bounds",),
        can_skip=False,
    ),
    Probe(
        allocations.NAME,
        "nothing is written outside what it allocates with PyTorch or CuPy",
        run=allocations.probe,
        applies=lambda case, options: options.host == "callable",
    ),
    Property("fences", "nothing is read past either end of a buffer"),
    Property("inputs", "the inputs stay as they were", ("input-modified",)),
    Property("repeats", "launches on the same inputs agree", ("nondeterministic",)),
    Property("written", "every output byte is written", ("unwritten",), can_skip=False),
    Property("values", "the values are right", ("wrong-values",), can_skip=False),
    Property(
        "other-values",
        "they are right on large, tiny, zero and other kinds of values too",
        applies=other_values.apply_to,
    ),
    Probe(
        "graph",
        "it can be captured, and replayed on new inputs",
        ("not-capturable", "stale-capture"),
        run=graph.probe,
    ),
    Probe(
        "shared-memory",
        "it reads no shared memory that it has not written",
        ("uninitialized",),
        run=shared_memory.probe,
    ),
    Property(
        "reshape",
        "it takes a larger shape after a smaller one, and the reverse",
        applies=lambda case, options: bool(case.after),
    ),
    Trial(
        "graph-lifetime",
        "its graph stays right when it runs and captures other work",
        run=graph_lifetime.trial,
        is_early=True,
    ),
    Trial("leaks", "its memory does not grow without end", ("leak",), run=leaks.trial),
    Survey(
        "sanitizer",
        "compute-sanitizer finds no race and no bad barrier",
        ("race",),
        run=sanitizer.survey,
    ),
    # TensorRT aligns a plugin's tensors.
    Trial(
        "alignment",
        "it takes or declines tensors that are not aligned",
        run=alignment.trial,
        only_host="callable",
    ),
    Trial(
        "contexts",
        "two instances can run at once",
        ("shared-state",),
        run=contexts.trial,
        may_spoil=True,
    ),
    AtEdges(
        "widths", "it takes the widths of models, and rows of about 48 KiB", edges=edges.WIDTHS
    ),
    AtEdges("large", "it takes tensors past 2³¹ bytes and 2³¹ elements", edges=edges.HUGE),
)

PROPERTIES = {row.name: row for row in _ROWS}
PROBES = {row.name: row.run for row in _ROWS if isinstance(row, Probe)}
TRIALS = {row.name: row for row in _ROWS if isinstance(row, (Trial, Survey))}
SKIPPABLE = (*(row.name for row in _ROWS if row.can_skip), "shrinking", "timing")
ON_REQUEST = "it was skipped on request"


def skipped(names: Iterable[str]) -> frozenset[str]:
    """A kind of finding stands for the property that it fails."""
    by_kind: dict[str, str] = {k: row.name for row in _ROWS if row.can_skip for k in row.kinds}
    found = [by_kind.get(name, name) for name in map(str.lower, names)]
    if unknown := [name for name in found if name not in SKIPPABLE]:
        raise UsageError(f"{unknown[0]!r} cannot be skipped. Use any of: {' '.join(SKIPPABLE)}.")
    return frozenset(found)


def kinds_of(names: Iterable[str]) -> set[Kind]:
    return {kind for name in names if name in PROPERTIES for kind in PROPERTIES[name].kinds}
