"""Progress of a long run, on standard error."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from plugbench.core.case import Case
from plugbench.core.job import Settings
from plugbench.core.result import Result
from plugbench.device.discovery import DeviceInfo
from plugbench.execute.suite import Suite
from plugbench.report.tables import console

_LOG_EVERY_SECONDS = 10


def run_with_progress(
    suite: Suite, cases: Sequence[Case], device: DeviceInfo, settings: Settings
) -> list[Result]:
    with (
        closing(tracked(cases, device.label)) as each,
        closing(suite.run(each, device, settings)) as results,
    ):
        return list(results)


def tracked(cases: Sequence[Case], device: str) -> Generator[Case, None, None]:
    """Shows a bar on a terminal as the cases are taken, and elsewhere a line now and then."""
    out = console(stderr=True)
    if not out.is_terminal:
        yield from _logged(cases, device)
        return
    name = TextColumn("{task.description}", markup=False)
    columns = BarColumn(bar_width=15), MofNCompleteColumn(), TimeElapsedColumn(), name
    with Progress(*columns, console=out, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("", total=len(cases))
        for done, case in enumerate(cases):
            progress.update(task, description=f"{device}: {case.id}", completed=done)
            yield case


def busy(text: str) -> AbstractContextManager[object]:
    """A spinner on a terminal, and nothing elsewhere."""
    out = console(stderr=True)
    return out.status(text) if out.is_terminal else nullcontext()


def _logged(cases: Sequence[Case], device: str) -> Iterator[Case]:
    last = time.monotonic()
    for done, case in enumerate(cases):
        if time.monotonic() - last >= _LOG_EVERY_SECONDS:
            last = time.monotonic()
            console(stderr=True).print(f"{device}: {done} of {len(cases)} cases done")
        yield case
