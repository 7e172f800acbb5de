"""Writes a node's shapes with named sizes, from the shapes that it has at several probes.

A check sweeps each name on its own. So two dimensions get different names only if they depend on
different sizes of the model, and the same name only if the model keeps them in step.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plugbench.core import extents
from plugbench.core.extents import Extent
from plugbench.models.dimensions import Assignment, Dimensions
from plugbench.spec.shapes import Limits, Shape, SymbolicShape

Column = tuple[int, ...]
"""One dimension, at each probe."""


class NamedShapes(NamedTuple):
    terms: Sequence[SymbolicShape]
    """For each input."""
    sizes: Mapping[str, tuple[int, ...] | Limits]
    """Of the names that are not free."""


def named(
    probes: Sequence[Assignment], shapes: Sequence[Sequence[Shape]], dimensions: Dimensions
) -> NamedShapes | None:
    """None if names cannot say it. `shapes` has each input's at each probe."""
    if any(len({*map(len, own)}) > 1 for own in shapes):
        return None
    columns = [list(zip(*own, strict=True)) for own in shapes]
    terms: dict[Column, Extent] = {}
    sources: dict[object, set[str]] = {}
    sizes: dict[str, tuple[int, ...] | Limits] = {}
    for column in dict.fromkeys(column for own in columns for column in own):
        causes = _causes(column, probes)
        if len({*column}) == 1:
            terms[column] = column[0]
        elif len(causes) == 1 and (term := _linear(column, causes[0], probes)):
            terms[column], sources[causes[0]] = term, {*causes}
            if own := dimensions.sizes.get(causes[0]):
                sizes[causes[0]] = own
        elif all(name in dimensions.lists for name in causes):
            return None
        else:  # such as the tokens of a batch, or the height after a convolution
            factor = math.gcd(*column)
            unit = tuple(size // factor for size in column)
            name = "_".join(["From", *causes])
            terms[column], sources[unit] = extents.linear(name, factor), {*causes}
            most = max(unit) if all(map(dimensions.is_bounded, causes)) else None
            if most or min(unit) > 1:
                sizes[name] = Limits(min(unit), most, is_stated=False)
    if sum(map(len, sources.values())) > len(set().union(*sources.values())):
        return None
    return NamedShapes([tuple(terms[column] for column in own) for own in columns], sizes)


def _causes(column: Column, probes: Sequence[Assignment]) -> list[str]:
    """The model's sizes that change it, each on its own. The first probe is the usual one."""
    found = []
    for size, probe in zip(column, probes, strict=True):
        changed = [name for name in probe if probe[name] != probes[0][name]]
        found += changed if len(changed) == 1 and size != column[0] else []
    return list(dict.fromkeys(found))


def _linear(column: Column, name: str, probes: Sequence[Assignment]) -> Extent | None:
    pairs = {(probe[name], size) for probe, size in zip(probes, column, strict=True)}
    (low, least), (high, most) = min(pairs), max(pairs)
    factor = (most - least) // (high - low)
    term = extents.linear(name, factor, least - factor * low)
    return (
        term
        if factor > 0 and all(extents.at(term, {name: n}) == size for n, size in pairs)
        else None
    )


def pinned(found: NamedShapes, fixed: Mapping[int, Shape]) -> NamedShapes | None:
    """With the names at the values that give some inputs these shapes. None if there are none."""
    values = {}
    for position, shape in fixed.items():
        for term, size in zip(found.terms[position], shape, strict=False):
            for name in extents.names(term):
                plus, one = (extents.at(term, {name: n}) for n in (0, 1))
                values[name] = (size - plus) // (one - plus)
    terms = [
        tuple(extents.substituted(term, lambda name: values.get(name, name)) for term in own)
        for own in found.terms
    ]
    if any(terms[position] != shape for position, shape in fixed.items()):
        return None
    return NamedShapes(terms, {n: own for n, own in found.sizes.items() if n not in values})
