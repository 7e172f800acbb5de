"""Divides a check's cases into groups by their inputs' types, without loading the op.

Which formats a plugin accepts depends on its library and on the card, so they name no group. A
group has every format and tactic of its types, and those share the reference's results.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from plugbench.cases.point import Point
from plugbench.core.dtypes import DType
from plugbench.spec.options import Options


class CaseGroup(NamedTuple):
    name: str
    has: Callable[[tuple[DType, ...]], bool]
    """Whether a case with these types of inputs is in it."""


EVERY_CASE = CaseGroup("all", lambda _: True)


def of(options: Options, points: Sequence[Point]) -> list[CaseGroup]:
    """Each case of the sweep is in exactly one."""
    if options.only:
        return [EVERY_CASE._replace(name=_joined(options.only))]
    named = dict.fromkeys(point.dtypes for point in points)
    groups = [CaseGroup(_joined([one.name for one in own]), own.__eq__) for own in named]
    if options.host != "callable" and any(one.is_float for own in named for one in own):
        groups.append(CaseGroup("other-types", lambda types: types not in named))
    return groups


def _joined(parts: Sequence[object]) -> str:
    """
    >>> _joined(["fp16", "fp16"]), _joined(["fp16", "int32"])
    ('fp16', 'fp16+int32')
    """
    return "+".join(map(str, parts if len(set(parts)) > 1 else parts[:1]))
