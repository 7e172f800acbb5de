"""A set of cases that `run`, `profile` and `asv run` choose from."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from pathlib import Path

from plugbench.core.case import Case
from plugbench.core.job import Settings
from plugbench.core.result import Result
from plugbench.device.discovery import DeviceInfo


class Suite(ABC):
    """plugbench's own families, or the checks in a user's repository."""

    def __init__(self) -> None:
        self.code_files: set[Path] = set()
        """The Python files of its ops and references."""
        self.files_used: set[Path] = set()
        """Its arrays, and every module that its cases have imported so far."""

    @abstractmethod
    def cases(self) -> list[Case]: ...

    def reported_cases(self) -> list[Case]:
        """Those that `profile` runs when it is given no pattern."""
        return self.cases()

    @abstractmethod
    def run(
        self, cases: Sequence[Case], device: DeviceInfo, settings: Settings
    ) -> Generator[Result, None, None]:
        """A result for each case, in order. Closing the generator ends its workers."""


def exit_status(results: Sequence[Result]) -> int:
    """0 only if something ran and all that ran was as predicted; 2 if a check is broken."""
    outcomes = [result.outcome for result in results]
    if any(outcome.is_broken for outcome in outcomes):
        return 2
    ran = any(outcome.verdict != "skipped" for outcome in outcomes)
    return 0 if ran and all(outcome.as_predicted for outcome in outcomes) else 1
