"""Gives a piece the shape of a tensor that lies outside it, from the shapes of its own inputs."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from plugbench.graphs.cutting import Draft
from plugbench.graphs.evaluation import Unevaluable

Shapes = Sequence[tuple[int, ...] | None]
"""One tensor's, at each of some sizes of the model. None where it is not known."""
ShapesOf = Callable[[str], Shapes]
_Axis = tuple[str, int]


class Formula(NamedTuple):
    """A dimension: the product of some axes, times `factor`, plus `offset`, over `divisor`."""

    axes: Sequence[_Axis]
    factor: int
    offset: int = 0
    divisor: int = 1


def formulas(inputs: Mapping[str, Shapes], wanted: Shapes) -> list[Formula | None]:
    """For each dimension; None if no axis explains it. Raises Unevaluable."""
    known = [n for n, own in enumerate(wanted) if own is not None]
    known = [n for n in known if all(own[n] is not None for own in inputs.values())]
    if not known:
        raise Unevaluable("it needs the shape of a tensor outside it, which cannot be inferred")

    def along(shapes: Shapes) -> list[tuple[int, ...]]:
        return list(zip(*(shapes[n] or () for n in known), strict=False))

    axes = {(name, n): own for name in inputs for n, own in enumerate(along(inputs[name]))}
    return [_formula(axes, sizes) for sizes in along(wanted)]


def _formula(axes: Mapping[_Axis, Sequence[int]], sizes: Sequence[int]) -> Formula | None:
    if len({*sizes}) == 1:
        return Formula((), sizes[0])
    for factors, lengths in _products(axes):
        if line := _line(lengths, sizes):
            slope, offset = line
            return Formula(
                factors, slope.numerator, int(offset * slope.denominator), slope.denominator
            )
    return None


def shape_from(draft: Draft, inputs: Mapping[str, Shapes], wanted: Shapes) -> str:
    """Adds the nodes for it. A dimension that no axis explains is -1."""
    each = [_dimension(draft, one or Formula((), -1)) for one in formulas(inputs, wanted)]
    return draft.add("Concat", *each, axis=0) if each else draft.constant([])


def _dimension(draft: Draft, formula: Formula) -> str:
    found = draft.constant([formula.factor])
    if not formula.axes:
        return found
    for name, axis in formula.axes:
        length = draft.add("Gather", draft.add("Shape", name), draft.constant([axis]))
        found = draft.add("Mul", found, length)
    found = draft.add("Add", found, draft.constant([formula.offset]))
    return draft.add("Div", found, draft.constant([formula.divisor]))


def _products(
    axes: Mapping[_Axis, Sequence[int]],
) -> Iterator[tuple[Sequence[_Axis], Sequence[int]]]:
    open_ = [axis for axis, own in axes.items() if len({*own}) > 1]
    yield from (([axis], axes[axis]) for axis in open_)
    for a, b in itertools.combinations_with_replacement(open_, 2):
        yield [a, b], [x * y for x, y in zip(axes[a], axes[b], strict=True)]


def _line(x: Sequence[int], y: Sequence[int]) -> tuple[Fraction, Fraction] | None:
    """
    >>> [str(one) for one in _line([2, 4, 8], [2, 3, 5])], _line([2, 4, 8], [2, 3, 4])
    (['1/2', '1'], None)
    """
    pairs = list(zip(x, y, strict=True))
    (x0, y0), (x1, y1) = min(pairs), max(pairs)
    slope = Fraction(y1 - y0, x1 - x0 or 1)
    offset = y0 - slope * x0
    return (slope, offset) if all(slope * a + offset == b for a, b in pairs) else None
