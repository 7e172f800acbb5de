"""On cpu, a write past a tensor that an op allocated damages the heap, and so its process.

The process may not live to make the `allocations` check. So one that can be thrown away makes it
before any other launch: after a crash, and before the op runs in the caller's own process.
"""

from functools import partial

from plugbench.core.errors import CannotRun
from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Job, Settings
from plugbench.core.ops import Invocation
from plugbench.device.base import Device
from plugbench.execute import pipeline
from plugbench.execute.workers import Worker
from plugbench.verify import allocations
from plugbench.verify.verifier import Verifier


def overrun(job: Job, worker: Worker, seconds: float) -> Finding | None:
    """The worker restarts, since the op may keep a guarded tensor."""
    takes_torch = isinstance(job.op, Invocation) and job.op.library == "torch"
    can_be_tried = worker.survives_crashes and not worker.device.is_gpu
    if not (takes_torch and can_be_tried) or allocations.NAME in job.skip:
        return None
    try:
        found = worker.call(partial(_guarded, job), seconds, risky=True, judge=job.judge)
    except (CannotRun, Fault):
        return None
    finally:
        worker.restart()
    return found[0] if found else None


def _guarded(job: Job, device: Device, settings: Settings) -> list[Finding]:
    with pipeline.prepared(job, device, settings) as op:
        verifier = Verifier(op.buffers, op.host)
        allocations.probe(verifier)
        return verifier.findings
