"""What keeps a check with no finding from being a pass, and its notes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from plugbench.cases.point import Point
from plugbench.core.finding import Note
from plugbench.properties.case_result import CheckResult
from plugbench.spec.options import Options
from plugbench.spec.shapes import Limits

NO_REFERENCE = (
    "No reference judged its values. Give `--reference FILE.py:FUNCTION`, or `--reference self` to "
    "hold it only against its own fp32."
)
_NEEDS_CONVERTING = (
    " A builder converts types only in a weakly typed network, and only as told: with trtexec's "
    "--fp16 or --bf16, or with --int8 and a calibration."
)


def gaps(
    options: Options, points: Sequence[Point], cases: Sequence[CheckResult], *, is_judged: bool
) -> list[str]:
    """What was asked for and not done, in sentences."""
    ran = [case for case in cases if case.outcome.verdict != "skipped"]
    lacks_reference = not (is_judged or all(case.findings for case in ran))
    found = [NO_REFERENCE] if lacks_reference else []
    found += options.left_out
    found += dict.fromkeys(_not_run(options, points, cases))
    found += unmet(cases, is_told=found not in ([], [NO_REFERENCE]))
    found += dict.fromkeys(
        case.idle.message for case in _idle(cases) if case.idle and case.idle.is_ours
    )
    is_empty = (
        not (c.findings or c.accepted or (c.outcome.bytes_expected and c.swept.point.elements))
        for c in ran
    )
    if ran and all(is_empty):
        found.append("Only empty tensors ran. Give a shape that has elements.")
    failed = [case for case in cases if case.left_out_by == "reference"]
    tried = len(failed) + len(ran) + sum(case.left_out_by == "op" for case in cases)
    if 2 * len(failed) > tried:
        found.append(
            f"The {'reference or generator' if options.generator else 'reference'} failed in "
            f"{len(failed)} of {tried} cases. "
            f"{failed[0].outcome.reason}. Make it take every shape, or fix the sizes with `--size`."
        )
    return found


def _idle(cases: Sequence[CheckResult]) -> list[CheckResult]:
    """The first of each example in which no case that was asked for exercises the op."""
    asked = defaultdict(list)
    for case in cases:
        if case.outcome.is_clean and not (case.swept.point.edge or case.swept.after):
            asked[case.swept.point.example].append(case)
    return [own[0] for own in asked.values() if all(case.idle for case in own)]


def unmet(cases: Sequence[CheckResult], *, is_told: bool = False) -> list[str]:
    """The first case for each property. With `is_told`, whole cases are named already."""
    found: dict[str, str] = {}
    for case in cases:
        for name, why in case.outcome.unmet.items():
            what = (
                f"{case.id} has no verdict"
                if name == "runs"
                else f"{name} did not run in {case.id}"
            )
            if not (is_told and name == "runs"):
                found.setdefault(name, f"{what}. {_sentence(str(why))}")
    return list(found.values())


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def _not_run(
    options: Options, points: Sequence[Point], cases: Sequence[CheckResult]
) -> Iterator[str]:
    by_shape = defaultdict(list)
    for case in cases:
        if not case.swept.after:
            by_shape[case.swept.point.key].append(case)
    for point in (point for point in points if not point.edge):
        alike = by_shape[point.key]
        own = [case for case in alike if options.only or case.swept.input_types == point.dtypes]
        if any(case.outcome.verdict != "skipped" for case in own):
            continue
        others = dict.fromkeys(c.types for c in alike if c.outcome.verdict != "skipped")
        why = own[0].outcome.reason if own else "the plugin does not accept that"
        instead = f" It ran as {'; '.join(list(others)[:3])}." if others else ""
        instead += _NEEDS_CONVERTING if others and not own else ""
        types = own[0].types if own and options.only else ", ".join(t.name for t in point.dtypes)
        yield f"{types} at {point} was asked for, and has no verdict: {why}.{instead}"


def notes(cases: Sequence[CheckResult], limits: Mapping[str, Limits]) -> list[Note]:
    """One for each thing that is said, with all of its cases."""
    ids: dict[Note, list[str]] = defaultdict(list)
    for case in cases:
        for note in dict.fromkeys(case.notes):
            ids[note].append(case.id)
    found = [replace(note, cases=tuple(own)) for note, own in ids.items()]
    idle = ((case.idle, case.id) for case in _idle(cases))
    found += [Note("idle", one.message, (id_,)) for one, id_ in idle if one and not one.is_ours]
    declined = [case for case in cases if case.left_out_by == "op"]
    if declined and any(case.outcome.is_clean for case in cases):  # or no size is the reason
        flags = " ".join(f"--size {name}={own}" for name, own in limits.items())
        how = (
            f"`{flags}`"
            if flags
            else "`--size`, as in `--size H=8..4096/8` for multiples of 8 up to 4,096"
        )
        message = (
            f"It declined {len(declined)} of the shapes that check adds, such as "
            f"{declined[0].shape}. {declined[0].outcome.reason}. To state its limits once, "
            f"give {how}."
        )
        found.insert(0, Note("declined", message, tuple(case.id for case in declined)))
    return found
