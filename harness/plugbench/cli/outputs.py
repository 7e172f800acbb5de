"""Keeps a command's output apart from what a user's code prints, and from the user's files."""

import atexit
import contextlib
import ctypes
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar
from xml.etree import ElementTree

import click

from plugbench.api import ComparisonReport, Report
from plugbench.cli import options
from plugbench.core.errors import CannotRun, HarnessError, UsageError
from plugbench.report import document, junit, tables

_Command = TypeVar("_Command", bound=Callable[..., Any])
_EXIT_STATUS = {"passed": 0, "faulty": 1, "slower": 1, "incomplete": 2}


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


def _claim_junit(path: Path) -> None:
    """Raises UsageError unless it may be written. An earlier result there is withdrawn."""
    if os.path.isdir(path) or not os.access(path if os.path.exists(path) else path.parent, os.W_OK):  # noqa: PTH110, PTH112
        raise UsageError(f"Cannot write {path}. Give --junit a file in a folder that exists.")
    if path.is_file() and path.stat().st_size and not _is_junit(path):
        raise UsageError(
            f"--junit would replace {path}, which is not a JUnit file. Give it a file of its own, "
            "as in `plugbench check mine.toml --junit report.xml`."
        )
    _withdraw_junit(path, "The check gave no verdict.")


def _withdraw_junit(path: Path, why: str) -> None:
    """Puts an error in place of an earlier result, which must not pass for this run's."""
    if os.path.isfile(path) and _is_junit(path):  # noqa: PTH113, since too long a name is no error
        _write_junit(path, junit.of_error(why))


def _write_junit(path: Path, text: str) -> None:
    try:
        path.write_text(text)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


class WithJunit(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A mistyped option also ends in status 2, so it too withdraws an earlier JUnit file."""
        try:
            return super().parse_args(ctx, list(args))
        except click.UsageError as error:
            lenient = {"resilient_parsing": True, "ignore_unknown_options": True}
            if path := self.make_context(ctx.info_name, args, None, **lenient).params.get("junit"):
                _withdraw_junit(Path(path), error.format_message())
            raise


def formats(command: _Command) -> _Command:
    for option in (
        options.as_json,
        click.option("-v", "--verbose", is_flag=True, help="List every case that was checked."),
        click.option(
            "--markdown", is_flag=True, help="Print Markdown, for a bug report or a pull request."
        ),
        click.option(
            "--junit", metavar="FILE", help="Also write JUnit XML to FILE. With -, print only that."
        ),
    ):
        command = option(command)
    return command


@dataclass(frozen=True, kw_only=True)
class Output:
    junit_file: Path | None
    as_junit: bool
    as_markdown: bool
    as_json: bool

    def print(self, blocks: Iterable[document.Block]) -> None:
        if self.as_markdown:
            click.echo(document.as_markdown(blocks))
        else:
            document.print_blocks(tables.console(), blocks)

    def finish(
        self, report: Report | ComparisonReport, blocks: Iterable[document.Block]
    ) -> NoReturn:
        if self.as_json:
            options.print_json(report.to_json())
        elif self.as_junit:
            click.echo(report.to_junit(), nl=False)
        else:
            self.print(blocks)
        if self.junit_file:
            _write_junit(self.junit_file, report.to_junit())
        if report.status == "incomplete":
            click.echo(f"Incomplete: {report.incomplete[0]}", err=True)
        sys.exit(_EXIT_STATUS[report.status])


@contextlib.contextmanager
def chosen(junit_option: str | None, *, markdown: bool, as_json: bool) -> Iterator[Output]:
    """An error inside it goes into the JUnit file, in place of any earlier result."""
    file = Path(junit_option) if junit_option and junit_option != "-" else None
    if file:
        _claim_junit(file)
    try:
        if markdown + as_json + (junit_option == "-") > 1:
            raise UsageError(
                "--json, --markdown and `--junit -` each take all of the output. Give one."
            )
        yield Output(
            junit_file=file, as_junit=junit_option == "-", as_markdown=markdown, as_json=as_json
        )
    except (CannotRun, HarnessError, UsageError) as error:
        if file:
            _withdraw_junit(file, str(error))
        raise
