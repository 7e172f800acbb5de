"""Keeps a command's output apart from what a user's code prints, and from the user's files."""

import atexit
import contextlib
import ctypes
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar
from xml.etree import ElementTree

import click

from plugbench.api import ComparisonReport, ModelReport, Report
from plugbench.cli import ending, options
from plugbench.core.errors import UsageError
from plugbench.report import document, junit, tables
from plugbench.report.dashboard import page, run_page

_Command = TypeVar("_Command", bound=Callable[..., Any])
_AnyReport = Report | ModelReport | ComparisonReport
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


@dataclass(frozen=True, kw_only=True)
class _FileKind:
    """What an option writes to the file that it names."""

    option: str
    noun: str
    example: str
    recognises: Callable[[Path], bool]
    of_report: Callable[[_AnyReport], str]
    of_error: Callable[[str], str]

    def require_free(self, path: Path) -> None:
        """Raises UsageError unless it may be written."""
        place = path if os.path.exists(path) else path.parent  # noqa: PTH110, as for a long name
        is_placed = os.path.isdir(path.parent) and os.access(place, os.W_OK)  # noqa: PTH112
        if os.path.isdir(path) or not is_placed:  # noqa: PTH112
            raise UsageError(
                f"Cannot write {path}. Give --{self.option} a file in a folder that exists."
            )
        try:
            is_taken = path.is_file() and path.stat().st_size and not self.recognises(path)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
        if is_taken:
            raise UsageError(
                f"--{self.option} would replace {path}, which is not {self.noun}. Give it a file "
                f"of its own, as in `plugbench check mine.toml --{self.option} {self.example}`."
            )

    def withdraw(self, path: Path, why: str) -> None:
        """Puts an error in place of an earlier result, which must not pass for this run's."""
        with contextlib.suppress(OSError, UsageError):  # `require_free` says what is wrong
            if path.is_file() and self.recognises(path):
                _write(path, self.of_error(why))


_FILE_KINDS = (
    _FileKind(
        option="junit",
        noun="a JUnit file",
        example="report.xml",
        recognises=_is_junit,
        of_report=lambda report: report.to_junit(),
        of_error=junit.of_error,
    ),
    _FileKind(
        option="html",
        noun="a page that plugbench wrote",
        example="report.html",
        recognises=page.is_ours,
        of_report=lambda report: report.to_html(),
        of_error=run_page.of_error,
    ),
)


def _files(given: Mapping[str, Any]) -> dict[_FileKind, Path]:
    named = {kind: given.get(kind.option) for kind in _FILE_KINDS}
    return {kind: Path(name) for kind, name in named.items() if name not in (None, "-")}


def _withdraw(files: Mapping[_FileKind, Path], why: str) -> None:
    for kind, path in files.items():
        kind.withdraw(path, why)


def _reason(error: BaseException) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    return ending.explained(error)[1]


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


class WithFiles(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A mistyped option also ends in status 2, so it too withdraws earlier results."""
        try:
            return super().parse_args(ctx, list(args))
        except click.exceptions.Exit:
            raise
        except BaseException as error:
            lenient = {"resilient_parsing": True, "ignore_unknown_options": True}
            given = self.make_context(ctx.info_name, args, None, **lenient).params
            _withdraw(_files(given), _reason(error))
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
        click.option(
            "--html", metavar="FILE", help="Also write a web page to FILE. With -, print only that."
        ),
    ):
        command = option(command)
    return command


@dataclass(frozen=True, kw_only=True)
class Output:
    files: Mapping[_FileKind, Path]
    printed: _FileKind | None
    as_markdown: bool
    as_json: bool

    def print(self, blocks: Iterable[document.Block]) -> None:
        if self.as_markdown:
            click.echo(document.as_markdown(blocks))
        else:
            document.print_blocks(tables.console(), blocks)

    def finish(self, report: _AnyReport, blocks: Iterable[document.Block]) -> NoReturn:
        try:
            self._deliver(report, blocks)
        except BaseException as error:
            if report.status == "passed":  # the exit status will not say so
                _withdraw(self.files, _reason(error))
            raise
        if report.status == "incomplete" and not sys.stdout.isatty():  # so that a log has it
            click.echo(f"Incomplete: {report.incomplete[0]}", err=True)
        sys.exit(_EXIT_STATUS[report.status])

    def _deliver(self, report: _AnyReport, blocks: Iterable[document.Block]) -> None:
        try:  # the files come first, since a reader such as `head` may end the printing
            for kind, path in self.files.items():
                _write(path, kind.of_report(report))
        finally:
            if self.as_json:
                options.print_json(report.to_json())
            elif self.printed:
                click.echo(self.printed.of_report(report).encode(), nl=False)
            else:
                self.print(blocks)
            sys.stdout.flush()


@contextlib.contextmanager
def chosen(*, markdown: bool, as_json: bool, **named: str | None) -> Iterator[Output]:
    """`named` has `junit` and `html`. An error inside goes into their files, over any result."""
    files = _files(named)
    printed = [kind for kind in _FILE_KINDS if named[kind.option] == "-"]
    _withdraw(files, "The check gave no verdict.")
    try:
        for kind, path in files.items():
            kind.require_free(path)
        if len(set(map(os.path.realpath, files.values()))) < len(files):
            raise UsageError("--junit and --html name the same file. Give each its own.")
        if markdown + as_json + len(printed) > 1:
            raise UsageError(
                "--json, --markdown, `--junit -` and `--html -` each take all of the output. "
                "Give one."
            )
        yield Output(
            files=files, printed=next(iter(printed), None), as_markdown=markdown, as_json=as_json
        )
    except (Exception, KeyboardInterrupt) as error:
        _withdraw(files, _reason(error))
        raise
