"""Variants written in Python, which run on any device and do just what a test says."""

import contextlib
from unittest import mock

import numpy as np

from plugbench import dtypes, pipeline
from plugbench.case import Case
from plugbench.device import abi, jobs
from plugbench.dtypes import FP16
from plugbench.errors import VariantError
from plugbench.families import catalog, update_inputs
from plugbench.families.base import Family, Prediction
from plugbench.hosts import HOSTS
from plugbench.hosts.base import Instance
from plugbench.plan import Moved, Plan, Region, Step, Tensor, Write

VARIANTS = [name for name in update_inputs.FAMILY.variants if name != "memcpy"]


def run_variant(device, variant, dtype, shape, host="direct", **settings):
    """A native variant of update_inputs, at any dtype and shape."""
    case = update_inputs.FAMILY.case(variant, host, dtypes.parse(dtype), shape)
    return pipeline.run_case(case, device, pipeline.Settings(quick=True, **settings))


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


class Scripted(Instance):
    """Calls `script(self)` as its enqueue. Tensors' addresses are attributes."""

    def __init__(self, script, device, memory, workspace_bytes=0):
        self.script, self.device, self.memory = script, device, memory
        self.workspace_bytes, self.launches = workspace_bytes, 0

    def bind(self, addresses, workspace):
        vars(self).update(addresses, workspace=workspace)

    def enqueue(self):
        self.launches += 1
        self.script(self)

    def take_ignored_failure(self):
        return None

    def close(self):
        self.device.synchronize()

    def copy(self, to, source, nbytes, flip=0):
        self.device.fill([jobs.job(to, Region(nbytes), jobs.stored_at(source), mask=flip)])

    def set(self, to, byte, nbytes):
        self.device.fill([jobs.job(to, Region(nbytes), jobs.constant(byte))])

    def copy_on_default_stream(self, to, source, nbytes):
        job = jobs.job(to, Region(nbytes), jobs.stored_at(source))
        self.device.native.pb_fill((abi.Job * 1)(job), 1, None)

    def wait(self):
        try:
            self.device.synchronize()
        except RuntimeError as error:
            raise VariantError(str(error)) from error

    def read(self, address, count, dtype):
        return self.device.download(address, count * np.dtype(dtype).itemsize).view(dtype)


@contextlib.contextmanager
def registered(plan, *, kinds=(), bytes_correct=None):
    """Gives a case of a family that has this plan and predicts this."""
    right = plan.bytes_written() if bytes_correct is None else bytes_correct
    family = Family(
        name="test",
        variants={"only": "corrected"},
        grid=((FP16, "1"),),
        plan=lambda *_: plan,
        predict=lambda *_: Prediction(kinds=frozenset(kinds), bytes_correct=right),
    )
    with mock.patch.dict(catalog.all_families(), test=family):
        yield Case(
            family="test", variant="only", host="direct", dtype="fp16", shape="1", role="corrected"
        )


def run(device, script, plan=None, *, workspace_bytes=0, quick=True, **prediction):
    """Takes the script through the whole path of a case, and returns the outcome."""

    def host(name, plan, device, memory):
        return Scripted(script, device, memory, workspace_bytes)

    with registered(plan or copy_plan(), **prediction) as case, mock.patch.dict(HOSTS, direct=host):
        return pipeline.run_case(case, device, pipeline.Settings(quick=quick))


def kinds(outcome):
    return {finding.kind for finding in outcome.findings}
