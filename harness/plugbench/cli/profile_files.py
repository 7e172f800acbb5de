"""The numbered files that `plugbench profile` writes."""

import itertools
import os
import shutil
import tempfile
from pathlib import Path
from typing import TextIO

import click

from plugbench.profile import events, privacy
from plugbench.profile.nsys import Nsys

ENDINGS = (".nsys-rep", ".perfetto.json", ".csv", "-operations.csv", ".html")
REPORT, PERFETTO, CASES, OPERATIONS, PAGE = ENDINGS


def require_writable(out: Path) -> None:
    """Raises OSError unless `prepare` would work, and makes nothing."""
    nearest = next(one for one in (out, *out.absolute().parents) if os.path.lexists(one))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(nearest)) from error


def prepare(out: Path) -> None:
    """Finds a folder that cannot be written before anything has run."""
    if not out.exists():
        out.mkdir(parents=True)
        (out / ".gitignore").write_text("*.nsys-rep\n*.sqlite\n.gitignore\n", encoding="utf-8")
    tempfile.TemporaryFile(dir=out).close()


def free_stem(out: Path) -> Path:
    """The first numbered name that no file has, with no ending."""
    stems = (out / f"profile{number}" for number in itertools.count(1))
    return next(s for s in stems if not any(os.path.lexists(f"{s}{end}") for end in ENDINGS))


def _keep(report: Path, stem: Path, *, is_safe: bool) -> None:
    if not is_safe:
        told = "This nsys put environment variables in its report, so the report was not kept."
        click.echo(told, err=True)
        return
    with report.open("rb") as source, Path(f"{stem}{REPORT}").open("xb") as copy:
        shutil.copyfileobj(source, copy)
    click.echo(f"Nsight Systems report: {stem}{REPORT}", err=True)


def new(stem: Path, ending: str) -> TextIO:
    return Path(f"{stem}{ending}").open("x", encoding="utf-8", newline="")


def read_and_keep(program: Nsys, scratch: Path, stem: Path) -> events.Events:
    """The report that nsys left in `scratch`."""
    database = program.export(scratch)
    _keep(program.report_in(scratch), stem, is_safe=not privacy.has_leaked(database))
    return events.read(database)
