"""The program that nsys and ncu run. It takes a private folder, and starts each device's worker."""

import os
import pickle
import sys
import threading
from collections.abc import Mapping, Sequence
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
        """Gives the command that carries it out, from that folder."""
        (folder / ORDER).write_bytes(pickle.dumps((Path.cwd(), dict(os.environ), tuple(self))))
        return [sys.executable, "-m", "plugbench.profile.target", "."]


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
    started_in, environment, order = pickle.loads((folder / ORDER).read_bytes())
    (folder / ORDER).unlink()
    privacy.restore(environment)
    os.chdir(started_in)
    # nsys also records what its command prints, and an op may print anything.
    progress = os.fdopen(os.dup(1), "w")
    with (folder / LOG).open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    answer: Answer | Exception
    try:
        answer = _run(Order(*order), progress)
    except (HarnessError, UsageError) as error:
        answer = error
    (folder / ANSWER).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
