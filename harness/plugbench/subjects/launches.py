"""Launches of a callable that only show what it does, and verify nothing."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from plugbench.core.finding import Fault
from plugbench.core.job import Job, Settings
from plugbench.core.ops import Invocation
from plugbench.core.plan import Array, Region
from plugbench.device import tasks
from plugbench.device.base import Device
from plugbench.execute import executor, pipeline
from plugbench.execute.fences import NotRepeated
from plugbench.execute.workers import Worker
from plugbench.verify.buffers import Draw

_POISON = 0xFB


class Observed(NamedTuple):
    returned: list[Array] | None
    outputs: list[Array]
    changed: set[str]
    """The tensors that it changed, on decoys."""


def observed(job: Job, draws: Sequence[Draw], worker: Worker) -> list[Observed]:
    """An error in a fork may be the fork's doing, so it is tried in the caller's process."""

    def launched(own: Job) -> list[Observed]:
        return executor.call(partial(_observed, own, draws), own, worker)

    executor.spare_the_caller(job, worker)
    try:
        return launched(replace(job, wide_guards=True))
    except Fault as fault:
        is_error = fault.finding.kind == "error" and not isinstance(fault, NotRepeated)
        if not (is_error and worker.survives_crashes and not worker.can_restart):
            raise
        return launched(job)


def _observed(
    job: Job, draws: Sequence[Draw], device: Device, settings: Settings
) -> list[Observed]:
    with pipeline.prepared(job, device, settings) as op:
        (step,), read, found = op.buffers.plan.steps, op.buffers.read, []
        for draw in draws:
            watched = (*step.inputs, *step.outputs) if draw == "decoy" else ()
            op.buffers.load(draw)
            if (
                isinstance(job.op, Invocation) and job.op.arguments.outputs
            ):  # so that any write shows
                own = (t for t in op.buffers.plan.tensors if t.direction == "out")
                at, poison = op.buffers.addresses, tasks.constant(_POISON)
                device.fill([tasks.task(at[t.name], Region(t.nbytes), poison) for t in own])
            device.synchronize()
            before = {name: read(name).tobytes() for name in watched}
            op.launch(draw)
            changed = {name for name in watched if read(name).tobytes() != before[name]}
            found.append(Observed(op.host.results(), list(map(read, step.outputs)), changed))
        return found
