"""`plugbench check`."""

import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from plugbench import api
from plugbench.checking import arguments, runner
from plugbench.cli import model_options, op_options, options, outputs
from plugbench.core.errors import UsageError
from plugbench.core.ops import Plugin
from plugbench.models import check_files
from plugbench.models import runner as models
from plugbench.models.request import ModelRequest
from plugbench.report import check_report, outline
from plugbench.report.progress import busy
from plugbench.spec import check_file
from plugbench.trt import fields


@click.command("check", cls=outputs.WithFiles)
@click.argument(
    "target", metavar="[MODEL.onnx | LIBRARY | FILE.py:FUNCTION | FILE.toml]", required=False
)
@model_options.of_a_model
@click.option(
    "--write-checks",
    metavar="FOLDER",
    help="Write a check file for each distinct node of a model, and run none.",
)
@op_options.of_the_op
@op_options.of_the_run
@outputs.formats
def command(
    target: str | None,
    write_checks: str | None,
    junit: str | None,
    html: str | None,
    markdown: bool,
    verbose: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Check and time your own plugin or kernel.

    It runs the code that you give it, and is not a sandbox. The exit status is 0 if it
    passes, 1 if a fault is found, and 2 if the check is incomplete or its usage or set-up is bad.

    \b
    Examples:
      plugbench check model.onnx --library libmine.so --reference Norm=ref.py:norm
      plugbench check libmine.so                  list its plugins and their fields
      plugbench check libmine.so --plugin Name --input x:fp16:1x128x4096 --reference ref.py:fn
      plugbench check --plugin ScatterND --input x:fp32:64x8 --input at:rows.npy --input y:fp32:4x8
      plugbench check kernels.py:run --input x:fp16,fp32:BxH --reference identity --device 0
      plugbench check checks/mine.toml --junit report.xml --html report.html
    """
    with outputs.chosen(junit=junit, html=html, markdown=markdown, as_json=as_json) as output:
        of_model = model_options.ModelOptions.taken_from(given, target)
        if write_checks is not None and not model_options.is_model(target):
            raise UsageError("--write-checks is for a model. Give its .onnx file too.")
        if target and model_options.is_model(target):
            if write_checks is not None:
                _write_checks(of_model.request(target, given), Path(write_checks), output)
            with outputs.prints_to_stderr(), busy("Checking"):
                whole = api.ModelReport(**vars(models.check(of_model.request(target, given))))
            output.finish(whole, outline.write_up(whole, verbose=verbose))
        if target is None and not given["plugin"]:
            raise UsageError(
                "There is nothing to check. Give a model, a library, FILE.py:FUNCTION, FILE.toml, "
                "or --plugin for one of TensorRT's own. `plugbench check --help` has examples."
            )
        asked = check_file.arguments(op_options.with_options(op_options.of_target(target), given))
        if isinstance(op := asked["op"], Plugin) and not (op.name and asked["examples"]):
            _list(op, asked, output)
            return
        if not asked["examples"]:
            raise UsageError(op_options.NO_INPUT)
        with outputs.prints_to_stderr(), busy("Checking"):
            report = api.check(**asked)
    output.finish(report, outline.write_up(report, verbose=verbose))


def _write_checks(asked: ModelRequest, folder: Path, output: outputs.Output) -> NoReturn:
    if output.files or output.printed or output.as_json or output.as_markdown:
        raise UsageError("--write-checks runs nothing, so there is no report. Drop its options.")
    ready, gaps = model_options.runnable(asked)
    for check, path in zip(ready, check_files.write(ready, folder.expanduser()), strict=True):
        click.echo(f"Wrote {path}, for {check.title}.")
    for gap in gaps:
        click.echo(f"Incomplete: {gap}", err=True)
    sys.exit(2 if gaps else 0)


def _list(plugin: Plugin, asked: dict[str, Any], output: outputs.Output) -> None:
    located = arguments.op_of(plugin)
    assert isinstance(located, Plugin)
    arguments.host_of(located, asked.get("host"))
    found = runner.creators_of(located)
    names = list(dict.fromkeys(creator.name for creator in found))
    if plugin.name.rpartition("::")[2] in names:
        raise UsageError(op_options.NO_INPUT)
    if plugin.name or asked["examples"]:
        what = f"There is no creator {plugin.name!r}" if plugin.name else "No plugin is named"
        raise UsageError(f"{what}. Give --plugin, with one of: {', '.join(names)}.")
    if output.as_json:
        options.print_json(
            [
                {
                    **{
                        key: getattr(creator, key)
                        for key in ("name", "version", "namespace", "interface")
                    },
                    "fields": {name: fields.type_name(n) for name, n in creator.fields.items()},
                }
                for creator in found
            ]
        )
    else:
        output.print(check_report.creators(found))
