"""`plugbench list`."""

from pathlib import Path

import click

from plugbench.checking.repository import suite_at
from plugbench.cli import options
from plugbench.report import tables
from plugbench.suite import catalog


@click.command("list")
@options.pattern
@options.dtype
@options.as_json
def command(pattern: str, only_dtypes: tuple[str, ...], as_json: bool) -> None:
    """List the suite's cases.

    PATTERN is a regular expression, searched for in each id: family/variant/host/dtype/shape.

    \b
    Examples:
      plugbench list
      plugbench list 'tuned|corrected' --dtype bf16 --json
    """
    cases = catalog.select(suite_at(Path.cwd()).cases(), pattern, only_dtypes)
    if as_json:
        options.print_json([case.to_json() for case in cases])
    else:
        tables.print_table(tables.console(), ("id", "role"), ((c.id, c.role) for c in cases))
