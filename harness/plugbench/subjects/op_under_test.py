"""The op under a check: how it is called, the jobs that run it, and what a launch of it gives."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from plugbench.cases import scales, size_tensors
from plugbench.cases.case import SweepCase
from plugbench.cases.case_arrays import CaseArrays
from plugbench.core import array_library
from plugbench.core.array_library import Library
from plugbench.core.case import Case
from plugbench.core.dtypes import FP8, INT8, DType
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Job
from plugbench.core.ops import Op, Plugin, Returning, name_of
from plugbench.core.plan import Array, Tensor
from plugbench.execute import executor, pipeline
from plugbench.execute.fences import NotRepeated
from plugbench.execute.workers import Worker
from plugbench.spec.options import Options
from plugbench.subjects import conventions, outputs
from plugbench.subjects.conventions import Convention
from plugbench.subjects.plugin_offers import Offer, PluginOffers
from plugbench.verify.buffers import Draw


class OpUnderTest:
    def __init__(
        self, options: Options, worker: Worker, reference: Callable[..., Any] | None
    ) -> None:
        """The reference's code hints at how a callable is to be called."""
        self.side_findings: list[tuple[SweepCase, Finding]] = []
        """From launches and builds that only prepare a case. Its own run should show them again."""
        self._options, self._worker, self._reference = options, worker, reference
        self._returning: Returning | None = None

    @functools.cached_property
    def plugin(self) -> PluginOffers:
        assert isinstance(self._options.op, Plugin)
        return PluginOffers(self._options.op, self._options, self._worker)

    @functools.cached_property
    def convention(self) -> Convention:
        """Raises Fault if the op cannot be loaded."""
        options, example = self._options, self._options.examples[0]
        if options.host != "callable" or options.returns is False:
            return Convention(False, [])
        names = [[spec.name for spec in example], conventions.required_names(self._reference)]
        used = array_library.used_by(self._reference)
        hint: Library | None = used.pop() if len(used) == 1 else None
        if any(spec.expression for spec in example):
            hint = "torch" if options.has_torch_examples else "numpy"
        ask = partial(conventions.of, cast(Any, options.op), len(example), names, hint)
        found = self._worker.call(ask)
        return found._replace(returns=True) if options.returns else found

    @property
    def op(self) -> Op:
        """As a job names it."""
        return self._returning or self._options.op

    @property
    def is_torch(self) -> bool:
        return bool(self.convention.returns and self.convention.libraries[0] == "torch")

    @property
    def launches_in_a_fork(self) -> bool:
        """For `results`."""
        return self._worker.survives_crashes and not self._worker.can_restart

    def name_of(self, case: SweepCase) -> Case:
        names = {"variant": name_of(self._options.op), "dtype": case.types, "shape": case.shape}
        return Case(family="check", host=self._options.host, role="corrected", **names)

    def inputs_of(self, case: SweepCase) -> tuple[Tensor, ...]:
        if case.forced:
            pairs = zip(case.input_tensors(), self._offer(case).network, strict=True)
            inputs = [replace(tensor, network_dtype=dtype) for tensor, dtype in pairs]
            return tuple(scales.of_inputs(inputs, case.point, self.scaled_types(case)))
        may_be_torch = self.convention.returns and "torch" in self.convention.libraries
        may_flip = not (self._options.on_gpu or may_be_torch)
        return tuple(
            case.input_tensors(keeps_strides=self._options.host == "callable", may_flip=may_flip)
        )

    def _offer(self, case: SweepCase) -> Offer:
        assert case.forced
        return self.plugin.of(case.point, case.forced)

    def scaled_types(self, case: SweepCase) -> list[DType]:
        """Only a weakly typed network takes scales for its inputs and outputs, and for int8."""
        if self._options.host == "engine":
            return [INT8] * self.plugin.info.converts_types
        return [INT8] + [FP8] * (not case.has_plain_fp8)

    def in_place(self, case: SweepCase) -> Mapping[int, int]:
        return self._offer(case).aliases if case.forced else self._options.in_place

    def declared(self, case: SweepCase) -> Sequence[Tensor]:
        """Its outputs, as the plugin or `--output` has them; none if neither says."""
        if case.forced:
            return self._offer(case).outputs
        asked = () if self.convention.returns else self._options.outputs
        return outputs.asked_for(asked, case.point, self.inputs_of(case)[0])

    def job(self, case: SweepCase, own: CaseArrays) -> Job:
        job = Job(
            case=self.name_of(case),
            op=self.op,
            plan=own.plan,
            tactic=case.tactic,
        )
        if size_tensors.positions(own.outputs):
            job = job.without("graph", reason="TensorRT captures no layer that has a size tensor")
        return job if any(tensor.elements for tensor in own.outputs) else job.without("timing")

    def results(self, case: SweepCase, own: CaseArrays, draws: Sequence[Draw]) -> list[list[Array]]:
        """Of a launch on each draw. The first finds out whose arrays a returning op takes."""
        if not self.convention.returns:
            return self._launch(self.job(case, own), draws)
        in_place = sorted(self._options.in_place.items())
        job = self.job(case, replace(own, outputs=tuple(own.inputs[n] for _, n in in_place)))
        if self._returning:
            return self._launch(job, draws)
        faults: list[Fault] = []
        for library in self.convention.libraries:
            op = Returning(cast(Any, self._options.op), library)
            try:
                found, self._returning = self._launch(replace(job, op=op), draws), op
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

    def _launch(self, job: Job, draws: Sequence[Draw]) -> list[list[Array]]:
        """A plugin runs as it was created, so that what a clone or a reload loses shows."""
        worker = self._worker

        def run(own: Job, *, may_fork: bool = True) -> list[list[Array]]:
            own = replace(own, wide_guards=may_fork)
            return executor.call(partial(pipeline.outputs_of, own, draws), own, worker)

        try:
            return run(replace(job, lifecycle="created") if job.case.host == "plugin" else job)
        except Fault as fault:
            if isinstance(fault, NotRepeated) or fault.finding.kind == "timeout":
                raise
            # TensorRT never runs a plugin as it was created, so that may fail for good reason.
            if job.case.host == "plugin":
                return run(job)
            if worker.can_restart or not worker.survives_crashes or fault.finding.kind != "error":
                raise
            return run(job, may_fork=False)  # the fork may be to blame
