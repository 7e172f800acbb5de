"""What every report is: a tree, whose leaves are the checks of single ops."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from plugbench.checking.phrases import first_of, labelled
from plugbench.core.finding import Finding, Note
from plugbench.spec.acceptance import Acceptance, Accepted

Status = Literal["passed", "faulty", "slower", "incomplete"]
_MOST_NAMED = 3


class ReportTree:
    """A kind of report states its own parts, and gets those of the whole tree from here."""

    @property
    def label(self) -> str:
        """What it is called in a headline, and among its parent's children."""
        raise NotImplementedError

    @property
    def children(self) -> Sequence["ReportTree"]:
        return ()

    @property
    def gaps(self) -> Sequence[str]:
        """What was asked of it, and did not run or could not be judged. Each says what to give."""
        return ()

    @property
    def objections(self) -> Sequence[Finding]:
        """Its findings that belong to no case: what TensorRT would refuse before any could run."""
        return ()

    @property
    def own_accepted(self) -> Sequence[Accepted]:
        return ()

    @property
    def disproved(self) -> Sequence[Acceptance]:
        """Its acceptances whose kind was looked for, in some case, and not found there."""
        return ()

    @property
    def notes(self) -> Sequence[str | Note]:
        return ()

    @property
    def strict(self) -> bool:
        return False

    @property
    def seconds(self) -> float:
        return sum(child.seconds for child in self.children)

    def walk(self) -> Iterator["ReportTree"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def findings(self) -> list[Finding]:
        return [*self.objections, *(one for child in self.children for one in child.findings)]

    @property
    def accepted(self) -> list[Accepted]:
        """Known findings, which are not among the `findings`."""
        return [one for node in self.walk() for one in node.own_accepted]

    @property
    def no_longer_found(self) -> Sequence[str]:
        """The acceptances that can go."""
        return self.unneeded(self.accepted)

    def unneeded(self, accepted: Sequence[Accepted]) -> list[str]:
        needed = {one.by.name for one in accepted}
        names = dict.fromkeys(one.name for node in self.walk() for one in node.disproved)
        return [name for name in names if name not in needed]

    @property
    def incomplete(self) -> Sequence[str]:
        """The gaps of the whole tree."""
        return [*self.gaps, *self.gathered(lambda child: child.incomplete)]

    @property
    def all_notes(self) -> Sequence[str]:
        own = (n if isinstance(n, str) else f"{n.kind}: {n.message}" for n in self.notes)
        return list(dict.fromkeys([*own, *self.gathered(lambda child: child.all_notes)]))

    def gathered(self, texts_of: Callable[["ReportTree"], Sequence[str]]) -> list[str]:
        """Each text once, after the labels of the children that have it, unless they all do."""
        children, holders = self.children, dict[str, list[str]]()
        for child in children:
            for text in dict.fromkeys(texts_of(child)):
                holders.setdefault(text, []).append(child.label)
        return [
            text if len(labels) == len(children) else labelled(first_of(labels, _MOST_NAMED), text)
            for text, labels in holders.items()
        ]

    @property
    def fails_on_notes(self) -> bool:
        return self.strict and bool(self.notes)

    @property
    def status(self) -> Status:
        if self.findings or any(node.fails_on_notes for node in self.walk()):
            return "faulty"
        return "incomplete" if self.incomplete else "passed"

    @property
    def ok(self) -> bool:
        return self.status == "passed"


@dataclass(frozen=True, kw_only=True)
class ReportGroup(ReportTree):
    """Reports that belong together, such as those of one plugin's nodes."""

    label: str = ""
    children: Sequence[ReportTree] = ()
    gaps: Sequence[str] = ()
