"""The files that this process has loaded, and the bytes of a large file without reading it."""

import contextlib
import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path


def loaded() -> list[str]:
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return list(dict.fromkeys(re.findall(r" (/.*)", maps)))


@contextlib.contextmanager
def bytes_of(path: str) -> Iterator[mmap.mmap]:
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as held:
        yield held
