"""`plugbench check`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from plugbench import api
from plugbench.checking import arguments, check_file, inputs, runner
from plugbench.checking.request import SKIPPABLE
from plugbench.cli import options, outputs
from plugbench.core import dtypes
from plugbench.core.errors import CannotRun, HarnessError, UsageError
from plugbench.core.ops import Plugin
from plugbench.numerics import precision, values
from plugbench.report import check_report, document, tables
from plugbench.report.progress import busy
from plugbench.trt import fields


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A mistyped option also ends in status 2, so it too withdraws an earlier JUnit file."""
        try:
            return super().parse_args(ctx, list(args))
        except click.UsageError as error:
            lenient = {"resilient_parsing": True, "ignore_unknown_options": True}
            if junit := self.make_context(ctx.info_name, args, None, **lenient).params.get("junit"):
                outputs.withdraw_junit(Path(junit), error.format_message())
            raise


@click.command("check", cls=_Command)
@click.argument("target", metavar="[LIBRARY | FILE.py:FUNCTION | FILE.toml]", required=False)
@click.option(
    "--plugin",
    metavar="NAME",
    help="The plugin's name. Without it, the library's plugins are listed.",
)
@click.option(
    "--plugin-version",
    "--version",
    "version",
    metavar="V",
    help="The plugin's version, if its name has several.",
)
@click.option(
    "--namespace",
    metavar="NAME",
    help="The plugin's namespace, if its name has several. --init is given it too.",
)
@click.option(
    "--init",
    metavar="FUNCTION",
    help="A function of the library or the Python file to call first, such as initTrtLlmPlugins.",
)
@click.option(
    "--tensorrt",
    metavar="VERSION",
    help="The TensorRT that the library was built for, such as 11, if that cannot be read from it.",
)
@click.option(
    "--field",
    "fields",
    multiple=True,
    metavar="NAME[:TYPE]=VALUE",
    help="Set a plugin field to numbers, text or a .npy file. With a type, as in axes:int32=1,2, "
    "the plugin need not declare it.",
)
@click.option(
    "--input", "inputs", multiple=True, metavar="SPEC", help=f"One for each input: {inputs.FORMS}."
)
@click.option(
    "--host-input",
    "host_inputs",
    multiple=True,
    metavar="NAME",
    help="An input that the plugin reads from host memory.",
)
@click.option(
    "--shape-input",
    "shape_inputs",
    multiple=True,
    metavar="NAME=N,...",
    help="The values of a V3 plugin's shape input, as in size=2,3.",
)
@click.option(
    "--size",
    "sizes",
    multiple=True,
    metavar="NAME=N,...",
    help="The values to try for a named size, such as B in BxH; or its limits, as in H=8..4096/8.",
)
@click.option(
    "--reference",
    metavar="identity|FILE.py:FUNCTION",
    help="What computes the expected outputs. identity expects a copy of the inputs.",
)
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="SPEC",
    help="An output's type and shape, for a callable, where no reference gives them.",
)
@click.option(
    "--returns", is_flag=True, default=None, help="The op is op(*inputs), and returns its results."
)
@click.option(
    "--canonical",
    metavar="FILE.py:FUNCTION",
    help="fn(outputs, inputs) gives the arrays to compare: cut to a count, sorted or looked up.",
)
@click.option(
    "--precision",
    metavar="NAME",
    help=f"The coarsest arithmetic that the op is meant to use: {precision.NAMES}.",
)
@click.option("--values", metavar="KIND", help=f"Draw only this kind of values: {values.NAMES}.")
@click.option("--strict", is_flag=True, default=None, help="Fail on notes too.")
@click.option("--rtol", multiple=True, metavar="[DTYPE=]X", help="The relative tolerance.")
@click.option("--atol", multiple=True, metavar="[DTYPE=]X", help="The absolute tolerance.")
@click.option(
    "--in-place",
    multiple=True,
    metavar="OUTPUT=INPUT",
    help="An output that shares an input's memory, as in 0=x.",
)
@click.option(
    "--only",
    metavar="FORMAT,...",
    help="Run only these types and formats, inputs first, as in fp16.chw2,fp32.",
)
@click.option("--tactic", metavar="N", help="Run only this tactic of a V3 plugin.")
@click.option(
    "--skip", multiple=True, metavar="NAME", help=f"Leave out any of: {' '.join(SKIPPABLE)}."
)
@click.option(
    "--host",
    metavar="plugin|engine",
    help="Call the plugin's methods directly, or build engines around it. [default: plugin]",
)
@click.option(
    "--device",
    metavar="cpu|N",
    help="Where to run. [default: GPU 0 for a plugin, if there is one; else cpu]",
)
@click.option("--seed", metavar="N", help="The seed of the random inputs. [default: 0]")
@click.option(
    "--timeout", metavar="SECONDS", help="After this long, a case counts as hung. [default: 30]"
)
@click.option(
    "--max-mib",
    metavar="N",
    help="The largest tensor to run, in MiB. [default: 1024, and 32 for shapes that check adds]",
)
@click.option(
    "--junit", metavar="FILE", help="Also write JUnit XML to FILE. With -, print only that."
)
@click.option("--markdown", is_flag=True, help="Print Markdown, for a bug report.")
@click.option("-v", "--verbose", is_flag=True, help="List every case.")
@options.as_json
def command(
    target: str | None,
    junit: str | None,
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
      plugbench check libmine.so                  list its plugins and their fields
      plugbench check libmine.so --plugin Name --input x:fp16:1x128x4096 --reference ref.py:fn
      plugbench check --plugin ScatterND --input x:fp32:64x8 --input at:rows.npy --input y:fp32:4x8
      plugbench check kernels.py:run --input x:fp16,fp32:BxH --reference identity --device 0
      plugbench check checks/mine.toml --junit report.xml
    """
    file = Path(junit) if junit and junit != "-" else None
    if file:
        outputs.claim_junit(file)
    try:
        if markdown + as_json + (junit == "-") > 1:
            raise UsageError(
                "--json, --markdown and `--junit -` each take all of the output. Give one."
            )
        asked = check_file.arguments(_settings(target, given))
        if isinstance(op := asked["op"], Plugin) and not (op.name and asked["examples"]):
            _list(op, asked, as_json=as_json, markdown=markdown)
            return
        if not asked["examples"]:
            raise UsageError(f"There is no input. Give one with --input, as {inputs.FORMS}.")
        with outputs.prints_to_stderr(), busy("Checking"):
            report = api.check(**asked)
    except (CannotRun, HarnessError, UsageError) as error:
        if file:
            outputs.withdraw_junit(file, str(error))
        raise
    if as_json:
        options.print_json(report.to_json())
    elif junit == "-":
        click.echo(report.to_junit(), nl=False)
    else:
        _print(check_report.write_up(report, verbose=verbose), markdown)
    if file:
        outputs.write_junit(file, report.to_junit())
    if report.status == "incomplete":
        click.echo(f"Incomplete: {report.incomplete[0]}", err=True)
    sys.exit({"passed": 0, "faulty": 1, "incomplete": 2}[report.status])


def _print(blocks: Any, markdown: bool) -> None:
    if markdown:
        click.echo(document.as_markdown(blocks))
    else:
        document.print_blocks(tables.console(), blocks)


def _pairs(flag: str, texts: Sequence[str], example: str) -> dict[str, str]:
    for text in texts:
        if not text.partition("=")[0].strip() or "=" not in text:
            raise UsageError(f"{flag} {text!r} is malformed. Write it as {example}.")
    return {text.partition("=")[0].strip(): text.partition("=")[2] for text in texts}


def _settings(target: str | None, given: dict[str, Any]) -> dict[str, Any]:
    """An option takes the place of what a file says; fields and sizes are added to its own."""
    if target is None and not given["plugin"]:
        raise UsageError(
            "There is nothing to check. Give a library, FILE.py:FUNCTION, FILE.toml, or --plugin "
            "for one of TensorRT's own. `plugbench check --help` has examples."
        )
    settings: dict[str, Any] = {}
    if target and target.lower().endswith(".toml"):
        settings = check_file.read(Path(target))
    elif target:
        is_function = ":" in target and not os.path.exists(target)  # noqa: PTH110
        settings = {"op" if is_function else "library": target}
    named = _pairs("--field", given["fields"], "scale=2")
    paths = {name: Path(text).absolute() for name, text in named.items() if check_file.is_npy(text)}
    given["fields"] = {**settings.get("fields", {}), **named, **paths}
    given["sizes"] = {**settings.get("sizes", {}), **_pairs("--size", given["sizes"], "B=1,8")}
    given["shape_inputs"] = {
        **settings.get("shape_inputs", {}),
        **_pairs("--shape-input", given["shape_inputs"], "size=2,3"),
    }
    given["in_place"] = _pairs("--in-place", given["in_place"], "0=x")
    for name in ("rtol", "atol"):
        plain = [text for text in given[name] if "=" not in text]
        each = _pairs(f"--{name}", [text for text in given[name] if "=" in text], "fp16=1e-2")
        given[name] = {**dict.fromkeys(dtypes.FLOATS, plain[-1]), **each} if plain else each
    return {**settings, **{k: v for k, v in given.items() if v not in (None, False, (), {})}}


def _list(plugin: Plugin, asked: dict[str, Any], *, as_json: bool, markdown: bool) -> None:
    located = arguments.op_of(plugin)
    assert isinstance(located, Plugin)
    arguments.host_of(located, asked.get("host"))
    found = runner.creators_of(located)
    names = list(dict.fromkeys(creator.name for creator in found))
    if plugin.name.rpartition("::")[2] in names:
        raise UsageError(f"There is no input. Give one with --input, as {inputs.FORMS}.")
    if plugin.name or asked["examples"]:
        what = f"There is no creator {plugin.name!r}" if plugin.name else "No plugin is named"
        raise UsageError(f"{what}. Give --plugin, with one of: {', '.join(names)}.")
    if as_json:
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
        _print(check_report.creators(found), markdown)
