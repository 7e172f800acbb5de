"""The `plugbench` command."""

import builtins
import importlib
import io
import sys
from contextlib import AbstractContextManager
from typing import Any, cast

import click

from plugbench.cli import ending
from plugbench.storage import git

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
_OF_EVERY_COMMAND = {"help_option_names": ["-h", "--help"], "show_default": True}


def _ending_on_errors() -> AbstractContextManager[None]:
    return ending.on_errors(
        lambda text: click.echo(f"plugbench: {text}", err=True),
        but=(click.ClickException, click.exceptions.Exit),
    )


class _Commands(click.Group):
    """Each command is the `command` of the module of its name, imported when it is used."""

    def list_commands(self, ctx: click.Context) -> builtins.list[str]:
        return [*_COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return cast(click.Command, importlib.import_module(f"{__name__}.{cmd_name}").command)

    def resolve_command(self, ctx: click.Context, args: builtins.list[str]) -> Any:
        if args[0] == "check":  # its workers then import plugbench while this process does
            ctx.with_resource(importlib.import_module("plugbench.execute.processes").quick_starts())
        return super().resolve_command(ctx, args)

    def main(self, *arguments: Any, **options: Any) -> Any:
        ending.stop_on_signals()
        with _ending_on_errors():
            git.forget_repository()
            return super().main(*arguments, **options)

    # click's `main` would turn some errors of these two into status 1.

    def parse_args(self, ctx: click.Context, args: builtins.list[str]) -> builtins.list[str]:
        with _ending_on_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _ending_on_errors():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings=_OF_EVERY_COMMAND)
@click.version_option(package_name="plugbench")
def main() -> None:
    """Check TensorRT plugins and CUDA kernels byte by byte, and then time them.

    Exit status: 0 all is well, 1 an unexpected fault was found, 2 there is no verdict.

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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
