"""`plugbench run`."""

from pathlib import Path

import click

from plugbench.checking.repository import suite_at
from plugbench.cli import options, outputs
from plugbench.core.result import Result
from plugbench.report import across_devices, tables
from plugbench.report.progress import run_with_progress
from plugbench.suite import catalog


@click.command("run")
@options.pattern
@click.option(
    "--device",
    metavar=options.DEVICES,
    help="Where to run. [default: GPU 0, or cpu if there is none]",
)
@options.dtype
@click.option(
    "--quick", is_flag=True, help="Verify in full, but take only one sample of each time."
)
@options.seed
@options.timeout
@options.max_mib
@options.verbose
@options.as_json
def command(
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
    """Verify and time the suite's cases.

    PATTERN selects cases by id, as in `plugbench list`. Nothing is saved; `asv run` saves.

    \b
    Examples:
      plugbench run 'fp32/1x128x4096'          the reported fault, beside its fixes
      plugbench run tuned --dtype fp16 --device all
      plugbench run any_format --device cpu --json
      plugbench run gpu_pair --device cpu:2     two host devices, compared
    """
    suite = suite_at(Path.cwd())
    cases = catalog.select(suite.cases(), pattern, only_dtypes)
    settings = options.settings(seed, timeout, max_mib, quick=quick)
    results: list[Result] = []
    with outputs.prints_to_stderr():
        for chosen in options.devices(device):
            results += run_with_progress(suite, cases, chosen, settings)
    if as_json:
        options.print_json(across_devices.with_flags(results, (one.to_json() for one in results)))
    else:
        tables.print_results(tables.console(), results, verbose=verbose)
        across_devices.print_comparison(tables.console(), results, verbose=verbose)
    options.finish(results, as_json=as_json)
