"""Makes the job for a case of a sweep: its inputs, its outputs, and the judge of its results."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from plugbench.cases import edges, profiles, scales, size_tensors, sweep
from plugbench.cases.case import SweepCase
from plugbench.cases.case_arrays import CaseArrays
from plugbench.cases.draws import Draws, key_of
from plugbench.cases.generator import InputGenerator
from plugbench.cases.integer_roles import IntegerRoles, unstated
from plugbench.cases.point import Point
from plugbench.cases.profiles import Profiles
from plugbench.core import arrays, formats
from plugbench.core.dtypes import DType
from plugbench.core.errors import CannotRun, ReferenceFailed
from plugbench.core.job import Job
from plugbench.core.judge import DECOY
from plugbench.core.ops import Plugin
from plugbench.core.plan import Array, Tensor
from plugbench.core.units import format_bytes
from plugbench.execute.workers import Worker
from plugbench.oracle.answer_key import AnswerKey
from plugbench.oracle.canonical import Canonical
from plugbench.oracle.case_judge import CaseJudge
from plugbench.oracle.function_reference import FunctionReference
from plugbench.oracle.reference import Identity, OwnResults, Reference
from plugbench.spec.options import IDENTITY, SELF, Options
from plugbench.subjects import outputs, own_results
from plugbench.subjects.callable import CallableSubject
from plugbench.subjects.plugin import PluginSubject
from plugbench.subjects.subject import Subject


class CaseSetup(NamedTuple):
    arrays: CaseArrays
    judge: CaseJudge | None = None
    """None for noise that is only moved."""
    may_be_wider: bool = False
    """Whether the reference gave wider types than the outputs have."""


class JobMaker:
    def __init__(self, options: Options, worker: Worker, stand_in: Reference | None = None) -> None:
        """`stand_in` takes the place of the options' reference."""
        self._options, self._worker = options, worker
        self._canonical = (
            Canonical(options.canonical, worker.sidecar, self._prefers_torch)
            if options.canonical
            else None
        )
        self.reference = stand_in or self._reference()
        self.generator = InputGenerator.of(options, worker.sidecar)
        self.subject: Subject = (
            PluginSubject(options.op, options, worker)
            if isinstance(options.op, Plugin)
            else CallableSubject(options, worker, self.reference)
        )
        self._returned_types: dict[object, list[DType]] = {}
        self._returned_counts: dict[int, int] = {}
        self._latest: AnswerKey | None = None
        self._latest_key: object = None

    def _reference(self) -> Reference:
        given = self._options.reference
        if given is None or isinstance(given, str):
            return Identity() if given == IDENTITY else OwnResults(is_asked_for=given == SELF)
        return FunctionReference(
            given,
            self._worker,
            binding=lambda point: self.subject.binding(point),
            op_is_torch=lambda: self.subject.is_torch,
            widens_own=isinstance(self._options.op, Plugin),
        )

    def _prefers_torch(self) -> bool:
        return self.subject.is_torch or self._options.has_torch_examples

    @functools.cached_property
    def _roles(self) -> IntegerRoles:
        reference = self.reference
        probed = reference if reference.takes_any_integers else None
        return IntegerRoles(probed, all_are_data=reference.is_identity)

    def has_inputs(self, point: Point) -> bool:
        """Not if the generator says that its sizes make no sense. It is not asked at huge ones."""
        if not self.generator or point.grown:
            return True
        with contextlib.suppress(ReferenceFailed):  # which its case will report
            return self.generator.made(point) is not None
        return True

    def make(
        self, case: SweepCase, in_fp32: SweepCase | None = None, within: Profiles | None = None
    ) -> tuple[Job, CaseSetup]:
        """With no reference, the op's result `in_fp32` is expected; or else its own.

        Raises Fault, CannotRun or ReferenceFailed.
        """
        earlier = case.after and self._alone(replace(case, point=case.after, after=None), None)
        setup = self._alone(case, in_fp32)
        job = self.subject.job(case, setup.arrays)
        if case.after:
            larger_first = sorted((case.point, case.after), key=lambda point: -point.elements)
            within = within or profiles.spanning(larger_first)
        if within:
            job = replace(job, plan=_within(setup.arrays, within, setup.arrays).plan)
        if earlier and within:
            job = replace(
                job, before=_within(earlier.arrays, within, setup.arrays).plan, wide_guards=True
            )
        if case.has_plain_fp8:
            plan, before = (
                own and partial(scales.only_told, own) for own in (job.plan, job.before)
            )
            job = replace(job, plan=plan or job.plan, before=before)
        return replace(job, judge=setup.judge or job.judge), setup

    def _alone(self, case: SweepCase, in_fp32: SweepCase | None) -> CaseSetup:
        options, subject, is_own = self._options, self.subject, self.reference.is_own
        if sweep.may_be_table(options, case.point) and not self._indexes_far(case.point):
            raise CannotRun(sweep.too_large(case.point))
        subject.explore(case, partial(self._answers_to_explore, case))
        inputs, declared = subject.inputs_of(case), subject.declared(case)
        moved = declared or [outputs.like(n, t) for n, t in enumerate(inputs)]
        in_place = subject.in_place(case)
        if options.moves_noise and not (subject.returns or in_place) and _are_alike(inputs, moved):
            return CaseSetup(CaseArrays(inputs=inputs, outputs=tuple(moved), values=None))
        self._require_room(case.point, [*inputs, *declared])
        shared, real = self._answers(case, inputs), key_of(case.values)
        _require_applies(case, options, shared.draws)
        if isinstance(self.reference, Identity):
            self.reference.outputs = self._count_outputs(case, shared.draws) or None
        given = shared.draws.of(real) if is_own else tuple(shared.of(real).to_compare.inputs)
        decoys = given if case.has_plain_decoys else shared.draws.of(DECOY)
        bare = CaseArrays(inputs=inputs, outputs=(), values=given, decoys=decoys)
        own, first, natural = None, None, None
        if is_own:
            tensors, own, first = own_results.for_case(
                options, subject, shared, case, bare, in_fp32
            )
        results = (own or shared.of(real)).outputs
        if declared and not own:
            tensors = declared
            if not options.canonical:
                compared = [declared[n] for n in size_tensors.compared(declared, len(results))]
                outputs.require_match(compared, results, "declares")
        elif subject.returns and not own:
            tensors, first = self._returned(case, bare, results, shared)
        elif not own:
            natural = shared.own_result_types
            meant = outputs.meant_types(case.input_types, results, natural)
            if subject.takes_arrays:
                meant = [
                    inputs[in_place[n]].dtype if n in in_place else t for n, t in enumerate(meant)
                ]
            tensors = outputs.of_arrays(results, natural if case.has_wide_outputs else meant)
        self._require_room(case.point, tensors)
        if in_fp32 or not is_own:
            tensors = scales.of_outputs(
                tensors, results, subject.scaled_types(case), case.saturates
            )
        placed = outputs.placed(inputs, tensors, in_place)
        judge = CaseJudge(
            options,
            shared,
            (inputs, placed),
            real=real,
            own=own,
            has_plain_decoys=case.has_plain_decoys,
        )
        if first := first or subject.first_results(case):
            is_from_fork = self._worker.survives_crashes and not self._worker.can_restart
            judge.on_decoys.add(first, is_from_fork=is_from_fork)
        whole = replace(
            bare,
            outputs=placed,
            expected=tuple(_fitted(results, n, tensor) for n, tensor in enumerate(placed)),
            may_leave_unwritten=tuple(t.name for t in placed if options.canonical or t.extents),
        )
        return CaseSetup(whole, judge, bool(natural) and natural != tuple(t.dtype for t in tensors))

    def _count_outputs(self, case: SweepCase, draws: Draws) -> int:
        """0 if the op takes as many as it is given."""
        subject, example = self.subject, case.point.example
        if not (subject.returns and case.point.inputs[1:]):
            return len(subject.declared(case) or subject.output_parameters)
        if example not in self._returned_counts:
            given = draws.of(DECOY)
            bare = CaseArrays(
                inputs=subject.inputs_of(case), outputs=(), values=given, decoys=given
            )
            self._returned_counts[example] = len(subject.results(case, bare, ["decoy"])[0])
        return self._returned_counts[example]

    def _answers_to_explore(self, case: SweepCase, is_afresh: bool) -> AnswerKey:
        if is_afresh:
            self._latest = None
            self.reference.forget()
            vars(self).pop("_roles", None)
        inputs = self.subject.inputs_of(case)
        self._require_room(case.point, inputs)
        return self._answers(case, inputs)

    def _answers(self, case: SweepCase, inputs: Sequence[Tensor]) -> AnswerKey:
        """Formats of the same input types share these, and so come one after the other."""
        options, key = (
            self._options,
            (case.point, self.subject.returns, [(t.dtype, t.scale) for t in inputs]),
        )
        if self._latest and self._latest_key == key:
            return self._latest
        self._latest, self._latest_key = None, key  # it holds large arrays
        if unstated(case.point) and case.point.example not in self._roles.examples_met:
            self._learn_roles(case.point, inputs)
        self._latest = AnswerKey(
            draws=Draws(case.point, inputs, options.seed, self._roles, self.generator),
            reference=self.reference,
            canonical=self._canonical,
            needs_types=not (self.subject.returns or self.subject.declared(case)),
            keeps_all=isinstance(self.subject, PluginSubject),
        )
        return self._latest

    def _learn_roles(self, first: Point, inputs: Sequence[Tensor]) -> None:
        """An axis of 1 or 2 hides what integers are for, so another asked shape may show more."""
        self._roles.examples_met.add(first.example)
        asked = (
            p for p in sweep.points(self._options) if p.example == first.example and not p.edge
        )
        alike = [first, *(point for point in asked if point.dtypes == first.dtypes)]
        best = min(alike, key=lambda point: sum(n < 3 for shape in point.shapes for n in shape))
        with contextlib.suppress(CannotRun, ReferenceFailed):
            if best is not first:
                Draws(best, inputs, self._options.seed, self._roles, self.generator)

    def _returned(
        self, case: SweepCase, bare: CaseArrays, results: Sequence[Array], shared: AnswerKey
    ) -> tuple[Sequence[Tensor], list[Array] | None]:
        """The reference's shapes in the op's own types; and the launch that showed those."""
        key, first = (case.point.example, case.input_types), None
        if key not in self._returned_types or self._options.canonical:
            (first,) = self.subject.results(case, bare, ["decoy"])
            first = arrays.each_read_like(first, results)
            own = outputs.of_arrays(first)
            # Decoys may give other shapes, so those are checked on the real inputs.
            shaped = [replace(t, shape=r.shape) for t, r in zip(own, results, strict=False)]
            stated = [spec.dtypes[0] for spec in self._options.outputs]
            floats = [dtype for dtype in (*case.input_types, *stated) if dtype.is_float]
            outputs.require_match(shaped + own[len(results) :], results, "returns", floats)
            self._returned_types[key] = [tensor.dtype for tensor in own]
        if first and self._options.canonical:  # it may return whole buffers, and the reference less
            with contextlib.suppress(ReferenceFailed):
                alike = results if case.has_plain_decoys else shared.of(DECOY).outputs
                if [one.shape for one in first] != [one.shape for one in alike]:
                    return outputs.of_arrays(first), first
        return outputs.of_arrays(results, self._returned_types[key]), first

    def _indexes_far(self, point: Point) -> bool:
        """Whether any integer is an index that may be too large for 16 bits."""
        made = (self.generator and self.generator.made(point)) or {}
        largest = [x.max(initial=0) for x in made.values() if x.dtype.kind in "iu"]
        largest += [ends[1] for n in range(len(point.inputs)) if (ends := point.bounds(n))]
        is_index = any(point.edge == edges.past_a_grid(name) for name in self._roles.indexed)
        return is_index or max(largest, default=0) >= 2**15

    def _require_room(self, point: Point, tensors: Sequence[Tensor]) -> None:
        is_small = point.edge and not sweep.may_be_table(self._options, point)
        usual = 4 * self._options.most_edge_bytes if is_small else sweep.MOST_TENSOR_BYTES
        limit = self._options.max_tensor_bytes or usual
        if max(tensor.nbytes for tensor in tensors) > limit:
            raise CannotRun(
                f"a tensor is over the limit of {format_bytes(limit)}; --max-mib raises it"
            )


def _require_applies(case: SweepCase, options: Options, draws: Draws) -> None:
    for kind in () if case.point.edge else options.values:
        if not draws.applies(kind):
            raise CannotRun(f"no input is free to take {kind.words}; drop `--values {kind.name}`")


def _fitted(results: Sequence[Array], number: int, tensor: Tensor) -> Array:
    """Under a canonical form, a result need not have its buffer's size."""
    if number < len(results) and results[number].size == tensor.elements:
        found = results[number] if tensor.scale else arrays.convert(results[number], tensor.dtype)
        return found.reshape(tensor.shape)
    return np.zeros(tensor.shape, tensor.dtype.numpy)


def _are_alike(inputs: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    def told(tensors: Sequence[Tensor]) -> list[object]:
        return [(tensor.dtype, tensor.format, tensor.shape) for tensor in tensors]

    is_plain = (
        t.format == formats.LINEAR and not (t.scale or t.on_host or t.extents)
        for t in (*inputs, *others)
    )
    return told(inputs) == told(others) and all(is_plain)


def _within(own: CaseArrays, within: Profiles, scaled_as: CaseArrays) -> CaseArrays:
    """The scales are fixed as an engine is built, whatever shapes it then runs."""
    if [len(t.shape) for t in own.outputs] != [len(t.shape) for t in scaled_as.outputs]:
        raise CannotRun("its outputs change their rank with the shape")
    inputs = zip(own.inputs, within, scaled_as.inputs, strict=True)
    results = zip(own.outputs, scaled_as.outputs, strict=True)
    return replace(
        own,
        inputs=tuple(replace(t, profile=p, scale=other.scale) for t, p, other in inputs),
        outputs=tuple(replace(t, scale=other.scale) for t, other in results),
    )
