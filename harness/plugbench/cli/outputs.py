"""Keeps a command's output apart from what a user's code prints, and from the user's files."""

import atexit
import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import click

from plugbench.cli import ending, options
from plugbench.core.errors import UsageError
from plugbench.report import junit, outline, own_folders
from plugbench.report.dashboard import page, run_page
from plugbench.report.reports import WithFormats

EXIT_STATUS = {"passed": 0, "faulty": 1, "slower": 1, "incomplete": 2}
_TO_A_FILE = "Also write {} to FILE. With -, print only that."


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
    of_report: Callable[[WithFormats], str]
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
    """Puts an error in place of each earlier result, which must not pass for this run's."""
    for kind, path in files.items():
        with contextlib.suppress(OSError, UsageError):  # `require_free` says what is wrong
            if path.is_file() and kind.recognises(path):
                _write(path, kind.of_error(why))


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


@dataclass(frozen=True)
class Output:
    files: Mapping[_FileKind, Path]
    printed: Sequence[_FileKind]
    as_markdown: bool
    as_json: bool

    def require_possible(self) -> None:
        for kind, path in self.files.items():
            kind.require_free(path)
        if len(set(map(os.path.realpath, self.files.values()))) < len(self.files):
            raise UsageError("--junit and --html name the same file. Give each its own.")
        if self.as_markdown + self.as_json + len(self.printed) > 1:
            raise UsageError(
                "--json, --markdown, `--junit -` and `--html -` each take all of the output. "
                "Give one."
            )

    def deliver(self, report: WithFormats, *, verbose: bool) -> None:
        try:  # the files come first, since a reader such as `head` may end the printing
            for kind, path in self.files.items():
                _write(path, kind.of_report(report))
        finally:
            if self.as_json:
                options.print_json(report.to_json())
            elif self.printed:
                click.echo(self.printed[0].of_report(report).encode(), nl=False)
            else:
                blocks = outline.write_up(report, verbose=verbose)
                if self.as_markdown:
                    blocks = own_folders.cut_in(blocks, own_folders.node_names(report))
                options.print_blocks(blocks, as_markdown=self.as_markdown)
            sys.stdout.flush()


def reporting(work: Callable[..., WithFormats]) -> Callable[..., None]:
    """Adds the options of output to a command, which takes an Output and returns a report."""

    @click.option("--html", metavar="FILE", help=_TO_A_FILE.format("a web page"))
    @click.option("--junit", metavar="FILE", help=_TO_A_FILE.format("JUnit XML"))
    @click.option(
        "--markdown", is_flag=True, help="Print Markdown, for a bug report or a pull request."
    )
    @click.option("-v", "--verbose", is_flag=True, help="List every case that was checked.")
    @options.as_json
    @functools.wraps(work)
    def command(markdown: bool, verbose: bool, as_json: bool, **given: Any) -> None:
        files, report = _files(given), None
        printed = [kind for kind in _FILE_KINDS if given.pop(kind.option) == "-"]
        output = Output(files, printed, markdown, as_json)
        _withdraw(files, "The check gave no verdict.")
        try:
            output.require_possible()
            report = work(output, **given)
            output.deliver(report, verbose=verbose)
        except BaseException as error:
            # A pass must not stand beside an exit status that says otherwise.
            is_passed = report is not None and report.ok
            if is_passed or (report is None and not isinstance(error, SystemExit)):
                _withdraw(files, _reason(error))
            raise
        if report.status == "incomplete" and not sys.stdout.isatty():  # so that a log has it
            click.echo(f"Incomplete: {report.incomplete[0]}", err=True)
        sys.exit(EXIT_STATUS[report.status])

    return command
