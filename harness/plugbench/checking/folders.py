"""Several check files as one run: which they are, what each is called, and their report."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from plugbench.checking.tree import ReportGroup
from plugbench.core.errors import UsageError
from plugbench.spec.acceptance import Acceptance
from plugbench.storage import recognition

_TELLING_KEYS = {"library", "plugin", "op", "inputs", "reference"}


@dataclass(frozen=True, kw_only=True, repr=False)
class FolderData(ReportGroup):
    """Each child is a file's report, or a group whose gap says why the file gave none."""

    notes: Sequence[str] = ()
    seconds: float = 0.0
    accepted_for_all: Sequence[Acceptance] = ()
    """By the command, and not by a file."""

    @property
    def no_longer_found(self) -> Sequence[str]:
        shared = [one for one in self.accepted if one.by in self.accepted_for_all]
        return self.gathered(lambda check: check.unneeded([*check.accepted, *shared]))


def files_of(targets: Sequence[str]) -> tuple[dict[str, Path], list[Path]]:
    """The check files by name, and the TOML files of other tools. Raises UsageError."""
    files, foreign, folders = dict[str, Path](), list[Path](), list[Path]()
    for target in (Path(one).expanduser() for one in targets):
        if os.path.isdir(target):  # noqa: PTH112, as for a long name
            every = recognition.toml_files(target)
            foreign += filter(_is_foreign, every)
            own = [path for path in every if path not in foreign]
            folders.append(target)
        elif target.suffix.lower() == ".toml":
            own = [target]
            folders.append(target.parent)
        else:
            raise UsageError(
                f"{target} is neither a check file nor a folder, and only those can be checked "
                "together. Give it a command of its own."
            )
        if not own:
            raise UsageError(f"{target} has no check file. `plugbench init` writes one.")
        files |= {os.path.abspath(path): path for path in own}  # noqa: PTH100, which drops `..`
    top = Path(os.path.commonpath(list(map(os.path.abspath, folders))))
    named: dict[str, Path] = {}
    for whole, path in files.items():
        name = recognition.name_of(Path(whole), top)
        named[name + path.suffix if name in named else name] = path
    return named, foreign


def _is_foreign(path: Path) -> bool:
    """A file that cannot be read may be a check, and must be reported."""
    try:
        keys = msgspec.toml.decode(path.read_text(encoding="utf-8-sig")).keys()
    except (OSError, RecursionError, ValueError, msgspec.DecodeError):
        return False
    return not (keys & _TELLING_KEYS or recognition.is_check(path, is_named=True))
