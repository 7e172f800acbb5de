"""`plugbench profile --whole`."""

import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from plugbench import api
from plugbench.cli import options, outputs
from plugbench.cli import profile_files as files
from plugbench.core.errors import CannotRun, HarnessError, UsageError
from plugbench.models.options import ModelOptions
from plugbench.profile import nsys, perfetto, target
from plugbench.report import engine_report, outline
from plugbench.report.progress import busy
from plugbench.whole.options import EngineOptions, WholeRun

if TYPE_CHECKING:
    from plugbench.whole.study import Study


def run(
    model: ModelOptions,
    given: Mapping[str, Any],
    out: Path,
    named_nsys: str | None,
    *,
    as_json: bool,
) -> NoReturn:
    """It writes nothing unless the engine was timed."""
    if named_nsys:
        nsys.find(named_nsys)
    asked = WholeRun(new=model, engines=EngineOptions.of(given), is_a_profile=True)
    try:
        files.require_writable(out)
        stem = files.free_stem(out)
        with outputs.prints_to_stderr(), busy("Profiling"):
            report = api.whole_report(asked, partial(_trace, named_nsys, stem))
        if report.new:
            files.prepare(out)
            with files.new(stem, files.CASES) as layers, files.new(stem, files.PAGE) as page:
                engine_report.write_layers(layers, report)
                page.write(report.to_html())
            written = sorted(path.name for path in out.glob(f"{stem.name}.*"))
            click.echo(f"Wrote in {out}: {', '.join(written)}", err=True)
    except OSError as error:
        raise UsageError(
            f"Cannot write the profile: {error}. Make room, or give another --out."
        ) from error
    if as_json:
        options.print_json(report.to_json())
    else:
        blocks = list(outline.write_up(report))
        if report.new and report.times:
            blocks[1:1] = engine_report.layers(report.new, engine_report.MOST_LAYERS)
        options.print_blocks(blocks[:-1], as_markdown=False)
    sys.exit(outputs.EXIT_STATUS[report.status])


def _trace(named_nsys: str | None, stem: Path, study: "Study") -> None:
    """Raises CannotRun."""
    try:
        program = nsys.find(named_nsys)
        nsys.native_ranges()
        with tempfile.TemporaryDirectory(prefix="plugbench-") as name:
            scratch, work = Path(name), study.workshop.tracing(study.files, study.setting.inputs)
            with program.recording(target.place(work, scratch), scratch) as lines:
                said = list(lines)
            target.answer_in(scratch, said)
            files.prepare(stem.parent)
            recorded = files.read_and_keep(program, scratch, stem)
    except (HarnessError, UsageError) as error:
        raise CannotRun(f"There is no trace. {error}") from error
    with files.new(stem, files.PERFETTO) as timeline:
        perfetto.write(timeline, recorded, ())
    if not any(work.queue for work in recorded.work):
        raise CannotRun(
            "The trace has no CUDA events. Name an nsys as new as the driver with --nsys."
        )
