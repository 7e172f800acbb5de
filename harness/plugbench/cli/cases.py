"""`plugbench list`, `run` and `report`."""

from collections.abc import Sequence
from pathlib import Path

import click

from plugbench import store
from plugbench.cli import options
from plugbench.errors import UsageError
from plugbench.families import catalog
from plugbench.report import tables
from plugbench.report.progress import run_with_progress
from plugbench.result import Result
from plugbench.runner import Runner


@click.command("list")
@options.pattern
@options.dtype
@options.as_json
def list_cases(pattern: str, only_dtypes: tuple[str, ...], as_json: bool) -> None:
    """List the cases.

    \b
    Examples:
      plugbench list
      plugbench list 'tuned|corrected' --dtype bf16 --json
    """
    cases = catalog.select(catalog.all_cases(), pattern, only_dtypes)
    if as_json:
        options.print_json([case.to_json() for case in cases])
    else:
        tables.print_table(tables.console(), ("id", "role"), ((c.id, c.role) for c in cases))


@click.command()
@options.pattern
@click.option("--device", metavar=options.DEVICES, help="[default: GPU 0, or cpu if there is none]")
@options.dtype
@click.option("--quick", is_flag=True, help="Verify in full, but take one sample a figure.")
@options.seed
@options.timeout
@options.max_mib
@options.verbose
@options.as_json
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
      plugbench run gpu_pair --device cpu:2     two host devices, compared
    """
    cases = catalog.select(catalog.all_cases(), pattern, only_dtypes)
    settings = options.settings(seed, timeout, max_mib, quick=quick)
    results: list[Result] = []
    for chosen in options.devices(device):
        with Runner(chosen, settings) as runner:
            results += run_with_progress(runner, cases)
    _finish(results, verbose=verbose, as_json=as_json)


@click.command()
@options.pattern
@options.dtype
@click.option("--machine", default="", metavar="TEXT", help="Only machines with this in the name.")
@click.option("--commit", default="", metavar="HASH", help="Only results of this commit.")
@options.results
@options.verbose
@options.as_json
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
    folder = folder or options.default_results()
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


def _finish(results: Sequence[Result], *, verbose: bool, as_json: bool, status: int = 0) -> None:
    if as_json:
        options.finish_as_json(results, [result.to_json() for result in results], status)
    tables.print_results(tables.console(), results, verbose=verbose)
    options.finish(results, verbose=verbose, status=status)
