"""The program that nsys and ncu run. It takes a private folder, and starts each device's worker."""

import os
import pickle
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from plugbench.checking.repository import suite_of
from plugbench.core.case import Case
from plugbench.core.errors import HarnessError, UsageError
from plugbench.core.job import Settings
from plugbench.core.result import Result
from plugbench.device.discovery import DeviceInfo
from plugbench.profile import privacy

Answer = tuple[list[Result], set[Path]]
"""With the files that the suite used."""

ORDER, ANSWER, LOG = "order.pickle", "answer.pickle", "log"
CASE_DONE = "plugbench has run a case"


def _end_with_input() -> None:
    """nsys stands between us and the command, whose end we learn of in no other way."""
    while os.read(0, 1):
        pass
    os._exit(1)


class Order(NamedTuple):
    checks: Mapping[str, Mapping[str, Any]]
    """The settings of each, by name; none for the suite of the folder that it was started in."""
    cases: Sequence[Case]
    devices: Sequence[DeviceInfo]
    settings: Settings

    def place_in(self, folder: Path) -> list[str]:
        return place(partial(_run, self), folder)


def place(work: Callable[[TextIO], object], folder: Path) -> list[str]:
    """Gives the command that does it, from that folder. It gets a stream for its progress."""
    (folder / ORDER).write_bytes(pickle.dumps((Path.cwd(), dict(os.environ), work)))
    return [sys.executable, "-m", "plugbench.profile.target", "."]


def answer_in(folder: Path, said: Sequence[str]) -> Any:
    """What the work returned or raised. `said` are the lines that the profiler printed."""
    if not (folder / ANSWER).exists():
        log = folder / LOG
        own = log.read_text(errors="replace").splitlines(keepends=True) if log.exists() else []
        raise HarnessError(
            f"The run under nsys ended early. It said:\n{''.join([*said, *own][-40:])}"
        )
    if isinstance(answer := pickle.loads((folder / ANSWER).read_bytes()), Exception):
        raise answer
    return answer


def _run(order: Order, progress: TextIO) -> Answer:
    checks, cases, devices, settings = order
    suite, results = suite_of(checks, Path.cwd()), []
    for device in devices:
        for result in suite.run(cases, device, settings):
            results.append(result)
            print(CASE_DONE, file=progress, flush=True)
    return results, suite.files_used


def main(folder: Path) -> None:
    threading.Thread(target=_end_with_input, daemon=True).start()
    folder = folder.absolute()
    started_in, environment, work = pickle.loads((folder / ORDER).read_bytes())
    (folder / ORDER).unlink()
    privacy.restore(environment)
    os.chdir(started_in)
    # nsys also records what its command prints, and an op may print anything.
    progress = os.fdopen(os.dup(1), "w")
    with (folder / LOG).open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    answer: object
    try:
        answer = work(progress)
    except (HarnessError, UsageError) as error:
        answer = error
    (folder / ANSWER).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
