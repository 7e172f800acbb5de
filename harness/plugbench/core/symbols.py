"""The symbols that a shared library defines."""

import shutil
import struct
from collections.abc import Collection, Iterator
from pathlib import Path

from plugbench.core import mapped_files

_SECTION = struct.Struct("<4xI16xQQI20x")
"""Its type, offset, size, and the section that has its names."""
_SYMBOL = struct.Struct("<IBxH16x")
"""Where its name starts, its binding and type, and its section."""
_DYNAMIC_SYMBOLS, _WEAK, _UNIQUE = 11, 2, 10


def _defined(path: str) -> Iterator[tuple[bytes, int, int]]:
    """Each one's name, the byte that has its binding and type, and that byte's place."""
    if not (Path(path).is_file() and Path(path).stat().st_size):
        return
    with mapped_files.bytes_of(path) as content:
        if content[:5] != b"\x7fELF\x02":
            return
        start, count = (int.from_bytes(content[a:b], "little") for a, b in ((40, 48), (60, 62)))
        sections = list(_SECTION.iter_unpack(content[start : start + _SECTION.size * count]))
        for kind, offset, size, link in sections:
            if kind == _DYNAMIC_SYMBOLS:
                symbols = _SYMBOL.iter_unpack(content[offset : offset + size])
                names = content[sections[link][1] : sections[link][1] + sections[link][2]]
                for number, (at, info, section) in enumerate(symbols):
                    if section:
                        yield names[at : names.index(0, at)], info, offset + 24 * number + 4


def exported(path: str) -> dict[bytes, bool]:
    """By name, whether it is unique: the loader keeps one for the whole process, as it does of a
    static variable in an inline function. Empty for a file that is gone, or is no library."""
    return {name: info >> 4 == _UNIQUE for name, info, _ in _defined(path)}


def copy_with_own(names: Collection[bytes], path: str, folder: Path) -> Path:
    """A copy that keeps these unique symbols to itself, among links to the library's neighbours."""
    copy = folder / Path(path).name
    shutil.copyfile(path, copy)
    with copy.open("r+b") as file:
        for name, info, place in _defined(path):
            if name in names:
                file.seek(place)
                file.write(bytes([_WEAK << 4 | info & 15]))
    for neighbour in Path(path).parent.iterdir():
        if neighbour.name != copy.name:
            (folder / neighbour.name).symlink_to(neighbour)
    return copy
