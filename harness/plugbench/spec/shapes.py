"""Shapes as people type them, with or without symbols."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plugbench.core import extents
from plugbench.core.errors import UsageError
from plugbench.core.extents import Extent
from plugbench.device.abi import MAX_RANK

SYMBOL = r"[A-WYZ][A-Za-z0-9_]*"
_LIMITS = re.compile(r"(~?)([0-9]{0,18})\.\.([0-9]{0,18})(?:/([0-9]{1,18}))?")
_HOW = (
    "Write it as 1x128x4096, 1,128,4096 or [1, 128, 4096]. A size to sweep is a name that starts "
    "with a capital other than X, as in Bx128x8*H or NxK/2."
)

Shape = tuple[int, ...]
SymbolicShape = tuple[Extent, ...]


def at(terms: SymbolicShape, sizes: Mapping[str, int]) -> Shape:
    return tuple(extents.at(term, sizes) for term in terms)


def term(text: str) -> Extent | None:
    """A whole number, or an expression of names.

    >>> term("128"), str(term("2 * N - 1")), term("12 8"), term("5/2"), term("n")
    (128, '2*N-1', None, None, None)
    """
    found = None if "." in text else extents.parse(text)
    if isinstance(found, (int, float)):
        return found if isinstance(found, int) and 0 <= found < 10**18 else None
    is_named = found and all(re.fullmatch(SYMBOL, name) for name in extents.names(found))
    return found if is_named else None


def parse(shape: str | int | Sequence[Extent]) -> SymbolicShape:
    """
    >>> parse("1x128x4096") == parse("1,128,4096") == parse("[1, 128, 4096]")
    True
    """
    parts = _axes(shape) if isinstance(shape, str) else shape
    parts = parts if isinstance(parts, Sequence) else [parts]
    terms = [term(str(part)) for part in parts]
    if None in terms:
        part = str(parts[terms.index(None)]).strip()
        what = f"{part!r} is not a size" if part else "a size is missing"
        raise UsageError(f"The shape {shape!r} is malformed: {what}. {_HOW}")
    if len(terms) > MAX_RANK:
        raise UsageError(f"The shape {shape!r} has {len(terms)} axes. Give at most {MAX_RANK}.")
    return tuple(one for one in terms if one is not None)


def _split(text: str, separator: str) -> list[str]:
    """At each match of the pattern that is outside all brackets."""
    parts, start, depth = list[str](), 0, 0
    for found in re.finditer(rf"([(\[])|([)\]])|{separator}", text):
        depth += bool(found[1]) - bool(found[2])
        if not (depth or found[1] or found[2]):
            parts, start = [*parts, text[start : found.start()]], found.end()
    return [*parts, text[start:]]


def _is_enclosed(text: str) -> bool:
    """As in `[8, K/2]` and `(8x4)`. `(K+1)` is a size, and `(A)x(B)` is two."""
    text = text.strip()
    is_whole = text[:1] + text[-1:] in ("[]", "()") and not _split(text, r"[^()\[\]]")[1:]
    return is_whole and (text[0] == "[" or term(text) is None or "x" in text)


def _axes(text: str) -> list[str]:
    text = text.strip()
    if _is_enclosed(text):
        text = text[1:-1].strip()
        if not text or text.endswith(","):
            return _split(text, ",")[:-1]
    return parts if (parts := _split(text, ","))[1:] else _split(text, "[xX×]")


def several(text: str) -> tuple[SymbolicShape, ...]:
    """A slash divides a size that has a name. After a number or a bracket, it parts two shapes.

    >>> [[written(one) for one in several(text)] for text in ("8x16/3x5", "NxK/2", "[K]/[2]")]
    [['[8,16]', '[3,5]'], ['[N,K/2]'], ['[K]', '[2]']]
    """
    first, *rest = _split(text, "(?<!/)/(?!/)")
    found = [first]
    for piece in rest:
        before, after = _axes(found[-1]), _axes(piece)
        if _is_enclosed(found[-1]) or _is_enclosed(piece):
            found.append(piece)
            continue
        is_named = bool(re.search("[A-Z]", before[-1]))
        is_even = after[0].strip().isdecimal() and term(f"{before[-1]}/{after[0]}") is not None
        # One axis beside several is more likely a divisor than a shape of its own.
        is_divisor = not (before[1:] and after[1:]) and len(before) + len(after) > 2
        has_names = re.search("[A-WYZ]", found[-1] + piece)
        if (before[1:] and after[1:]) if is_named else (is_even and is_divisor and has_names):
            one, other = ",".join(before), ",".join(after)
            raise UsageError(
                f"The slash in {text!r} could divide a size, or part two shapes. Write "
                f"[{one}/{other}] for one shape, or [{one}]/[{other}] for two."
            )
        found[-1:] = [f"{found[-1]}/{piece}"] if is_named else [found[-1], piece]
    return tuple(map(parse, found))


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


def symbol(name: str) -> str:
    """As a check names a size.

    >>> symbol("batch size"), symbol("x.0"), symbol("B")
    ('Batch_size', 'N_x_0', 'B')
    """
    word = re.sub(r"\W+", "_", name.strip(), flags=re.ASCII)
    capital = word[:1].upper() + word[1:]
    return capital if re.fullmatch(SYMBOL, capital) else f"N_{word}"
