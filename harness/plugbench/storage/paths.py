"""Keeps this machine's folders out of what is stored or published."""

import os
import re
from dataclasses import replace
from pathlib import Path

from plugbench.core.result import Result

_ROOT = r"(?:file://|~|(?<![\w./…)\]]))/"
_WORD = r"""[^\s/'"():]+"""
_PLAIN = re.compile(rf"{_ROOT}(?:{_WORD}/)*")
_FOLDERS = re.compile(rf"""(?<=['"])~?/[^'"\n]+/|{_ROOT}(?:{_WORD}/)+""")
_NAMES = re.compile(rf"(?:{_WORD}/)+")
# Folders of up to three words each, and then a file with a suffix.
_LIKELY = re.compile(rf"(?:(?:[\w-]+ ){{0,2}}\w[\w.-]*/)+(?={_WORD}\.\w)")
_SHELLS_APOSTROPHE = "'\"'\"'"


def without_folders(text: str) -> str:
    """An exception's text may name any file. Of each, only the last part is kept.

    >>> without_folders("Cannot import /srv/ci/op.py: no file '/mnt/my data/w.npy' (a/b, 3 GB/s)")
    "Cannot import …/op.py: no file '…/w.npy' (a/b, 3 GB/s)"
    """
    position = 0
    while plain := _PLAIN.search(text, position):
        position, end = plain.end(), _end_of_folders(text, plain)
        if end > position:
            text, position = f"{text[: plain.start()]}…/{text[end:]}", plain.start()
    for known in (*(Path.cwd() / "_").parents, Path.home()):
        if len(known.parts) > 2:
            text = text.replace(str(known), "~/folder")  # its last part may be the user's name
    return _FOLDERS.sub("…/", text)


def _end_of_folders(text: str, plain: re.Match[str]) -> int:
    """A folder's name may hold spaces, quotes or brackets, so the disk says where it ends.

    Of a path that is not on this disk, the form must tell. Unlike pathlib, os.path takes any text.
    """

    def path_to(end: int) -> str:
        path = text[plain.start() : end].removeprefix("file://").replace(_SHELLS_APOSTROPHE, "'")
        return os.path.expanduser(path)  # noqa: PTH111

    end = plain.end()
    while (slash := text.find("/", end)) > end and os.path.isdir(path_to(slash)):  # noqa: PTH112
        end = slash + 1
    if path_to(end) == "/":
        return end
    is_whole = os.path.exists(path_to(text.find(" ", end)))  # noqa: PTH110
    rest = (None if is_whole else _LIKELY.match(text, end)) or _NAMES.match(text, end)
    return rest.end() if rest else end


def told_apart(one: str, other: str) -> tuple[str, str]:
    """Two files of one name keep the last folder in which their paths differ.

    >>> told_apart("/srv/v1/build/libmine.so", "/srv/v2/build/libmine.so")
    ('…/v1/…/libmine.so', '…/v2/…/libmine.so')
    """
    if without_folders(one) == without_folders(other):
        pairs = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
        for depth, (ours, theirs) in enumerate(pairs):
            if ours != theirs:
                rest = ("…/" if depth > 1 else "") + one.rpartition("/")[2]
                return f"…/{ours}/{rest}", f"…/{theirs}/{rest}"
    return one, other


def result_without_folders(result: Result) -> Result:
    outcome = result.outcome
    findings = tuple(replace(f, symptom=without_folders(f.symptom)) for f in outcome.findings)
    reason = outcome.reason and without_folders(outcome.reason)
    return replace(result, outcome=replace(outcome, findings=findings, reason=reason))
