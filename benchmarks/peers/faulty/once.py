"""Runs one op once, in buffers of their exact sizes, and compares; as Polygraphy would.

It exits 0 if the result is right. compute-sanitizer is run over this same program.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from faulty.catalogue import FAULTS
from plugbench.checking import asking, launching, sweep
from plugbench.checking.preparing import Preparer, Variation
from plugbench.checking.sandboxes import InProcess
from plugbench.pipeline import Settings
from sanitizer import ExactMemory

WRONG = 3


def _is_right(name: str, built: Path, device: str, *, fixed: bool) -> bool:
    fault = next(fault for fault in FAULTS if fault.name == name)
    arguments = fault.arguments(built, device, fixed=fixed)
    device = arguments.pop("device")
    request = asking.request_of(**arguments, rtol=1e-5)
    info = asking.device_for(request, device)
    request = replace(request, on_gpu=info.is_gpu)
    sandbox = InProcess(request.target, info, Settings(), forks=False)
    preparer, point = Preparer(request, sandbox), sweep.points(request)[0]
    forms = preparer.survey(point, None).accepted[0] if fault.form == "plugin" else None
    trial = preparer.trial(Variation(point=point, forms=forms))
    with launching.on_a_bench(request.target, trial, ExactMemory(sandbox.device), 0) as (bench, op):
        for tensor in trial.outputs:
            bench.device.upload(bench.addresses[tensor.name], np.zeros(tensor.nbytes, np.uint8))
        launching.launch_once(bench, op, "real")
        pairs = zip(launching.outputs_of(trial, bench), trial.expected, strict=True)
        return all(np.allclose(result, expected, rtol=1e-5) for result, expected in pairs)


if __name__ == "__main__":
    name, built, device, twin = sys.argv[1:]
    sys.exit(0 if _is_right(name, Path(built), device, fixed=twin == "fixed") else WRONG)
