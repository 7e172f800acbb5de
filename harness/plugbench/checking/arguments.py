"""From a check's settings to its options and its device. Nothing here loads or runs the op."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

from plugbench.checking import known
from plugbench.core import array_library, functions
from plugbench.core.errors import UsageError
from plugbench.core.ops import Function, Op, Plugin
from plugbench.device import discovery
from plugbench.device.discovery import DeviceInfo
from plugbench.properties import table
from plugbench.spec import examples as example_lists
from plugbench.spec import inputs, parsers, precision
from plugbench.spec.declaration import Option, is_given, parsed
from plugbench.spec.examples import Example
from plugbench.spec.inputs import InputSpec
from plugbench.spec.options import (
    MOST_CASES,
    OF_A_CHECK,
    OF_A_PLUGIN,
    OPTIONS,
    HostName,
    Options,
    require_few,
)
from plugbench.spec.shapes import Limits
from plugbench.tasks import settings as tasks
from plugbench.trt import libraries
from plugbench.trt.fields import with_files

_Examples = tuple[Example, ...]

_NO_INPUT = f"There is no input. Give one with --input, or in a file's `inputs`, as {inputs.FORMS}."


def options_and_device(
    settings: Mapping[str, Any], *, must_exist: bool = True
) -> tuple[Options, DeviceInfo]:
    """All that a check needs to run. Raises UsageError."""
    options = options_of(**settings, must_exist=must_exist)
    device = device_named(_place_of(options) if options.device is None else options.device)
    if options.uses_cudnn and device.is_gpu and not options.precision:
        options = replace(options, precision=precision.parse("tf32"))
    return replace(options, on_gpu=device.is_gpu), device


def options_of(
    op: Any = None,
    examples: Any = None,
    reference: Any = None,
    *,
    must_exist: bool = True,
    **settings: Any,
) -> Options:
    """Needs no device, so `on_gpu` is not set. Raises UsageError.

    The settings' `library` and `plugin` may stand for the op, and their `inputs` for the examples.
    Without `must_exist`, the op need not be built yet.
    """
    task = settings.get("task")
    if settings.get("workloads") and not task:
        raise UsageError("--workloads belongs to a definition. Give that with --task.")
    if examples is None and not (settings.get("inputs") or task):
        raise UsageError(_NO_INPUT)
    op = op_of(op, settings, must_exist=must_exist)
    host = host_of(op, settings.pop("host", None))
    for option in (OPTIONS[key] for key, setting in settings.items() if is_given(setting)):
        if not option.suits(is_plugin=isinstance(op, Plugin)):
            name = next(iter(option.flags), option.key)
            raise UsageError(f"{name} is for a {option.only_for}, and the op is not one. Drop it.")
    settings["reference"] = reference
    values = parsed(OF_A_CHECK, {**settings, "sizes": None} if task else settings)
    for value in values.values():
        if must_exist and isinstance(value, Function) and not value.loader:
            _require_file(value)
    if task:
        values |= tasks.values_of(op, values, {"inputs": examples, **settings})
        op = values.pop("op")
    specs = values.get("examples") or tuple(islice(example_lists.parse(examples), MOST_CASES + 1))
    require_few(len(specs))
    sizes = values.get("sizes", {})
    values |= {
        "examples": _on_host(specs, op.host_inputs) if isinstance(op, Plugin) else specs,
        "in_place": parsers.aliases(
            values.get("in_place"), min(([s.name for s in one.inputs] for one in specs), key=len)
        ),
        "sizes": {name: own for name, own in sizes.items() if not isinstance(own, Limits)},
        "limits": {name: own for name, own in sizes.items() if isinstance(own, Limits)},
        "skip": table.skipped(values.get("skip", ())),
    }
    if not isinstance(op, Plugin):
        values["fields"] = with_files(parsers.fields(settings.get("fields") or {}), Path.cwd())
    options = _suited_to_piece(Options(op=op, host=host, **values))
    _require_agreement(options)
    known.require_edges(options.accept)
    return options


def _suited_to_piece(options: Options) -> Options:
    """A piece of a model has weights of its own, and may say how coarsely it computes."""
    loader = options.reference.loader if isinstance(options.reference, Function) else None
    if not hasattr(piece := cast(Any, getattr(loader, "__self__", None)), "ignored"):
        return options

    def held(own: Example) -> Example:
        each = (replace(spec, is_held=n in piece.ignored) for n, spec in enumerate(own.inputs))
        return replace(own, inputs=tuple(each))

    stated = piece.precision and precision.parse(piece.precision)
    examples = tuple(map(held, options.examples))
    return replace(options, examples=examples, precision=options.precision or stated)


def help_of(option: Option) -> str:
    return option.help.replace("SKIPPABLE", " ".join(table.SKIPPABLE))


def op_of(op: Any, settings: Mapping[str, Any] = {}, *, must_exist: bool = True) -> Op:
    """With its paths made absolute. Settings take the place of what a Plugin says."""
    if settings.get("task") and isinstance(op, (str, os.PathLike)) and os.path.isfile(op):  # noqa: PTH113
        op = tasks.entry_in(os.fspath(op))
    if op is None and settings.keys() & {"library", "plugin"}:
        op = Plugin(None, "")
    if not isinstance(op, Plugin):
        how = "a plugbench.Plugin, a callable such as op(inputs, outputs, stream)"
        found = parsers.function("The op", f"{how}, or 'file.py:function'", op)
        if must_exist and isinstance(found, Function):
            _require_file(found)
        return found
    own = {key: getattr(op, option.name) for key, option in OF_A_PLUGIN.items()}
    own |= {key: setting for key, setting in settings.items() if is_given(setting)}
    plugin: Plugin = replace(op, **parsed(OF_A_PLUGIN, own))
    if op.fields and plugin.fields:
        plugin = replace(plugin, fields={**parsers.fields(op.fields), **plugin.fields})
    if plugin.init and not plugin.library:
        raise UsageError(
            f"init names {plugin.init}, a function of a library or file. Give that library or file."
        )
    library = plugin.library or None
    return replace(plugin, library=libraries.locate(library) if library and must_exist else library)


def _require_file(function: Function) -> None:
    functions.parse(f"{function.place}:{function.name}", "The function")


def host_of(op: Op, host: str | None) -> HostName:
    if not isinstance(op, Plugin):
        if host not in (None, "callable"):
            raise UsageError(f"The host {host!r} is for a plugin. A callable needs none.")
        return "callable"
    if host not in (None, "plugin", "engine"):
        raise UsageError(f"Unknown host {host!r}. Use plugin or engine.")
    return "engine" if host == "engine" else "plugin"


def _on_host(examples: _Examples, names: Sequence[str]) -> _Examples:
    for example in examples:
        every = [spec.name for spec in example.inputs]
        if unknown := [name for name in names if name not in every]:
            raise UsageError(
                f"The host input {unknown[0]!r} is no input. Give it with --input too, or name one "
                f"of: {' '.join(every)}."
            )
    return tuple(
        replace(own, inputs=tuple(replace(s, on_host=s.name in names) for s in own.inputs))
        for own in examples
    )


def _require_agreement(options: Options) -> None:
    def symbols(specs: Sequence[InputSpec]) -> set[str]:
        return {name for spec in specs for name in spec.symbols}

    if options.returns and options.outputs and not options.task:
        raise UsageError("With --returns, the outputs are what the op returns. Name none.")
    if options.host == "engine" and (options.in_place or options.tactic is not None):
        raise UsageError(
            "In an engine, the plugin says what is in place, and the builder chooses the tactic. "
            "Use --host plugin."
        )
    for example in options.examples:
        given = {*symbols(example.inputs), *example.sizes, *options.sizes}
        if unknown := symbols(options.outputs) - given:
            raise UsageError(f"An output has the size {min(unknown)}, which no input has. Add it.")


def _place_of(options: Options) -> str | None:
    """The GPU that its examples or weights are on. Without one, a callable runs on cpu."""
    places = {spec.torch_device or "cpu" for example in options.examples for spec in example.inputs}
    if array_library.is_torch_module(module := cast(Any, options.op)):
        places |= {str(weight.device) for weight in module.parameters()}
    return max(
        places - {"cpu"}, default="cpu" if options.host == "callable" and not options.task else None
    )


def device_named(choice: Any) -> DeviceInfo:
    """With None, GPU 0 if there is one."""
    if choice is None:
        return replace(discovery.gpus_or_cpu()[0][0], peer=None)
    first, *others = discovery.select(str(choice))
    if others:
        raise UsageError(
            "A check runs on one device. Give cpu, or one GPU's number. Several devices are for a "
            "folder of checks, `compare --revisions` and pytest."
        )
    return first
