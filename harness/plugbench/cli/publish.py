"""`plugbench publish`."""

import os
import sys
from pathlib import Path

import click

from plugbench.checking.phrases import count_of
from plugbench.cli import options
from plugbench.core.errors import NewerFormat, UsageError
from plugbench.core.units import format_bytes
from plugbench.report.dashboard import page, payload
from plugbench.report.dashboard.collect import collect
from plugbench.report.progress import busy
from plugbench.storage import paths


@click.command("publish")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="site",
    help="The folder for index.html. Nothing else in it is touched.",
)
@options.results
def command(out: Path, folder: Path | None) -> None:
    """Write the stored results as one web page.

    The page opens from a file, with no network. A damaged results file is named and left out. So is
    one from a later release, and the exit status is then 2.

    \b
    Examples:
      plugbench publish
      plugbench publish --results /data/results --out /var/www/plugbench
    """
    folder = folder or options.default_results()
    try:
        page.check_destination(out)
        with busy("Reading the results"):
            sources, problems = collect(folder)
        for problem in problems:
            click.echo(f"plugbench: {problem}", err=True)
        if not sources:
            raise options.no_results(folder, is_damaged=bool(problems))
        # The page is for others to see, so it does not say where the folder is.
        left_out = [
            paths.without_folders(str(problem).removeprefix(f"{folder}{os.sep}"))
            for problem in problems
        ]
        written = page.write(out, payload.of_results(sources, folder, left_out))
    except OSError as error:
        raise UsageError(
            f"Cannot write the page: {error}. Make room, or give another --out."
        ) from error
    results = count_of(sum(len(source.latest) for source in sources), "result")
    machines = count_of(len({source.machine for source in sources}), "machine")
    size = format_bytes(written.stat().st_size)
    click.echo(f"Wrote {written} ({size}): the latest {results} of {machines}.")
    sys.exit(2 if any(isinstance(problem, NewerFormat) for problem in problems) else 0)
