"""Whether the code that runs is the code of a commit."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from plugbench.core.errors import UsageError
from plugbench.device import abi
from plugbench.storage import git, recognition

CHECKS_FOLDER = recognition.CHECKS_FOLDER

_CODE_FOLDERS = ("harness", "plugin_src", "benchmarks", CHECKS_FOLDER)
_NATIVE_SUFFIXES = (".cmake", ".cpp", ".cu", ".cuh", ".h", ".txt")


def native_digest(sources: Path) -> str:
    """The digest that plugin_src/build_info.cmake builds into the libraries."""
    paths = (path for path in sources.rglob("*") if path.suffix in _NATIVE_SUFFIXES)
    names = sorted(path.relative_to(sources).as_posix() for path in paths if path.is_file())
    listing = "".join(
        f"{name} {hashlib.sha256((sources / name).read_bytes()).hexdigest()}\n" for name in names
    )
    return hashlib.sha256(listing.encode()).hexdigest()


def _python_sources(package: Path) -> dict[Path, bytes]:
    paths = (path for path in package.rglob("*.py") if path.is_file())
    return {path.relative_to(package): path.read_bytes() for path in paths}


def repository_containing(folder: Path) -> Path | None:
    """The folder that `plugbench init` set up, if this is in one."""
    above = (folder, *folder.parents)
    root = next((one for one in above if (one / "asv.conf.json").exists()), None)
    if not root or (root / "harness" / "plugbench").is_dir():
        return None
    return root if check_files(root) else None


def check_files(root: Path) -> list[Path]:
    """A subfolder may also hold the TOML files of other tools."""
    folder = root / CHECKS_FOLDER
    each = recognition.toml_files(folder)
    return [one for one in each if one.parent == folder or recognition.is_check(one, is_named=True)]


@dataclass(frozen=True)
class Checkout:
    root: Path
    is_users: bool = False
    """Whether it holds a user's checks, and not plugbench itself."""

    @classmethod
    def containing(cls, folder: Path) -> "Checkout":
        """The plugbench checkout that the folder is in, or the user's project; or UsageError."""
        if root := repository_containing(folder):
            try:
                git.commit_of(root)
            except UsageError as error:
                raise UsageError(
                    f"{root} is not in a git repository with a commit ({error}), and results are "
                    "saved by commit. Commit it, or use `plugbench run`, which needs none."
                ) from error
            return cls(root, is_users=True)
        try:
            checkout = cls(git.top_of(folder))
            checkout.head()
            if not (checkout.root / "harness" / "plugbench").is_dir():
                raise UsageError(f"the repository at {checkout.root} is another project's")
        except UsageError as error:
            raise UsageError(
                f"{folder} is not in a git checkout of plugbench ({error}), and results are "
                "saved by commit. Work in a `git clone`, or use `plugbench run`, which needs none."
            ) from error
        return checkout

    def head(self) -> str:
        return git.commit_of(self.root)

    def uncommitted(self, code: Iterable[Path] = (), used: Iterable[Path] = ()) -> list[str]:
        """Changed files outside results/, and new files among the code.

        Each file in `code` must be in git. One in `used` may instead lie outside the repository or
        be ignored, as installed packages and built files are.
        """
        top = git.top_of(self.root)
        own = (path.resolve() for path in used if "site-packages" not in path.parts)
        paths = [f":(literal){path}" for path in own if path.is_relative_to(top)]
        names = {
            *git.changes(self.root, ":/", ":(exclude)results"),
            *git.changes(self.root, *_CODE_FOLDERS, *paths, with_new=True),
        }
        for path in (path.resolve() for path in code if path.is_file()):
            # Asked in its own folder, which may be a submodule's.
            listing = (path.parent, "ls-files", f":(literal){path}")
            if not (path.is_relative_to(top) and git.run(*listing)):
                names.add(os.path.relpath(path, top))
        return sorted(names)

    def install_differences(self) -> list[str]:
        """The parts of the running install that were not made from this checkout's files."""
        if self.is_users:
            return []
        installed = _python_sources(Path(__file__).parent.parent)
        own = _python_sources(self.root / "harness" / "plugbench")
        names = sorted(str(n) for n in {*installed, *own} if installed.get(n) != own.get(n))
        digest = native_digest(self.root / "plugin_src")
        builds: tuple[abi.Build, ...] = ("cpu", "cuda")
        built = [build for build in builds if abi.library_path(build)]
        stale = [b for b in built if abi.library(b).pb_source_digest().decode() != digest]
        return names + [f"the native {build} library" for build in stale]

    def objection(self, code: Iterable[Path] = (), used: Iterable[Path] = ()) -> str | None:
        """Why results must not carry HEAD's name; None if they may."""
        if files := self.uncommitted(code, used):
            return f"There are uncommitted changes ({_some(files)}). Commit or stash them."
        if parts := self.install_differences():
            return (
                f"The installed plugbench does not match this checkout ({_some(parts)}). "
                "Run `make bench` or `pip install .` again."
            )
        return None


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
