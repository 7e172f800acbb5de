"""Says of each check in a case whether it passed, failed or was not run."""

from dataclasses import replace

from plugbench.cases import sweep
from plugbench.cases.case import SweepCase
from plugbench.core.result import Outcome
from plugbench.properties import other_values
from plugbench.properties.case_result import State
from plugbench.properties.table import PROPERTIES, TRIALS
from plugbench.spec.options import Options


def of(options: Options, case: SweepCase, outcome: Outcome) -> tuple[Outcome, dict[str, State]]:
    """The outcome gains the reasons for those that were not run."""
    found, reasons = outcome.findings, dict(outcome.not_run)
    applies = {
        "round-trip": bool(case.forced),
        "other-values": other_values.apply_to(replace(case, values=()), options),
        **dict.fromkeys(("reshape", *TRIALS), False),
        "widths": case.point.edge in sweep.WIDTHS,
        "large": case.point.edge in sweep.HUGE,
    }
    names = ["reshape"] if case.after else [name for name in PROPERTIES if applies.get(name, True)]
    kinds = {finding.kind for finding in found if not finding.check}
    failed = {name for name in names if kinds & set(PROPERTIES[name].kinds)}
    failed |= {finding.check for finding in found if finding.check}
    failed |= {"widths", "large"} & set(names) if found else set()
    failed |= {"reshape"} if found and case.after else set()
    if found and case.values and "other-values" in names:
        failed = {"other-values"}  # the rest passed on ordinary ones
    elif found:
        reasons["other-values"] = "it already fails on ordinary values"
    if options.host == "engine" and (failed or not options.reference):
        reasons["round-trip"] = "in an engine, only a result that is known to be right shows it"
    if "guards" in failed:
        reasons.setdefault("fences", "writes past an end hide reads there")
    if not outcome.is_complete or "round-trip" in failed:
        reasons = dict.fromkeys(names, "an earlier finding ended the case")
    states: dict[str, State] = {
        name: "failed" if name in failed else "not run" if name in reasons else "passed"
        for name in names
    }
    return replace(outcome, not_run=reasons), states
