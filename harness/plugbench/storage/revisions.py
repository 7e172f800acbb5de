"""A commit's files in a folder of their own. The work tree is only read."""

from pathlib import Path

from plugbench.core.errors import UsageError
from plugbench.storage import git

_EXPORTED = "plugbench.exported"
"""A key in the configuration of each clone."""


def top_of(folder: Path) -> Path:
    try:
        return git.top_of(folder)
    except UsageError as error:
        raise UsageError(
            f"--revisions needs a git repository, and {folder} is in none ({error})."
        ) from error


def commit_of(top: Path, revision: str) -> str:
    try:
        return git.commit_of(top, revision)
    except UsageError as error:
        raise UsageError(
            f"{top} has no revision {revision!r}. Name a branch, tag or commit; a shallow clone "
            "must fetch it first."
        ) from error


def files_changed(top: Path, old: str, new: str) -> list[str]:
    options = ("--name-only", "--no-renames", "--ignore-submodules=none", "-z")
    return git.run(top, "diff-tree", "-r", *options, old, new).split("\0")[:-1]


def export(top: Path, commit: str, folder: Path, part_of: str | None = None) -> None:
    """With each submodule that the work tree has, from there. Those are `part_of` this commit."""
    whole = part_of or commit
    options = ("--quiet", "--shared", "--no-checkout", f"--config={_EXPORTED}={whole}")
    git.run(top, "clone", *options, "--", str(top), str(folder))
    git.run(folder, "checkout", "--quiet", "--detach", commit)
    for entry in git.run(folder, "ls-files", "--stage", "-z").split("\0"):
        details, _, path = entry.partition("\t")
        if details.startswith("160000") and (top / path / ".git").exists():
            export(top / path, details.split()[1], folder / path, whole)


def exported_at(folder: Path) -> str:
    """The commit that `export` put there, whatever a build has added; in another repository, ""."""
    return git.run(folder, "config", "--local", "--default=", "--get", _EXPORTED)
