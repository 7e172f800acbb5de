"""Keeps environment variables, which often hold tokens, out of a report.

nsys records its own environment, and that of every other process that it may read.
"""

import contextlib
import mmap
import os
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from plugbench.core.errors import UsageError
from plugbench.device import abi

_NEEDED_TO_START = (
    *("PATH", "HOME", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE"),
    *("PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYTHONUTF8"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"),
)
_CANARY = "PLUGBENCH_CANARY"


@contextlib.contextmanager
def environment_for_nsys() -> Iterator[dict[str, str]]:
    """Only what Python needs to start, and a preloaded library that hides the other processes'.

    Meanwhile an idle process holds a variable by which `has_leaked` can tell whether that worked.
    """
    if not (path := abi.library_path("hide_environ")):
        raise UsageError("plugbench's native libraries are incomplete. Install plugbench again.")
    needed = {name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ}
    with (
        path.open("rb") as library,
        subprocess.Popen(["cat"], env={**needed, _CANARY: "1"}, stdin=subprocess.PIPE),
    ):
        # By its descriptor, since LD_PRELOAD cannot name a path that has a space.
        yield {**needed, "LD_PRELOAD": f"/proc/{os.getpid()}/fd/{library.fileno()}"}


def restore(users: Mapping[str, str]) -> None:
    """Under nsys: gives this process, and so its workers, the user's variables beside nsys's."""
    preloads = ":".join(own.get("LD_PRELOAD", "") for own in (os.environ, users)).split(":")
    kept = ":".join(one for one in preloads if one and not one.startswith("/proc/"))
    os.environ.update({**users, **os.environ, "LD_PRELOAD": kept})


def has_leaked(export: Path) -> bool:
    with export.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(_CANARY.encode()) >= 0
