"""The `plugbench` command."""

import builtins
import importlib
import sys
from typing import Any

import click

from plugbench.core.errors import CannotRun, HarnessError, UsageError

_COMMANDS = (
    "check",
    "compare",
    "init",
    "list",
    "run",
    "report",
    "diagnose",
    "profile",
    "publish",
    "doctor",
)


class _Commands(click.Group):
    """Each command is the `command` of the module of its name, imported when it is used."""

    def list_commands(self, ctx: click.Context) -> builtins.list[str]:
        return [*_COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return (
            importlib.import_module(f"{__name__}.{cmd_name}").command
            if cmd_name in _COMMANDS
            else None
        )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (CannotRun, HarnessError, UsageError) as error:
            click.echo(f"plugbench: {error}", err=True)
            sys.exit(2)
        except KeyboardInterrupt:
            click.echo("plugbench: interrupted", err=True)
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="plugbench")
def main() -> None:
    """Check TensorRT plugins and CUDA kernels byte by byte, and then time them.

    Exit status: 0 all is well, 1 an unexpected fault was found, 2 bad usage or set-up.

    \b
    Examples:
      plugbench doctor
      plugbench check model.onnx --library libmine.so --html report.html
      plugbench check libmine.so --plugin Name --input x:fp16:1x128x4096 --reference identity
      plugbench compare old/libmine.so new/libmine.so --plugin Name --input x:fp16:1x128x4096
      plugbench run 'fp32/1x128x4096'
      plugbench diagnose
      plugbench profile
      asv run && plugbench publish
    """
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
