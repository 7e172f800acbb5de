"""A short document, shown on a terminal or as Markdown. Its text is never read as markup."""

import io
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    most_lines: int | None = None
    """A terminal cuts it to these."""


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
    elastic: Sequence[str] = ()
    """The columns that a terminal cuts, where a row would not fit on a line."""


Block = Heading | Paragraph | Bullets | Code | Table


def section(title: str, items: Sequence[str]) -> list[Block]:
    return [Heading(title), Bullets(items)] if items else []


def filled_table(rows: Sequence[Mapping[str, str]], elastic: Sequence[str] = ()) -> Table:
    """Each row has its cells by their headers. A column that is empty is left out."""
    headers = [
        name for name in max(rows, key=len, default=()) if any(row.get(name) for row in rows)
    ]
    return Table(headers, [[row.get(name, "") for name in headers] for row in rows], elastic)


def print_blocks(out: Console, blocks: Iterable[Block]) -> None:
    width = min(out.width, _WIDEST)

    def wrapped(text: str, first: str = "", most_lines: int | None = None) -> str:
        return textwrap.fill(
            text,
            width,
            initial_indent=first,
            subsequent_indent=" " * len(first),
            break_long_words=bool(most_lines),
            break_on_hyphens=False,
            max_lines=most_lines,
            placeholder=" ...",
        )

    previous = None
    for block in blocks:
        if _stands_apart(previous, block):
            out.print()
        previous = block
        match block:
            case Heading(text):
                out.print(" ".join(text.split()), style="bold")
            case Paragraph(text, most_lines):
                out.print(wrapped(text, most_lines=most_lines))
            case Bullets(items, lead, style):
                if lead:
                    out.print(lead, style=style)
                for item in items:
                    out.print(wrapped(item, "  - "))
            case Code(lines):
                out.print(textwrap.indent("\n".join(lines), "    "))
            case Table(headers):
                tables.print_table(out, headers, _fitted(block, width))


def _stands_apart(previous: Block | None, block: Block) -> bool:
    match previous, block:
        case (None, _) | (Heading(level=2), _) | (Heading(), Paragraph(most_lines=None)):
            return False
        case Paragraph(most_lines=int()), Paragraph(most_lines=int()):
            return False
    return True


def _fitted(table: Table, width: int) -> list[list[str]]:
    """
    >>> _fitted(Table(("case", "time"), [("fp16 at 1x128x4096", "12 ms")], ["case"]), 18)
    [['fp16 at ...', '12 ms']]
    """
    widths = [max(map(len, column)) for column in zip(table.headers, *table.rows, strict=True)]
    elastic = [n for n, header in enumerate(table.headers) if header in table.elastic]
    for _ in range(sum(widths) + 2 * len(widths) - 2 - width if elastic else 0):
        widest = max(elastic, key=widths.__getitem__)
        widths[widest] = max(widths[widest] - 1, len(table.headers[widest]))
    return [
        [
            c if len(c) <= most else f"{c[: most - 3]}..."
            for c, most in zip(row, widths, strict=True)
        ]
        for row in table.rows
    ]


def as_text(blocks: Iterable[Block]) -> str:
    text = io.StringIO()
    print_blocks(tables.console(file=text, width=_WIDEST, color_system=None), blocks)
    return text.getvalue().rstrip()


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
