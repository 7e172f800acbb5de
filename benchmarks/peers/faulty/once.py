"""Runs one op once, in buffers of their exact sizes, and compares; as Polygraphy would.

It exits 0 if the result is right. compute-sanitizer is run over this same program.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from faulty.catalogue import FAULTS
from faulty.reported import REPORTED
from plugbench.cases import sweep
from plugbench.cases.case import SweepCase
from plugbench.checking import arguments
from plugbench.core.job import Job, Settings
from plugbench.core.plan import Array
from plugbench.device.base import Device
from plugbench.device.metered import ExactMemory
from plugbench.execute import pipeline
from plugbench.execute.local_worker import LocalWorker
from plugbench.subjects.jobs import JobMaker

WRONG = 3


def _launch_on_zeros(job: Job, device: Device, settings: Settings) -> list[Array]:
    with pipeline.prepared(job, device, settings, ExactMemory) as op:
        outputs = [tensor for tensor in op.buffers.plan.tensors if tensor.direction == "out"]
        for tensor in outputs:
            device.upload(op.buffers.addresses[tensor.name], np.zeros(tensor.nbytes, np.uint8))
        op.launch("real")
        return [op.buffers.read(tensor.name) for tensor in outputs]


def _is_right(name: str, built: Path, device: str, *, fixed: bool) -> bool:
    fault = next(fault for fault in (*FAULTS, *REPORTED) if fault.name == name)
    given = fault.arguments(built, device, fixed=fixed)
    request, info = arguments.options_and_device({**given, "rtol": 1e-5})
    worker = LocalWorker(info, Settings(), forks=False)
    maker, point = JobMaker(request, worker), sweep.points(request)[0]
    job, setup = maker.make(maker.subject.cases_like(SweepCase(point=point))[0])
    pairs = zip(worker.call(partial(_launch_on_zeros, job)), setup.arrays.expected, strict=True)
    return all(np.allclose(result, expected, 1e-5, 1e-5) for result, expected in pairs)


if __name__ == "__main__":
    name, built, device, twin = sys.argv[1:]
    sys.exit(0 if _is_right(name, Path(built), device, fixed=twin == "fixed") else WRONG)
