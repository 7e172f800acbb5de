"""The files that this process has loaded, and the bytes of a large file without reading it."""

import contextlib
import ctypes
import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def loaded() -> list[str]:
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return list(dict.fromkeys(re.findall(r" (/.*)", maps)))


def file_at(address: Any) -> str | None:
    """The library that a pointer points into, as the loader names it."""
    info = (ctypes.c_char_p * 4)()
    is_known = ctypes.CDLL(None).dladdr(address, info)
    return os.fsdecode(info[0]) if is_known and info[0] else None


@contextlib.contextmanager
def bytes_of(path: str) -> Iterator[mmap.mmap]:
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as held:
        yield held
