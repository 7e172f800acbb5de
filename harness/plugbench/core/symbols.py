"""The symbols that a shared library defines."""

from pathlib import Path

import numpy as np

from plugbench.core import mapped_files

_SECTION = np.dtype(
    {
        "names": ["type", "offset", "size", "link"],
        "formats": ["<u4", "<u8", "<u8", "<u4"],
        "offsets": [4, 24, 32, 40],
        "itemsize": 64,
    }
)
_SYMBOL = np.dtype(
    {
        "names": ["name", "info", "section"],
        "formats": ["<u4", "u1", "<u2"],
        "offsets": [0, 4, 6],
        "itemsize": 24,
    }
)
_DYNAMIC_SYMBOLS, _UNIQUE = 11, 10


def exported(path: str) -> dict[bytes, bool]:
    """By name, whether the loader keeps one copy of it for the whole process, as it does of a
    static variable in an inline function. Empty for a file that is gone, or is no library."""
    if not (Path(path).is_file() and Path(path).stat().st_size):
        return {}
    with mapped_files.bytes_of(path) as content:
        if content[:5] != b"\x7fELF\x02":
            return {}
        start, count = (int.from_bytes(content[a:b], "little") for a, b in ((40, 48), (60, 62)))
        sections = np.frombuffer(content[start : start + 64 * count], _SECTION).tolist()
        for kind, offset, size, link in sections:
            if kind == _DYNAMIC_SYMBOLS:
                symbols = np.frombuffer(content[offset : offset + size], _SYMBOL).tolist()
                names = content[sections[link][1] : sections[link][1] + sections[link][2]]
                return {
                    names[at : names.index(0, at)]: info >> 4 == _UNIQUE
                    for at, info, section in symbols
                    if section
                }
    return {}
