"""Says of each property in a case whether it passed, failed or was not run."""

from dataclasses import replace

from plugbench.cases.case import SweepCase
from plugbench.core.result import Outcome
from plugbench.properties.case_result import State
from plugbench.properties.table import PROPERTIES, TRIALS, AtEdges, Property
from plugbench.spec.options import Options


def of(options: Options, case: SweepCase, outcome: Outcome) -> tuple[Outcome, dict[str, State]]:
    """The outcome gains the reasons for those that were not run. The trials come later."""
    found, reasons = outcome.findings, dict(outcome.not_run)
    rows = [row for row in PROPERTIES.values() if _applies(row, case, options)]
    names = [row.name for row in rows]
    whole = {row.name for row in rows if case.after or isinstance(row, AtEdges)}
    kinds = {finding.kind for finding in found if not finding.check}
    failed = {row.name for row in rows if kinds & set(row.kinds)}
    failed |= {finding.check for finding in found if finding.check}
    failed |= whole if found else set()
    if found and case.values and "other-values" in names:
        failed = {"other-values"}  # the rest passed on ordinary ones
    elif found:
        reasons["other-values"] = "it already fails on ordinary values"
    if options.host == "engine" and (failed or outcome.verdict != "correct"):
        reasons["round-trip"] = "in an engine, only a result that is known to be right shows it"
    if outcome.verdict == "unjudged":
        reasons.setdefault("values", "there is no reference")
    if "guards" in failed:
        reasons.setdefault("fences", "writes past an end hide reads there")
    if not outcome.is_complete or "round-trip" in failed:
        reasons = dict.fromkeys(names, "an earlier finding ended the case")
    for name in set(names) - outcome.ran - whole:
        reasons.setdefault(name, "nothing checked it")
    states: dict[str, State] = {
        name: "failed" if name in failed else "not run" if name in reasons else "passed"
        for name in names
    }
    return replace(outcome, not_run=reasons), states


def _applies(row: Property, case: SweepCase, options: Options) -> bool:
    if case.after:
        return row.name == "reshape"
    if isinstance(row, AtEdges):
        return case.point.edge in row.edges
    return row.name not in TRIALS and row.applies(replace(case, values=()), options)
