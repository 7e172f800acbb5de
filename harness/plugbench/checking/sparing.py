"""Which cases are not worth running, after what has become of others.

Each crash or timeout costs a worker, and a build that fails takes its time too.
"""

from collections.abc import Mapping, Sequence

from plugbench.cases import edges
from plugbench.cases.case import SweepCase
from plugbench.properties.case_result import CheckResult

LOSSES_IN_A_ROW = {"crash": 3, "timeout": 2}
"""After these, the other shapes of the same types and formats are not run."""
_FORMATS_LOST = 2
"""After so many with one type for the first input are lost alike, only the first goes on."""
_BUILDS_REFUSED = 2


def why_spared(swept: SweepCase, histories: Mapping[object, Sequence[CheckResult]]) -> str | None:
    """`histories` has the cases so far, by their kernel."""
    history = histories.get(swept.kernel, ())
    for kind, most in LOSSES_IN_A_ROW.items():
        latest = [case.findings[0].kind for case in history[-most:] if case.findings]
        if latest == [kind] * most:
            return f"the {most} cases before it in these types and formats each had a {kind}"
    if swept.point.edge in edges.HUGE and any(case.findings for case in history):
        return "a smaller shape in these types and formats already failed"
    refusals = {case.outcome.reason if _is_refused(case) else None for case in history}
    if len(history) >= _BUILDS_REFUSED and len(refusals) == 1 and None not in refusals:
        return refusals.pop()
    alike = [own for own in histories.values() if own and _type_of(own[0].swept) == _type_of(swept)]
    losses = {_loss(case) for own in alike for case in own}
    is_lost = len(alike) >= _FORMATS_LOST and len(losses) == 1 and None not in losses
    if is_lost and history is not alike[0]:
        return f"the first {len(alike)} formats of this type were all lost in the same way"
    return None


def _type_of(swept: SweepCase) -> object:
    return swept.input_types[:1], swept.tactic


def _is_refused(case: CheckResult) -> bool:
    """By a builder, at a shape that has nothing odd about it."""
    is_skipped = case.outcome.verdict == "skipped" and not case.left_out_by
    return is_skipped and case.case.host == "engine" and bool(case.swept.point.elements)


def _loss(case: CheckResult) -> str | None:
    """What was seen, if it cost a worker."""
    if case.outcome.unmet and not case.outcome.is_clean and not case.findings:
        return case.outcome.reason
    first = case.findings[0] if case.findings else None
    return first.symptom if first and first.kind in LOSSES_IN_A_ROW else None
