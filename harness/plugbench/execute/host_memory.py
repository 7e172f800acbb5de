"""How much of the host's memory a process holds, and how much is left before the kernel kills."""

import contextlib
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_VERSIONS = {
    "": ("memory.max", "anon|shmem"),
    "memory": ("memory.limit_in_bytes", "total_rss|total_shmem"),
}
"""By controller: the file with a cgroup's limit, and what it holds that cannot be reclaimed."""


def held_bytes(pid: int) -> int:
    """Only what it has touched, since CUDA reserves far more addresses than it uses."""
    with contextlib.suppress(OSError):  # it has just ended
        _, resident, of_files, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
        return (resident - of_files) * mmap.PAGESIZE
    return 0


def free_bytes() -> int:
    return min([1024 * _total(Path("/proc/meminfo"), "MemAvailable:"), *_free_in_cgroups()])


def _free_in_cgroups() -> Iterator[int]:
    """A container sees its own cgroup at the top, whatever path it is told."""
    own = Path("/proc/self/cgroup").read_text()
    for controller, path in re.findall(r"(?m)^\d+:(|memory):/(.*)", own):
        limit, held = _VERSIONS[controller]
        for group in (Path(path), *Path(path).parents):
            folder = _CGROUPS / controller / group
            with contextlib.suppress(OSError, ValueError):  # it has no limit
                yield int((folder / limit).read_text()) - _total(folder / "memory.stat", held)


def _total(file: Path, keys: str) -> int:
    return sum(map(int, re.findall(rf"(?m)^(?:{keys}) +(\d+)", file.read_text())))
