"""Measures the figures of docs/performance.md on one GPU, and holds each against its target."""

import importlib
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

import click

from common import Figure
from plugbench.core.errors import HarnessError, UsageError
from plugbench.core.result import Environment
from plugbench.device import discovery
from plugbench.report import tables
from plugbench.storage import new_files, provenance, store
from plugbench.storage.checkout import Checkout

PARTS = (
    "variants",
    "against_nvbench",
    "comparisons",
    "nvbench_comparisons",
    "tuning",
    "against_numpy",
    "whole_run",
    "copy_strategies",
    "engines",
    "profiles",
    "dashboard",
    "families",
    "families.engines",
    "seeds",
    "seeds.engines",
    "sanitizer",
    "attention_crash",
    "own_ops",
    "own_ops.speed",
    "own_ops.engines",
    "check_speed",
    "check_speed.sustained",
    "trials",
    "trials.persisting",
    "trials.seeds",
    "arithmetic_ops",
    "arithmetic_ops.unseen",
    "arithmetic_ops.speed",
    "mutation",
    "mutation.compiled",
    "mutation.cuda",
    "restarts",
    "restarts.liger",
    "models",
    "whole_engines",
    "whole_engines.transformer",
    "whole_engines.against_itself",
    "whole_engines.one_percent",
    "input_sources",
    "library_doctor",
    "public_tasks",
    "public_tasks.problems",
    "structured_ops",
    "replaced_parts",
    "replaced_parts.speed",
    "gate",
    "gate.workers",
)
_ALSO_ON_CPU = (
    "dashboard",
    "own_ops",
    "own_ops.speed",
    "arithmetic_ops",
    "arithmetic_ops.unseen",
    "mutation",
    "restarts",
    "models",
    "input_sources",
    "library_doctor",
    "replaced_parts",
    "replaced_parts.speed",
    "gate",
    "gate.workers",
)


def _measure(part: str, gpu: discovery.DeviceInfo) -> list[Figure]:
    module, _, function = part.partition(".")
    return list(getattr(importlib.import_module(module), function or "measure")(gpu))


def _save(root: Path, environment: Environment, part: str, figures: list[Figure]) -> None:
    header = {"format": "plugbench-targets", "version": 1, "environment": asdict(environment)}
    lines = [json.dumps(line, ensure_ascii=False) for line in (header, *map(asdict, figures))]
    destination = root / "results" / store.machine_name(environment) / "targets" / f"{part}.jsonl"
    new_files.add([(destination, ("\n".join(lines) + "\n").encode())])


def _run(parts: tuple[str, ...], device: str) -> bool:
    gpu = discovery.select(device)[0]
    if not gpu.is_gpu and not set(parts) <= set(_ALSO_ON_CPU):
        raise UsageError(
            f"Only {', '.join(_ALSO_ON_CPU)} run on cpu. Give --device a GPU's number."
        )
    checkout, environment = Checkout.containing(Path.cwd()), provenance.environment(gpu)
    out, all_met = tables.console(), True
    out.print(tables.describe(environment))
    for part in parts:
        # A process each, so that no part's CUDA context or memory disturbs the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures = pool.submit(_measure, part, gpu).result()
        marks = {True: "met", False: "MISSED", None: ""}
        rows = [
            (f.name, f"{f.value:.4g} {f.unit}", f.target or "", marks[f.met], f.detail)
            for f in figures
        ]
        tables.print_table(out, (part, "value", "target", "", ""), rows, numeric=("value",))
        all_met &= all(figure.met is not False for figure in figures)
        if objection := checkout.objection():
            out.print(f"Not saved. {objection}")
        else:
            _save(checkout.root, environment, part, figures)
    return all_met


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--device", default="0", help="The GPU's number.")
def main(parts: tuple[str, ...], device: str) -> None:
    try:
        sys.exit(0 if _run(parts or PARTS, device) else 1)
    except (HarnessError, UsageError) as error:
        click.echo(error, err=True)
        sys.exit(2)


if __name__ == "__main__":
    main()
