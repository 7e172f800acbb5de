"""What a trial is made on: a case that has passed, whether of a check or of the suite."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from plugbench.core.case import Case
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Fault, Finding, Note
from plugbench.core.job import Job
from plugbench.core.result import Outcome
from plugbench.execute import executor
from plugbench.execute.workers import Worker

MORE_SECONDS = 36
"""That a trial may take, beyond the time of its job."""


class Seen(NamedTuple):
    """With neither findings nor notes, the trial is passed."""

    findings: Sequence[Finding] = ()
    notes: Sequence[Note] = ()


class Spoiled(CannotRun):
    """The op's libraries may now be in any state, so its process is replaced."""


@dataclass(kw_only=True, eq=False)
class Specimen(ABC):
    case: Case
    outcome: Outcome
    """The trials add their findings and notes to it, and say there what they ran."""
    worker: Worker
    kernel: Hashable
    """The same for all cases that run the same code."""
    group: Hashable
    """The same for kernels that differ only in their formats."""
    elements: int = 0
    is_edge: bool = False
    is_variant: bool = False
    """Whether its op is one of the suite's."""
    skip: frozenset[str] = field(default_factory=frozenset)
    """The properties that the user left out."""
    failed_in: str | None = None
    """The trial that gave it a finding."""

    @abstractmethod
    def job(self) -> Job:
        """Raises CannotRun."""

    @abstractmethod
    def pair(self, *, swapped: bool = False) -> tuple[Job, str]:
        """Its job with an `other` shape, and that shape. Raises CannotRun if there is none."""

    def pair_is_sound(self) -> bool:
        """Whether the other shape passes alone, and this one after it."""
        return True

    def reported(self, found: Sequence[Finding], job: Job) -> list[Finding]:
        """Those that the user has not waived."""
        return list(found)

    def unaccepted(self, found: Sequence[Finding]) -> Sequence[Finding]:
        """It keeps the others, to be shown."""
        return found

    def attempt(self, work: Callable[..., list[Finding]], job: Job, when: str) -> list[Finding]:
        """Has the worker do `work(job, device, settings)`. `when` goes before a crash or an error.

        Raises CannotRun.
        """
        worker, may_fork = self.worker, "fences" not in self.outcome.not_run
        seconds = executor.seconds_allowed(job, worker) + MORE_SECONDS
        try:
            found = worker.call(partial(work, job), seconds, risky=may_fork, judge=job.judge)
        except Spoiled:
            worker.restart()
            raise
        except Fault as fault:
            seen = fault.finding
            symptom = seen.symptom if seen.check else f"{when}: {seen.symptom}"
            found = [replace(seen, symptom=symptom, is_refusal=False)]
        if found:
            worker.restart()  # what the op shares or has leaked must not reach the next case
        return self.reported(found, job)


def beside(found: Sequence[Finding], shape: str) -> list[Finding]:
    return [replace(one, symptom=f"{one.symptom} The other shape was {shape}.") for one in found]
