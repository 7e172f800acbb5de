"""A Python callable as the subject of a check."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from plugbench.cases.case import SweepCase
from plugbench.cases.case_arrays import CaseArrays
from plugbench.core import arrays
from plugbench.core.array_library import Library
from plugbench.core.dtypes import FP32
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Fault
from plugbench.core.job import Job
from plugbench.core.ops import Op, Returning
from plugbench.core.plan import Array, Tensor
from plugbench.execute.fences import NotRepeated
from plugbench.execute.workers import Worker
from plugbench.oracle.reference import Reference
from plugbench.spec.options import Options
from plugbench.subjects import conventions, outputs
from plugbench.subjects.conventions import Convention
from plugbench.subjects.subject import Subject
from plugbench.verify.buffers import Draw


class CallableSubject(Subject):
    promises_capture = False

    def __init__(self, options: Options, worker: Worker, reference: Reference) -> None:
        """The reference's code hints at how it is to be called."""
        super().__init__(options, worker)
        self.guess: bool | None = None
        """Whether it returns its results, once launches have shown what its signature does not."""
        self._is_ambiguous = False
        self._reference = reference
        self._returning: Returning | None = None

    @functools.cached_property
    def convention(self) -> Convention:
        options, example = self._options, self._options.examples[0].inputs
        names = [[spec.name for spec in example], list(self._reference.parameters)]
        used = {*self._reference.libraries}
        hint: Library | None = used.pop() if len(used) == 1 else None
        if any(spec.expression for spec in example):
            hint = "torch" if options.has_torch_examples else "numpy"
        ask = partial(
            conventions.of, cast(Any, options.op), len(example), names, hint, options.returns
        )
        found = self._worker.call(ask)
        self._is_ambiguous = found.returns is None
        return found

    @property
    def could_be_either(self) -> bool:
        """Whether neither its signature nor a launch has shown how to call it."""
        return self._is_ambiguous and self.guess is None

    @property
    def returns(self) -> bool:
        return bool(self.convention.returns or self.guess)

    @property
    def op(self) -> Op:
        return self._returning if self._returning and self.returns else self._options.op

    @property
    def is_torch(self) -> bool:
        return self.returns and self.convention.libraries[0] == "torch"

    def cases_like(self, plain: SweepCase) -> Sequence[SweepCase]:
        return [plain]

    def in_fp32(self, case: SweepCase) -> SweepCase:
        point = case.point
        wide = tuple(FP32 if dtype.is_float else dtype for dtype in point.dtypes)
        is_listed = all(dtype in one.dtypes for dtype, one in zip(wide, point.inputs, strict=True))
        return SweepCase(point=replace(point, dtypes=wide) if is_listed else point)

    def inputs_of(self, case: SweepCase) -> tuple[Tensor, ...]:
        may_be_torch = self.returns and "torch" in self.convention.libraries
        may_flip = not (self._worker.device.is_gpu or may_be_torch)
        return tuple(case.input_tensors(keeps_strides=True, may_flip=may_flip))

    def declared(self, case: SweepCase) -> Sequence[Tensor]:
        asked = outputs.asked_for(self._options.outputs, case.point, self.inputs_of(case)[0])
        for tensor in asked:
            tensor.in_whole_bytes()  # raises CannotRun
        return () if self.returns else asked

    def in_place(self, case: SweepCase) -> Mapping[int, int]:
        return self._options.in_place

    def results(self, case: SweepCase, own: CaseArrays, draws: Sequence[Draw]) -> list[list[Array]]:
        """The first call finds out whose arrays a returning op takes."""
        if not self.returns:
            return self._anywhere(self.job(case, own), draws)
        in_place = sorted(self._options.in_place.items())
        job = self.job(case, replace(own, outputs=tuple(own.inputs[n] for _, n in in_place)))
        if self._returning:
            return self._anywhere(job, draws)
        faults: list[Fault] = []
        for library in self.convention.libraries:
            op = Returning(cast(Any, self._options.op), library)
            try:
                found, self._returning = self._anywhere(replace(job, op=op), draws), op
            except Fault as fault:
                if not fault.finding.is_refusal:
                    raise
                faults.append(fault)
            except CannotRun:
                if not faults:
                    raise
            else:
                return found
        raise faults[0]

    def _launch(
        self, job: Job, draws: Sequence[Draw], *, may_fork: bool = True
    ) -> list[list[Array]]:
        stated = [spec.dtypes[0] for spec in self._options.outputs]
        each = super()._launch(job, draws, may_fork=may_fork)
        return [arrays.each_read_as(results, stated) for results in each]

    def _anywhere(self, job: Job, draws: Sequence[Draw]) -> list[list[Array]]:
        """An error in a fork may be the fork's doing, so it is tried in the caller's process."""
        try:
            return self._launch(job, draws)
        except Fault as fault:
            is_error = fault.finding.kind == "error" and not isinstance(fault, NotRepeated)
            if not (is_error and self._worker.survives_crashes and not self._worker.can_restart):
                raise
            return self._launch(job, draws, may_fork=False)
