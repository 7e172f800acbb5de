"""`plugbench profile`."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import click

from plugbench.checking.repository import suite_at
from plugbench.cli import options
from plugbench.core.errors import UsageError
from plugbench.core.trace import Profiled
from plugbench.device.discovery import DeviceInfo
from plugbench.execute.suite import Suite
from plugbench.families import catalog
from plugbench.profile import events, nsys, perfetto, privacy, recording
from plugbench.report import tables, traces
from plugbench.report.progress import busy, tracked
from plugbench.storage import provenance, store
from plugbench.storage.checkout import Checkout

_REPORT, _PERFETTO, _CASES, _OPERATIONS = _ENDINGS = (
    ".nsys-rep",
    ".perfetto.json",
    ".csv",
    "-operations.csv",
)


@click.command("profile")
@options.pattern
@click.option(
    "--device",
    metavar=options.DEVICES,
    help="Where to run. [default: all, or cpu if there is no GPU]",
)
@options.dtype
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="profiles",
    show_default=True,
    help="The folder for the files, which are numbered so that none is replaced.",
)
@click.option(
    "--nsys",
    "named_nsys",
    metavar="PATH",
    help="The nsys program to use. [default: the first that is found]",
)
@click.option("--save", is_flag=True, help="Also store the summary in results/, under HEAD.")
@click.option(
    "--machine",
    metavar="PREFIX",
    help="With --save: put this before the machine's name, as `asv run --machine` does.",
)
@options.seed
@options.timeout
@options.max_mib
@options.as_json
def command(
    pattern: str,
    device: str | None,
    only_dtypes: tuple[str, ...],
    out: Path,
    named_nsys: str | None,
    save: bool,
    machine: str | None,
    seed: int,
    timeout: float,
    max_mib: int | None,
    as_json: bool,
) -> None:
    """Trace cases with Nsight Systems, and show what they copy.

    With no PATTERN, it traces the reported fault and its fixes.

    \b
    Examples:
      plugbench profile
      plugbench profile 'tuned/direct/fp16/1x8192x4096' --out /tmp/traces
      plugbench profile --save
    """
    if machine is not None and not save:
        raise UsageError("--machine names the folder for --save. Give both, or neither.")
    settings = options.settings(seed, timeout, max_mib)
    program = nsys.find(named_nsys)
    devices = options.devices(device, every_gpu=True)
    suite = suite_at(Path.cwd())
    offered = suite.cases() if pattern else recording.reported_cases(suite, devices)
    cases = catalog.select(offered, pattern, only_dtypes)
    nsys.native_ranges()
    stored = _places_to_save(suite, devices, machine) if save else {}
    try:
        _prepare(out)
        with tempfile.TemporaryDirectory(prefix="plugbench-") as name:
            scratch = Path(name)
            results = recording.record(program, scratch, suite, cases, devices, settings, tracked)
            with busy("Reading the trace"):
                database, stem = program.export(scratch), _free_stem(out)
                _keep(program.report_in(scratch), stem, is_safe=not privacy.has_leaked(database))
                recorded = events.read(database)
                profiled = recording.join(results, recorded, program.version)
                _write_beside(stem, recorded, profiled)
        click.echo(
            f"Wrote in {out}: {', '.join(stem.name + end for end in _ENDINGS[1:])}", err=True
        )
        if save:
            _require_committed(suite)
            _save(stored, profiled)
    except OSError as error:
        raise UsageError(
            f"Cannot write the profile: {error}. Make room, or give another --out."
        ) from error
    if as_json:
        options.finish_as_json(results, [one.to_json() for one in profiled])
    traces.print_traces(tables.console(), profiled)
    options.finish(results)


def _prepare(out: Path) -> None:
    """Finds a folder that cannot be written before anything has run."""
    if not out.exists():
        out.mkdir(parents=True)
        (out / ".gitignore").write_text("*.nsys-rep\n*.sqlite\n.gitignore\n", encoding="utf-8")
    tempfile.TemporaryFile(dir=out).close()


def _free_stem(out: Path) -> Path:
    """The first numbered name that no file has, with no ending."""
    stems = (out / f"profile{number}" for number in itertools.count(1))
    return next(s for s in stems if not any(os.path.lexists(f"{s}{end}") for end in _ENDINGS))


def _keep(report: Path, stem: Path, *, is_safe: bool) -> None:
    if not is_safe:
        told = "This nsys put environment variables in its report, so the report was not kept."
        click.echo(told, err=True)
        return
    with report.open("rb") as source, Path(f"{stem}{_REPORT}").open("xb") as copy:
        shutil.copyfileobj(source, copy)
    click.echo(f"Nsight Systems report: {stem}{_REPORT}", err=True)


def _write_beside(stem: Path, recorded: events.Events, profiled: Sequence[Profiled]) -> None:
    def new(ending: str) -> TextIO:
        return Path(f"{stem}{ending}").open("x", encoding="utf-8", newline="")

    faulty = {one.result.case.id for one in profiled if one.result.outcome.verdict == "faulty"}
    with new(_PERFETTO) as timeline, new(_CASES) as cases, new(_OPERATIONS) as operations:
        perfetto.write(timeline, recorded, faulty)
        traces.write_cases(cases, profiled)
        traces.write_operations(operations, profiled)


def _require_committed(suite: Suite) -> None:
    if objection := Checkout.containing(Path.cwd()).objection(suite.code_files, suite.files_used):
        raise UsageError(f"--save stores the summary under HEAD. {objection}")


def _places_to_save(
    suite: Suite, devices: Sequence[DeviceInfo], prefix: str | None
) -> dict[str, Path]:
    """By each device's label. Whatever would stop the save is found before the run."""
    checkout = Checkout.containing(Path.cwd())
    _require_committed(suite)
    results = checkout.root / "results"
    paths = {d.label: store.trace_path(results, provenance.environment(d), prefix) for d in devices}
    for path in filter(Path.exists, paths.values()):
        store.read_traces(path)
    return paths


def _save(paths: dict[str, Path], profiled: Sequence[Profiled]) -> None:
    for label, path in paths.items():
        own = [one for one in profiled if one.trace and one.result.environment.label == label]
        commit = own[0].result.environment.commit or "" if own else ""
        if not own:
            click.echo(f"Not saved: nothing was traced on {label}.", err=True)
        elif commit.endswith("-dirty") or not path.name.startswith(commit[:8]):
            raise UsageError("Not saved: the checkout changed during the run. Run it again.")
        else:
            store.add_traces(path, own)
            click.echo(f"Saved in {path}", err=True)
