"""Makes the job for a case of a sweep: its inputs, its outputs, and what is expected in them."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from plugbench.checking import plugin_info, reference, sweep
from plugbench.checking.case_arrays import CaseArrays
from plugbench.checking.cases import SweepCase
from plugbench.checking.combinations import Combination, in_formats
from plugbench.checking.plugin_info import PluginInfo
from plugbench.checking.request import IDENTITY, Request
from plugbench.checking.sweep import Point
from plugbench.checking.trial_builds import TrialBuilds
from plugbench.core import arrays, formats
from plugbench.core.case import Case
from plugbench.core.dtypes import FP32, INT8
from plugbench.core.errors import CannotRun, ReferenceFailed, UsageError
from plugbench.core.finding import Fault, Finding, Suspect
from plugbench.core.job import Job
from plugbench.core.ops import Plugin, name_of
from plugbench.core.plan import Array, Profile, Tensor
from plugbench.core.units import format_bytes
from plugbench.execute import executor, pipeline
from plugbench.execute.fences import NotRepeated
from plugbench.execute.workers import Worker

_FEW_BYTES = 32
"""Two draws of so little noise may be equal."""


class JobMaker:
    def __init__(self, request: Request, worker: Worker) -> None:
        self.side_findings: list[tuple[SweepCase, Finding]] = []
        """From launches and builds that only prepare a case. Its own run should show them again."""
        self._request, self._worker = request, worker
        self._reference = reference.callable_of(request)
        is_built = isinstance(request.op, Plugin) and request.host == "engine"
        self._builds = TrialBuilds(cast(Plugin, request.op), worker) if is_built else None
        self._asked: tuple[Point, PluginInfo] | None = None
        self._latest: tuple[object, tuple[Array, ...], list[Array] | None] | None = None

    def name_of(self, case: SweepCase) -> Case:
        names = {"variant": name_of(self._request.op), "dtype": case.types, "shape": case.shape}
        return Case(family="check", host=self._request.host, role="corrected", **names)

    def plugin_info(self, point: Point, only: Combination | None) -> PluginInfo:
        """Raises Fault or CannotRun."""
        inputs, plugin, in_place = (
            self.inputs_of(SweepCase(point=point)),
            self._request.op,
            self._request.in_place,
        )
        assert isinstance(plugin, Plugin)
        if not self._builds:
            info = self._worker.call(
                partial(plugin_info.from_driver, plugin, inputs, in_place, only)
            )
        elif in_place:
            raise UsageError(
                "An engine's inputs and outputs cannot share memory. Use --host plugin."
            )
        else:
            info = self._builds.info(inputs, only)
            while self._builds.crashes:
                forced, finding = self._builds.crashes.popitem()
                self.side_findings.append((SweepCase(point=point, forced=forced), finding))
        count = len(inputs) + len(info.outputs)
        if only and len(only) != count:
            raise UsageError(f"--only needs {count} entries: one for each input, then each output.")
        self._asked = point, info
        return info

    def inputs_of(self, case: SweepCase) -> list[Tensor]:
        point, tensors = case.point, []
        keeps_strides = self._request.host == "callable" and not case.is_dense
        for spec, own, shape in zip(point.inputs, case.formats, point.shapes, strict=False):
            tensor = Tensor(
                name=spec.name, dtype=own.dtype, format=own.format, shape=shape, direction="in"
            )
            array = spec.array
            if (
                keeps_strides
                and array is not None
                and not array.flags.c_contiguous
                and tensor.elements
            ):
                strides = tuple(abs(step) // array.itemsize for step in array.strides)
                flipped = tuple(axis for axis, step in enumerate(array.strides) if step < 0)
                tensor = replace(
                    tensor, strides=strides, flipped=() if self._request.on_gpu else flipped
                )
            tensors.append(tensor)
        return tensors

    def make(self, case: SweepCase, in_fp32: SweepCase | None = None) -> tuple[Job, CaseArrays]:
        """With no reference, the op's result `in_fp32` is expected; or else its own.

        Raises Fault, CannotRun or ReferenceFailed.
        """
        own = self._alone(case, in_fp32)
        if not case.after:
            return self._job(case, own), own
        before = self._alone(replace(case, point=case.after, after=None), None)
        pairs = list(zip(own.inputs + own.outputs, before.inputs + before.outputs, strict=False))
        if len(own.outputs) != len(before.outputs) or any(
            len(a.shape) != len(b.shape) for a, b in pairs
        ):
            raise CannotRun("its outputs change their rank with the shape")
        bounds = ([tuple(map(pick, a.shape, b.shape)) for pick in (min, max)] for a, b in pairs)
        profiles = [Profile(least, most, most) for least, most in bounds]
        job = self._job(case, _within(own, profiles))
        return replace(job, before=_within(before, profiles).plan, wide_guards=True), own

    def _job(self, case: SweepCase, own: CaseArrays) -> Job:
        job = Job(case=self.name_of(case), op=self._request.op, plan=own.plan)
        return job if any(tensor.elements for tensor in own.outputs) else job.without("timing")

    def _alone(self, case: SweepCase, in_fp32: SweepCase | None) -> CaseArrays:
        request, inputs = self._request, tuple(self.inputs_of(case))
        declared = self._declared(case)
        moved = declared or [_output(n, t) for n, t in enumerate(inputs)]
        if request.moves_noise and _are_alike(inputs, moved):
            return CaseArrays(inputs=inputs, outputs=tuple(moved), values=None)
        self._require_room(case.point, [*inputs, *(declared or ())])
        values, results = self._values_and_results(case, inputs)
        drawn = frozenset(one.name for one in case.point.inputs if one.array is None)
        own = CaseArrays(inputs=inputs, outputs=(), values=values, drawn=drawn)
        if results is None:
            outputs = declared or self._asked_outputs(case.point, inputs)
            results = self._own_results(
                case, replace(own, outputs=self._placed(inputs, outputs)), in_fp32
            )
        elif declared:
            results = results[: len(declared)] if request.reference == IDENTITY else results
            outputs = declared
            _require_match(declared, results)
        else:
            outputs = [
                Tensor(
                    name=f"output{n}",
                    dtype=arrays.dtype_of(r),
                    shape=r.shape,
                    direction="out",
                )
                for n, r in enumerate(results)
            ]
            self._require_room(case.point, outputs)
        is_move = request.reference == IDENTITY
        return replace(
            own,
            outputs=self._placed(inputs, outputs),
            expected=tuple(
                arrays.convert(r, t.dtype).reshape(t.shape)
                for r, t in zip(results, outputs, strict=True)
            ),
            tolerances=tuple(
                reference.tolerance(
                    request, r, t.dtype, values, is_move=is_move and t.dtype == inputs[n].dtype
                )
                for n, (r, t) in enumerate(zip(results, outputs, strict=True))
            ),
        )

    def _declared(self, case: SweepCase) -> list[Tensor] | None:
        if not case.forced:
            return None
        known = self._asked
        info = (
            known[1]
            if known and known[0] is case.point
            else self.plugin_info(case.point, case.forced)
        )
        return in_formats(info.outputs, case.forced[len(case.point.inputs) :])

    def _require_room(self, point: Point, tensors: Sequence[Tensor]) -> None:
        usual = 4 * sweep.MOST_EDGE_BYTES if point.edge else sweep.MOST_TENSOR_BYTES
        limit, largest = (
            self._request.max_tensor_bytes or usual,
            max(tensors, key=lambda t: t.nbytes),
        )
        if largest.nbytes > limit:
            raise CannotRun(
                f"a tensor is over the limit of {format_bytes(limit)}; --max-mib raises it"
            )

    def _values_and_results(
        self, case: SweepCase, inputs: Sequence[Tensor]
    ) -> tuple[tuple[Array, ...], list[Array] | None]:
        """Formats of the same types share them."""
        point = case.point
        key = point, [tensor.dtype for tensor in inputs]
        if not self._latest or self._latest[0] != key:
            self._latest = None
            seed = self._request.seed
            values = tuple(
                reference.values_of(point, n, t.dtype, seed) for n, t in enumerate(inputs)
            )
            self._latest = key, values, self._results(case, values)
        return self._latest[1:]

    def _results(self, case: SweepCase, values: Sequence[Array]) -> list[Array] | None:
        # A plugin's reference works in fp32, on the rounded numbers that the plugin is given.
        wide = [
            arrays.convert(array, FP32) if case.forced and dtype.is_float else array
            for array, dtype in zip(values, case.point.dtypes, strict=True)
        ]
        return reference.results_of(self._reference, case.point, wide) if self._reference else None

    def differs_on_decoys(self, case: SweepCase, own: CaseArrays) -> bool:
        """Whether the reference is known to give other results for them."""
        if own.values is None:
            return sum(tensor.nbytes for tensor in own.inputs + own.outputs) > _FEW_BYTES
        with contextlib.suppress(ReferenceFailed):
            results = self._results(case, list(map(own.decoys, own.inputs, own.values)))
            return any(map(reference.is_far, results or (), own.expected, own.tolerances))
        return False

    def _asked_outputs(self, point: Point, inputs: Sequence[Tensor]) -> list[Tensor]:
        first = inputs[0]
        return [
            Tensor(
                name=f"output{number}",
                dtype=first.dtype if first.dtype in spec.dtypes else spec.dtypes[0],
                shape=tuple(max(term.at(point.sizes), 0) for term in spec.shapes[0]),
                direction="out",
            )
            for number, spec in enumerate(self._request.outputs)
        ] or [_output(0, inputs[self._request.in_place.get(0, 0)])]

    def _placed(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        placed = list(outputs)
        for output, position in self._request.in_place.items():
            if output >= len(outputs):
                raise UsageError(f"in_place names output {output}, and there are {len(outputs)}.")
            shared, own = inputs[position], outputs[output]
            if (shared.shape, shared.type_and_format) != (own.shape, own.type_and_format):
                raise UsageError(f"{own} cannot be in place in {shared}. They must be alike.")
            placed[output] = shared
        return tuple(placed)

    def _own_results(
        self, case: SweepCase, own: CaseArrays, in_fp32: SweepCase | None
    ) -> list[Array]:
        """From a plugin as it was created, so that what a clone or a reload loses shows."""
        if in_fp32 and own.values:
            inputs = tuple(self.inputs_of(in_fp32))
            outputs = self._declared(in_fp32) or self._asked_outputs(in_fp32.point, inputs)
            values = tuple(map(arrays.convert, own.values, (t.dtype for t in inputs)))
            own = replace(own, inputs=inputs, outputs=self._placed(inputs, outputs), values=values)
        job = replace(self._job(in_fp32 or case, own), wide_guards=True)
        if self._request.host == "plugin":
            created = replace(job, lifecycle="created")
            try:
                return executor.call(partial(pipeline.outputs_of, created), created, self._worker)
            except Fault as fault:
                # TensorRT never runs a plugin as it was created, so that may fail for good reason.
                if isinstance(fault, NotRepeated) or fault.finding.kind == "timeout":
                    raise
        return executor.call(partial(pipeline.outputs_of, job), job, self._worker)


def _output(number: int, like: Tensor) -> Tensor:
    return replace(like, name=f"output{number}", direction="out", strides=None, flipped=())


def _are_alike(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
    def told(tensors: Sequence[Tensor]) -> list[object]:
        return [(tensor.dtype, tensor.format, tensor.elements) for tensor in tensors]

    return told(inputs) == told(outputs) and all(t.format == formats.LINEAR for t in inputs)


def _within(own: CaseArrays, profiles: Sequence[Profile]) -> CaseArrays:
    tensors = tuple(
        replace(t, profile=p) for t, p in zip(own.inputs + own.outputs, profiles, strict=True)
    )
    return replace(own, inputs=tensors[: len(own.inputs)], outputs=tensors[len(own.inputs) :])


def _require_match(declared: Sequence[Tensor], results: Sequence[Array]) -> None:
    def mismatch(message: str, cause: Suspect | None, tensor: str | None = None) -> Fault:
        return Fault(Finding(kind="error", symptom=message, cause=cause, tensor=tensor))

    if len(declared) != len(results):
        raise mismatch(
            f"It declares {len(declared)} outputs, and the reference gives {len(results)}.", None
        )
    for tensor, result in zip(declared, results, strict=True):
        dtype = arrays.dtype_of(result)
        told = f"It declares {tensor}, and the reference gives {dtype.name} {list(result.shape)}."
        if tensor.elements != result.size:
            raise mismatch(told, "dimensions", tensor.name)
        if dtype.is_float and not tensor.dtype.is_float and tensor.dtype != INT8:
            raise mismatch(told, "formats", tensor.name)
