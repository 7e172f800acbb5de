"""Chooses the cases for an op's trials, and makes them in the table's order."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from plugbench.core import progress
from plugbench.core.errors import CannotRun, MachineLimit
from plugbench.execute import judging
from plugbench.properties import table
from plugbench.properties.specimen import Seen, Specimen
from plugbench.properties.table import Survey, Trial

_FORMATS_A_TYPE = 2
_OTHER_FORMATS = f"they are made in {_FORMATS_A_TYPE} formats of each type; `--only` picks another"


class Scheduler:
    """What it finds goes into each specimen's outcome."""

    def __init__(self) -> None:
        self.not_run: dict[str, str] = {}
        """The trials that were left out of some kernels, or of all, each with the reason."""
        self._chosen: dict[Hashable, Specimen] = {}
        self._formats = Counter[Hashable]()
        self._surveyed: set[tuple[str, Hashable]] = set()
        self._ahead: dict[tuple[str, Specimen], Seen | CannotRun] = {}

    def early(self, specimen: Specimen) -> None:
        """For each case as it passes. The first of each kernel is chosen."""
        if specimen.is_edge or specimen.kernel in self._chosen:
            return
        trials = [row for row in rows_for(specimen.case.host) if isinstance(row, Trial)]
        if self._formats[specimen.group] == _FORMATS_A_TYPE:
            self.not_run |= {row.name: _OTHER_FORMATS for row in trials}
            return
        self._formats[specimen.group] += 1
        self._chosen[specimen.kernel] = specimen
        for row in trials:
            if row.is_early:
                self._make(row, [specimen])

    def has_chosen(self, kernel: Hashable) -> bool:
        return kernel in self._chosen

    def late(self, specimens: Sequence[Specimen], ahead: Sequence[Specimen] = ()) -> None:
        """For those that have passed. A survey takes those `ahead` along, which are yet to run."""
        chosen = [one for one in specimens if self._chosen.get(one.kernel) is one]
        for row in rows_for(specimens[0].case.host) if specimens else ():
            if isinstance(row, Survey):
                self._survey(row, specimens, ahead)
            elif not row.is_early:
                self._make(row, chosen)
        for one in (one for one in chosen if not one.outcome.findings):
            one.outcome = replace(one.outcome, trials_not_run=self._left_out_of(one))

    def _make(self, row: Trial, specimens: Sequence[Specimen]) -> None:
        is_spoiled = False
        each = progress.counted(
            row.name, _open_to(row, specimens), lambda one: f"{one.case.dtype} at {one.case.shape}"
        )
        for one in each:
            if is_spoiled:
                _record(row, one, CannotRun("an earlier type may have spoiled what the op shares"))
                continue
            try:
                seen = row.run(one)
            except CannotRun as error:
                _record(row, one, error)
            else:
                _record(row, one, seen)
                is_spoiled = row.may_spoil and any(seen) and not one.worker.survives_crashes

    def _survey(self, row: Survey, now: Sequence[Specimen], ahead: Sequence[Specimen]) -> None:
        now = _open_to(row, now)
        if new := [one for one in now if (row.name, one.kernel) not in self._surveyed]:
            every = list(dict.fromkeys([*new, *ahead]))
            self._surveyed |= {(row.name, one.kernel) for one in every}
            try:
                self._ahead |= {(row.name, one): seen for one, seen in row.run(every).items()}
            except MachineLimit as error:
                self._ahead[row.name, new[0]] = error
            except CannotRun as error:
                self.not_run[row.name] = str(error).rstrip(".")
        for one in now:
            if (row.name, one) in self._ahead:
                _record(row, one, self._ahead.pop((row.name, one)))

    def _left_out_of(self, specimen: Specimen) -> dict[str, str]:
        outcome = specimen.outcome
        reasons = {**self.not_run, **outcome.not_run}
        names = (row.name for row in rows_for(specimen.case.host) if row.name not in specimen.skip)
        return {
            n: reasons.get(n, "it has nothing to look at here")
            for n in names
            if n not in outcome.ran
        }


def rows_for(host: str) -> list[Trial | Survey]:
    rows = table.TRIALS.values()
    return [row for row in rows if isinstance(row, Survey) or row.only_host in (None, host)]


def _open_to(row: Trial | Survey, specimens: Sequence[Specimen]) -> list[Specimen]:
    return [one for one in specimens if not one.outcome.findings and row.name not in one.skip]


def _record(row: Trial | Survey, specimen: Specimen, seen: Seen | CannotRun) -> None:
    outcome = specimen.outcome
    if isinstance(seen, CannotRun):
        outcome = outcome.without(row.name, seen)
    elif seen.findings:
        found = [replace(one, check=one.check or row.name) for one in seen.findings]
        outcome = outcome.having_run(row.name)
        if failing := specimen.unaccepted(found):
            outcome, specimen.failed_in = judging.faulty(outcome, failing), row.name
    elif seen.notes:
        outcome = replace(outcome, notes=(*outcome.notes, *seen.notes))
        outcome = outcome.without(row.name, "it ended with a note")
    else:
        outcome = outcome.having_run(row.name)
    specimen.outcome = outcome
