"""A scratch copy of the files that one run may change.

asv overwrites files in place, and some before anything is measured. So it works on the copy, and
results/ changes only by renames, once the run is complete.
"""

import contextlib
import fcntl
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from asv import util
from asv.results import Results, get_filename

from plugbench.core.errors import UsageError
from plugbench.core.result import Result
from plugbench.storage import new_files, store


class Staging:
    def __init__(self, scratch: Path, results: Path, machine: str, commit: str, stack: str) -> None:
        self.folder = scratch / "results"
        self.machine_file = scratch / "machines.json"
        self.stored: list[Result] = []
        self._results = results
        self._asv_file = Path(get_filename(machine, commit, stack))
        self._own_file = self._asv_file.with_suffix(store.SUFFIX)
        (self.folder / machine).mkdir(parents=True)

    def load(self) -> None:
        """Takes in this commit's stored results. A damaged file stops the run at its start."""
        if (self._results / self._own_file).exists():
            self.stored = store.read(self._results / self._own_file)
        asv_file = self._results / self._asv_file
        if asv_file.exists():
            try:
                Results.load(str(asv_file))
            except (util.UserError, AttributeError, TypeError, ValueError) as error:
                raise UsageError(
                    f"{asv_file} cannot be read ({error}). Restore it from git, or move it away."
                ) from error
            shutil.copyfile(asv_file, self.folder / self._asv_file)

    def save(self, fresh: Sequence[Result]) -> Path:
        """Adds the results to the stored ones, and returns the machine's folder."""
        merged = {result.case.id: result for result in self.stored}
        for result in fresh:
            if result.outcome.is_news or result.case.id not in merged:
                merged[result.case.id] = result
        if merged:
            store.write(self.folder / self._own_file, merged.values())
        self.put_in_place("*")
        return self._results / self._asv_file.parent

    def put_in_place(self, pattern: str) -> None:
        paths = filter(Path.is_file, self.folder.rglob(pattern))
        new_files.add((self._results / p.relative_to(self.folder), p.read_bytes()) for p in paths)


@contextlib.contextmanager
def staged(results: Path, locks: Path, machine: str, commit: str, stack: str) -> Iterator[Staging]:
    """Also holds the machine, since of two runs at once one would drop the other's results."""
    locks.mkdir(parents=True, exist_ok=True)
    with (locks / f"{machine}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UsageError(
                f"Another `asv run` is measuring {machine} in this checkout. Wait for it to end."
            ) from error
        with tempfile.TemporaryDirectory(prefix="plugbench-") as scratch:
            yield Staging(Path(scratch), results, machine, commit, stack)
