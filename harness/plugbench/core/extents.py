"""An extent is a size as an expression: of a check's named sizes, or of what a plugin is given.

Shapes, ranges, `--flops`, a model's dimensions and a plugin's declared outputs are all made of it.
"""

import ast
import contextlib
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any


@dataclass(frozen=True)
class OpenAxis:
    """An input's dimension that a profile leaves open."""

    input: int
    axis: int


@dataclass(frozen=True)
class SizeTensor:
    """The number that the plugin writes to an output."""

    output: int
    opt: "Extent"
    max: "Extent"


@dataclass(frozen=True)
class Combined:
    sign: str
    operands: tuple["Extent", ...]

    def __str__(self) -> str:
        if self.sign not in _RANKS:
            return f"{self.sign}({','.join(map(str, self.operands))})"
        rank, (first, second) = _RANKS[self.sign], self.operands
        return (
            _bracketed(first, rank + (self.sign == "**")) + self.sign + _bracketed(second, rank + 1)
        )


Unknown = str | OpenAxis | SizeTensor
"""Text is the name of a size."""
Extent = int | float | Unknown | Combined

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "max": max,
    "min": min,
    "-": operator.sub,
    "==": lambda a, b: int(a == b),
    "<": lambda a, b: int(a < b),
    "//": lambda a, b: a // b if b else -1,  # which is no valid dimension
    "ceil_div": lambda a, b: -(-a // b) if b else -1,
    "/": lambda a, b: Fraction(a) / Fraction(b),
    "%": operator.mod,
    "**": math.pow,
    "log2": math.log2,
    "sqrt": math.sqrt,
}
OPERATIONS = tuple(_OPERATIONS)[:9]
"""By TensorRT's number."""
_RANKS = {"+": 0, "-": 0, "*": 1, "/": 1, "//": 1, "%": 1, "**": 2}
_SIGNS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
}
_OPERAND_COUNTS = {"log2": 1, "sqrt": 1, "max": 2, "min": 2}
_LONGEST = 300


def _bracketed(extent: Extent, least_rank: int) -> str:
    is_loose = isinstance(extent, Combined) and _RANKS.get(extent.sign, least_rank) < least_rank
    return f"({extent})" if is_loose else str(extent)


def combined(sign: str, *operands: Extent) -> Extent:
    """Numbers are worked out. One that has no value is NaN.

    >>> combined("ceil_div", 7, 2), combined("/", 7, 2), str(combined("+", "N", 2))
    (4, 3.5, 'N+2')
    """
    if all(isinstance(one, (int, float)) for one in operands):
        with contextlib.suppress(ArithmeticError, ValueError):
            value = _OPERATIONS[sign](*operands)
            return int(value) if value == int(value) else float(value)
        return math.nan
    if (sign == "*" and 0 in operands) or (sign == "-" and operands[0] == operands[1]):
        return 0  # TensorRT sees through these too
    return Combined(sign, operands)


def parse(text: str) -> Extent | None:
    """None if it is malformed.

    >>> str(parse("(K + 1) / 2 × H")), parse("08"), parse("12 8")
    ('(K+1)/2*H', 8, None)
    """

    def of(node: ast.expr) -> Extent:
        match node:
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                return number
            case ast.Name(name):
                return name
            case ast.BinOp(left, how, right) if type(how) in _SIGNS:
                return combined(_SIGNS[type(how)], of(left), of(right))
            case ast.Call(ast.Name(name), each, []) if _OPERAND_COUNTS.get(name) == len(each):
                return combined(name, *map(of, each))
        raise ValueError

    text = " ".join(text.replace("×", "*").replace("^", "**").split())
    text = re.sub(r"(?<![\w.])0+(?=[0-9])", "", text)
    if len(text) <= _LONGEST and re.fullmatch(r"[\w .,+*/%()-]+", text, re.ASCII):
        with contextlib.suppress(SyntaxError, ValueError):
            return of(ast.parse(text, mode="eval").body)
    return None


def substituted(extent: Extent, value_of: Callable[[Any], Extent]) -> Extent:
    """`value_of` gets each unknown."""
    match extent:
        case int() | float():
            return extent
        case Combined(sign, operands):
            return combined(sign, *(substituted(one, value_of) for one in operands))
        case SizeTensor(output, opt, most):
            bounds = substituted(opt, value_of), substituted(most, value_of)
            return value_of(SizeTensor(output, *bounds))
    return value_of(extent)


def evaluated(extent: Extent, value_of: Callable[[Any], Extent]) -> int:
    """-1, which is no valid dimension, if it does not come to a whole number."""
    value = substituted(extent, value_of)
    return value if isinstance(value, int) else -1


def at(extent: Extent, sizes: Mapping[str, int]) -> int:
    """
    >>> half = parse("K/2")
    >>> at(half, {"K": 6}), at(half, {"K": 5})
    (3, -1)
    """
    return evaluated(extent, sizes.__getitem__)


def value_at(extent: Extent, sizes: Mapping[str, int]) -> float:
    value = substituted(extent, sizes.__getitem__)
    assert isinstance(value, (int, float))
    return value


def unknowns(*each: Extent) -> list[Unknown]:
    """In order, and once each."""
    found: list[Unknown] = []
    for extent in each:
        if isinstance(extent, Combined):
            found += unknowns(*extent.operands)
        elif not isinstance(extent, (int, float)):
            found.append(extent)
    return list(dict.fromkeys(found))


def names(*each: Extent) -> list[str]:
    return [one for one in unknowns(*each) if isinstance(one, str)]


def linear(name: str, factor: int, plus: int = 0) -> Extent:
    """
    >>> str(linear("N", 2, -1)), linear("N", 1)
    ('2*N-1', 'N')
    """
    scaled = name if factor == 1 else combined("*", factor, name)
    return combined("+" if plus > 0 else "-", scaled, abs(plus)) if plus else scaled


def divisor_of(name: str, *each: Extent) -> int:
    """The least common multiple of the numbers that the name is divided by, as in `K/32`."""
    found = 1
    for extent in (one for one in each if isinstance(one, Combined)):
        own, first, last = (
            divisor_of(name, *extent.operands),
            extent.operands[0],
            extent.operands[-1],
        )
        is_product = names(first)[-1:] == [name] and not {"+", "-"} & {*str(first)}
        if extent.sign == "/" and isinstance(last, int) and is_product:
            own *= max(last, 1)
        found = math.lcm(found, own)
    return found
