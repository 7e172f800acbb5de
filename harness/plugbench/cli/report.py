"""`plugbench report`."""

from pathlib import Path

import click

from plugbench.cli import options
from plugbench.core.errors import UsageError
from plugbench.report import across_devices, tables
from plugbench.report.dashboard import shared_commits
from plugbench.storage import store
from plugbench.suite import catalog


@click.command("report")
@options.pattern
@options.dtype
@click.option("--machine", metavar="TEXT", help="Only machines with this in the name.")
@click.option("--commit", metavar="HASH", help="Only results of this commit.")
@options.results
@options.verbose
@options.as_json
def command(
    pattern: str,
    only_dtypes: tuple[str, ...],
    machine: str | None,
    commit: str | None,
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
    everything, problems = store.latest(folder, (commit or "").lower())
    for problem in problems:
        click.echo(f"plugbench: {problem}", err=True)
    stored = [one for one in everything if (machine or "").lower() in str(one.machine).lower()]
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
    if as_json:
        options.print_json(across_devices.with_flags(results, (one.to_json() for one in results)))
    else:
        out = tables.console()
        tables.print_results(out, results, verbose=verbose)
        compared = results if commit else shared_commits.results(folder, results)
        across_devices.print_comparison(out, compared, verbose=verbose)
        across_devices.print_uncompared(out, results, compared)
    options.finish(results, as_json=as_json, has_gaps=bool(problems))
