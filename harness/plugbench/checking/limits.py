"""Finds the limits of sizes that would have spared an op the edges that it declined."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from plugbench.checking.cases import CheckResult, SweepCase
from plugbench.checking.shapes import Limits

_MULTIPLES = tuple(2**power for power in range(9))


def of(
    cases: Sequence[CheckResult], free: Sequence[str], accepts: Callable[[SweepCase], bool]
) -> dict[str, Limits]:
    """From the ordinary shape, with one size changed at a time."""
    declined = [case.swept for case in cases if case.left_out_by == "op"]
    alike = (
        case.swept for case in cases if case.outcome.verdict == "correct" and not case.swept.after
    )
    passed = [
        one
        for one in alike
        if declined
        and (one.formats, one.point.terms) == (declined[0].formats, declined[0].point.terms)
    ]
    found = {}
    with contextlib.suppress(StopIteration):
        usual = next(one for one in passed if not one.point.edge)
        for name in (name for name in free if name in usual.point.sizes):
            good, bad = (
                {one.point.sizes[name] for one in own if name in one.point.sizes}
                for own in (passed, declined)
            )

            def takes(size: int, name: str = name, good: set[int] = good) -> bool:
                point = replace(usual.point, sizes={**usual.point.sizes, name: size}, edge="limit")
                return size in good or (point.is_valid and accepts(replace(usual, point=point)))

            limits = _of_size(usual.point.sizes[name], max(good), bad - good, takes)
            found.update({name: limits} if limits != Limits() else {})
    return found


def _of_size(usual: int, largest_good: int, bad: set[int], takes: Callable[[int], bool]) -> Limits:
    multiple = next(
        (m for m in _MULTIPLES if not usual % m and bad and takes(usual - m or 2 * m)), 1
    )
    least = 0
    if any(size < usual for size in bad):
        smaller = (0, *(m for m in _MULTIPLES if multiple <= m < usual))
        least = next((size for size in smaller if takes(size)), usual)
    most = None
    for size in sorted(one for one in bad if one > largest_good):
        if not takes(size + -size % multiple):
            powers = (
                2**power for power in reversed(range(largest_good.bit_length(), size.bit_length()))
            )
            most = next((one for one in powers if takes(one)), largest_good)
            break
    return Limits(least, most, multiple)
