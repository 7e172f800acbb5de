"""Keeps a command's output apart from what a user's code prints, and from the user's files."""

import atexit
import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from plugbench.core.errors import UsageError
from plugbench.report import junit


def _send_stdout_to(descriptor: int) -> None:
    sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)  # what native code has printed
    os.dup2(descriptor, 1)


@contextlib.contextmanager
def prints_to_stderr() -> Iterator[None]:
    """For while a user's code may run in this process. It moves file descriptor 1 itself."""
    own = os.dup(1)
    _send_stdout_to(2)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        _send_stdout_to(own)
        os.close(own)
        atexit.register(_send_stdout_to, 2)  # runs before the handlers of that code


def _is_junit(path: Path) -> bool:
    with (
        contextlib.suppress(ElementTree.ParseError, LookupError, OSError, ValueError),
        path.open("rb") as file,
    ):
        _, root = next(ElementTree.iterparse(file, events=("start",)))
        return root.tag in ("testsuites", "testsuite")
    return False


def claim_junit(path: Path) -> None:
    """Raises UsageError unless it may be written. An earlier result there is withdrawn."""
    if os.path.isdir(path) or not os.access(path if os.path.exists(path) else path.parent, os.W_OK):  # noqa: PTH110, PTH112
        raise UsageError(f"Cannot write {path}. Give --junit a file in a folder that exists.")
    if path.is_file() and path.stat().st_size and not _is_junit(path):
        raise UsageError(
            f"--junit would replace {path}, which is not a JUnit file. Give it a file of its own, "
            "as in `plugbench check mine.toml --junit report.xml`."
        )
    withdraw_junit(path, "The check gave no verdict.")


def withdraw_junit(path: Path, why: str) -> None:
    """Puts an error in place of an earlier result, which must not pass for this run's."""
    if os.path.isfile(path) and _is_junit(path):  # noqa: PTH113, since too long a name is no error
        write_junit(path, junit.of_error(why))


def write_junit(path: Path, text: str) -> None:
    try:
        path.write_text(text)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
