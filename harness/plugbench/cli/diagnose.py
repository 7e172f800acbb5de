"""`plugbench diagnose`."""

import sys

import click

from plugbench.cli import options
from plugbench.core.errors import UsageError
from plugbench.core.job import Settings
from plugbench.diagnose.experiments import OUTPUTS, Question
from plugbench.diagnose.inquiry import diagnose
from plugbench.execute.workers import ProcessWorker
from plugbench.report import diagnosis
from plugbench.report.progress import busy


@click.command("diagnose")
@click.option("--variant", default="as_reported", help="The variant of update_inputs to examine.")
@click.option(
    "--output",
    type=click.Choice(list(OUTPUTS), case_sensitive=False),
    default="hidden",
    help="The output that the verdicts are about.",
)
@click.option("--shape", default="1x128x4096", metavar="S", help="The hidden states' shape.")
@click.option(
    "--device", metavar="cpu|N", help="Where to run. [default: GPU 0, or cpu if there is none]"
)
@click.option(
    "--host",
    type=click.Choice(["engine", "direct"], case_sensitive=False),
    help="What calls the variant. [default: engine, or direct if TensorRT cannot build one]",
)
@options.seed
@options.max_mib
@click.option("--markdown", is_flag=True, help="Print Markdown, for a bug report.")
@options.as_json
def command(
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
    """Find the reported fault's cause by experiment.

    It tests four suspects: formats, dimensions, buffer sizing, and the copy itself.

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
    chosen, *others = options.devices(device)
    if others:
        raise UsageError("A diagnosis runs on one GPU. Give its number, as in --device 0.")
    settings = Settings(seed=seed, max_tensor_bytes=max_mib and max_mib << 20)
    with ProcessWorker(chosen, settings) as worker, busy("Running the experiments"):
        found = diagnose(question, worker, host)
    if as_json:
        options.print_json(found.to_json())
    else:
        options.print_blocks(diagnosis.write_up(found), as_markdown=markdown)
    sys.exit(0 if found.as_predicted else 1)
