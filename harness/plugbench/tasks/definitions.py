"""A definition of SOL-ExecBench or flashinfer-bench, with its workloads, as a task.

Each workload is an example. One more has the variable axes free, and so is swept.
"""

import contextlib
import importlib
import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from plugbench.core import dtypes, functions
from plugbench.core.array_files import ArrayFile
from plugbench.core.errors import CannotRun, SidecarLost, UsageError, listing
from plugbench.core.extents import Extent
from plugbench.core.job import Settings
from plugbench.core.ops import Function, Scalar
from plugbench.core.units import format_bytes
from plugbench.execute.sidecar import Sidecar
from plugbench.hosts import instances
from plugbench.spec import examples, shapes
from plugbench.spec.examples import Example, TaskTolerance
from plugbench.spec.inputs import Input, spec_of
from plugbench.spec.shapes import Limits
from plugbench.tasks import definition_files, task
from plugbench.tasks.axes import Axes
from plugbench.tasks.definition_files import (
    Definition,
    InputSource,
    TensorEntry,
    Workload,
    WorkloadTolerance,
)
from plugbench.tasks.task import Task

_ANY_SCALAR = {"bool": True, "int": 3}
"""For one that a workload leaves to chance, unless it is a float."""


def read(
    path: Path, workloads: Path | None, sizes: Any, most_bytes: int, fields: Collection[str]
) -> Task:
    """`fields` take the place of scalars. Raises UsageError."""
    definition = definition_files.definition_at(path)
    workloads = workloads or definition_files.workloads_beside(path, definition.name)
    each = definition_files.workloads_at(workloads, definition.name) if workloads else {}
    try:
        return _Reader(path, definition, workloads or path, fields).task(each, sizes, most_bytes)
    except UsageError as error:
        raise UsageError(f"The task {path}: {error}") from error


class _Reader:
    def __init__(
        self, path: Path, definition: Definition, workloads: Path, fields: Collection[str]
    ) -> None:
        self._path, self._definition, self._workloads = path, definition, workloads
        self._axes, self._fields = Axes(definition), fields

    def task(self, each: Mapping[int, Workload], sizes: Any, most_bytes: int) -> Task:
        definition, axes = self._definition, self._axes
        if definition.op_type == "sampling":
            raise UsageError("Its results are random, so they cannot be held against a reference.")
        given = task.sizes_of(sizes, axes.free)
        own_function = definition.inputs if definition.custom_inputs_entrypoint else ()
        usual = Workload({}, dict.fromkeys(own_function, InputSource("custom")))
        each = self._with_custom_scalars(each)
        all_ = list(each.values())
        is_swept = self._can_sweep(all_)
        found, left_out = [], []
        for line, workload in each.items():
            try:
                own = axes.sizes_of(workload)
                if workload not in all_[: [*each].index(line)] and _is_among(own, given):
                    found.append(self._example(workload, own, most_bytes, is_named=is_swept))
            except CannotRun as error:
                left_out.append(f"The workload in line {line} did not run: {error}.")
            except UsageError as error:
                raise UsageError(f"Line {line} of {self._workloads}: {error}") from error
        is_one_size = all(len(given.get(name, ())) == 1 for name in axes.free.values())
        if is_swept and not (found and is_one_size):
            found.append(self._example(all_[0] if all_ else usual, None, most_bytes, is_named=True))
        if not found:
            why = left_out[0] if left_out else "No workload has those sizes."
            raise UsageError(f"{why} Its inputs cannot be made at other sizes.")
        custom = {n for one in all_ or [usual] for n, s in one.inputs.items() if s.type == "custom"}
        scalars = [(one.sizes, dict(_scalars(one))) for one in found]
        maker = partial(_generator, definition, custom, scalars)
        outputs, inputs = (
            [spec_of(self._input(name, entry, axes.extents), 0) for name, entry in own.items()]
            for own in (definition.outputs, definition.inputs)
        )
        if {n for one in outputs for n in one.symbols} - {n for one in inputs for n in one.symbols}:
            outputs = []  # the reference's results have their shapes
        return Task(
            examples=found,
            sizes=given,
            reference=Function(str(self._path), "run", partial(load, definition.reference)),
            generator=Function(str(self._path), "", maker) if custom or axes.relations else None,
            outputs=outputs,
            left_out=left_out,
        )

    def _can_sweep(self, workloads: Sequence[Workload]) -> bool:
        """Not if recorded floats, an integer or a constraint may belong to a workload's sizes."""
        inputs = self._definition.inputs
        for name, entry in inputs.items():
            sources = [one.inputs.get(name, InputSource("random")) for one in workloads]
            is_float = entry.dtype.startswith(("float", "bfloat"))
            if is_float and any(one.type == "safetensors" for one in sources):
                return False
            if not is_float and len({one.value for one in sources}) > 1:
                return False
        return not self._axes.unknown_constraints

    def _with_custom_scalars(self, each: Mapping[int, Workload]) -> Mapping[int, Workload]:
        """Only the definition's own function knows their values."""
        scalars = [name for name, entry in self._definition.inputs.items() if entry.shape is None]
        found = dict(each)
        with contextlib.closing(Sidecar(Settings())) as sidecar:
            for line, workload in each.items():
                sources = workload.inputs
                if names := [n for n in scalars if n in sources and sources[n].type == "custom"]:
                    known = {n: one.value for n, one in sources.items() if one.type == "scalar"}
                    given = {**self._axes.values_at(self._axes.sizes_of(workload)), **known}
                    work = partial(_custom_scalars, self._definition, given, names)
                    try:
                        values = sidecar.call(Function("torch", "empty"), work)
                    except SidecarLost as error:
                        raise UsageError(f"Its function for inputs {error}.") from error
                    made = {name: InputSource("scalar", value) for name, value in values.items()}
                    found[line] = Workload(workload.axes, sources | made, workload.tolerance)
        return found

    def _example(
        self,
        workload: Workload,
        sizes: Mapping[str, int] | None,
        most_bytes: int,
        *,
        is_named: bool,
    ) -> Example:
        """With no sizes, for the sweep. Raises CannotRun."""
        definition, axes, made = self._definition, self._axes, list[Input | Scalar]()
        terms = axes.extents if is_named else axes.values_at(sizes or {})
        if unknown := [name for name in workload.inputs if name not in definition.inputs]:
            raise UsageError(f"{unknown[0]!r} is no input. They are: {listing(definition.inputs)}.")
        for name, entry in definition.inputs.items():
            source = workload.inputs.get(name, InputSource("random"))
            if entry.shape is None or source.type == "scalar":
                is_free = source.type == "random" and name in workload.inputs
                value = (
                    _ANY_SCALAR.get(entry.dtype.rstrip("0123456789"), 0.75)
                    if is_free
                    else source.value
                )
                if value is None and name not in self._fields:
                    raise UsageError(f"The scalar {name!r} has no value. Give `--field {name}=N`.")
                made.append(Scalar(name, value))
                continue
            one = self._input(name, entry, terms)
            if sizes is not None:
                shape = shapes.at(shapes.parse(one.shape), sizes)  # type: ignore[arg-type]
                if (nbytes := dtypes.parse(one.dtype).nbytes(math.prod(shape))) > most_bytes:
                    raise CannotRun(f"{name!r} has {format_bytes(nbytes)}; --max-mib allows that")
                if source.type == "safetensors":
                    one = replace(one, shape=shape, values=self._file(source, name))
            if one.values is None and source.type != "custom" and name in axes.totals:
                one = replace(one, values=f"0..{terms[axes.totals[name]]}:offsets")
            made.append(one)
        (example,), own = examples.parse([made]), workload.tolerance or WorkloadTolerance()
        cap = math.inf if own.max_error_cap is None else own.max_error_cap
        tolerance = TaskTolerance(own.max_atol, own.max_rtol, own.required_matched_ratio, cap)
        return replace(example, sizes=sizes or {}, tolerance=tolerance)

    def _input(self, name: str, entry: TensorEntry, terms: Mapping[str, Extent]) -> Input:
        axes = [int(axis) if str(axis).isdecimal() else axis for axis in entry.shape or ()]
        if unknown := [axis for axis in axes if isinstance(axis, str) and axis not in terms]:
            raise UsageError(f"{name!r} has the axis {unknown[0]!r}. They are: {listing(terms)}.")
        if not (dtype := dtypes.named(entry.dtype)) or dtype.is_packed:
            raise UsageError(
                f"{name!r} has the dtype {entry.dtype!r}, which is not read from a task."
            )
        return Input(name, dtype.name, [str(terms.get(str(axis), axis)) for axis in axes])

    def _file(self, source: InputSource, name: str) -> ArrayFile:
        """Its path starts from the root of the data set, which is some folder above."""
        each = (folder / source.path for folder in (*self._workloads.parents, Path.cwd()))
        if not (path := next(filter(os.path.isfile, each), None)):
            raise CannotRun(f"there is no file {source.path} for {name!r}")
        return ArrayFile(path, source.tensor_key or name)


def _is_among(sizes: Mapping[str, int], given: task.Sizes) -> bool:
    return all(
        own.nearest(sizes[name]) == sizes[name] if isinstance(own, Limits) else sizes[name] in own
        for name, own in given.items()
    )


def _scalars(example: Example) -> list[tuple[str, Any]]:
    return [(one.name, one.value) for one in example.scalars.values()]


def load(source: str, function: Function) -> Callable[..., Any]:
    importlib.import_module("torch")  # whose tensors it takes
    module = task.module_from(source, f"the reference in {function.place}")
    if not callable(found := getattr(module, function.name, None)):
        raise UsageError(f"The reference in {function.place} has no function {function.name!r}.")
    return found  # type: ignore[no-any-return]


def _custom(definition: Definition, given: Mapping[str, Any]) -> Mapping[str, Any]:
    entry = Function(definition.name, definition.custom_inputs_entrypoint or "")
    device = importlib.import_module("torch").device("cpu")
    return load(definition.reference, entry)(dict(given), device)  # type: ignore[no-any-return]


def _custom_scalars(
    definition: Definition, given: Mapping[str, Any], names: Sequence[str], _: object
) -> dict[str, Any]:
    try:
        made = instances.seeded(partial(_custom, definition, given))
        return {name: getattr(made[name], "item", lambda: made[name])() for name in names}  # noqa: B023
    except Exception as error:
        raise UsageError(f"Its function for inputs gave {functions.describe(error)}.") from error


def _generator(
    definition: Definition,
    custom: Collection[str],
    scalars: Sequence[tuple[Mapping[str, int], Mapping[str, Any]]],
    _: Function,
) -> Callable[..., Any]:
    """It keeps the sweep to the constraints, and calls the definition's own function, if any."""
    axes = Axes(definition)
    tensors = [n for n, one in definition.inputs.items() if n in custom and one.shape is not None]
    if tensors:
        importlib.import_module("torch")  # so that it is seeded

    def generate(_rng: object, **sizes: int) -> Mapping[str, Any] | None:
        if not axes.allows(sizes):
            return None
        own = next((values for at, values in scalars if at == sizes), scalars[-1][1])
        made = _custom(definition, {**axes.values_at(sizes), **own}) if tensors else {}
        return {name: made[name] for name in tensors}

    return generate
