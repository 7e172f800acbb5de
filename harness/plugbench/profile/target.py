"""The program that nsys runs. It is given a private folder, and starts a worker for each device."""

import os
import pickle
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from plugbench.case import Case
from plugbench.checking import project
from plugbench.device.discovery import DeviceInfo
from plugbench.errors import HarnessError, UsageError
from plugbench.pipeline import Settings
from plugbench.result import Result
from plugbench.runner import Runner

JOB, ANSWER = "job.pickle", "answer.pickle"
CASE_DONE = "plugbench has run a case"


def _end_with_input() -> None:
    """nsys stands between us and the command, whose end we learn of in no other way."""
    while os.read(0, 1):
        pass
    os._exit(1)


def _run(
    cases: Sequence[Case], devices: Sequence[DeviceInfo], settings: Settings, own: Path | None
) -> list[Result]:
    """`own` is a folder in the repository whose checks the cases are."""
    if own:
        os.chdir(own)
        project.activate(own)
    results = []
    for device in devices:
        with Runner(device, settings) as runner:
            for case in cases:
                results.append(runner.run(case))
                print(CASE_DONE, flush=True)
    return results


def main(folder: Path) -> None:
    threading.Thread(target=_end_with_input, daemon=True).start()
    folder = folder.absolute()
    answer: list[Result] | Exception
    try:
        answer = _run(*pickle.loads((folder / JOB).read_bytes()))
    except (HarnessError, UsageError) as error:
        answer = error
    (folder / ANSWER).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
