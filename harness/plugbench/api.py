"""`plugbench.check`, `check_model` and `compare`."""

import inspect
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from plugbench.checking import arguments, runner
from plugbench.comparing import runner as comparisons
from plugbench.comparing import sides, verdicts
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.ops import Plugin, name_of
from plugbench.models import runner as models
from plugbench.models.request import ModelRequest
from plugbench.report.reports import ComparisonReport, ModelReport, Report
from plugbench.spec.inputs import Input

__all__ = [
    "ComparisonReport",
    "Input",
    "ModelReport",
    "Plugin",
    "Report",
    "check",
    "check_model",
    "compare",
]

_OF_MODELS_PLUGINS = ("plugin", "version", "namespace", "init", "fields")


def check(
    op: Plugin | Callable[..., object] | str,
    examples: Iterable[Sequence[Any]],
    reference: Callable[..., Any] | str | None = None,
    device: str | int | None = None,
    *,
    rtol: float | Mapping[Any, float] | None = None,
    atol: float | Mapping[Any, float] | None = None,
    in_place: bool | Mapping[int, int | str] = False,
    sizes: Mapping[str, int | str | Iterable[int]] | None = None,
    outputs: Sequence[Input | str] = (),
    returns: bool | None = None,
    canonical: Callable[..., Any] | str | None = None,
    precision: str | None = None,
    values: str | None = None,
    strict: bool = False,
    flops: str | float | None = None,
    only: str | None = None,
    tactic: int | None = None,
    tensorrt: str | int | None = None,
    shape_inputs: Mapping[str, Sequence[int] | str] | None = None,
    host_inputs: Sequence[str] = (),
    skip: Iterable[str] = (),
    host: str | None = None,
    seed: int = 0,
    timeout: float = 30.0,
    max_mib: int | None = None,
) -> Report:
    """Verifies an op byte by byte, shrinks what fails, and times what passes. It is no sandbox.

    op: a Plugin; a callable `op(inputs, outputs, stream)` that fills the outputs, or one
        that returns them; or "file.py:function", which runs in a worker as a plugin does.
    examples: a tuple of inputs each: numpy or torch arrays, Inputs, or text as "x:fp16,fp32:BxH".
    reference: gives the expected array or tuple of them; or "identity". With None, other types
        and formats are held against the op's own result in linear fp32.
    device: "cpu" or a GPU's number. By default a plugin runs on GPU 0 if there is one, and a
        callable where its examples are.
    rtol, atol: one number, or one for each dtype, in place of the measured tolerance.
    in_place: True if output 0 is input 0; or {output: input}.
    sizes: values for names in shapes, in place of the edges; or limits, as "8..4096/8".
    outputs: those of a callable; by default the reference's, or one like the first input.
    returns: True if the op is `op(*inputs)`, and returns its results. Plain cases need not say.
    canonical: `fn(outputs, inputs)`, which gives the arrays to compare: cut, sorted or looked up.
    precision: the coarsest arithmetic that the op is meant to use, as "tf32".
    values: the one kind of values to draw, as "tiny".
    strict: whether notes fail too.
    flops: the op's arithmetic in the names of its sizes, as "2*M*N*K".
    only: one combination for a plugin, as "fp16.chw2,fp32".
    tactic: the one tactic of a V3 plugin to run.
    tensorrt: the version that a plugin was built for, as 11, if its library does not say.
    shape_inputs: the values of each shape input of a V3 plugin, as {"size": [2, 3]}.
    host_inputs: the names of the inputs that a plugin reads from host memory.
    skip: any of fences, repeats, late-inputs, graph, reshape, inputs, other-values, shrinking
        and timing.
    host: "plugin", the default, or "engine".
    timeout: the seconds after which a case counts as hung.
    max_mib: the size of the largest tensor.

    Bad input raises UsageError, a ValueError; an exception in the reference, ReferenceFailed.

    >>> def half_copy(inputs, outputs, stream):
    ...     outputs[0][:2] = inputs[0][:2]
    >>> check(half_copy, [("x:fp32:4",)], "identity", "cpu").findings[0].kind
    'unwritten'
    """
    try:
        request = arguments.request_of(
            op,
            examples,
            reference,
            rtol=rtol,
            atol=atol,
            in_place=in_place,
            sizes=sizes,
            outputs=outputs,
            returns=returns,
            canonical=canonical,
            precision=precision,
            values=values,
            strict=strict,
            flops=flops,
            only=only,
            tactic=tactic,
            tensorrt=tensorrt,
            shape_inputs=shape_inputs,
            host_inputs=host_inputs,
            skip=skip,
            host=host,
            seed=seed,
            timeout=timeout,
            max_mib=max_mib,
        )
        chosen = arguments.device_for(request, device)
        return Report(**vars(runner.run(replace(request, on_gpu=chosen.is_gpu), chosen)))
    except CannotRun as error:
        raise UsageError(str(error)) from error


def check_model(
    model: str | os.PathLike[str],
    library: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    reference: Mapping[str, Callable[..., Any] | str] | Callable[..., Any] | str | None = None,
    device: str | int | None = None,
    *,
    node: str | Sequence[str] = (),
    inputs: Mapping[str, Any] | Sequence[Input | str] = (),
    min_shapes: str | Mapping[str, Sequence[int]] | None = None,
    opt_shapes: str | Mapping[str, Sequence[int]] | None = None,
    max_shapes: str | Mapping[str, Sequence[int]] | None = None,
    **options: Any,
) -> ModelReport:
    """Checks each distinct plugin node of an ONNX model. It is no sandbox.

    library: one or several that have the plugins.
    reference: by op type, or one for the only plugin. It gets the node's inputs, and by name the
        attributes that it has parameters for.
    node: the names of the nodes to check; by default all.
    inputs: by tensor name, an array of real values or text such as "0..99".
    min_shapes, opt_shapes, max_shapes: as for trtexec, or a shape for each input's name.
    options: any of `check`'s, or `version`, `namespace`, `init` and `fields` of its Plugin.
        `sizes` go by the model's names.
    """
    of_check = {key: one for key, one in options.items() if key not in _OF_MODELS_PLUGINS}
    inspect.signature(check).bind("", (), reference, device, **of_check)  # or TypeError
    asked = ModelRequest(
        model=Path(model).expanduser(),
        libraries=[library] if isinstance(library, (str, os.PathLike)) else library,
        nodes=[node] if isinstance(node, str) else node,
        shapes=(min_shapes, opt_shapes, max_shapes),
        settings={"reference": reference, "device": device, "inputs": inputs, **options},
    )
    return ModelReport(**vars(models.check(asked)))


def compare(
    old: Plugin | Callable[..., object] | str,
    new: Plugin | Callable[..., object] | str,
    examples: Iterable[Sequence[Any]],
    reference: Callable[..., Any] | str | None = None,
    device: str | int | None = None,
    *,
    threshold: float | None = None,
    **options: Any,
) -> ComparisonReport:
    """Verifies two ops, and times them in turns. Each ratio is NEW's time over OLD's.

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
    inspect.signature(check).bind(old, examples, reference, device, **options)  # or TypeError
    if isinstance(examples, Iterator):
        examples = list(examples)
    shared = {"examples": examples, "reference": reference, "device": device, **options}
    return compare_each(
        *sides.each_its_own({"op": old, **shared}, {"op": new, **shared}), threshold
    )


def compare_each(
    old: Mapping[str, Any], new: Mapping[str, Any], threshold: object, names: Sequence[str] = ()
) -> ComparisonReport:
    """From each op's own arguments to `check`."""
    began, percent = time.monotonic(), verdicts.percent_of(threshold)
    first, second = (
        arguments.request_of(**{key: value for key, value in own.items() if key != "device"})
        for own in (old, new)
    )
    device = arguments.device_for(second, new.get("device"))
    if not device.is_gpu:
        device = arguments.device_for(first, new.get("device"))
    old_name, new_name = names or (name_of(first.op), name_of(second.op))
    checks = [comparisons.compare(first, second, device)]
    seconds = round(time.monotonic() - began, 3)
    return ComparisonReport(
        old=old_name, new=new_name, checks=checks, threshold=percent, seconds=seconds
    )
