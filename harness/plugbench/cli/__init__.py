"""The `plugbench` command."""

import sys
from pathlib import Path
from typing import Any

import click

from plugbench.checking import project
from plugbench.cli.cases import list_cases, report, run
from plugbench.cli.checking import check, init
from plugbench.cli.examining import diagnose_variant, examine
from plugbench.cli.profiling import profile
from plugbench.cli.publishing import publish
from plugbench.errors import HarnessError, UsageError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (HarnessError, UsageError) as error:
            click.echo(f"plugbench: {error}", err=True)
            sys.exit(2)
        except KeyboardInterrupt:
            click.echo("plugbench: interrupted", err=True)
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="plugbench")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Verify TensorRT plugin code byte by byte, and only then time it.

    PATTERN is a regular expression, searched in a case's id: family/variant/host/dtype/shape.

    Exit status: 0 all as predicted, 1 something is not, 2 bad usage or set-up.

    \b
    Examples:
      plugbench doctor
      plugbench check libmine.so --plugin Name --input x:fp16:1x128x4096 --reference identity
      plugbench run 'fp32/1x128x4096'
      plugbench diagnose
      plugbench profile
      asv run && plugbench publish
    """
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    if ctx.invoked_subcommand in ("list", "run", "profile"):
        project.activate(Path.cwd())


for _command in (check, init, list_cases, run, report, diagnose_variant, profile, publish, examine):
    main.add_command(_command)
