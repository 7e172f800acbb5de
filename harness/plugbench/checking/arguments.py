"""From the arguments of `plugbench.check` to a request. Nothing here loads or runs the op."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from plugbench.core import array_library, arrays, functions
from plugbench.core.errors import UsageError
from plugbench.core.ops import Function, Op, Plugin
from plugbench.device import discovery
from plugbench.device.discovery import DeviceInfo
from plugbench.properties import table
from plugbench.spec import combinations, parsers
from plugbench.spec import precision as precisions
from plugbench.spec import values as value_kinds
from plugbench.spec.flops import Formula
from plugbench.spec.inputs import Input, InputSpec, spec_of
from plugbench.spec.options import IDENTITY, HostName, Options, require_few
from plugbench.trt import libraries
from plugbench.trt.release import Release

Examples = tuple[tuple[InputSpec, ...], ...]

_EXAMPLES = "Give a list of tuples, one tuple of inputs an example, as in [(x, y)]."


def op_of(op: Any, *, must_exist: bool = True) -> Op:
    """With its paths made absolute, and its fields' arrays made numpy's."""
    if isinstance(op, str):
        return functions.parse(op, "The op", must_exist=must_exist)
    if isinstance(op, Function) or callable(op):
        return cast(Op, op)
    if not isinstance(op, Plugin):
        raise UsageError(
            f"The op is a {type(op).__name__}. Give a plugbench.Plugin, a callable "
            "such as op(inputs, outputs, stream), or 'file.py:function'."
        )
    if op.fields is not None and not isinstance(op.fields, Mapping):
        raise UsageError(f"The fields are {op.fields!r:.60}. Give each name its value.")
    if op.init and not op.library:
        raise UsageError(
            f"init names {op.init}, a function of a library or a file. Give that library or file."
        )
    library = libraries.locate(op.library) if op.library and must_exist else op.library
    fields = {
        name: value
        if isinstance(value, np.ndarray) or not arrays.is_array(value)
        else arrays.to_numpy(value, f"The field {name!r}")
        for name, value in (op.fields or {}).items()
    }
    return replace(op, library=library or None, fields=fields)


def host_of(op: Op, host: str | None) -> HostName:
    if not isinstance(op, Plugin):
        if host not in (None, "callable"):
            raise UsageError(f"The host {host!r} is for a plugin. A callable needs none.")
        return "callable"
    if host not in (None, "plugin", "engine"):
        raise UsageError(f"Unknown host {host!r}. Use plugin or engine.")
    return "engine" if host == "engine" else "plugin"


def _plugin_with(plugin: Plugin, tensorrt: Any, shape_inputs: Any, host_inputs: Any) -> Plugin:
    """These may be given to `check`, or to its Plugin."""
    stated = plugin.tensorrt if tensorrt is None else tensorrt
    return replace(
        plugin,
        tensorrt=None if stated is None else str(Release.parse(stated)),
        shape_inputs=parsers.shape_inputs(shape_inputs or plugin.shape_inputs or {}),
        host_inputs=parsers.names(host_inputs or plugin.host_inputs),
    )


def _on_host(examples: Examples, names: Sequence[str]) -> Examples:
    for example in examples:
        known = [spec.name for spec in example]
        if unknown := [name for name in names if name not in known]:
            raise UsageError(
                f"The host input {unknown[0]!r} is no input. Give it with --input too, or name one "
                f"of: {' '.join(known)}."
            )
    return tuple(tuple(replace(s, on_host=s.name in names) for s in own) for own in examples)


def _examples(examples: Any) -> Examples:
    if (
        isinstance(examples, (str, Input))
        or arrays.is_array(examples)
        or not isinstance(examples, Iterable)
    ):
        raise UsageError(f"The examples are a {type(examples).__name__}. {_EXAMPLES}")
    found = []
    for number, example in enumerate(examples):
        is_bare = not isinstance(example, (list, tuple))
        if is_bare and isinstance(examples, tuple):
            raise UsageError(f"The examples are one tuple of inputs. {_EXAMPLES}")
        specs = []
        for position, given in enumerate([example] if is_bare else example):
            spec = spec_of(given, position)
            if spec.array is not None and not (spec.file or spec.is_listed):
                within = f"[{position}]" * (not is_bare) + ".values" * isinstance(given, Input)
                spec = replace(spec, expression=f"examples[{number}]{within}")
            specs.append(spec)
        names = [spec.name for spec in specs]
        if not names:
            raise UsageError(f"Example {number} has no inputs. {_EXAMPLES}")
        if clash := [n for n in names if names.count(n) > 1 or re.fullmatch(r"output\d+", n)]:
            raise UsageError(f"The name {clash[0]!r} is taken. Give each input one of its own.")
        found.append(tuple(specs))
        require_few(len(found))
    if not found:
        raise UsageError(f"There are no examples. {_EXAMPLES}")
    return tuple(found)


def _reference(reference: Any, must_exist: bool) -> Any:
    if isinstance(reference, str):
        if reference.strip().lower() in (IDENTITY, "self"):
            return reference.strip().lower()
        if ":" not in reference:
            raise UsageError(f"Unknown reference {reference!r}. Use identity, or file.py:function.")
        return functions.parse(reference, "The reference", must_exist=must_exist)
    if reference is not None and not callable(reference):
        raise UsageError(
            f"The reference is a {type(reference).__name__}. Give a function of the inputs, "
            "'identity', or None."
        )
    return reference


def _canonical(given: Any, must_exist: bool) -> Any:
    if isinstance(given, str):
        return functions.parse(given, "The canonical function", must_exist=must_exist)
    if given is not None and not callable(given):
        raise UsageError(f"canonical is a {type(given).__name__}. Give fn(outputs, inputs).")
    return given


def _outputs(outputs: Any, examples: Sequence[Sequence[InputSpec]]) -> tuple[InputSpec, ...]:
    each = [outputs] if isinstance(outputs, (str, Input)) else outputs or ()
    found = tuple(spec_of(one, position) for position, one in enumerate(each))

    def symbols(specs: Sequence[InputSpec]) -> set[str]:
        return {t.symbol for spec in specs for own in spec.shapes for t in own if t.symbol}

    for example in examples:
        if unknown := symbols(found) - symbols(example):
            raise UsageError(f"An output has the size {min(unknown)}, which no input has. Add it.")
    return found


def request_of(
    op: Any,
    examples: Any,
    reference: Any = None,
    *,
    rtol: Any = None,
    atol: Any = None,
    in_place: Any = None,
    sizes: Any = None,
    outputs: Any = None,
    returns: Any = None,
    canonical: Any = None,
    precision: Any = None,
    values: Any = None,
    strict: Any = False,
    flops: Any = None,
    only: str | None = None,
    tactic: Any = None,
    tensorrt: Any = None,
    shape_inputs: Any = None,
    host_inputs: Any = (),
    skip: Any = (),
    host: str | None = None,
    seed: Any = 0,
    timeout: Any = Options.timeout_seconds,
    max_mib: Any = None,
    must_exist: bool = True,
) -> Options:
    specs = _examples(examples)
    op = op_of(op, must_exist=must_exist)
    chosen = host_of(op, host)
    if outputs and chosen != "callable":
        raise UsageError("A plugin declares its own outputs. Name none.")
    if returns and chosen != "callable":
        raise UsageError("--returns is for a callable. A plugin fills its outputs, so drop it.")
    if returns and outputs:
        raise UsageError("With --returns, the outputs are what the op returns. Name none.")
    if only and chosen == "callable":
        raise UsageError(
            "--only is for a plugin. Give a callable's inputs the dtypes that you want."
        )
    if isinstance(op, Plugin):
        op = _plugin_with(op, tensorrt, shape_inputs, host_inputs)
        specs = _on_host(specs, op.host_inputs)
    elif shape_inputs or host_inputs or (tensorrt, tactic) != (None, None):
        raise UsageError(
            "--tensorrt, --tactic, --shape-input and --host-input are for a plugin. Drop them."
        )
    if chosen == "engine" and (in_place or tactic is not None):
        raise UsageError(
            "In an engine, the plugin says what is in place, and the builder chooses the tactic. "
            "Use --host plugin."
        )
    shortest = min(specs, key=len)
    return Options(
        op=op,
        host=chosen,
        folder=Path.cwd(),
        examples=specs,
        reference=_reference(reference, must_exist),
        outputs=_outputs(outputs, specs),
        returns=parsers.flag("returns", returns),
        canonical=_canonical(canonical, must_exist),
        precision=None if precision is None else precisions.parse(precision),
        values=() if values is None else value_kinds.parse(values),
        strict=bool(parsers.flag("strict", strict)),
        flops=None if flops is None else Formula.parse(flops),
        limits=parsers.limits_of(sizes),
        sizes=parsers.sizes_of({} if sizes is None else sizes),
        rtol=parsers.tolerances("rtol", rtol),
        atol=parsers.tolerances("atol", atol),
        in_place=parsers.aliases(in_place, [spec.name for spec in shortest]),
        only=combinations.parse(str(only)) if only else None,
        tactic=None
        if tactic is None
        else parsers.number("The tactic", tactic, "1", whole=True, least=-(2**31)),
        skip=table.skipped(parsers.names(skip)),
        seed=parsers.number("The seed", seed, "0", whole=True),
        timeout_seconds=min(parsers.number("The timeout", timeout, "30", least=0.001), 1e6),
        max_tensor_bytes=None
        if max_mib is None
        else parsers.number("max_mib", max_mib, "64", whole=True, least=1) << 20,
    )


def device_for(asked: Options, choice: Any) -> DeviceInfo:
    """By default, a plugin runs on GPU 0 if there is one, and a callable where its examples are."""
    if choice is None:
        places = {spec.torch_device for example in asked.examples for spec in example}
        if array_library.is_torch_module(module := cast(Any, asked.op)):
            places |= {str(weight.device) for weight in module.parameters()}
        choice = max(places - {None, "cpu"}, default=None)  # type: ignore[type-var]
        if choice is None and asked.host == "callable":
            choice = "cpu"
    return device_named(choice)


def device_named(choice: Any) -> DeviceInfo:
    """With None, GPU 0 if there is one."""
    if choice is None:
        return replace(discovery.gpus_or_cpu()[0][0], peer=None)
    text = str(choice)
    first, *others = discovery.select("0" if text.strip().lower() in ("cuda", "gpu") else text)
    if others:
        raise UsageError("A check runs on one device. Give cpu, or one GPU's number.")
    return first
