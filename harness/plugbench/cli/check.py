"""`plugbench check`."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import click

from plugbench import api
from plugbench.checking import arguments, runner
from plugbench.cli import check_files, op_options, options, outputs
from plugbench.core.errors import UsageError
from plugbench.core.finding import Fault, Finding
from plugbench.core.ops import Plugin
from plugbench.device import discovery
from plugbench.models import check_files as model_files
from plugbench.models import runner as models
from plugbench.models.options import ModelOptions
from plugbench.report.document import Table
from plugbench.report.progress import busy
from plugbench.report.reports import WithFormats
from plugbench.trt import fields


@click.command("check", cls=op_options.OpCommand)
@click.argument(
    "target",
    metavar="[MODEL.onnx | LIBRARY | FILE.py:FUNCTION | FILE.toml... | FOLDER]",
    required=False,
)
@click.argument("others", metavar="", nargs=-1)
@click.option(
    "--write-checks",
    metavar="FOLDER",
    help="Write check files for a model's plugin nodes, each with its weights, its true inputs "
    "and its piece of the original, and run none.",
)
@click.option(
    "--build",
    metavar="COMMAND",
    help="With --write-checks, each file's `build`: the command that `compare --revisions` runs in "
    "the file's folder, such as 'make -C ..'.",
)
@outputs.reporting
def command(
    output: outputs.Output,
    target: str | None,
    others: tuple[str, ...],
    write_checks: str | None,
    build: str | None,
    **given: Any,
) -> WithFormats:
    """Check and time your own plugin or kernel.

    It runs the code that you give it, and is not a sandbox. The exit status is 0 if it
    passes, 1 if a fault is found, and 2 if the check is incomplete or its usage or set-up is bad.

    \b
    Examples:
      plugbench check model.onnx --library libmine.so --reference original.onnx --input sample.npz
      plugbench check model.onnx --library libmine.so --reference Norm=ref.py:norm
      plugbench check libmine.so                  list its plugins and their fields
      plugbench check libmine.so --plugin Name --input x:fp16:1x128x4096 --reference ref.py:fn
      plugbench check --plugin ScatterND --input x:fp32:64x8 --input at:rows.npy --input y:fp32:4x8
      plugbench check kernels.py:run --input x:fp16,fp32:BxH --reference identity --device 0
      plugbench check solution.py --task definition.json
      plugbench check checks/mine.toml --junit report.xml --html report.html
      plugbench check checks                      every check file in that folder
    """
    op_options.require_suited(given, target)
    if build is not None and write_checks is None:
        raise UsageError(
            "--build goes into the files of --write-checks. Give that too, or drop it."
        )
    if target and not others and op_options.is_model(target):
        asked = op_options.of_model(target, given)
        if write_checks is not None:
            _write_checks(asked, Path(write_checks), build, output)
        with outputs.prints_to_stderr(), busy("Checking"):
            return api.ModelReport(**vars(models.check(asked)))
    if write_checks is not None:
        raise UsageError("--write-checks is for a model. Give its .onnx file too.")
    if target and (others or os.path.isdir(target)):  # noqa: PTH112, as for a long name
        with outputs.prints_to_stderr(), busy("Checking"):
            return check_files.check([target, *others], given)
    if target is None and not given["plugin"]:
        raise UsageError(
            "There is nothing to check. Give a model, a library, FILE.py:FUNCTION, FILE.toml, "
            "or --plugin for one of TensorRT's own. `plugbench check --help` has examples."
        )
    settings = op_options.with_flags(op_options.of_target(target), given)
    if "op" not in settings and not (
        settings.get("plugin") and settings.keys() & {"inputs", "task"}
    ):
        plugin = arguments.op_of(None, settings)
        assert isinstance(plugin, Plugin)
        host = arguments.host_of(plugin, settings.get("host"))
        try:
            _list(plugin, settings, output)
        except Fault as fault:
            return api.Report(**vars(runner.unloaded(plugin, host, discovery.CPU, fault)))
    with outputs.prints_to_stderr(), busy("Checking"):
        return api.check_settings(settings)


def _write_checks(
    asked: ModelOptions, folder: Path, build: str | None, output: outputs.Output
) -> NoReturn:
    if output.files or output.printed or output.as_json or output.as_markdown:
        raise UsageError("--write-checks runs no check, so there is no report. Drop its options.")
    ready, gaps, is_refused = op_options.runnable(asked, writes=True)
    for check, path in zip(
        ready, model_files.write(ready, folder.expanduser(), build), strict=True
    ):
        click.echo(f"Wrote {path}, for {check.title}.")
    for gap in gaps:
        click.echo(f"Incomplete: {gap}", err=True)
    sys.exit(1 if is_refused else 2 if gaps else 0)


def _list(plugin: Plugin, settings: Mapping[str, Any], output: outputs.Output) -> None:
    """Prints the library's plugins and exits, unless one of them is named."""
    found = runner.creators_of(plugin)
    names = list(dict.fromkeys(creator.name for creator in found))
    if plugin.name.rpartition("::")[2] in names:
        return
    if plugin.name or settings.keys() & {"inputs", "task"}:
        what = f"There is no creator {plugin.name!r}" if plugin.name else "No plugin is named"
        raise UsageError(f"{what}. Give --plugin, with one of: {', '.join(names)}.")
    objections = [one.objection for one in found if one.objection]
    if len(objections) == len(found):
        raise Fault(Finding(kind="unloadable", symptom=" ".join(objections)))
    for objection in objections:
        click.echo(f"unloadable: {objection}", err=True)
    objects, rows = [], []
    for creator in found:
        named = {
            key: getattr(creator, key) for key in ("name", "version", "namespace", "interface")
        }
        types = {name: fields.type_name(number) for name, number in creator.fields.items()}
        objects.append({**named, "fields": types})
        rows.append([*named.values(), ", ".join(f"{name} ({own})" for name, own in types.items())])
    if output.as_json:
        options.print_json(objects)
    else:
        table = Table(("plugin", "version", "namespace", "interface", "fields"), rows)
        options.print_blocks([table], as_markdown=output.as_markdown)
    sys.exit(0)
