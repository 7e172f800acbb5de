"""From the arguments of `plugbench.check` to a request. Nothing here loads or runs the op."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from plugbench.checking import arrays, forms, request, sweep
from plugbench.checking.inputs import Input, Source, source_of
from plugbench.checking.ops import functions, libraries
from plugbench.checking.request import IDENTITY, Function, Host, Plugin, Request, Target
from plugbench.device import abi, discovery
from plugbench.device.discovery import DeviceInfo
from plugbench.errors import UsageError
from plugbench.trt import adapter

_EXAMPLES = "Give a list of tuples, one tuple of inputs an example, as in [(x, y)]."


def target_of(op: Any, host: str | None, *, must_exist: bool = True) -> Target:
    folder = Path.cwd()
    if not isinstance(op, Plugin):
        if host not in (None, "callable"):
            raise UsageError(f"The host {host!r} is for a plugin. A callable needs none.")
        if not isinstance(op, (str, Function)) and not callable(op):
            raise UsageError(
                f"The op is a {type(op).__name__}. Give a plugbench.Plugin, a callable "
                "op(inputs, outputs, stream), or 'file.py:function'."
            )
        found = functions.parse(op, folder, "The op") if isinstance(op, str) else op
        return Target(op=found, host="callable", folder=folder)
    if host not in (None, "plugin", "engine"):
        raise UsageError(f"Unknown host {host!r}. Use plugin or engine.")
    if op.fields is not None and not isinstance(op.fields, Mapping):
        raise UsageError(f"The fields are {op.fields!r:.60}. Give each name its value.")
    if op.init and (not op.library or str(op.library).endswith(".py")):
        raise UsageError(
            f"init names {op.init}, a function of a shared library. Give that library."
        )
    library = libraries.locate(op.library, folder) if op.library and must_exist else op.library
    fields = {
        name: arrays.to_numpy(value, f"The field {name!r}") if arrays.is_array(value) else value
        for name, value in (op.fields or {}).items()
    }
    has_headers = adapter.headers(abi.library("cpu"))
    if host == "plugin" and not has_headers:
        raise UsageError(f"The plugin host needs TensorRT's headers. {adapter.HOW_TO_GET}")
    chosen: Host = "plugin" if has_headers and host != "engine" else "engine"
    return Target(
        op=replace(op, library=library or None, fields=fields), host=chosen, folder=folder
    )


def _examples(examples: Any) -> tuple[tuple[Source, ...], ...]:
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
        sources = []
        for position, given in enumerate([example] if is_bare else example):
            source = source_of(given, position)
            if source.array is not None and not source.file:
                within = f"[{position}]" * (not is_bare) + ".values" * isinstance(given, Input)
                source = replace(source, expression=f"examples[{number}]{within}")
            sources.append(source)
        names = [source.name for source in sources]
        if not names:
            raise UsageError(f"Example {number} has no inputs. {_EXAMPLES}")
        if clash := [n for n in names if names.count(n) > 1 or re.fullmatch(r"output\d+", n)]:
            raise UsageError(f"The name {clash[0]!r} is taken. Give each input one of its own.")
        found.append(tuple(sources))
        sweep.require_few(len(found))
    if not found:
        raise UsageError(f"There are no examples. {_EXAMPLES}")
    return tuple(found)


def _reference(reference: Any, folder: Path) -> Any:
    if isinstance(reference, str):
        if reference.strip().lower() == IDENTITY:
            return IDENTITY
        if ":" not in reference:
            raise UsageError(f"Unknown reference {reference!r}. Use identity, or file.py:function.")
        return functions.parse(reference, folder, "The reference")
    if reference is not None and not callable(reference):
        raise UsageError(
            f"The reference is a {type(reference).__name__}. Give a function of the inputs, "
            "'identity', or None."
        )
    return reference


def _outputs(outputs: Any, examples: Sequence[Sequence[Source]]) -> tuple[Source, ...]:
    each = [outputs] if isinstance(outputs, (str, Input)) else outputs or ()
    found = tuple(source_of(one, position) for position, one in enumerate(each))

    def symbols(sources: Sequence[Source]) -> set[str]:
        return {t.symbol for source in sources for own in source.shapes for t in own if t.symbol}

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
    only: str | None = None,
    skip: Any = (),
    host: str | None = None,
    seed: Any = 0,
    timeout: Any = Request.timeout_seconds,
    max_mib: Any = None,
    must_exist: bool = True,
) -> Request:
    sources = _examples(examples)
    target = target_of(op, host, must_exist=must_exist)
    if outputs and (reference is not None or target.host != "callable"):
        raise UsageError("A reference, or a plugin itself, fixes the outputs. Name none.")
    if only and target.host == "callable":
        raise UsageError(
            "--only is for a plugin. Give a callable's inputs the dtypes that you want."
        )
    shortest = min(sources, key=len)
    return Request(
        target=target,
        examples=sources,
        reference=_reference(reference, target.folder),
        outputs=_outputs(outputs, sources),
        sizes=request.sizes_of({} if sizes is None else sizes),
        rtol=request.tolerances("rtol", rtol),
        atol=request.tolerances("atol", atol),
        in_place=request.aliases(in_place, [source.name for source in shortest]),
        only=forms.parse(str(only)) if only else None,
        skip=request.skipped(skip),
        seed=request.number("The seed", seed, "0", whole=True),
        timeout_seconds=min(request.number("The timeout", timeout, "30", least=0.001), 1e6),
        max_tensor_bytes=None
        if max_mib is None
        else request.number("max_mib", max_mib, "64", whole=True, least=1) << 20,
    )


def device_for(asked: Request, choice: Any) -> DeviceInfo:
    """By default, a plugin runs on GPU 0 if there is one, and a callable where its examples are."""
    if choice is None:
        places = {source.torch_device for example in asked.examples for source in example}
        choice = max(places - {None, "cpu"}, default=None)  # type: ignore[type-var]
        if choice is None and asked.target.host != "callable":
            return replace(discovery.gpus_or_cpu()[0][0], peer=None)
    text = "cpu" if choice is None else str(choice)
    first, *others = discovery.select("0" if text.strip().lower() in ("cuda", "gpu") else text)
    if others:
        raise UsageError("A check runs on one device. Give cpu, or one GPU's number.")
    return first
