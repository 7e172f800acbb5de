"""Whether anything that a check uses differs between two built revisions. No code is run for that.

A check uses the files that it names, the modules that those import, and the libraries that they
need. Each stands for every file of its name in the repository. Where that cannot show what is used,
any change counts.
"""

import ast
import filecmp
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from plugbench.core.errors import UsageError
from plugbench.trt.loader import elf

_PROSE = re.compile(r"(^|/)(\.git|LICENSE|NOTICE)|\.(md|rst)$|^docs/.*\.(png|svg|jpg)$")
_SOURCE = re.compile(r"(\.([ch](pp|xx|c|h)?|cuh?|inl|cmake|mk|py)|CMakeLists\.txt|Makefile)$")
_LIBRARY = re.compile(r"[\w+-][\w.+-]*\.so\b")
_FINDS_FILES = re.compile(
    r"__(file|path|spec|loader|import)__|importlib|pkgutil|pkg_resources|inspect|runpy|co_filename"
    r"|exec|ctypes|cffi|load_library|subprocess"
)
"""Python code that has one of these names may read any file."""


class Changes:
    def __init__(
        self, old: Path, new: Path, committed: Sequence[str], checks: Sequence[Path]
    ) -> None:
        """The two folders' paths are equally long. `committed` has the files that git says differ,
        and `checks` the check files of both, each by its path from the top."""
        self._tops, self._checks = (old, new), set(checks)
        self._committed = [name for name in committed if self._may_be_read(Path(name))]
        self._differs = functools.cache(self._compare)
        self._files = {file for top in self._tops for file in _files_in(top)}
        self._libraries = {f.name.partition(".")[0] for f in self._files if _LIBRARY.match(f.name)}
        self._named = defaultdict[str, set[Path]](set)
        for file in self._files:
            if file.suffix == ".py" or _LIBRARY.match(file.name):
                name = file.parent.name if file.name == "__init__.py" else file.name
                self._named[name.partition(".")[0]].add(file)

    def may_affect(self, old: Path, new: Path) -> bool:
        """For a check's file in each revision."""
        before, after = (
            msgspec.toml.decode((top / file).read_text(encoding="utf-8-sig"))
            for top, file in zip(self._tops, (old, new), strict=True)
        )
        if repr(sorted(before.items())) != repr(sorted(after.items())) or old.parent != new.parent:
            return True
        seen, waiting = set[Path](), {*self._named_in({**after, "build": ""}, new.parent)}
        while waiting:
            seen.add(file := waiting.pop())
            if self._differs(file) or (names := self._used_by(file)) is None:
                return True
            waiting |= {one for name in names for one in self._named.get(name, ())} - seen
        return False

    def _named_in(self, setting: object, folder: Path) -> Iterator[Path]:
        if isinstance(setting, (dict, list)):
            for one in setting.values() if isinstance(setting, dict) else setting:
                yield from self._named_in(one, folder)
        elif isinstance(setting, str):
            for text in {setting, *map(str.strip, setting.split(":"))}:
                found = [Path(os.path.realpath(top / folder / text)) for top in self._tops]
                own = {p.relative_to(t) for p in found for t in self._tops if p.is_relative_to(t)}
                yield from (own := own & self._files)
                if own:  # a link may lead to another file in each revision
                    yield Path(os.path.normpath(folder / text))
                else:  # it may be a module
                    yield from (
                        one for part in text.split(".") for one in self._named.get(part, ())
                    )

    def _used_by(self, file: Path) -> set[str] | None:
        """The names of modules and libraries. None if it may read some other file that differs."""
        path = self._tops[1] / file
        if file.suffix in (".npy", ".npz", ".safetensors"):
            return set()
        if _LIBRARY.match(file.name):
            return self._used_by_library(path)
        try:
            names = _names_in(ast.parse(path.read_bytes())) if file.suffix == ".py" else None
        except (OSError, SyntaxError, ValueError):
            return None
        return set() if names is None and not self._has_any else names

    def _used_by_library(self, path: Path) -> set[str] | None:
        """It may read data, such as a cubin, but its sources show in the library itself."""
        try:
            own = elf.read(str(path))
        except UsageError:
            return None
        is_module = any(name.startswith("PyInit_") for name in own.defined)
        if any(not _SOURCE.search(n) or (is_module and n.endswith(".py")) for n in self._committed):
            return None
        content = path.read_bytes()
        return {name for name in self._libraries if os.fsencode(f"{name}.") in content}

    @functools.cached_property
    def _has_any(self) -> bool:
        return bool(self._committed) or any(
            map(self._differs, filter(self._may_be_read, self._files))
        )

    def _may_be_read(self, file: Path) -> bool:
        return file not in self._checks and not _PROSE.search(str(file))

    def _compare(self, file: Path) -> bool:
        """A build may write its own folder into what it makes."""
        old, new = (top / file for top in self._tops)
        try:
            if filecmp.cmp(old, new, shallow=False):
                return False
            before, after = _loaded_part(old), _loaded_part(new)
        except (OSError, UsageError):
            return True
        return before.replace(bytes(self._tops[0]), bytes(self._tops[1])) != after


def _files_in(top: Path) -> Iterator[Path]:
    for folder, below, names in os.walk(top):
        below[:] = [name for name in below if name not in (".git", "__pycache__")]
        yield from (Path(folder, name).relative_to(top) for name in names)


def _loaded_part(path: Path) -> bytes:
    """Of a library: no debugging information, and not the id that is made from that."""
    content = path.read_bytes()
    if not _LIBRARY.match(path.name):
        return content
    sections = elf.read(str(path)).sections
    kept = (own for name, own in sections.items() if name != ".note.gnu.build-id")
    return b"".join(content[place] for address, place in kept if address)


def _names_in(code: ast.Module) -> set[str] | None:
    """Of all that it may import; None if it may read other files."""
    names, words = set[str](), set[str]()
    for node in ast.walk(code):
        match node:
            case ast.alias(name=text) | ast.ImportFrom(module=str(text)):
                names |= {*text.split(".")}
            case ast.Constant(value=str(text)):  # as in `__all__`
                names |= {*Path(text).name.split(".")}
            case ast.Name(id=text) | ast.Attribute(attr=text):
                words.add(text)
    return None if any(map(_FINDS_FILES.fullmatch, names | words)) else names
