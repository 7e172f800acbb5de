"""Variants written in Python, which run on any device and do just what a test says."""

from dataclasses import replace

import numpy as np

from plugbench.core import dtypes
from plugbench.core.case import Case
from plugbench.core.dtypes import FP16
from plugbench.core.errors import OpError
from plugbench.core.job import Job, Prediction, Settings, no_finding
from plugbench.core.ops import Variant
from plugbench.core.plan import Moved, Plan, Region, Step, Tensor, Write
from plugbench.device import abi, tasks
from plugbench.device.base import Gpu
from plugbench.execute import pipeline
from plugbench.hosts.base import Host
from plugbench.properties import table
from plugbench.suite import catalog, update_inputs

VARIANTS = [name for name in update_inputs.FAMILY.variants if name != "memcpy"]


def job_of(case, device, **settings):
    return catalog.job(case, Settings(**settings), on_gpu=isinstance(device, Gpu))


def run_case(case, device, **settings):
    """In this process, and so with no fences."""
    return pipeline.run(job_of(case, device), None, device, Settings(quick=True, **settings))


def case_of(name, shape, dtype="fp16", host="direct"):
    """Of any variant, as `family/variant`, whether or not its grid has this case."""
    family, variant = name.split("/")
    return catalog.all_families()[family].case(variant, host, dtypes.parse(dtype), shape)


def run_variant(device, variant, dtype, shape, host="direct", **settings):
    """A native variant of update_inputs, at any dtype and shape."""
    return run_case(case_of(f"update_inputs/{variant}", shape, dtype, host), device, **settings)


def plan_of(tensors, writes):
    inputs = tuple(t.name for t in tensors if t.direction != "out")
    outputs = tuple(t.name for t in tensors if t.direction != "in")
    steps = (Step(inputs=inputs, outputs=outputs),)
    read = sum(t.nbytes for t in tensors if t.direction != "out")
    return Plan(tensors=tuple(tensors), steps=steps, writes=tuple(writes), bytes_read=read)


def copy_plan(shape=(4, 100), dtype=FP16):
    x = Tensor(name="x", dtype=dtype, shape=shape, direction="in")
    y = Tensor(name="y", dtype=dtype, shape=shape, direction="out")
    return plan_of([x, y], [Write("y", Region(y.nbytes), Moved("x"))])


class Scripted(Host):
    """Calls `script(self)` as its enqueue. Tensors' addresses are attributes."""

    def __init__(self, script, device, memory, workspace_bytes=0):
        self.script, self.device, self.memory = script, device, memory
        self.workspace_bytes, self.launches = workspace_bytes, 0

    def bind(self, addresses, workspace):
        vars(self).update(addresses, workspace=workspace)

    def enqueue(self):
        self.launches += 1
        self.script(self)

    def close(self):
        self.device.synchronize()

    def copy(self, to, source, nbytes, flip=0):
        self.device.fill([tasks.task(to, Region(nbytes), tasks.stored_at(source), mask=flip)])

    def set(self, to, byte, nbytes):
        self.device.fill([tasks.task(to, Region(nbytes), tasks.constant(byte))])

    def copy_on_default_stream(self, to, source, nbytes):
        job = tasks.task(to, Region(nbytes), tasks.stored_at(source))
        self.device.native.pb_fill((abi.Task * 1)(job), 1, None)

    def wait(self):
        try:
            self.device.synchronize()
        except RuntimeError as error:
            raise OpError(str(error)) from error

    def read(self, address, count, dtype):
        return self.device.download(address, count * np.dtype(dtype).itemsize).view(dtype)


CASE = Case(family="test", variant="only", host="direct", dtype="fp16", shape="1", role="corrected")


def run_op(device, op, plan, *, host="direct", predict=no_finding, quick=True):
    """Takes the op through verification and timing in this process, and returns the outcome."""
    job = Job(
        case=replace(CASE, host=host),
        op=op,
        plan=lambda _: plan,
        predict=predict,
        probes=table.PROBES,
    )
    return pipeline.run(job.without("repeats"), None, device, Settings(quick=quick))


def run(device, script, plan=None, *, workspace_bytes=0, quick=True, kinds=(), bytes_correct=None):
    plan = plan or copy_plan()
    right = plan.bytes_written() if bytes_correct is None else bytes_correct
    prediction = Prediction(kinds=frozenset(kinds), bytes_correct=right)
    op = Variant("", lambda plan, device, memory: Scripted(script, device, memory, workspace_bytes))
    return run_op(device, op, plan, predict=lambda _: prediction, quick=quick)


def kinds(outcome):
    return {finding.kind for finding in outcome.findings}
