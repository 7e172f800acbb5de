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
from plugbench.errors import HarnessError, UsageError
from plugbench.families import catalog
from plugbench.pipeline import CPU_MAX_TENSOR_BYTES, Settings
from plugbench.report import tables
from plugbench.report.progress import run_with_progress
from plugbench.result import Result
from plugbench.runner import Runner, exit_status

_DEFAULTS = Settings()

_pattern = click.argument("pattern", default="")
_dtype = click.option(
    "--dtype", "only_dtypes", multiple=True, metavar="NAME", help=f"Only these of: {dtypes.NAMES}."
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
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
@click.option("--seed", default=_DEFAULTS.seed, show_default=True, help="Of the inputs.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=_DEFAULTS.timeout_seconds,
    metavar="SECONDS",
    show_default=True,
    help="After this a case counts as hung; large ones get longer on cpu.",
)
@click.option(
    "--max-mib",
    type=click.IntRange(1),
    metavar="N",
    help=f"Skip cases with a larger tensor. [default: {CPU_MAX_TENSOR_BYTES >> 20} on cpu]",
)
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
    if device is None:
        visible, notice = discovery.gpus_or_cpu()
        devices = visible[:1]
        if notice:
            click.echo(notice, err=True)
    else:
        devices = discovery.select(device)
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
