"""Finds the smallest shape at which a fault still shows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from plugbench.cases.point import Point
from plugbench.checking import allowed_cuts, experiments
from plugbench.checking.allowed_cuts import Cuts
from plugbench.checking.examiner import Examiner
from plugbench.core import progress
from plugbench.core.errors import UsageError
from plugbench.core.finding import Finding
from plugbench.device import locks
from plugbench.properties import table
from plugbench.properties.case_result import CheckResult
from plugbench.properties.table import PROPERTIES
from plugbench.spec.options import Options

SECONDS = 20
"""For one failure. A case that has begun is finished."""

_FEW = 64
"""Up to this size a search is quick enough with no hint."""

_STEPS = (1, 2, 3, *(2**power for power in range(2, 40)))
"""Tried in turn before bisection, which a fault at only odd or only round sizes would defeat."""


def shrink(options: Options, examiner: Examiner, case: CheckResult) -> tuple[CheckResult, bool]:
    """Also says whether it got to the end."""
    kind, deadline, best = case.findings[0].kind, locks.clock() + SECONDS, case
    needed = {case.findings[0].check, *(n for n, row in PROPERTIES.items() if kind in row.kinds)}
    needless = [name for name in ("repeats", *table.PROBES) if name not in needed]
    skip = dict.fromkeys(
        ["timing", "other-values", *needless], "it is not needed to show this fault"
    )

    hints = sorted((index + 1 for index in case.findings[0].first_index or ()), reverse=True)

    original = case.findings[0]

    def shows(role: str, point: Point) -> bool:
        nonlocal best
        if locks.clock() > deadline:
            raise TimeoutError
        try:
            smaller = replace(best.swept, **{role: point})  # type: ignore[arg-type]
            with progress.step(f"trying {smaller.shape}"):
                tried = examiner.examine(smaller, skip, explain=kind in experiments.KINDS)
        except UsageError:  # the reference does not take this shape
            return False
        if is_shown := _fault(original) in map(_fault, tried.findings):
            best = tried
        return is_shown

    try:
        for role in ("point", "after"):
            for is_tied in (True, False):
                if point := getattr(best.swept, role):
                    own = replace(best.swept, point=point, after=None)
                    cuts = allowed_cuts.of(examiner, own, is_tied=is_tied)
                    _descend(cuts, options, partial(shows, role), hints)
    except TimeoutError:
        return best, False
    return best, True


def _fault(finding: Finding) -> object:
    """An op may rightly refuse a smaller shape, and then says something else."""
    return finding.kind, finding.is_refusal and re.sub(r"(?<!line )\b\d+", "", finding.symptom)


def _descend(
    cuts: Cuts, options: Options, shows: Callable[[Point], bool], hints: Sequence[int]
) -> None:
    """`hints` are sizes that just reach the first bad index."""
    point, floors = cuts

    def attempt(**sizes: int) -> bool:
        nonlocal point
        smaller = point.at(sizes)
        is_allowed = all(
            own.nearest(sizes[n]) == sizes[n] for n, own in options.limits.items() if n in sizes
        )
        if smaller.key == point.key or not (smaller.is_valid and is_allowed and shows(smaller)):
            return False
        point = smaller
        return True

    def is_threshold(name: str, size: int) -> bool:
        is_shown = size == point.sizes[name] or attempt(**{name: size})
        return is_shown and not any(attempt(**{name: less}) for less in (floors[name], size - 1))

    if attempt(**floors):
        return
    for name, least in floors.items():
        hint = next((size for size in hints if max(least, _FEW) < size <= point.sizes[name]), None)
        if hint and is_threshold(name, hint):
            continue
        low = start = least - 1
        for size in (start + step for step in _STEPS):
            if size >= point.sizes[name] or attempt(**{name: size}):
                break
            low = size
        while point.sizes[name] - low > 1:
            middle = (point.sizes[name] + low) // 2
            if not attempt(**{name: middle}):
                low = middle
