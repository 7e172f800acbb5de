"""Sorts out the findings of an op whose launches differ."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from plugbench.core.finding import Finding, Kind


def unskipped(
    found: Sequence[Finding], kinds: Collection[Kind], *, has_reference: bool
) -> list[Finding]:
    """Without those kinds, which other checks can show too. A launch that differs from the
    reference is still wrong."""
    kept = [finding for finding in found if finding.kind not in kinds]
    is_wrong = any(finding.kind in ("wrong-values", "unwritten") for finding in kept)
    if has_reference and not is_wrong:
        unsteady = [f for f in found if f.kind == "nondeterministic" and f.kind in kinds]
        kept += [replace(finding, kind="wrong-values") for finding in unsteady[:1]]
    return kept


def without_chance(findings: Sequence[Finding]) -> list[Finding]:
    """One random byte in 65,536 equals both poisons, and so looks unwritten."""
    unsteady = {f.tensor: f.bytes_affected or 0 for f in findings if f.kind == "nondeterministic"}
    return [
        f
        for f in findings
        if f.kind != "unwritten" or 1000 * (f.bytes_affected or 0) > unsteady.get(f.tensor, 0)
    ]


def as_unsteady(findings: Sequence[Finding]) -> list[Finding]:
    """What differs from the op's own earlier result is not known to be wrong, but is unsteady."""
    unsteady = {finding.tensor for finding in findings if finding.kind == "nondeterministic"}
    kept = [finding for finding in without_chance(findings) if finding.kind != "wrong-values"]
    for finding in findings:
        if finding.kind == "wrong-values" and finding.tensor not in unsteady:
            where = f"'{finding.tensor}' first at index {finding.first_index}"
            symptom = f"Two launches on the same inputs differ, in {where}."
            kept.append(
                replace(finding.because(None, None), kind="nondeterministic", symptom=symptom)
            )
    return kept
