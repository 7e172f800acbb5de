"""Faults of one token in a CUDA header. It relies on clang-format's spacing."""

import re
from collections.abc import Iterator, Sequence

from mutants.edits import Edit

_VALUE = r"[\w.]+(?:\[\w+\]|\(\w*\))?"
_RULES = (
    ("bound", " < ", " <= "),
    ("bound", " >= ", " > "),
    ("bound", " <= ", " < "),
    ("mask", rf" (?:\|\||&&) {_VALUE} (?:<|>=|==) {_VALUE}", ""),
    ("mask", rf"(?<=\(){_VALUE} (?:<|>=|==) {_VALUE} (?:\|\||&&) ", ""),
    ("mask", r"(?<=\) )(?:continue|return);", "{}"),
    ("stride", r"\bfrom(?=\.|_step)", "to"),
    ("stride", r"\bto(?=\.|_step)", "from"),
    ("padding", r"(?<=\] = )\{\}", "{Word{1}}"),
    ("padding", r"(?<=\? )-1", "0"),
    ("cast", r"\b(u?)int64_t(?=[ {>])", r"\1int16_t"),
    ("constant", r"(?<= )0(?=[;)])", "1"),
    ("constant", r"(?<= )1(?=[;)])", "2"),
    ("term", rf" [+*] {_VALUE}", ""),
    ("term", r" \+= ", " = "),
)


def of(header: str, structs: Sequence[str]) -> Iterator[Edit]:
    r"""
    >>> [str(edit) for edit in of("struct S {\n  int f() { return a < b; }\n};", ["S"])]
    ['bound: `int f() { return a < b; }` to `int f() { return a <= b; }`']
    """
    for name in structs:
        body = re.search(rf"^struct {name} .*?^\}};", header, re.M | re.S)
        assert body, name
        for kind, pattern, replacement in _RULES:
            for found in re.compile(pattern).finditer(header, *body.span()):
                yield _edit(kind, name, found, replacement)


def without_barriers(header: str, kernel: str) -> Iterator[Edit]:
    """
    >>> [str(edit) for edit in without_barriers("x[i] = 1; __syncthreads();", "k")]
    ['barrier: `x[i] = 1; __syncthreads();` to `x[i] = 1; // line 1`']
    """
    for found in re.finditer(r"__syncthreads\(\);", header):
        line = header.count("\n", 0, found.start()) + 1
        yield _edit("barrier", kernel, found, f"// line {line}")


def _edit(kind: str, name: str, found: re.Match[str], replacement: str) -> Edit:
    header = found.string
    mutated = header[: found.start()] + found.expand(replacement) + header[found.end() :]
    line = header.count("\n", 0, found.start())
    before, after = (text.splitlines()[line].strip() for text in (header, mutated))
    return Edit(kind, name, line + 1, before, after, mutated)
