"""Known findings, which are shown and fail nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from plugbench.core import dtypes, formats
from plugbench.core.errors import UsageError
from plugbench.core.finding import KINDS, Finding
from plugbench.spec import parsers
from plugbench.spec.combinations import Combination

_KEYS = ("kind", "types", "formats", "edges", "reason")


@dataclass(frozen=True, kw_only=True)
class Acceptance:
    """Of one kind of finding. With no types, formats or edges, it holds for any."""

    kind: str
    types: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()
    edges: tuple[str, ...] = ()
    reason: str = ""

    @property
    def places(self) -> tuple[str, ...]:
        return (*self.types, *self.formats, *self.edges)

    @property
    def name(self) -> str:
        return f"{self.kind}:{','.join(self.places)}" if self.places else self.kind

    def __str__(self) -> str:
        return f"{self.name}={self.reason}" if self.reason else self.name

    def covers(self, tensors: Combination, edge: str | None) -> bool:
        """One tensor must have both the type and the format. `empty` stands for `empty in B`."""
        has_tensor = any(
            (not self.types or one.dtype.name in self.types)
            and (not self.formats or formats.NAMES[one.format] in self.formats)
            for one in tensors
        )
        names = {edge, edge.partition(" in ")[0]} if edge else set()
        return has_tensor and (not self.edges or not names.isdisjoint(self.edges))


class Accepted(NamedTuple):
    finding: Finding
    by: Acceptance
    case: str | None = None
    """Its id."""

    def to_json(self) -> dict[str, Any]:
        accepted = {"accept": self.by.name, "reason": self.by.reason or None}
        return {**self.finding.to_json(), "case": self.case, **accepted}


def split(
    found: Iterable[Finding], acceptances: Sequence[Acceptance], case: str | None = None
) -> tuple[tuple[Finding, ...], tuple[Accepted, ...]]:
    """Into those that fail, and the others. Of two acceptances of a finding, the first counts."""
    by_kind = {one.kind: one for one in reversed(acceptances)}
    every = list(found)
    accepted = (Accepted(one, by_kind[one.kind], case) for one in every if one.kind in by_kind)
    return tuple(one for one in every if one.kind not in by_kind), tuple(accepted)


def everywhere(acceptances: Iterable[Acceptance]) -> list[Acceptance]:
    """Only these hold for a finding that belongs to no case."""
    return [one for one in acceptances if not one.places]


def parse(given: Any) -> tuple[Acceptance, ...]:
    """
    >>> [str(one) for one in parse(["leak,race", "unwritten:half.CHW2,odd=a tail, or two"])]
    ['leak', 'race', 'unwritten:fp16,chw2,odd=a tail, or two']
    >>> str(*parse({"kind": "crash", "edges": "past-a-block"}))
    'crash:past a block'
    """
    each = given if isinstance(given, (list, tuple, set, frozenset)) else [given]
    tables = (table for one in each for table in _tables(one))
    return tuple(dict.fromkeys(map(_of_table, tables)))


def _tables(given: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(given, Mapping):
        yield given
        return
    head, _, reason = str(given).partition("=")
    kinds, _, places = head.partition(":")
    table: dict[str, list[str]] = {"types": [], "formats": [], "edges": []}
    for word in filter(None, map(str.strip, places.split(","))):
        dtype, _, layout = word.rpartition(".")
        if dtypes.named(word):
            table["types"].append(word)
        elif dtypes.bare_name(layout) in formats.NAMES:
            table["types"] += [dtype] if dtype else []
            table["formats"].append(layout)
        else:
            table["edges"].append(word)
    yield from ({"kind": kind, **table, "reason": reason} for kind in kinds.split(","))


def _of_table(table: Mapping[str, Any]) -> Acceptance:
    parsers.require_known(table, _KEYS, " in accept")
    if (kind := str(table.get("kind", "")).strip().lower()) not in KINDS:
        raise UsageError(
            f"{kind!r} is no kind of finding, so it cannot be accepted. Use any of: "
            f"{' '.join(KINDS)}."
        )
    types, layouts, edges = (parsers.names(table.get(key)) for key in _KEYS[1:4])
    layouts = tuple(map(dtypes.bare_name, layouts))
    if unknown := [name for name in layouts if name not in formats.NAMES]:
        raise UsageError(f"Unknown format {unknown[0]!r}. Use one of: {' '.join(formats.NAMES)}.")
    return Acceptance(
        kind=kind,
        types=tuple(dtypes.parse(name).name for name in types),
        formats=layouts,
        edges=tuple(name.replace("-", " ") for name in edges),
        reason=" ".join(str(table.get("reason") or "").split()),
    )


def without_reasons(acceptances: Iterable[Acceptance]) -> tuple[Acceptance, ...]:
    return tuple(replace(one, reason="") for one in acceptances)
