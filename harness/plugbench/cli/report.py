"""`plugbench report`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from plugbench.cli import options
from plugbench.core.errors import UsageError
from plugbench.core.result import Result
from plugbench.execute.suite import exit_status
from plugbench.report import across_devices, tables
from plugbench.report.dashboard import collect, shared_commits
from plugbench.storage import store
from plugbench.suite import catalog


@click.command("report")
@options.pattern
@options.dtype
@click.option("--machine", default="", metavar="TEXT", help="Only machines with this in the name.")
@click.option("--commit", default="", metavar="HASH", help="Only results of this commit.")
@options.results
@options.verbose
@options.as_json
def command(
    pattern: str,
    only_dtypes: tuple[str, ...],
    machine: str,
    commit: str,
    folder: Path | None,
    verbose: bool,
    as_json: bool,
) -> None:
    """Show the latest results that `asv run` has stored.

    \b
    Examples:
      plugbench report 'fp32/1x128x4096'
      plugbench report tuned --machine H100 --json
    """
    folder = folder or options.default_results()
    everything, problems = store.latest(folder, commit.lower())
    for problem in problems:
        click.echo(f"plugbench: {problem}", err=True)
    stored = [result for result in everything if machine.lower() in str(result.machine).lower()]
    if everything and not stored:
        names = ", ".join(sorted({str(result.machine) for result in everything}))
        raise UsageError(f"No machine is named {machine!r}. Use one of: {names}.")
    if not stored:
        which = f" of a commit whose hash starts with {commit!r}" if commit else ""
        raise options.no_results(folder, which, is_damaged=bool(problems))
    wanted = set(catalog.select([result.case for result in stored], pattern, only_dtypes))
    order = {case: position for position, case in enumerate(catalog.all_cases())}
    results = [result for result in stored if result.case in wanted]
    results.sort(key=lambda result: (result.machine, order.get(result.case, len(order))))
    status = 2 if problems else exit_status(results)
    if as_json:
        options.finish_as_json(results, [result.to_json() for result in results], status)
    out = tables.console()
    tables.print_results(out, results, verbose=verbose)
    compared = results if commit else _at_shared_commits(folder, results)
    across_devices.print_comparison(out, compared, verbose=verbose)
    across_devices.print_uncompared(out, results, compared)
    click.echo(tables.summary(results))
    sys.exit(status)


def _at_shared_commits(folder: Path, latest: Sequence[Result]) -> list[Result]:
    """The same machines and cases, each at the newest commit that another machine has too."""
    machines, cases = {result.machine for result in latest}, {result.case for result in latest}
    if len(machines) < 2:
        return []
    sources = [source for source in collect.collect(folder)[0] if source.machine in machines]
    shared = shared_commits.results(sources, collect.commits_of(sources, folder))
    return sorted((one for one in shared if one.case in cases), key=lambda one: str(one.machine))
