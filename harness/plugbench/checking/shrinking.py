"""Finds the smallest shape at which a fault still shows."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from plugbench.cases.sweep import Point
from plugbench.checking import experiments
from plugbench.checking.examiner import Examiner
from plugbench.core import extents, progress
from plugbench.core.errors import UsageError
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
    kind, deadline, best = case.findings[0].kind, time.monotonic() + SECONDS, case
    needed = {case.findings[0].check, *(n for n, row in PROPERTIES.items() if kind in row.kinds)}
    needless = [name for name in ("repeats", *table.PROBES) if name not in needed]
    skip = dict.fromkeys(
        ["timing", "other-values", *needless], "it is not needed to show this fault"
    )

    hints = sorted((index + 1 for index in case.findings[0].first_index or ()), reverse=True)

    can_refuse = not (examiner.reference.is_own or examiner.reference.is_identity)

    def shows(role: str, point: Point) -> bool:
        nonlocal best
        if time.monotonic() > deadline:
            raise TimeoutError
        try:
            smaller = replace(best.swept, **{role: point})  # type: ignore[arg-type]
            with progress.step(f"trying {smaller.shape}"):
                tried = examiner.examine(smaller, skip, explain=kind in experiments.KINDS)
        except UsageError:  # the reference does not take this shape
            return False
        if is_shown := any(finding.kind == kind for finding in tried.findings):
            best = tried
        return is_shown

    try:
        for role in ("point", "after"):
            for is_tied in _ways(options, case.swept.point, can_refuse):
                if point := getattr(best.swept, role):
                    least = 1 if can_refuse else _least_for_indices(point)
                    _descend(_named(point, is_tied), options, least, partial(shows, role), hints)
    except TimeoutError:
        return best, False
    return best, True


def _ways(options: Options, point: Point, can_refuse: bool) -> Iterator[bool | None]:
    """Axes of one size shrink together; and then alone, if a reference can say which must agree."""
    if options.outputs:
        yield None  # only symbols reach the outputs' shapes
        return
    yield True
    if len(point.inputs) == 1 or can_refuse:
        yield False


def _named(point: Point, is_tied: bool | None) -> Point:
    """Gives each plain size a symbol. Axes of given integers, and those tied to them, get none."""
    if is_tied is None:
        return point
    kept = {
        n for s, shape in zip(point.inputs, point.shapes, strict=True) if s.is_fixed for n in shape
    }
    sizes, terms = dict(point.sizes), []
    for position, (spec, own) in enumerate(zip(point.inputs, point.terms, strict=True)):
        named = []
        for axis, term in enumerate(own):
            size, is_ours = extents.at(term, point.sizes), str(term).startswith("#")
            if (extents.names(term) and not is_ours) or spec.is_fixed or (is_tied and size in kept):
                named.append(size if is_ours else term)
                continue
            symbol = f"#{size}" if is_tied else f"#{position}.{axis}"
            sizes[symbol] = size
            named.append(symbol)
        terms.append(tuple(named))
    used = {name for own in terms for name in extents.names(*own)}
    return replace(point, terms=tuple(terms), sizes={n: v for n, v in sizes.items() if n in used})


def _least_for_indices(point: Point) -> int:
    """With no reference to refuse less, an axis that the integers could index stays that long."""
    most = 0
    for position, spec in enumerate(point.inputs):
        if spec.is_fixed and spec.array is not None and spec.array.size:
            most = max(most, int(spec.array.max()))
        elif spec.bounds and not point.dtypes[position].is_float:
            most = max(most, int(spec.bounds[1]) if isinstance(spec.bounds[1], (int, float)) else 0)
    return most + 1


def _descend(
    point: Point, options: Options, least: int, shows: Callable[[Point], bool], hints: Sequence[int]
) -> None:
    """`hints` are sizes that just reach the first bad index."""

    def floor(size: int) -> int:
        return min(size, 1) if size < least else least

    def attempt(**sizes: int) -> bool:
        nonlocal point
        smaller = replace(point, sizes={**point.sizes, **sizes})
        is_allowed = all(
            own.nearest(sizes[n]) == sizes[n] for n, own in options.limits.items() if n in sizes
        )
        if smaller.shapes == point.shapes or not (
            smaller.is_valid and is_allowed and shows(smaller)
        ):
            return False
        point = smaller
        return True

    def is_threshold(name: str, size: int) -> bool:
        is_shown = size == point.sizes[name] or attempt(**{name: size})
        return is_shown and not any(attempt(**{name: less}) for less in (floor(size), size - 1))

    if attempt(**{name: floor(size) for name, size in point.sizes.items()}):
        return
    for name in point.sizes:
        hint = next((size for size in hints if max(least, _FEW) < size <= point.sizes[name]), None)
        if hint and is_threshold(name, hint):
            continue
        low = start = floor(point.sizes[name]) - 1
        for size in (start + step for step in _STEPS):
            if size >= point.sizes[name] or attempt(**{name: size}):
                break
            low = size
        while point.sizes[name] - low > 1:
            middle = (point.sizes[name] + low) // 2
            if not attempt(**{name: middle}):
                low = middle
