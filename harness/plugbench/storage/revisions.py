"""A commit's files in a folder of their own, and its build. The work tree is only read."""

import subprocess
from pathlib import Path

from plugbench.core.errors import UsageError
from plugbench.storage.checkout import git

_LINES_SHOWN = 20


def top_of(folder: Path) -> Path:
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel").rstrip("\n"))
    except UsageError as error:
        raise UsageError(
            f"--revisions needs a git repository, and {folder} is in none ({error})."
        ) from error


def commit_of(top: Path, revision: str) -> str:
    try:
        return git(
            top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
        ).strip()
    except UsageError as error:
        raise UsageError(
            f"{top} has no revision {revision!r}. Name a branch, tag or commit; a shallow clone "
            "must fetch it first."
        ) from error


def export(top: Path, commit: str, folder: Path) -> None:
    """With each submodule that the work tree has, from there."""
    git(top, "clone", "--quiet", "--shared", "--no-checkout", "--", str(top), str(folder))
    git(folder, "checkout", "--quiet", "--detach", commit)
    for entry in git(folder, "ls-files", "--stage", "-z").split("\0"):
        details, _, path = entry.partition("\t")
        if details.startswith("160000") and (top / path / ".git").exists():
            export(top / path, details.split()[1], folder / path)


def build(command: str, folder: Path) -> None:
    """Raises UsageError with the end of its output."""
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        said = "\n".join(done.stdout.splitlines()[-_LINES_SHOWN:])
        raise UsageError(
            f"`{command}` exited with status {done.returncode}." + f" It said:\n{said}" * bool(said)
        )
