"""Progress of a long run, on standard error."""

import os
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from rich.cells import cell_len, set_cell_size
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from plugbench.core import progress
from plugbench.core.case import Case
from plugbench.core.job import Settings
from plugbench.core.result import Result
from plugbench.device.discovery import DeviceInfo
from plugbench.execute.suite import Suite
from plugbench.report.tables import console

_LOG_EVERY_SECONDS = 10
_CLEAR_LINE = "\r\x1b[K"
_BETWEEN_STEPS = " > "


def run_with_progress(
    suite: Suite, cases: Sequence[Case], device: DeviceInfo, settings: Settings
) -> list[Result]:
    with (
        closing(tracked(cases, device.label)) as each,
        closing(suite.run(cases, device, settings)) as results,
    ):
        return [result for _, result in zip(each, results, strict=True)]


def tracked(cases: Sequence[Case], device: str) -> Generator[Case, None, None]:
    """Shows a bar on a terminal as the cases are taken, and elsewhere a line now and then."""
    out = console(stderr=True)
    if not out.is_terminal:
        last = time.monotonic()
        for done, case in enumerate(cases):
            if time.monotonic() - last >= _LOG_EVERY_SECONDS:
                last = time.monotonic()
                out.print(f"{device}: {done} of {len(cases)} cases done")
            yield case
        return
    name = TextColumn("{task.description}", markup=False)
    columns = BarColumn(bar_width=15), MofNCompleteColumn(), TimeElapsedColumn(), name
    with Progress(*columns, console=out, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=len(cases))
        for done, case in enumerate(cases):
            bar.update(task, description=f"{device}: {case.id}", completed=done)
            yield case


@contextmanager
def busy(text: str) -> Iterator[None]:
    """On a terminal, one line with this text and the steps that are under way. Nothing elsewhere.

    The line is drawn only between steps. A thread that refreshed it would take time from an op
    that is timed in this process, and could hold a lock as the process forks.
    """
    if not (sys.stderr and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        yield
        return
    with progress.listening(_draw), progress.step(text):
        yield


def _draw(steps: Sequence[str]) -> None:
    with suppress(OSError):  # a run may outlive its terminal
        columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        # What an op prints follows the line, and so shows which case it is from.
        line = f"{_fitted(steps, columns - 2)} " if steps else ""
        print(_CLEAR_LINE + line, end="", file=sys.stderr, flush=True)


def _fitted(steps: Sequence[str], columns: int) -> str:
    """A line that wrapped could not be cleared. The longest steps lose their ends.

    >>> _fitted(["Checking", "node 2 of 5: /encoder/layer.0/attention", "case 1 of 9: a\\nb"], 54)
    'Checking > node 2 of 5: /encoder... > case 1 of 9: a?b'
    """
    texts = ["".join(c if c.isprintable() else "?" for c in text[:columns]) for text in steps]
    for most in range(columns, 3, -1):
        cut = (t if cell_len(t) <= most else f"{set_cell_size(t, most - 3)}..." for t in texts)
        if cell_len(line := _BETWEEN_STEPS.join(cut)) <= columns:
            return line
    return ""
