"""`plugbench compare`."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from plugbench import api
from plugbench.cli import model_options, op_options, outputs
from plugbench.comparing import revisions, sides, verdicts
from plugbench.core.errors import UsageError
from plugbench.core.ops import Plugin
from plugbench.models import runner as models
from plugbench.report import outline
from plugbench.report.progress import busy
from plugbench.spec import check_file


@click.command("compare", cls=outputs.WithFiles)
@click.argument("old")
@click.argument("new", required=False)
@click.option(
    "--revisions",
    "are_revisions",
    is_flag=True,
    help="OLD and NEW are git revisions: build each, and compare the repository's checks.",
)
@click.option(
    "--threshold",
    metavar="PERCENT",
    help="Fail if NEW is slower by more than this. [default: 2, and 10 on cpu]",
)
@model_options.of_a_model
@op_options.of_the_op
@op_options.of_the_run
@outputs.formats
def command(
    old: str,
    new: str | None,
    are_revisions: bool,
    threshold: str | None,
    junit: str | None,
    html: str | None,
    markdown: bool,
    verbose: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Verify two ops, and say whether NEW is faster than OLD.

    Each is a LIBRARY, LIBRARY:PLUGIN[:VERSION], FILE.py:FUNCTION or FILE.toml. Or give one
    MODEL.onnx with OLD's and NEW's --library, or two models. The exit status is 1 if NEW is faulty
    or slower beyond the threshold, 2 if they could not be compared, and else 0.

    \b
    Examples:
      plugbench compare model.onnx --library old/libmine.so --library new/libmine.so
      plugbench compare old/libmine.so new/libmine.so --plugin Name --input x:fp16:1x128x4096
      plugbench compare ref.py:in_torch libmine.so:Name --input x:fp16:64x4096
      plugbench compare ops.py:plain ops.py:tiled --input x:fp32:BxH --size B=1,64 --size H=4096
      plugbench compare --revisions main HEAD --markdown
    """
    chosen = outputs.chosen(junit=junit, html=html, markdown=markdown, as_json=as_json)
    with chosen as output, outputs.prints_to_stderr(), busy("Comparing"):
        of_model = model_options.ModelOptions.taken_from(given, old, new)
        if any(map(model_options.is_model, (old, new))) and not are_revisions:
            report = _of_models(old, new, of_model, threshold, given)
        elif new is None:
            raise UsageError(
                "NEW is missing. Give two ops, as in `plugbench compare old.so new.so`."
            )
        else:
            report = (_of_revisions if are_revisions else _of_ops)(old, new, threshold, given)
    output.finish(report, outline.write_up(report, verbose=verbose))


def _of_ops(
    old: str, new: str, threshold: str | None, given: Mapping[str, Any]
) -> api.ComparisonReport:
    targets = {text: op_options.of_target(text) for text in (old, new)}
    files = [own for text, own in targets.items() if text.lower().endswith(".toml")]
    both = []
    for text, own in zip(
        (old, new), sides.on_the_same_inputs(targets[old], targets[new]), strict=True
    ):
        if targets[text] in files:
            both.append(op_options.with_options(own, given))
            continue
        # A bare library beside a file is another build of that file's.
        inherited = files[0] if files and "op" not in {**own, **files[0]} else {}
        both.append(op_options.with_options({**inherited, **own}, given) | targets[text])
    asked = [check_file.arguments(own) for own in sides.each_its_own(*both)]
    for own, text in zip(asked, (old, new), strict=True):
        if isinstance(op := own["op"], Plugin) and not op.name:
            how = f"Give --plugin; `plugbench check {text}` lists them."
            if ".so" not in text and not Path(text).exists():
                how = "Give a library, FILE.py:FUNCTION or FILE.toml; or, for git's, --revisions."
            raise UsageError(f"{text} names no plugin. {how}")
    if not asked[1]["examples"]:
        raise UsageError(op_options.NO_INPUT)
    return api.compare_each(asked[0], asked[1], threshold, (old, new))


def _of_models(
    old: str,
    new: str | None,
    options: model_options.ModelOptions,
    threshold: str | None,
    given: Mapping[str, Any],
) -> api.ComparisonReport:
    both, libraries = (old, new or old), options.libraries
    if not all(map(model_options.is_model, both)) or libraries[2:] or not (new or libraries[1:]):
        raise UsageError(
            "Give one model and two libraries, as in `plugbench compare model.onnx --library "
            "old/libmine.so --library new/libmine.so`; or two models, with one library or two."
        )
    began, percent = time.monotonic(), verdicts.percent_of(threshold)
    first, second = (
        options._replace(libraries=own).request(model, given)
        for model, own in zip(both, (libraries[:1], libraries[-1:]), strict=True)
    )
    names = both if both[0] != both[1] else libraries if libraries[1:] else both
    checks = models.compare(first, second)
    seconds = round(time.monotonic() - began, 3)
    return api.ComparisonReport(
        old=names[0], new=names[1], checks=checks, threshold=percent, seconds=seconds
    )


def _of_revisions(
    old: str, new: str, threshold: str | None, given: Mapping[str, Any]
) -> api.ComparisonReport:
    began, percent = time.monotonic(), verdicts.percent_of(threshold)
    checks = list(
        revisions.compare(old, new, Path.cwd(), lambda own: op_options.with_options(own, given))
    )
    seconds = round(time.monotonic() - began, 3)
    return api.ComparisonReport(old=old, new=new, checks=checks, threshold=percent, seconds=seconds)
