"""Runs git on the repository that a folder is in, and on no other.

git tells a hook which repository and index it is for, in variables such as GIT_INDEX_FILE. Any git
command that inherits them works on those, whichever folder it runs in.
"""

import contextlib
import functools
import os
import subprocess
from pathlib import Path

from plugbench.core.errors import UsageError

_NOT_LISTED = {"GIT_NAMESPACE", "GIT_QUARANTINE_PATH"}
_OF_THE_USER = {"GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS"}
"""These carry settings such as `git -c safe.directory=...`, and name no repository."""


@functools.cache
def _repository_variables() -> set[str]:
    listed = ""
    with contextlib.suppress(OSError, subprocess.CalledProcessError):  # then no hook started us
        listed = subprocess.check_output(
            ["git", "rev-parse", "--local-env-vars"], stderr=subprocess.DEVNULL, text=True
        )
    return {*listed.split(), *_NOT_LISTED} - _OF_THE_USER


def clean_environment() -> dict[str, str]:
    """For a child process: ours, without the variables that name a repository."""
    return {name: text for name, text in os.environ.items() if name not in _repository_variables()}


def forget_repository() -> None:
    """For a process that is plugbench's own, so that nothing that it runs inherits them."""
    for name in _repository_variables():
        os.environ.pop(name, None)


def run(folder: Path, *arguments: str) -> str:
    """Gives the command's output, or raises UsageError. None of the user's hooks run."""
    options = ("-C", str(folder), "-c", f"core.hooksPath={os.devnull}", "--no-optional-locks")
    try:
        done = subprocess.run(
            ["git", *options, *arguments],
            env=clean_environment(),
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except FileNotFoundError as error:
        raise UsageError("git is not installed") from error
    if done.returncode:
        raise UsageError((done.stderr.strip() or "it has no commit").splitlines()[0])
    return done.stdout.removesuffix("\n")


def top_of(folder: Path) -> Path:
    return Path(run(folder, "rev-parse", "--show-toplevel"))


def commit_of(folder: Path, revision: str = "HEAD") -> str:
    options = ("--verify", "--quiet", "--end-of-options")
    return run(folder, "rev-parse", *options, f"{revision}^{{commit}}")


def changes(folder: Path, *pathspecs: str, with_new: bool = False) -> list[str]:
    """The files that differ from HEAD, by their paths from the top. An ignored one is never new."""
    options = ("--porcelain", "--no-renames", f"--untracked-files={'all' if with_new else 'no'}")
    return [line[3:] for line in run(folder, "status", *options, "--", *pathspecs).splitlines()]
