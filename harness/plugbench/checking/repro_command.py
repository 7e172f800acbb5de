"""The command that repeats one case."""

import inspect
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plugbench.cases.case import SweepCase
from plugbench.core.array_files import ArrayFile
from plugbench.core.ops import Function, Plugin
from plugbench.spec import inputs, shapes
from plugbench.spec import values as value_kinds
from plugbench.spec.options import Options
from plugbench.trt import fields


class _Nameless(Exception):
    """Only the caller's process has it."""


def command(options: Options, case: SweepCase, device: str, *, is_swept: bool = False) -> str:
    """With `is_swept`, the case's inputs keep their named sizes and all their shapes."""
    stated_options = dict(_options(options, case, device, is_swept))
    try:
        return shlex.join(["plugbench", "check", *_words(options, case, stated_options, is_swept)])
    except _Nameless:
        points = filter(None, (case.after, case.point))  # each may be another example's
        examples = ", ".join(
            f"({', '.join(_python_inputs(SweepCase(point=p), is_swept))},)" for p in points
        )
        named = "".join(f", {name}={value!r}" for name, value in stated_options.items())
        named += ", canonical=canonical" * bool(options.canonical)
        reference = "reference" if options.reference else "None"
        return f"plugbench.check(op, [{examples}], {reference}{named})"


def _parts(case: SweepCase, position: int, is_swept: bool) -> tuple[str, str, str]:
    points = [point for point in (case.after, case.point) if point]
    point = case.point
    shape = "/".join(shapes.text_of(one.shapes[position]) for one in points)
    if is_swept:
        shape = "/".join(map(shapes.written, point.inputs[position].shapes))
    types = ",".join(dict.fromkeys(one.dtypes[position].name for one in points))
    return point.inputs[position].name, types, shape


def _range(case: SweepCase, position: int, is_swept: bool) -> list[str]:
    points = [point for point in (case.after, case.point) if point]
    ends = [bounds for point in points if (bounds := point.bounds(position))]
    stated = [f"{max(e[0] for e in ends)}..{min(e[1] for e in ends)}"] if ends else []
    if is_swept and (own := case.point.inputs[position].bounds):
        stated = [f"{own[0]}..{own[1]}"]
    return stated + ["distinct"] * case.point.inputs[position].is_distinct


def _python_inputs(case: SweepCase, is_swept: bool) -> Iterator[str]:
    for position, spec in enumerate(case.point.inputs):
        parts = _parts(case, position, is_swept)
        if spec.expression:
            yield f"plugbench.Input({', '.join(map(repr, parts))}, {spec.expression})"
        else:
            yield repr(_text(case, position, None, is_swept))


def _text(case: SweepCase, position: int, folder: Path | None, is_swept: bool) -> str:
    spec = case.point.inputs[position]
    if spec.file:
        values = [_array(spec.file, folder)]
    elif spec.array is None:
        values = _range(case, position, is_swept)
    elif spec.is_listed:
        corner: Any = (*map(slice, case.point.shapes[position]), ...)
        values = [inputs.listed(spec.array[corner])]
    else:
        raise _Nameless
    return ":".join([*_parts(case, position, is_swept), *values])


def _path(path: str | os.PathLike[str], folder: Path | None) -> str:
    """Relative if it is below the folder, so that a report holds no more of a path than it must."""
    whole = Path(path).absolute()
    text = str(whole.relative_to(folder) if folder and whole.is_relative_to(folder) else whole)
    return f"./{text}" if text.startswith("-") else text


def _options(
    options: Options, case: SweepCase, device: str, is_swept: bool
) -> Iterator[tuple[str, Any]]:
    yield "device", device
    if options.host == "engine":
        yield "host", "engine"
    if case.forced:
        yield "only", ",".join(map(str, case.forced))
    if case.tactic:
        yield "tactic", case.tactic
    if isinstance(op := options.op, Plugin):
        if op.tensorrt:
            yield "tensorrt", op.tensorrt
        if op.shape_inputs:
            yield "shape_inputs", {n: ",".join(map(str, v)) for n, v in op.shape_inputs.items()}
        if op.host_inputs:
            yield "host_inputs", list(op.host_inputs)
    for name, given in (("rtol", options.rtol), ("atol", options.atol)):
        if given:
            yield name, {dtype.name: value for dtype, value in given.items()}
    if options.returns:
        yield "returns", True
    if options.precision:
        yield "precision", options.precision.name
    if case.values:
        yield "values", value_kinds.name_of(case.values)
    if options.in_place:
        yield "in_place", dict(options.in_place)
    if options.outputs:
        sizes = case.point.sizes
        yield (
            "outputs",
            [
                f"{one.name}:{','.join(dtype.name for dtype in one.dtypes)}:"
                + (
                    shapes.written(one.shapes[0])
                    if is_swept
                    else shapes.text_of(tuple(term.at(sizes) for term in one.shapes[0]))
                )
                for one in options.outputs
            ],
        )
    used = {t.symbol for spec in case.point.inputs for terms in spec.shapes for t in terms}
    stated = {**{n: ",".join(map(str, own)) for n, own in options.sizes.items()}, **options.limits}
    if is_swept and (own := {name: str(stated[name]) for name in stated if name in used}):
        yield "sizes", own
    if options.skip:
        yield "skip", sorted(options.skip)
    if options.seed:
        yield "seed", options.seed
    if options.timeout_seconds != Options.timeout_seconds:
        yield "timeout", options.timeout_seconds
    if options.max_tensor_bytes or (case.point.nbytes > 1 << 30 and not is_swept):
        yield "max_mib", max(options.max_tensor_bytes or 0, case.point.nbytes + 2**20) >> 20


def _function(function: Any, folder: Path) -> str:
    if isinstance(function, str):
        return function
    if isinstance(function, Function):
        is_file = function.place.endswith(".py")
        return f"{_path(function.place, folder) if is_file else function.place}:{function.name}"
    is_plain = inspect.isfunction(function) and function.__module__ != "__main__"
    if not is_plain or function.__globals__.get(function.__qualname__) is not function:
        raise _Nameless
    if not Path(file := function.__code__.co_filename).is_file():
        raise _Nameless
    return f"{_path(file, folder)}:{function.__name__}"


def _array(file: ArrayFile, folder: Path | None) -> str:
    return ":".join(filter(None, [_path(file.path, folder), file.key]))


def _field(value: Any, folder: Path) -> str:
    if file := fields.file_of(value):
        return _array(file, folder)
    is_list = isinstance(value, (list, tuple))
    if not all(isinstance(one, (str, int, float)) for one in (value if is_list else [value])):
        raise _Nameless
    text = ",".join(map(str, value)) if is_list else str(value)
    return f"[{text}]" if is_list and len(value) < 2 else text


def _words(
    options: Options, case: SweepCase, stated_options: dict[str, Any], is_swept: bool
) -> Iterator[str]:
    op, folder = options.op, options.folder
    if isinstance(op, Plugin):
        if op.library:
            yield _path(op.library, folder) if "/" in str(op.library) else str(op.library)
        named = {
            "plugin": op.name,
            "plugin-version": op.version,
            "namespace": op.namespace,
            "init": op.init,
        }
        yield from (word for n, v in named.items() if v is not None for word in (f"--{n}", str(v)))
        for name, value in (op.fields or {}).items():
            yield from ("--field", f"{name}={_field(value, folder)}")
    else:
        yield _function(op, folder)
    for position in range(len(case.point.inputs)):
        yield from ("--input", _text(case, position, folder, is_swept))
    if options.reference:
        yield from ("--reference", _function(options.reference, folder))
    if options.canonical:
        yield from ("--canonical", _function(options.canonical, folder))
    for name, value in stated_options.items():
        flag = f"--{name.replace('_', '-')}"
        flag = flag.removesuffix("s") if name.endswith(("puts", "sizes")) else flag
        if value is True:
            yield flag
            continue
        each = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else value
        yield from (
            word
            for one in (each if isinstance(each, list) else [each])
            for word in (flag, str(one))
        )
