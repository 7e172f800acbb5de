"""Makes the job for a case of a sweep: its inputs, its outputs, and the judge of its results."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from plugbench.checking import conventions, outputs, own_results, sweep
from plugbench.checking.canonical import Canonical
from plugbench.checking.case_arrays import CaseArrays
from plugbench.checking.case_judge import CaseJudge
from plugbench.checking.cases import SweepCase
from plugbench.checking.conventions import Convention
from plugbench.checking.draws import ORDINARY, Draws, Values
from plugbench.checking.expectations import Expectations, Expected
from plugbench.checking.integer_roles import IntegerRoles
from plugbench.checking.plugin_outputs import PluginOutputs
from plugbench.checking.reference import Reference
from plugbench.checking.request import IDENTITY, Request
from plugbench.checking.sweep import Point
from plugbench.core import array_library, arrays, formats, functions
from plugbench.core.array_library import Library
from plugbench.core.case import Case
from plugbench.core.dtypes import DType
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Job
from plugbench.core.judge import DECOY
from plugbench.core.ops import Op, Plugin, Returning, name_of
from plugbench.core.plan import Array, Profile, Tensor
from plugbench.core.units import format_bytes
from plugbench.execute.workers import Worker
from plugbench.numerics import precision, values
from plugbench.numerics.rule import ROUNDINGS

_PROBES_OF_OP = 2


class Made(NamedTuple):
    arrays: CaseArrays
    judge: CaseJudge | None = None
    """None for noise that is only moved."""
    may_be_wider: bool = False
    """Whether the reference gave wider types than the outputs have."""


class JobMaker:
    def __init__(self, request: Request, worker: Worker) -> None:
        self.side_findings: list[tuple[SweepCase, Finding]] = []
        """From launches and builds that only prepare a case. Its own run should show them again."""
        self._request, self._worker, op = request, worker, request.op
        self._plugin = (
            PluginOutputs(op, request, worker, self.side_findings)
            if isinstance(op, Plugin)
            else None
        )
        self._function, self._canonical_function = (
            None if one is None or isinstance(one, str) else functions.resolved(one)
            for one in (request.reference, request.canonical)
        )
        self._returning: Returning | None = None
        self._returned_types: dict[object, list[DType]] = {}
        self._latest: tuple[object, Expectations, dict[object, Expected]] | None = None

    @property
    def plugin(self) -> PluginOutputs:
        assert self._plugin
        return self._plugin

    @functools.cached_property
    def convention(self) -> Convention:
        """Raises Fault if the op cannot be loaded."""
        request, op = self._request, self._request.op
        if isinstance(op, Plugin) or request.returns is False:
            return Convention(False, [])
        example = request.examples[0]
        names = [[spec.name for spec in example], conventions.required_names(self._function)]
        used = array_library.used_by(self._function)
        hint: Library | None = used.pop() if len(used) == 1 else None
        if any(spec.array is not None and not spec.file for spec in example):
            hint = "torch" if self._has_torch_examples else "numpy"
        own: Any = op
        found = self._worker.call(partial(conventions.of, own, len(example), names, hint))
        return found._replace(returns=True) if request.returns else found

    @property
    def _has_torch_examples(self) -> bool:
        return any(spec.torch_device for example in self._request.examples for spec in example)

    @property
    def _is_torch(self) -> bool:
        return bool(self.convention.returns and self.convention.libraries[0] == "torch")

    @functools.cached_property
    def _reference(self) -> Reference | None:
        device, is_plugin = self._worker.device, self._plugin is not None
        gpu = device.ordinal if device.is_gpu else None
        return self._function and Reference(
            self._function, gpu, op_is_torch=self._is_torch, widens_own=is_plugin
        )

    @functools.cached_property
    def _canonical(self) -> Canonical | None:
        prefers_torch = self._is_torch or self._has_torch_examples
        return self._canonical_function and Canonical(
            self._canonical_function, prefers_torch=prefers_torch
        )

    @functools.cached_property
    def _roles(self) -> IntegerRoles:
        return IntegerRoles(self._reference, all_are_data=self._request.reference == IDENTITY)

    def name_of(self, case: SweepCase) -> Case:
        names = {"variant": name_of(self._request.op), "dtype": case.types, "shape": case.shape}
        return Case(family="check", host=self._request.host, role="corrected", **names)

    def inputs_of(self, case: SweepCase) -> list[Tensor]:
        if self._request.host != "callable":
            return case.input_tensors()
        may_be_torch = self.convention.returns and "torch" in self.convention.libraries
        return case.input_tensors(
            keeps_strides=True, may_flip=not (self._request.on_gpu or may_be_torch)
        )

    def make(self, case: SweepCase, in_fp32: SweepCase | None = None) -> tuple[Job, Made]:
        """With no reference, the op's result `in_fp32` is expected; or else its own.

        Raises Fault, CannotRun or ReferenceFailed.
        """
        before = (
            case.after and self._alone(replace(case, point=case.after, after=None), None).arrays
        )
        made = self._alone(case, in_fp32)
        own = made.arrays
        if before:
            pairs = list(
                zip(own.inputs + own.outputs, before.inputs + before.outputs, strict=False)
            )
            if len(own.outputs) != len(before.outputs) or any(
                len(a.shape) != len(b.shape) for a, b in pairs
            ):
                raise CannotRun("its outputs change their rank with the shape")
            bounds = ([tuple(map(pick, a.shape, b.shape)) for pick in (min, max)] for a, b in pairs)
            profiles = [Profile(least, most, most) for least, most in bounds]
            job = self._job(case, _within(own, profiles))
            job = replace(job, before=_within(before, profiles).plan, wide_guards=True)
        else:
            job = self._job(case, own)
        return replace(job, judge=made.judge or job.judge), made

    def _job(self, case: SweepCase, own: CaseArrays, op: Op | None = None) -> Job:
        job = Job(
            case=self.name_of(case), op=op or self._returning or self._request.op, plan=own.plan
        )
        return job if any(tensor.elements for tensor in own.outputs) else job.without("timing")

    def _alone(self, case: SweepCase, in_fp32: SweepCase | None) -> Made:
        request, inputs = self._request, tuple(self.inputs_of(case))
        declared = self.plugin.declared(case.point, case.forced) if case.forced else None
        moved = declared or [outputs.like(n, t) for n, t in enumerate(inputs)]
        if request.moves_noise and not self.convention.returns and _are_alike(inputs, moved):
            return Made(CaseArrays(inputs=inputs, outputs=tuple(moved), values=None))
        self._require_room(case.point, [*inputs, *(declared or ())])
        expectations, own_results_of = self._shared(case.point, inputs)
        real = values.name_of(case.values) or ORDINARY
        if request.reference:
            given, own = tuple(expectations.of(real).to_compare.inputs), None
        else:
            given = expectations.draws.of(real)
        decoys = given if case.has_plain_decoys else expectations.draws.of(DECOY)
        bare = CaseArrays(inputs=inputs, outputs=(), values=given, decoys=decoys)
        seen: list[list[Array]] = []
        if request.reference:
            results = expectations.of(real).outputs
            tensors, wider = self._outputs_for(case, bare, declared, expectations, results, seen)
        else:
            key, wider = (real, in_fp32 and in_fp32.formats), False
            tensors, own = self._without_reference(
                case, bare, declared, in_fp32, own_results_of.get(key), seen
            )
            own_results_of.update({key: own} if in_fp32 else {})
            results = own.outputs
        self._require_room(case.point, tensors)
        placed = outputs.placed(inputs, tensors, request.in_place)
        judge = CaseJudge(
            request,
            expectations,
            (inputs, placed),
            real=real,
            own=own,
            has_plain_decoys=case.has_plain_decoys,
        )
        for one in seen:
            judge.see_decoys(one)
        expected = tuple(_fitted(results, n, tensor) for n, tensor in enumerate(tensors))
        own_arrays = replace(
            bare, outputs=placed, expected=expected, may_leave_unwritten=bool(request.canonical)
        )
        return Made(own_arrays, judge, wider)

    def _shared(
        self, point: Point, inputs: Sequence[Tensor]
    ) -> tuple[Expectations, dict[object, Expected]]:
        """Formats of the same input types share these, and so come one after the other."""
        request, types = self._request, [tensor.dtype for tensor in inputs]
        if not self._latest or self._latest[0] != (point, types):
            self._latest = None
            expectations = Expectations(
                draws=Draws(point, types, request.seed, self._roles),
                reference=self._reference,
                canonical=self._canonical,
                is_identity=request.reference == IDENTITY,
                needs_types=not (self._plugin or self.convention.returns or request.outputs),
                keeps_all=bool(self._plugin),
            )
            self._latest = (point, types), expectations, {}
        return self._latest[1:]

    def _outputs_for(
        self,
        case: SweepCase,
        bare: CaseArrays,
        declared: Sequence[Tensor] | None,
        expectations: Expectations,
        results: Sequence[Array],
        seen: list[list[Array]],
    ) -> tuple[Sequence[Tensor], bool]:
        """Also says whether the reference gave wider types."""
        request, types = self._request, [tensor.dtype for tensor in bare.inputs]
        if declared or request.outputs:
            own = declared or outputs.asked_for(request.outputs, case.point, bare.inputs[0])
            if not request.canonical:
                outputs.require_match(
                    own, results[: len(own)] if expectations.is_identity else results, "declares"
                )
            return own, False
        if self.convention.returns:
            return self._returned(case, bare, results, seen), False
        if expectations.is_identity:
            return outputs.of_arrays(results), False
        natural = expectations.own_result_types
        meant = outputs.meant_types(types, results, natural)
        if natural and case.has_wide_outputs:
            return outputs.of_arrays(results, natural), False
        return outputs.of_arrays(results, meant), bool(natural and list(natural) != meant)

    def _returned(
        self, case: SweepCase, bare: CaseArrays, results: Sequence[Array], seen: list[list[Array]]
    ) -> list[Tensor]:
        """The op's own types, which one launch shows for all shapes, in the reference's shapes."""
        types = tuple(tensor.dtype for tensor in bare.inputs)
        if (key := (case.point.example, types)) not in self._returned_types:
            (first,) = self._launched(case, bare, ["decoy"])
            own, floats = outputs.of_arrays(first), [dtype for dtype in types if dtype.is_float]
            if [one.shape for one in first] == [one.shape for one in results]:
                seen.append(first)
            # Decoys may give other shapes, so those are checked on the real inputs.
            shaped = [replace(t, shape=r.shape) for t, r in zip(own, results, strict=False)]
            outputs.require_match(shaped + own[len(results) :], results, "returns", floats)
            self._returned_types[key] = [tensor.dtype for tensor in own]
        return outputs.of_arrays(results, self._returned_types[key])

    def _launched(
        self, case: SweepCase, own: CaseArrays, draws: Sequence[Any]
    ) -> list[list[Array]]:
        """The first of these finds out whose arrays an op that returns its results takes."""
        if not self.convention.returns:
            return own_results.on(draws, self._job(case, own), self._worker)
        function: Any = self._request.op
        own = replace(
            own, outputs=tuple(own.inputs[n] for _, n in sorted(self._request.in_place.items()))
        )
        ops = [Returning(function, library) for library in self.convention.libraries]
        first, *others = [self._returning] if self._returning else ops
        try:
            found, self._returning = (
                own_results.on(draws, self._job(case, own, first), self._worker),
                first,
            )
        except Fault as fault:
            for other in others if fault.finding.is_refusal else ():
                with contextlib.suppress(CannotRun, Fault):
                    found, self._returning = (
                        own_results.on(draws, self._job(case, own, other), self._worker),
                        other,
                    )
                    break
            else:
                raise
        return found

    def _without_reference(
        self,
        case: SweepCase,
        bare: CaseArrays,
        declared: Sequence[Tensor] | None,
        in_fp32: SweepCase | None,
        known: Expected | None,
        seen: list[list[Array]],
    ) -> tuple[Sequence[Tensor], Expected]:
        request, given = self._request, bare.values or ()
        assert self._latest
        expecting = self._latest[1].expecting

        def planned(of: SweepCase, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
            if of.forced:
                return self.plugin.declared(of.point, of.forced)
            asked = outputs.asked_for(request.outputs, of.point, inputs[0])
            return asked or [outputs.like(0, inputs[request.in_place.get(0, 0)])]

        def run(of: SweepCase, real: Sequence[Array]) -> list[list[Array]]:
            inputs = tuple(self.inputs_of(of))
            placed = outputs.placed(inputs, planned(of, inputs), request.in_place)
            both: list[Values] = [
                tuple(map(arrays.convert, own, (t.dtype for t in inputs)))
                for own in (real, bare.decoys)
            ]
            own = CaseArrays(inputs=inputs, outputs=placed, values=both[0], decoys=both[1])
            return self._launched(of, own, ["decoy", "real"])

        tensors = declared or planned(case, bare.inputs)
        if not in_fp32 or self.convention.returns:
            first, results = run(case, given)
            seen.append(first)
            tensors = outputs.of_arrays(results) if self.convention.returns else tensors
            if not in_fp32:
                return tensors, expecting(results, given, None)
        if not known:
            known = expecting(run(in_fp32, given)[1], given, lambda moved: run(in_fp32, moved)[1])
            own = request.precision or precision.implied_by(
                t.dtype for t in (*bare.inputs, *tensors)
            )
            known.to_compare.probe_in_advance(ROUNDINGS * own.rounding, _PROBES_OF_OP)
        return tensors, known

    def _require_room(self, point: Point, tensors: Sequence[Tensor]) -> None:
        usual = 4 * sweep.MOST_EDGE_BYTES if point.edge else sweep.MOST_TENSOR_BYTES
        limit = self._request.max_tensor_bytes or usual
        if max(tensor.nbytes for tensor in tensors) > limit:
            raise CannotRun(
                f"a tensor is over the limit of {format_bytes(limit)}; --max-mib raises it"
            )


def _fitted(results: Sequence[Array], number: int, tensor: Tensor) -> Array:
    """Under a canonical form, a result need not have its buffer's size."""
    if number < len(results) and results[number].size == tensor.elements:
        return arrays.convert(results[number], tensor.dtype).reshape(tensor.shape)
    return np.zeros(tensor.shape, tensor.dtype.numpy)


def _are_alike(inputs: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    def told(tensors: Sequence[Tensor]) -> list[object]:
        return [(tensor.dtype, tensor.format, tensor.shape) for tensor in tensors]

    return told(inputs) == told(others) and all(t.format == formats.LINEAR for t in inputs)


def _within(own: CaseArrays, profiles: Sequence[Profile]) -> CaseArrays:
    tensors = tuple(
        replace(t, profile=p) for t, p in zip(own.inputs + own.outputs, profiles, strict=True)
    )
    return replace(own, inputs=tensors[: len(own.inputs)], outputs=tensors[len(own.inputs) :])
