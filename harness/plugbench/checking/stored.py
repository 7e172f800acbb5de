"""What is kept of a checked case beyond its run, in stored results and on pages."""

from dataclasses import replace

from plugbench.core.finding import Note
from plugbench.core.result import Outcome, WorstError
from plugbench.properties.case_result import CheckResult

_LARGEST = 1e30
"""Of the numbers that a stored result may hold."""


def outcome_of(result: CheckResult) -> Outcome:
    """With the case's worst error, and each of its notes once."""
    worst = None
    if found := result.accuracy:
        figures = {"share": found.share, "error": found.error, "allowed": found.allowed}
        worst = WorstError(**{k: float(v) if v < _LARGEST else None for k, v in figures.items()})
    outcome, notes = result.outcome, list(result.notes)
    for finding, by, _ in result.accepted:
        reason = f" ({by.reason})" if by.reason else ""
        notes.append(Note("accepted", f"{finding.kind}{reason}: {finding.message}"))
    if outcome.verdict == "faulty" and not outcome.findings:  # as for a fault that was predicted
        accepted = tuple(one.finding for one in result.accepted)
        outcome = replace(outcome, findings=accepted, as_predicted=True)
    return replace(outcome, notes=tuple(dict.fromkeys(notes)), accuracy=worst)
