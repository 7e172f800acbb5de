"""`plugbench.check`, `check_model`, `compare` and `compare_whole`."""

import inspect
import os
import textwrap
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from inspect import Parameter
from pathlib import Path
from typing import Any

from plugbench.checking import arguments, runner
from plugbench.comparing import runner as comparisons
from plugbench.comparing import sides, verdicts
from plugbench.comparing.results import CheckedPair
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.ops import Plugin, name_of
from plugbench.models import runner as models
from plugbench.models.options import OF_A_MODEL, ModelOptions
from plugbench.report.reports import ComparisonReport, ModelReport, Report, WholeReport
from plugbench.spec.inputs import Input
from plugbench.spec.options import OPTIONS
from plugbench.whole.options import OF_ENGINES, EngineOptions, WholeRun

__all__ = [
    "ComparisonReport",
    "Input",
    "ModelReport",
    "Plugin",
    "Report",
    "WholeReport",
    "check",
    "check_model",
    "compare",
    "compare_whole",
]

_KEYWORDS = [key for key, option in OPTIONS.items() if option.is_keyword and key != "device"]


def check(
    op: Plugin | Callable[..., object] | str,
    examples: Iterable[Sequence[Any]] | None = None,
    reference: Callable[..., Any] | str | None = None,
    device: str | int | None = None,
    **options: Any,
) -> Report:
    """Verifies an op byte by byte, shrinks what fails, and times what passes. It is no sandbox.

    op: a Plugin; a callable or its class, which returns its results, changes its inputs, or fills
        outputs as `op(x, out)` or `op(inputs, outputs, stream)`;
        or "file.py:function", which runs in a worker as a plugin does.
    examples: a tuple of inputs each: numpy or torch arrays, Inputs, or text as "x:fp16,fp32:BxH".
        None or a Python number among them is passed as it is.
    reference: gives the expected array or tuple of them; or "identity"; or "self", which only
        holds other types and formats against the op's own result in linear fp32.
    device: "cpu" or a GPU's number. By default a plugin runs on GPU 0 if there is one, and a
        callable where its examples are.
    options: the command line's, which are listed below. A flag that may be repeated is a list, or
        a dict if it takes NAME=VALUE, as in `sizes={"B": [1, 8], "H": "8..4096/8"}`.
        `in_place=True` stands for `{0: 0}`.

    Bad input raises UsageError, a ValueError; an exception in the reference, ReferenceFailed.

    >>> def half_copy(inputs, outputs, stream):
    ...     outputs[0][:2] = inputs[0][:2]
    >>> check(half_copy, [("x:fp32:4",)], "identity", "cpu").findings[0].kind
    'unwritten'
    """
    _require_known(options, _KEYWORDS)
    settings = {"op": op, "examples": examples, "reference": reference, "device": device}
    return check_settings(settings | options)


def _add_options_to_help(function: Any) -> None:
    signature = inspect.signature(function)
    *first, _ = signature.parameters.values()
    rest = [Parameter(key, Parameter.KEYWORD_ONLY, default=None) for key in _KEYWORDS]
    function.__signature__ = signature.replace(parameters=[*first, *rest])
    lines = (f"{key}: {arguments.help_of(OPTIONS[key])}" for key in _KEYWORDS)
    wrapped = (textwrap.fill(line, 96, subsequent_indent="    ") for line in lines)
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *wrapped])


_add_options_to_help(check)


def _require_known(options: Iterable[str], known: Collection[str]) -> None:
    if unknown := [key for key in options if key not in known]:
        raise TypeError(f"got an unexpected keyword argument {unknown[0]!r}")


def check_settings(settings: Mapping[str, Any]) -> Report:
    """As a check's file has them."""
    try:
        return Report(**vars(runner.run(*arguments.options_and_device(settings))))
    except CannotRun as error:
        raise UsageError(str(error)) from error


def check_model(
    model: str | os.PathLike[str],
    library: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    reference: Mapping[str, Callable[..., Any] | str | os.PathLike[str]]
    | Callable[..., Any]
    | str
    | os.PathLike[str]
    | None = None,
    device: str | int | None = None,
    **options: Any,
) -> ModelReport:
    """Checks each plugin node of an ONNX model. It is no sandbox.

    library: one or several that have the plugins.
    reference: the path of the original model, from before the plugins were put in. Or a function:
        by op type or node, or one for the only plugin. It gets the node's inputs, and by name the
        attributes that it has parameters for. A node that is an ONNX function needs none.
    options: any of `check`'s, or `version`, `namespace`, `init` and `fields` of its Plugin.
        `sizes` go by the model's names. And these:
    node: the names of the nodes to check; by default all.
    inputs: by tensor name, an array of real values or text such as "0..99". Arrays for the
        model's own inputs are a sample, from which each node gets its true inputs. A sample may
        also be a tuple of arrays in the model's order, or the path of a file of them.
    load_inputs: a sample as raw bytes, as for trtexec's --loadInputs.
    min_shapes, opt_shapes, max_shapes: as for trtexec, or a shape for each input's name.
    strongly_typed: as trtexec's --stronglyTyped.
    """
    _require_known(options, [key for key, one in (OPTIONS | OF_A_MODEL).items() if one.flags])
    settings = {"library": library, "reference": reference, "device": device, **options}
    return ModelReport(**vars(models.check(ModelOptions.of(model, settings))))


def compare(
    old: Plugin | Callable[..., object] | str | None,
    new: Plugin | Callable[..., object] | str,
    examples: Iterable[Sequence[Any]] | None = None,
    reference: Callable[..., Any] | str | None = None,
    device: str | int | None = None,
    *,
    threshold: float | None = None,
    **options: Any,
) -> ComparisonReport:
    """Verifies two ops, and times them in turns. Each ratio is NEW's time over OLD's.

    old: None stands for the reference of `task=`.
    reference: as for `check`. With None, NEW must give what OLD gives.
    threshold: the slowdown in percent that fails it; by default 2 on a GPU, and 10 on cpu.
    options: any of `check`'s. Beside a callable, those for a plugin go to the plugin alone.

    >>> def copy(inputs, outputs, stream):
    ...     outputs[0][...] = inputs[0]
    >>> def half_copy(inputs, outputs, stream):
    ...     outputs[0][:2] = inputs[0][:2]
    >>> compare(copy, half_copy, [("x:fp32:4",)], "identity", "cpu").status
    'faulty'
    """
    _require_known(options, _KEYWORDS)
    if isinstance(examples, Iterator):
        examples = list(examples)
    if old is None and options.get("task"):
        old = os.fspath(options["task"])
    shared = {"examples": examples, "reference": reference, "device": device, **options}
    both = sides.each_its_own({"op": old, **shared}, {"op": new, **shared})
    old_name, new_name = (
        name_of(arguments.op_of(one, {"task": options.get("task")})) for one in (old, new)
    )
    return comparison_of(
        lambda percent: [compare_settings(*both, percent)], old_name, new_name, threshold
    )


def compare_whole(
    old: str | os.PathLike[str] | None,
    new: str | os.PathLike[str],
    library: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    *,
    threshold: float | None = None,
    **options: Any,
) -> WholeReport:
    """Builds two ONNX models' engines, verifies NEW's, times them in turns, and explains the ratio.

    old: None, if there are two builds of a library, OLD's first; or with `node="FIRST..LAST"`.
    options: any of `check_model`'s; and trtexec's as `fp16`, `bf16`, `int8`, `no_tf32` and
        `timing_cache_file`; and `no_stand_ins`.
    """
    known = OPTIONS | OF_A_MODEL | OF_ENGINES
    _require_known(options, [key for key, one in known.items() if one.flags])
    settings = {key: one for key, one in options.items() if key not in OF_ENGINES}
    model = ModelOptions.of(new, {"library": library, **settings})
    return compare_engines(None if old is None else Path(old), model, options, threshold)


def compare_engines(
    old: Path | None, new: ModelOptions, settings: Mapping[str, Any], threshold: object
) -> WholeReport:
    asked = WholeRun(
        old=old and old.expanduser(),
        new=new,
        engines=EngineOptions.of(settings),
        threshold=verdicts.percent_of(threshold),
    )
    return whole_report(asked)


def whole_report(asked: WholeRun, trace: Callable[..., None] | None = None) -> WholeReport:
    from plugbench.core import onnx_file  # first, since it says what to do if onnx is missing

    for path in filter(None, (asked.old, asked.new.model)):
        onnx_file.opened(path)
    from plugbench.whole import runner as engines

    return WholeReport(**vars(engines.run(asked, trace)))


def compare_settings(
    old: Mapping[str, Any], new: Mapping[str, Any], threshold: float | None
) -> CheckedPair:
    """On NEW's device, or on OLD's if only that is a GPU."""
    (first, of_old), (second, device) = map(arguments.options_and_device, (old, new))
    device = device if device.is_gpu else of_old
    return comparisons.compare(*sides.with_own_fields(first, second, device), device, threshold)


def comparison_of(
    run: Callable[[float | None], Iterable[CheckedPair]], old: str, new: str, threshold: object
) -> ComparisonReport:
    began, percent = time.monotonic(), verdicts.percent_of(threshold)
    checks = list(run(percent))
    seconds = round(time.monotonic() - began, 3)
    return ComparisonReport(old=old, new=new, checks=checks, threshold=percent, seconds=seconds)
