"""The expression that a plugin declares for one dimension of an output."""

import operator
from collections.abc import Callable
from dataclasses import dataclass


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
    number: int
    """TensorRT's."""
    first: "Extent"
    second: "Extent"


Extent = int | OpenAxis | SizeTensor | Combined
Unknown = OpenAxis | SizeTensor

OPERATIONS: tuple[Callable[[int, int], int], ...] = (
    operator.add,
    operator.mul,
    max,
    min,
    operator.sub,
    operator.eq,
    operator.lt,
    lambda a, b: a // b if b else -1,
    lambda a, b: -(-a // b) if b else -1,
)
"""By TensorRT's number. A division by zero gives no valid dimension."""


def combined(number: int, first: Extent, second: Extent) -> Extent:
    """
    >>> combined(8, 7, 2), unknowns(combined(0, OpenAxis(0, 1), 2))
    (4, {OpenAxis(input=0, axis=1)})
    """
    if isinstance(first, int) and isinstance(second, int):
        return int(OPERATIONS[number](first, second))
    operation = OPERATIONS[number]
    is_zero = 0 in (first, second) if operation is operator.mul else first == second
    if is_zero and operation in (operator.mul, operator.sub):
        return 0  # TensorRT sees through these too
    return Combined(number, first, second)


def substituted(extent: Extent, value_of: Callable[[Unknown], Extent]) -> Extent:
    match extent:
        case int():
            return extent
        case Combined(number, first, second):
            return combined(number, substituted(first, value_of), substituted(second, value_of))
        case SizeTensor(output, opt, most):
            bounds = substituted(opt, value_of), substituted(most, value_of)
            return value_of(SizeTensor(output, *bounds))
    return value_of(extent)


def evaluated(extent: Extent, value_of: Callable[[Unknown], Extent]) -> int:
    value = substituted(extent, value_of)
    assert isinstance(value, int)
    return value


def unknowns(extent: Extent) -> set[Unknown]:
    if isinstance(extent, Combined):
        return unknowns(extent.first) | unknowns(extent.second)
    return set() if isinstance(extent, int) else {extent}
