"""Causes that show only when cases are set side by side, and the four suspects' verdicts."""

import math
from collections.abc import Sequence
from dataclasses import replace

from plugbench.core import formats
from plugbench.core.finding import Finding, Suspect, SuspectVerdict
from plugbench.properties.case_result import CheckResult
from plugbench.properties.table import TRIALS

_SUSPECTS: tuple[Suspect, ...] = ("formats", "dimensions", "buffer-sizing", "cuda-copy")
_DAMAGE = ("unwritten", "wrong-values", "out-of-bounds")


def _same_shape(one: CheckResult, other: CheckResult) -> bool:
    first, second = one.swept, other.swept
    same_point = (first.point.example, first.point.shapes) == (
        second.point.example,
        second.point.shapes,
    )
    return same_point and not second.after


def _same_types(one: CheckResult, other: CheckResult) -> bool:
    is_plain = other.swept.point.elements and not other.swept.after
    return bool(is_plain) and one.swept.kernel == other.swept.kernel


def _is_other_tactic(one: CheckResult, other: CheckResult) -> bool:
    is_alike = _same_shape(one, other) and one.swept.formats == other.swept.formats
    return is_alike and one.swept.tactic != other.swept.tactic and not one.swept.after


def _is_unusual(case: CheckResult) -> bool:
    """In a padded format or in mixed types, the lengths that the verifier reasons from mislead."""
    combination, asked = case.swept.combination or (), case.swept.point.dtypes
    swept = {one for one in combination if one.dtype.exponent_bits or one.dtype not in asked}
    return len(swept) > 1 or any(one.format != formats.LINEAR for one in combination)


def _axes_left_out(case: CheckResult) -> set[tuple[int, int]]:
    """The runs of leading or trailing axes whose sizes account for the share that is unwritten."""
    missed = sum(f.bytes_affected or 0 for f in case.findings if f.kind == "unwritten")
    shape, whole = case.swept.point.shapes[0], case.outcome.bytes_expected
    runs = [run for cut in range(1, len(shape)) for run in ((0, cut), (cut, len(shape)))]
    return {run for run in runs if (whole - missed) * math.prod(shape[slice(*run)]) == whole}


def _of_axes(cases: Sequence[CheckResult]) -> str | None:
    """Why, if the same axes account for every short output, and no element size does."""
    short = [
        c for c in cases if not _is_unusual(c) and any(f.kind == "unwritten" for f in c.findings)
    ]
    runs = set.intersection(*map(_axes_left_out, short)) if short else set()
    if not runs or all(
        f.cause == "formats" for c in short for f in c.findings if f.kind == "unwritten"
    ):
        return None
    first, end = min(runs, key=lambda run: run[1] - run[0])
    which = f"axis {first} is" if end - first == 1 else f"axes {first} to {end - 1} are"
    return f"{which} left out of its count of elements, as if a rank were assumed"


def _is_unsteady(cases: Sequence[CheckResult]) -> bool:
    return any(f.kind == "nondeterministic" for case in cases for f in case.findings)


def explained(cases: Sequence[CheckResult]) -> list[CheckResult]:
    # That a race is won in one case says nothing of its types or its shape.
    passed = [] if _is_unsteady(cases) else [c for c in cases if c.outcome.is_clean]
    of_axes = _of_axes(cases)

    def explain(case: CheckResult, finding: Finding) -> Finding:
        if finding.kind not in _DAMAGE or finding.is_numeric or finding.check in TRIALS:
            return finding
        if finding.follows_refused_launch:
            return finding
        if rival := next((one for one in passed if _is_other_tactic(case, one)), None):
            return finding.because(None, f"this tactic, since tactic {rival.swept.tactic} passes")
        if after := case.swept.after:
            why = f"it keeps a size from {after} or the profile, since this shape passes on its own"
            return finding.because("dimensions", why)
        if finding.tensor == "workspace":
            return finding.because("buffer-sizing", "it uses more workspace than it asks for")
        if of_axes and finding.kind == "unwritten" and not _is_unusual(case):
            return finding.because("dimensions", of_axes)
        other_types = next((one for one in passed if _same_shape(case, one)), None)
        if other_types and finding.cause != "formats" and (_is_unusual(case) or not finding.cause):
            return finding.because(
                "formats", f"the types or formats, since this shape passes as {other_types.types}"
            )
        other_shape = next((one for one in passed if _same_types(case, one)), None)
        if other_shape and not finding.cause:
            return finding.because(
                "dimensions", f"the shape, since the same types pass at {other_shape.shape}"
            )
        return finding

    return [
        replace(
            case,
            outcome=replace(case.outcome, findings=tuple(explain(case, f) for f in case.findings)),
        )
        for case in cases
    ]


def verdicts(cases: Sequence[CheckResult]) -> dict[Suspect, SuspectVerdict]:
    failing = [
        c
        for c in cases
        if any(f.cause or (f.kind in _DAMAGE and not f.is_numeric) for f in c.findings)
        and c.findings[0].check not in TRIALS
    ]
    if not failing:
        return {}
    ran = [case for case in cases if case.outcome.verdict != "skipped"]
    found = {}
    for suspect in _SUSPECTS:
        guilty = [case for case in failing if any(f.cause == suspect for f in case.findings)]
        if guilty:
            count = f"{len(guilty)} of {len(ran)} cases"
            found[suspect] = SuspectVerdict(
                guilty=True, reason=f"The findings of {count} point to it, as in {guilty[0].id}."
            )
        else:
            found[suspect] = _defence(suspect, failing, ran)
    return found


def _defence(
    suspect: Suspect, failing: Sequence[CheckResult], ran: Sequence[CheckResult]
) -> SuspectVerdict:
    if suspect in ("formats", "dimensions"):
        is_alike, what = (
            (_same_shape, "types and formats") if suspect == "formats" else (_same_types, "shapes")
        )
        others = [case for case in ran if is_alike(failing[0], case)]
        if len(others) > 1 and all(case.findings for case in others):
            return SuspectVerdict(
                guilty=False, reason=f"It fails in all {len(others)} {what} that were tried."
            )
        if _is_unsteady(ran):
            return SuspectVerdict(
                guilty=None,
                reason=f"Its results vary from launch to launch, so {what} cannot be compared.",
            )
        if len(others) > 1 and all(f.cause for f in failing[0].findings if f.kind in _DAMAGE):
            return SuspectVerdict(
                guilty=False,
                reason=f"{len(others)} {what} ran, and another suspect explains those that fail.",
            )
        return SuspectVerdict(guilty=None, reason=f"Too few {what} ran to tell.")
    if suspect == "buffer-sizing":
        sized = [f for c in failing for f in c.findings if f.kind in ("unwritten", "out-of-bounds")]
        if all(finding.cause for finding in sized):
            why = "Another suspect explains any" if sized else "There are no"
            return SuspectVerdict(
                guilty=False, reason=f"{why} unwritten bytes or accesses out of bounds."
            )
        return SuspectVerdict(
            guilty=None, reason="It misses or overruns bytes, and no known cause fits their count."
        )
    if any(case.checks.get("late-inputs") == "passed" for case in ran):
        return SuspectVerdict(guilty=False, reason="Its work is on the stream that it is given.")
    return SuspectVerdict(
        guilty=None, reason="The late-inputs check, which tests this, did not run."
    )
