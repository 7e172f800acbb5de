"""Has a worker make a trial."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Job, Settings
from plugbench.device.base import Device
from plugbench.execute import executor
from plugbench.execute.workers import Worker
from plugbench.properties import contexts, graph_lifetime, leaks

Trial = Callable[[Job, Device, Settings], list[Finding]]

IN_A_WORKER: dict[str, tuple[Trial, str]] = {
    "graph-lifetime": (graph_lifetime.run, "With a graph that outlives other work"),
    "leaks": (leaks.run, "Over many launches and instances"),
    "contexts": (contexts.run, "With two instances at once"),
}
"""Each with the words that go before a crash or an error in it."""

_MORE_SECONDS = 3 * leaks.SECONDS


def attempt(
    name: str, job: Job, worker: Worker, *, may_fork: bool = True, **options: bool
) -> list[Finding]:
    """Of a job that has passed. Raises CannotRun."""
    trial, when = IN_A_WORKER[name]
    seconds = executor.seconds_allowed(job, worker) + _MORE_SECONDS
    try:
        found = worker.call(
            partial(trial, job, **options), seconds, risky=may_fork, judge=job.judge
        )
    except graph_lifetime.CaptureFailed:
        worker.restart()
        raise
    except Fault as fault:
        seen = fault.finding
        symptom = seen.symptom if seen.check else f"{when}: {seen.symptom}"
        found = [replace(seen, symptom=symptom, is_refusal=False)]
    if found:
        worker.restart()  # what the op shares or has leaked must not reach the next case
    return [replace(finding, check=finding.check or name) for finding in found]
