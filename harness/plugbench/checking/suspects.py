"""Causes that show only when cases are set side by side, and the four suspects' verdicts."""

import math
import re
import typing
from collections.abc import Sequence
from dataclasses import replace

from plugbench import formats
from plugbench.checking.outcomes import Examined, Verdict
from plugbench.result import Finding, Suspect

_DAMAGE = ("unwritten", "wrong-values", "out-of-bounds")


def without_cause(finding: Finding) -> Finding:
    message = re.sub(r" Likely cause: .*?\.(?= |$)", "", finding.message)
    return replace(finding, message=message, cause=None)


def because(finding: Finding, cause: Suspect, why: str) -> Finding:
    message = f"{without_cause(finding).message} Likely cause: {why}."
    return replace(finding, message=message, cause=cause)


def _same_shape(one: Examined, other: Examined) -> bool:
    first, second = one.variation, other.variation
    same_point = (first.point.example, first.point.shapes) == (
        second.point.example,
        second.point.shapes,
    )
    return same_point and not second.after


def _same_types(one: Examined, other: Examined) -> bool:
    is_plain = other.variation.point.elements and not other.variation.after
    return bool(is_plain) and one.variation.kind == other.variation.kind


def _is_unusual(case: Examined) -> bool:
    """In a padded format or in mixed types, the lengths that the verifier reasons from mislead."""
    forms, asked = case.variation.forms or (), case.variation.point.dtypes
    swept = {form for form in forms if form.dtype.exponent_bits or form.dtype not in asked}
    return len(swept) > 1 or any(form.format != formats.LINEAR for form in forms)


def _axes_left_out(case: Examined) -> set[tuple[int, int]]:
    """The runs of leading or trailing axes whose sizes account for the share that is unwritten."""
    missed = sum(f.bytes_affected or 0 for f in case.findings if f.kind == "unwritten")
    shape, whole = case.variation.point.shapes[0], case.outcome.bytes_expected
    runs = [run for cut in range(1, len(shape)) for run in ((0, cut), (cut, len(shape)))]
    return {run for run in runs if (whole - missed) * math.prod(shape[slice(*run)]) == whole}


def _of_axes(cases: Sequence[Examined]) -> str | None:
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


def _is_unsteady(cases: Sequence[Examined]) -> bool:
    return any(f.kind == "nondeterministic" for case in cases for f in case.findings)


def explained(cases: Sequence[Examined]) -> list[Examined]:
    # That a race is won in one case says nothing of its types or its shape.
    passed = [] if _is_unsteady(cases) else [c for c in cases if c.outcome.verdict == "correct"]
    of_axes = _of_axes(cases)

    def explain(case: Examined, finding: Finding) -> Finding:
        if finding.kind not in _DAMAGE:
            return finding
        if after := case.variation.after:
            why = f"it is right at this shape alone, so it keeps a size from {after} or the profile"
            return because(finding, "dimensions", why)
        if finding.tensor == "workspace":
            return because(finding, "buffer-sizing", "it uses more workspace than it asks for")
        if of_axes and finding.kind == "unwritten" and not _is_unusual(case):
            return because(finding, "dimensions", of_axes)
        other_types = next((one for one in passed if _same_shape(case, one)), None)
        if other_types and finding.cause != "formats" and (_is_unusual(case) or not finding.cause):
            return because(finding, "formats", f"it is right at this shape as {other_types.types}")
        other_shape = next((one for one in passed if _same_types(case, one)), None)
        if other_shape and not finding.cause:
            return because(
                finding, "dimensions", f"in these types it is right at {other_shape.shape}"
            )
        return finding

    return [
        replace(
            case,
            outcome=replace(case.outcome, findings=tuple(explain(case, f) for f in case.findings)),
        )
        for case in cases
    ]


def verdicts(cases: Sequence[Examined]) -> dict[Suspect, Verdict]:
    failing = [c for c in cases if any(f.cause or f.kind in _DAMAGE for f in c.findings)]
    if not failing:
        return {}
    ran = [case for case in cases if case.outcome.verdict != "skipped"]
    found = {}
    for suspect in typing.get_args(Suspect):
        guilty = [case for case in failing if any(f.cause == suspect for f in case.findings)]
        if guilty:
            count = f"{len(guilty)} of {len(ran)} cases"
            found[suspect] = Verdict(
                True, f"The findings of {count} point to it, as in {guilty[0].id}."
            )
        else:
            found[suspect] = _defence(suspect, failing, ran)
    return found


def _defence(suspect: Suspect, failing: Sequence[Examined], ran: Sequence[Examined]) -> Verdict:
    if suspect in ("formats", "dimensions"):
        is_alike, what = (
            (_same_shape, "types and formats") if suspect == "formats" else (_same_types, "shapes")
        )
        others = [case for case in ran if is_alike(failing[0], case)]
        if len(others) > 1 and all(case.findings for case in others):
            return Verdict(False, f"It fails in all {len(others)} {what} that were tried.")
        if _is_unsteady(ran):
            return Verdict(None, f"Its results are unsteady, so {what} cannot be compared.")
        if len(others) > 1 and all(f.cause for f in failing[0].findings if f.kind in _DAMAGE):
            return Verdict(
                False, f"Where it fails, of {len(others)} {what}, another suspect explains it."
            )
        return Verdict(None, f"Too few {what} ran to tell.")
    if suspect == "buffer-sizing":
        sized = [f for c in failing for f in c.findings if f.kind in ("unwritten", "out-of-bounds")]
        if all(finding.cause for finding in sized):
            how = "Another suspect explains each" if sized else "There is no"
            return Verdict(False, f"{how} gap in an output, or access past an end.")
        return Verdict(None, "Bytes are missed or overrun, by a length that nothing explains.")
    if any(case.checks.get("late-inputs") == "passed" for case in ran):
        return Verdict(False, "Its work is on the stream that it is given.")
    return Verdict(None, "It was not run with late inputs.")
