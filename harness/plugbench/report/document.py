"""A short document, shown on a terminal or as Markdown. Its text is never read as markup."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console

from plugbench.report import tables

_WIDEST = 100


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]
    lead: str = ""
    """A line above them, which stands out."""
    style: str = "bold"


@dataclass(frozen=True)
class Code:
    lines: Sequence[str]
    language: str = "text"


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = Heading | Paragraph | Bullets | Code | Table


def filled_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Without the columns that are empty."""
    used = [n for n in range(len(headers)) if any(row[n] for row in rows)]
    return Table([headers[n] for n in used], [[row[n] for n in used] for row in rows])


def print_blocks(out: Console, blocks: Iterable[Block]) -> None:
    def wrapped(text: str, first: str = "") -> str:
        return textwrap.fill(
            text,
            min(out.width, _WIDEST),
            initial_indent=first,
            subsequent_indent=" " * len(first),
            break_long_words=False,
            break_on_hyphens=False,
        )

    after_heading = True
    for block in blocks:
        if not after_heading:
            out.print()
        after_heading = isinstance(block, Heading)
        match block:
            case Heading(text):
                out.print(text, style="bold underline")
            case Paragraph(text):
                out.print(wrapped(text))
            case Bullets(items, lead, style):
                if lead:
                    out.print(lead, style=style)
                for item in items:
                    out.print(wrapped(item, "  - "))
            case Code(lines):
                out.print(textwrap.indent("\n".join(lines), "    "))
            case Table(headers, rows):
                tables.print_table(out, headers, rows)


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join("\n".join(_markdown_lines(block)) for block in blocks)


def _markdown_lines(block: Block) -> Iterator[str]:
    match block:
        case Heading(text, level):
            yield f"{'#' * (level + 1)} {_escaped(text)}"
        case Paragraph(text):
            yield _escaped(text)
        case Bullets(items, lead):
            yield from (f"**{_escaped(lead)}**", "") if lead else ()
            yield from (f"- {_escaped(item)}" for item in items)
        case Code(lines, language):
            yield from (f"```{language}", *lines, "```")
        case Table(headers, rows):
            for cells in (headers, ["---"] * len(headers), *rows):
                yield f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    r"""Spans of code stay; all else that Markdown could act on is escaped.

    >>> print(_escaped("`--output ids` <b>a|b</b> [x](y) hidden_out _c_ fp32 -> fp16"))
    `--output ids` \<b>a\|b\</b> [x]\(y) hidden_out \_c\_ fp32 -> fp16
    """
    pattern = r"(`[^`|]+`)|[\\`*<|&~@#$]|(?<=\])\(|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(pattern, lambda found: found[1] or f"\\{found[0]}", " ".join(text.split()))
