"""Runs the op to see what it gives: with no reference, or when it returns its results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from plugbench.core.finding import Fault
from plugbench.core.job import Job
from plugbench.core.plan import Array
from plugbench.execute import executor, pipeline
from plugbench.execute.fences import NotRepeated
from plugbench.execute.workers import Worker
from plugbench.verify.buffers import Draw


def on(draws: Sequence[Draw], job: Job, worker: Worker) -> list[list[Array]]:
    """From a plugin as it was created, so that what a clone or a reload loses shows."""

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
