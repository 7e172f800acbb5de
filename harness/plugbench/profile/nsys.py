"""Finds `nsys`, and has it record and export a report."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from plugbench.core.errors import UsageError
from plugbench.device import abi
from plugbench.profile import privacy

SYSTEM_FOLDERS = (Path("/usr/local/cuda"), Path("/opt/nvidia"))

_PLACES = (
    "bin/nsys",
    "nsight-systems*/bin/nsys",
    "nsight-systems*/*/bin/nsys",
    "host/target-linux-*/nsys",
    "nsight-compute*/host/target-linux-*/nsys",
    "nsight-compute/*/host/target-linux-*/nsys",
)
_OPTIONS = (
    "--trace=cuda,nvtx",
    "--cuda-graph-trace=node",
    # These need privileges, and add nothing about copies.
    "--sample=none",
    "--cpuctxsw=none",
    "--wait=primary",
)
_NAME = "report"


@dataclass(frozen=True)
class Nsys:
    path: Path
    version: str

    @contextlib.contextmanager
    def recording(self, command: Sequence[str], folder: Path) -> Iterator[Iterator[str]]:
        """Runs the command in the folder, and gives its lines. Its input ends if we do."""
        last: deque[str] = deque(maxlen=12)
        with (
            privacy.environment_for_nsys() as environment,
            subprocess.Popen(
                [self.path, "profile", *_OPTIONS, f"--output={_NAME}", *command],
                cwd=folder,
                env={**environment, "TMPDIR": str(folder), "NVTX_DISABLE": ""},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,
            ) as process,
        ):
            lines = _remembered(process, last)
            try:
                yield lines
                deque(lines, maxlen=0)
            except BaseException:
                _stop(process)
                raise
        if not self.report_in(folder).exists():
            raise UsageError(self._no_report(folder, process.returncode, " ".join(last)))

    def _no_report(self, folder: Path, status: int, words: str) -> str:
        if any(folder.rglob("*.qdstrm")):
            fix = "Its importer needs libdw: install libdw1 (Debian, Ubuntu) or elfutils-libs."
        else:
            fix = "`nsys status --environment` checks the set-up, and --nsys names another nsys."
        return f"{self.path} made no report (status {status}). {fix} It said: {words}"

    @staticmethod
    def report_in(folder: Path) -> Path:
        return folder / f"{_NAME}.nsys-rep"

    def export(self, folder: Path) -> Path:
        """The folder's report as an SQLite database, beside it."""
        database = folder / f"{_NAME}.sqlite"
        options = ("--type=sqlite", "--lazy=false", f"--output={database.name}")
        command = (self.path, "export", *options, self.report_in(folder).name)
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", check=False
        )
        if done.returncode or not database.exists():
            raise UsageError(
                f"{self.path} could not export its report. See that {folder.parent} has room, or "
                f"set TMPDIR. It said: {done.stderr.strip()[-500:]}"
            )
        return database


def _remembered(process: "subprocess.Popen[str]", last: deque[str]) -> Iterator[str]:
    for line in process.stdout or ():
        if line.strip():
            last.append(line.strip())
        yield line


def _stop(process: "subprocess.Popen[str]") -> None:
    """Once its command has ended, nsys takes down its own helper processes."""
    assert process.stdin
    process.stdin.close()
    try:
        process.wait(timeout=15)
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        os.killpg(process.pid, signal.SIGKILL)


def native_ranges() -> str:
    if not abi.library("cpu").pb_has_ranges():
        raise UsageError(
            "plugbench was built without NVTX's headers, which `profile` needs. Run "
            "`pip install nvidia-nvtx`, and install plugbench again."
        )
    return "built with NVTX"


def find(named: str | None = None) -> Nsys:
    if named is not None:
        folder = Path(named).expanduser()
        paths = _under(folder) if folder.is_dir() else [Path(shutil.which(named) or folder)]
        if found := next(filter(None, map(_try, paths)), None):
            return found
        raise UsageError(
            f"--nsys {named} is not a working nsys. Give the path of the program, or of the "
            "folder that Nsight is installed in; or leave the option out."
        )
    if found := next(filter(None, map(_try, _candidates())), None):
        return found
    raise UsageError(
        "No nsys was found on PATH, in the CUDA toolkit or in Nsight Compute. Install Nsight "
        "Systems, or conda-forge's `nsight-compute`, which has a copy; or name one with --nsys."
    )


def _candidates() -> Iterator[Path]:
    if on_path := shutil.which("nsys"):
        yield Path(on_path)
    names = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")
    folders = [Path(os.environ[name]) for name in names if os.environ.get(name)]
    for program in filter(None, map(shutil.which, ("nvcc", "ncu"))):
        folders += Path(program).resolve().parents[:2]
    for folder in dict.fromkeys((*folders, Path(sys.prefix), *SYSTEM_FOLDERS)):
        yield from _under(folder)


def _under(folder: Path) -> list[Path]:
    """Of several versions, the newest first."""

    def numbers(path: Path) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", str(path))]

    places = ("nsys", *_PLACES)
    return [path for at in places for path in sorted(folder.glob(at), key=numbers, reverse=True)]


def _try(path: Path) -> Nsys | None:
    """A toolkit has a `bin/nsys` even where Nsight Systems was left out."""
    try:
        done = subprocess.run(
            [path.absolute(), "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=30,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    version = re.search(r"Nsight Systems version (\d[\d.]*)", done.stdout)
    return Nsys(path.absolute(), version[1]) if version and not done.returncode else None
