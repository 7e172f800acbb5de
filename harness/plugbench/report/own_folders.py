"""Keeps this machine's folders out of Markdown and JUnit, which are shown to others."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial

from plugbench.checking.tree import ReportTree
from plugbench.models.results import NodeCheck
from plugbench.report.document import Block, Bullets, Code, Heading, Paragraph, Table
from plugbench.storage import paths

FILL_IN = "Fill in the folder that each … stands for."
_ROOTED = re.compile(r"""(?<![\w./~…)\]])(/[^\s/'"():]+)/[^\s'"():]*""")


def node_names(report: ReportTree) -> set[str]:
    return {name for node in report.walk() if isinstance(node, NodeCheck) for name in node.nodes}


def cut(text: str, names: Collection[str] = ()) -> str:
    """A model's names look like paths. Its nodes' stay whole, as do any that start with no folder.

    >>> cut("/layers.0/attn/Rope: cannot load /usr/lib/librope.so")
    '/layers.0/attn/Rope: cannot load …/librope.so'
    >>> cut("node /usr/Rope.", {"/usr/Rope"})
    'node /usr/Rope.'
    """
    if "/" not in text:
        return text
    kept, start = [], 0
    for found in _ROOTED.finditer(text):
        is_inside_a_path = "/" in text[start : found.start()].rpartition(" ")[2]
        is_folder = is_inside_a_path or os.path.exists(found[1])  # noqa: PTH110, as for a long name
        if found[0].rstrip(".,;") in names or not is_folder:
            kept += [paths.without_folders(text[start : found.start()]), found[0]]
            start = found.end()
    return "".join([*kept, paths.without_folders(text[start:])])


def cut_in(blocks: Iterable[Block], names: Collection[str]) -> Iterator[Block]:
    short = partial(cut, names=names)
    for block in blocks:
        match block:
            case Heading(text) | Paragraph(text):
                yield replace(block, text=short(text))
            case Bullets(items, lead):
                yield replace(block, items=list(map(short, items)), lead=short(lead))
            case Table(_, rows):
                yield replace(block, rows=[list(map(short, row)) for row in rows])
            case Code(lines):
                yield (shown := replace(block, lines=list(map(short, lines))))
                yield from [] if shown.lines == list(lines) else [Paragraph(FILL_IN)]
