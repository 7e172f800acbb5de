"""The `plugbench` command."""

import json
import math
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from rich.text import Text

from plugbench import doctor, dtypes, store
from plugbench.device import discovery
from plugbench.diagnose.experiments import OUTPUTS, Question
from plugbench.diagnose.inquiry import diagnose
from plugbench.errors import HarnessError, UsageError
from plugbench.families import catalog
from plugbench.pipeline import CPU_MAX_TENSOR_BYTES, Settings
from plugbench.report import diagnosis, document, tables
from plugbench.report.progress import busy, run_with_progress
from plugbench.result import Result
from plugbench.runner import Runner, exit_status

_DEFAULTS = Settings()

_pattern = click.argument("pattern", default="")
_dtype = click.option(
    "--dtype", "only_dtypes", multiple=True, metavar="NAME", help=f"Only these of: {dtypes.NAMES}."
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
_seed = click.option("--seed", default=_DEFAULTS.seed, show_default=True, help="Of the inputs.")
_max_mib = click.option(
    "--max-mib",
    type=click.IntRange(1),
    metavar="N",
    help=f"Skip cases with a larger tensor. [default: {CPU_MAX_TENSOR_BYTES >> 20} on cpu]",
)
_verbose = click.option("-v", "--verbose", is_flag=True, help="Spell out every finding.")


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
def main() -> None:
    """Verify TensorRT plugin code byte by byte, and only then time it.

    PATTERN is a regular expression, searched in a case's id: family/variant/host/dtype/shape.

    Exit status: 0 all as predicted, 1 something is not, 2 bad usage or set-up.

    \b
    Examples:
      plugbench doctor
      plugbench run 'fp32/1x128x4096'
      plugbench diagnose
      asv run && plugbench report tuned
    """
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]


@main.command("list")
@_pattern
@_dtype
@_json
def list_cases(pattern: str, only_dtypes: tuple[str, ...], as_json: bool) -> None:
    """List the cases.

    \b
    Examples:
      plugbench list
      plugbench list 'tuned|corrected' --dtype bf16 --json
    """
    cases = catalog.select(catalog.all_cases(), pattern, only_dtypes)
    if as_json:
        _print_json([case.to_json() for case in cases])
    else:
        tables.print_table(tables.console(), ("id", "role"), ((c.id, c.role) for c in cases))


@main.command()
@_pattern
@click.option("--device", metavar="cpu|N|all", help="[default: GPU 0, or cpu if there is none]")
@_dtype
@click.option("--quick", is_flag=True, help="Verify in full, but take one sample a figure.")
@_seed
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=_DEFAULTS.timeout_seconds,
    metavar="SECONDS",
    show_default=True,
    help="After this a case counts as hung; large ones get longer on cpu.",
)
@_max_mib
@_verbose
@_json
def run(
    pattern: str,
    device: str | None,
    only_dtypes: tuple[str, ...],
    quick: bool,
    seed: int,
    timeout: float,
    max_mib: int | None,
    verbose: bool,
    as_json: bool,
) -> None:
    """Verify, time and print. Nothing is saved; `asv run` saves.

    \b
    Examples:
      plugbench run 'fp32/1x128x4096'          the reported fault, beside its fixes
      plugbench run tuned --dtype fp16 --device all
      plugbench run any_format --device cpu --json
    """
    cases = catalog.select(catalog.all_cases(), pattern, only_dtypes)
    if math.isnan(timeout):
        raise UsageError("--timeout is not a number. Give it in seconds, such as 30.")
    devices = _devices(device)
    settings = Settings(
        seed=seed, quick=quick, timeout_seconds=timeout, max_tensor_bytes=max_mib and max_mib << 20
    )
    results: list[Result] = []
    for chosen in devices:
        with Runner(chosen, settings) as runner:
            results += run_with_progress(runner, cases)
    _finish(results, verbose=verbose, as_json=as_json)


@main.command()
@_pattern
@_dtype
@click.option("--machine", default="", metavar="TEXT", help="Only machines with this in the name.")
@click.option("--commit", default="", metavar="HASH", help="Only results of this commit.")
@click.option(
    "--results",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="[default: results/ here or in a folder above]",
)
@_verbose
@_json
def report(
    pattern: str,
    only_dtypes: tuple[str, ...],
    machine: str,
    commit: str,
    folder: Path | None,
    verbose: bool,
    as_json: bool,
) -> None:
    """Show each case's latest stored result, for every machine.

    \b
    Examples:
      plugbench report 'fp32/1x128x4096'
      plugbench report tuned --machine H100 --json
    """
    roots = (Path.cwd(), *Path.cwd().parents)
    root = next((root for root in roots if (root / "asv.conf.json").exists()), Path())
    folder = folder or root / "results"
    everything, problems = store.latest(folder, commit.lower())
    for problem in problems:
        click.echo(f"plugbench: {problem}", err=True)
    stored = [result for result in everything if machine.lower() in str(result.machine).lower()]
    if everything and not stored:
        names = ", ".join(sorted({str(result.machine) for result in everything}))
        raise UsageError(f"No machine is named {machine!r}. Use one of: {names}.")
    if not stored:
        which = f" of a commit whose hash starts with {commit!r}" if commit else ""
        which += " that can be read" if problems else ""
        raise UsageError(
            f"There are no results{which} in {folder}. `asv run` in a checkout stores some, and "
            "--results names another folder."
        )
    wanted = set(catalog.select([result.case for result in stored], pattern, only_dtypes))
    order = {case: position for position, case in enumerate(catalog.all_cases())}
    results = [result for result in stored if result.case in wanted]
    results.sort(key=lambda result: (result.machine, order.get(result.case, len(order))))
    _finish(results, verbose=verbose, as_json=as_json, status=2 if problems else 0)


@main.command("diagnose")
@click.option("--variant", default="as_reported", show_default=True, help="Of update_inputs.")
@click.option(
    "--output",
    type=click.Choice(list(OUTPUTS), case_sensitive=False),
    default="hidden",
    show_default=True,
    help="The output that the verdicts are about.",
)
@click.option(
    "--shape", default="1x128x4096", show_default=True, metavar="S", help="Of the hidden states."
)
@click.option("--device", metavar="cpu|N", help="[default: GPU 0, or cpu if there is none]")
@click.option(
    "--host",
    type=click.Choice(["engine", "direct"], case_sensitive=False),
    help="[default: engine, or direct if TensorRT cannot build one]",
)
@_seed
@_max_mib
@click.option("--markdown", is_flag=True, help="Print Markdown, for a bug report.")
@_json
def diagnose_variant(
    variant: str,
    output: str,
    shape: str,
    device: str | None,
    host: str | None,
    seed: int,
    max_mib: int | None,
    markdown: bool,
    as_json: bool,
) -> None:
    """Find by experiment whether formats, dimensions, buffer sizing or the copy is at fault.

    \b
    Examples:
      plugbench diagnose                          the reported fault
      plugbench diagnose --markdown > report.md
      plugbench diagnose --variant tail_unwritten --output ids
      plugbench diagnose --variant int32_size --shape 64x8192x4096 --json
    """
    if markdown and as_json:
        raise UsageError("--markdown and --json each take all of the output. Give one of them.")
    question = Question.parse(variant, output, shape)
    chosen, *others = _devices(device)
    if others:
        raise UsageError("A diagnosis runs on one GPU. Give its number, as in --device 0.")
    settings = Settings(seed=seed, max_tensor_bytes=max_mib and max_mib << 20)
    with Runner(chosen, settings) as runner, busy("Running the experiments"):
        found = diagnose(question, runner, host)
    if as_json:
        _print_json(found.to_json())
    elif markdown:
        click.echo(document.as_markdown(diagnosis.write_up(found)))
    else:
        document.print_blocks(tables.console(), diagnosis.write_up(found))
    sys.exit(0 if found.as_predicted else 1)


@main.command("doctor")
@_json
def examine(as_json: bool) -> None:
    """Show what this machine has and lacks, and try each device.

    \b
    Examples:
      plugbench doctor
      plugbench doctor --json
    """
    items = doctor.examine()
    if as_json:
        _print_json([asdict(item) for item in items])
    else:
        states = {True: Text("ok", "green"), False: Text("missing", "yellow")}
        rows = ((item.name, states[item.found], item.detail) for item in items)
        tables.print_table(tables.console(), ("part", "state", "detail"), rows)
    sys.exit(2 if any(item.required and not item.found for item in items) else 0)


def _devices(choice: str | None) -> tuple[discovery.DeviceInfo, ...]:
    if choice is not None:
        return discovery.select(choice)
    visible, notice = discovery.gpus_or_cpu()
    if notice:
        click.echo(notice, err=True)
    return visible[:1]


def _print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def _finish(results: Sequence[Result], *, verbose: bool, as_json: bool, status: int = 0) -> None:
    status = status or exit_status(results)
    if as_json:
        _print_json([result.to_json() for result in results])
        if status:
            click.echo(tables.summary(results), err=True)
    else:
        tables.print_results(tables.console(), results, verbose=verbose)
        click.echo(tables.summary(results))
    sys.exit(status)
