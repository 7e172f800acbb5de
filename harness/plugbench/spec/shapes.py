"""Shapes as people type them, with or without symbols."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plugbench.core.errors import UsageError
from plugbench.device.abi import MAX_RANK

SYMBOL = r"[A-WYZ][A-Za-z0-9_]*"
_TERM = re.compile(rf"(?:([0-9]{{1,18}})\*)?({SYMBOL})([+-][0-9]{{1,18}})?")
_LIMITS = re.compile(r"(~?)([0-9]{0,18})\.\.([0-9]{0,18})(?:/([0-9]{1,18}))?")
_HOW = (
    "Write it as 1x128x4096, 1,128,4096 or [1, 128, 4096]. A size to sweep is a name that starts "
    "with a capital other than X, as in Bx128x8*H."
)

Shape = tuple[int, ...]


class Term(NamedTuple):
    """`factor * symbol + plus`."""

    plus: int = 0
    symbol: str = ""
    factor: int = 1

    def at(self, assignment: Mapping[str, int]) -> int:
        return self.plus + (self.factor * assignment[self.symbol] if self.symbol else 0)

    def __str__(self) -> str:
        """
        >>> str(Term(-1, "N", 2)), str(Term(8))
        ('2*N-1', '8')
        """
        if not self.symbol:
            return str(self.plus)
        factor = "" if self.factor == 1 else f"{self.factor}*"
        return factor + self.symbol + (f"{self.plus:+}" if self.plus else "")


SymbolicShape = tuple[Term, ...]


def term(text: str) -> Term | None:
    """
    >>> term("128"), term("2 * N - 1"), term("12 8")
    (Term(plus=128, symbol='', factor=1), Term(plus=-1, symbol='N', factor=2), None)
    """
    text = re.sub(r"\s*([*+-])\s*", r"\1", text.strip())
    if re.fullmatch(r"[0-9]{1,18}", text):
        return Term(int(text))
    found = _TERM.fullmatch(text)
    return Term(int(found[3] or 0), found[2], int(found[1] or 1)) if found else None


def parse(shape: str | int | Sequence[int | str | Term]) -> SymbolicShape:
    """
    >>> parse("1x128x4096") == parse("1,128,4096") == parse("[1, 128, 4096]")
    True
    """
    parts = _split(shape) if isinstance(shape, str) else shape
    parts = parts if isinstance(parts, Sequence) else [parts]
    terms = [part if isinstance(part, Term) else term(str(part)) for part in parts]
    if None in terms:
        part = str(parts[terms.index(None)]).strip()
        what = f"{part!r} is not a size" if part else "a size is missing"
        raise UsageError(f"The shape {shape!r} is malformed: {what}. {_HOW}")
    if len(terms) > MAX_RANK:
        raise UsageError(f"The shape {shape!r} has {len(terms)} axes. Give at most {MAX_RANK}.")
    return tuple(one for one in terms if one is not None)


def _split(text: str) -> list[str]:
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip()
        if not text or text.endswith(","):
            return text.split(",")[:-1]
    return text.split(",") if "," in text else re.split("[xX×]", text)


def written(terms: SymbolicShape) -> str:
    """With commas, since a name could hold an x.

    >>> written(parse("Bx8")), written(parse(["Max"])), written(parse("[Max,]"))
    ('[B,8]', '[Max,]', '[Max,]')
    """
    text = ",".join(map(str, terms))
    return f"[{text},]" if len(terms) == 1 and "x" in text.lower() else f"[{text}]"


class Limits(NamedTuple):
    """The sizes that an op takes for one name."""

    least: int = 0
    most: int | None = None
    multiple: int = 1
    is_stated: bool = True
    """By the user or the model. If plugbench derived them, the op may decline a size inside them,
    and a setting has `~` before them."""

    @classmethod
    def parse(cls, text: str) -> "Limits | None":
        """
        >>> Limits.parse("8..4096 / 8"), str(Limits.parse("1..")), Limits.parse("1,8")
        (Limits(least=8, most=4096, multiple=8, is_stated=True), '1..', None)
        """
        if not (found := _LIMITS.fullmatch("".join(text.split()))):
            return None
        derived, least, most, multiple = found.groups()
        return cls(int(least or 0), int(most) if most else None, int(multiple or 1), not derived)

    def nearest(self, size: int) -> int:
        size = max(size, self.least)
        size += -size % self.multiple
        return size if self.most is None else min(size, self.most - self.most % self.multiple)

    def odd(self, size: int) -> int:
        """The nearest, but still odd if the limits allow that.

        >>> Limits(32).odd(3), Limits(1, 4).odd(7), Limits(8, 64, 8).odd(3), Limits(2, 2).odd(3)
        (35, 3, 8, 2)
        """
        if self.multiple > 1:
            return self.nearest(size)
        found = self.nearest(size if size >= self.least else (self.least + size) | 1)
        return self.nearest(found - 1 | 1)

    def __str__(self) -> str:
        text = f"{self.least}..{'' if self.most is None else self.most}"
        return f"{text}/{self.multiple}" if self.multiple > 1 else text


def text_of(shape: Shape) -> str:
    """
    >>> text_of((1, 128, 4096)), text_of(())
    ('1x128x4096', '[]')
    """
    return "x".join(map(str, shape)) or "[]"
