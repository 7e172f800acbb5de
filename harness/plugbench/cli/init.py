"""`plugbench init`."""

from pathlib import Path

import click

from plugbench.core.errors import UsageError
from plugbench.storage import scaffold


@click.command("init")
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--workflow",
    is_flag=True,
    help="Also write a GitHub workflow that compares each pull request, and a hook for your "
    "runner that refuses forks.",
)
@click.option("--tutorial", is_flag=True, help="Write only the tutorial's plugin and model.")
def command(folder: Path, workflow: bool, tutorial: bool) -> None:
    """Set up your repository to track its own ops.

    It writes the files that `asv run`, `profile` and `publish` need, and an example check.

    \b
    Examples:
      plugbench init && git add . && git commit -m "Add plugbench" && asv run
      plugbench init bench                        in a folder of its own
    """
    if tutorial and workflow:
        raise UsageError("--tutorial sets up no repository. Drop it, or drop --workflow.")
    if tutorial:
        written = scaffold.write_tutorial(folder)
    else:
        written = scaffold.write(folder, with_workflow=workflow)
    click.echo(f"Wrote {', '.join(written)}." if written else "All the files are there already.")
    if tutorial:
        return
    click.echo(
        "Describe each op in a file in checks/, and commit. Then `asv run`, `plugbench profile` "
        "and `plugbench publish` in that folder work on those."
    )
    if workflow:
        click.echo(scaffold.HOOK_SETUP)
    else:
        click.echo("`plugbench init --workflow` adds a GitHub workflow that runs `compare`.")
