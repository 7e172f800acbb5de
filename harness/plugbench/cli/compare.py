"""`plugbench compare`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from plugbench import api
from plugbench.cli import op_options, outputs
from plugbench.comparing import revisions, sides
from plugbench.core.errors import UsageError
from plugbench.models import runner as models
from plugbench.models.options import ModelOptions
from plugbench.report.progress import busy
from plugbench.spec.declaration import NARROW, RIGHT, WHAT


@click.command(
    "compare",
    cls=op_options.OpCommand,
    builds=True,
    groups={"are_revisions": WHAT, "runs_all": NARROW, "threshold": RIGHT},
)
@click.argument("old")
@click.argument("new", required=False)
@click.option(
    "--revisions",
    "are_revisions",
    is_flag=True,
    help="OLD and NEW are git revisions: build each, and compare the repository's checks.",
)
@click.option(
    "--all",
    "runs_all",
    is_flag=True,
    help="With --revisions, also run the checks that use nothing that has changed.",
)
@click.option(
    "--threshold",
    metavar="PERCENT",
    help="Fail if NEW is slower by more than this. [default: 2, and 10 on cpu]",
)
@outputs.reporting
def command(
    _output: outputs.Output,
    old: str,
    new: str | None,
    are_revisions: bool,
    runs_all: bool,
    threshold: str | None,
    **given: Any,
) -> api.ComparisonReport | api.WholeReport:
    """Verify two ops, and say whether NEW is faster than OLD.

    Each is a LIBRARY, LIBRARY:PLUGIN[:VERSION], FILE.py:FUNCTION or FILE.toml. Or give one
    MODEL.onnx with OLD's and NEW's --library, or two models; their functions, or
    `--reference original.onnx`, judge both. --whole compares their whole engines. With --task
    alone, OLD is its reference. The exit status is 1 if NEW is faulty or slower beyond the
    threshold, 2 if they could not be compared or such a slowdown cannot be ruled out, and else 0.

    \b
    Examples:
      plugbench compare original.onnx with_plugin.onnx --library libmine.so --whole --fp16
      plugbench compare original.onnx --whole --node FIRST..LAST
      plugbench compare model.onnx --library old/libmine.so --library new/libmine.so
      plugbench compare old.onnx new.onnx --library libmine.so --reference original.onnx
      plugbench compare old/libmine.so new/libmine.so --plugin Name --input x:fp16:1x128x4096
      plugbench compare ref.py:in_torch libmine.so:Name --input x:fp16:64x4096
      plugbench compare ops.py:plain ops.py:tiled --input x:fp32:BxH --size B=1,64 --size H=4096
      plugbench compare solution.py --task problem.py
      plugbench compare --revisions main HEAD --markdown
    """
    with outputs.prints_to_stderr(), busy("Comparing"):
        op_options.require_suited(given, old, new)
        if runs_all and not are_revisions:
            raise UsageError("--all is for a repository's checks. Add --revisions, or drop it.")
        if given["whole"]:
            if are_revisions or not all(map(op_options.is_model, filter(None, (old, new)))):
                raise UsageError("--whole compares the engines of .onnx files. Give one or two.")
            model = op_options.of_model(new or old, given)
            return api.compare_engines(Path(old) if new else None, model, given, threshold)
        if any(map(op_options.is_model, (old, new))) and not are_revisions:
            first, second = _of_models(old, new, given)
            run = partial(models.compare, first, second)
            if new in (None, old) and given["library"][1:]:
                old, new = given["library"]
            return api.comparison_of(run, old, new or old, threshold)
        if new is None and given["task"]:
            old, new = given["task"], old
        if new is None:
            raise UsageError(
                "NEW is missing. Give two ops, as in `plugbench compare old.so new.so`."
            )
        if are_revisions:
            asked = revisions.RevisionsRun(
                old=old,
                new=new,
                folder=Path.cwd(),
                flags=given,
                with_flags=partial(op_options.with_flags, given=given),
                runs_all=runs_all,
            )
            return api.comparison_of(partial(revisions.compare, asked), old, new, threshold)
        both = _of_ops(old, new, given)
        return api.comparison_of(
            lambda percent: [api.compare_settings(*both, percent)], old, new, threshold
        )


def _of_ops(old: str, new: str, given: Mapping[str, Any]) -> sides.Both:
    targets = {text: op_options.of_target(text) for text in (old, new)}
    files = [own for text, own in targets.items() if text.lower().endswith(".toml")]
    matched, both = sides.on_the_same_inputs(targets[old], targets[new]), []
    for text, own in zip((old, new), matched, strict=True):
        if targets[text] in files:
            both.append(op_options.with_flags(own, given))
            continue
        # A bare library beside a file is another build of that file's.
        inherited = files[0] if files and "op" not in {**own, **files[0]} else {}
        flagged = op_options.with_flags({**inherited, **own}, given)
        both.append(flagged if "op" in flagged else flagged | targets[text])
    asked = sides.each_its_own(*both)
    for own, text in zip(asked, (old, new), strict=True):
        if not ("op" in own or own.get("plugin")):
            how = f"Give --plugin; `plugbench check {text}` lists them."
            if ".so" not in text and not Path(text).exists():
                how = "Give a library, FILE.py:FUNCTION or FILE.toml; or, for git's, --revisions."
            raise UsageError(f"{text} names no plugin. {how}")
    return asked


def _of_models(old: str, new: str | None, given: Mapping[str, Any]) -> list[ModelOptions]:
    both, libraries = (old, new or old), given["library"]
    if not all(map(op_options.is_model, both)) or libraries[2:] or not (new or libraries[1:]):
        raise UsageError(
            "Give one model and two libraries, as in `plugbench compare model.onnx --library "
            "old/libmine.so --library new/libmine.so`; or two models, with one library or two."
        )
    each = zip(both, (libraries[:1], libraries[-1:]), strict=True)
    return [op_options.of_model(model, {**given, "library": own}) for model, own in each]
