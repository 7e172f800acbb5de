"""Profiles that span several points, so that one plugin object or engine can run them all."""

import math
from collections.abc import Iterable, Sequence

from plugbench.cases.point import Point
from plugbench.core.plan import Profile

_MOST_ELEMENTS = 1 << 22
"""A builder takes memory for a profile's largest shapes."""

Profiles = tuple[Profile, ...]
"""One for each input."""


def spanning(points: Sequence[Point]) -> Profiles:
    """The builder tunes for the first point."""
    each = zip(*(point.shapes for point in points), strict=True)
    axes = ((own[0], list(zip(*own, strict=True))) for own in each)
    return tuple(Profile(tuple(map(min, own)), opt, tuple(map(max, own))) for opt, own in axes)


def shared(points: Iterable[Point]) -> dict[Point, Profiles]:
    """For the points that can share an engine with others.

    The first of each kind gets an engine of its own, whose workspace is sized for just its shapes.
    """
    groups: list[list[Point]] = []
    for point in (point for point in points if all(map(all, point.shapes))):
        if group := next((own for own in groups if _can_join(point, own)), None):
            group.append(point)
        else:
            groups.append([point])
    return {point: own for g in groups if g[2:] and (own := spanning(g)) for point in g[1:]}


def _can_join(point: Point, group: Sequence[Point]) -> bool:
    first = group[0]
    ranks = [list(map(len, own.shapes)) for own in (point, first)]
    if (point.inputs, point.dtypes, ranks[0]) != (first.inputs, first.dtypes, ranks[1]):
        return False
    largest = max(math.prod(profile.max) for profile in spanning([*group, point]))
    return largest <= max(_MOST_ELEMENTS, point.elements, *(own.elements for own in group))
