"""A launch with unmapped pages behind the buffers, which shows reads past their ends.

A read leaves no trace in a guard band, and a fault here takes the worker with it. So this comes
before the case's own run, in a call of its own.
"""

import contextlib

from plugbench import pipeline, ranges
from plugbench.case import Case
from plugbench.device.base import Device
from plugbench.device.fenced import FencedMemory
from plugbench.errors import CannotRun, CaptureError, VariantError
from plugbench.families import catalog
from plugbench.pipeline import Settings
from plugbench.result import Finding
from plugbench.verify.bench import Bench

_OTHER_BUFFERS = {"workspace": "The workspace", "allocation": "Memory that it allocated"}


def applies_to(case: Case) -> bool:
    """Not where it would only crash again for what the case's own run is predicted to find."""
    plan = catalog.plan(case)
    if plan.invalid or catalog.needs_peer(case):
        return False
    with contextlib.suppress(CannotRun):
        prediction = catalog.predict(case, plan)
        return not (prediction.kinds & {"out-of-bounds", "crash"} or prediction.is_refused_by_cuda)
    return False


def buffers_of(case: Case) -> list[str]:
    tensors = catalog.plan(case).tensors
    return [*(t.name for t in tensors if not t.host_values), *_OTHER_BUFFERS]


def survives(case: Case, device: Device, settings: Settings, only: str = "") -> bool | None:
    """None if the case cannot run. CUDA refuses some copies that would reach a fence."""
    try:
        plan, device = pipeline.set_up(case, device, settings)
        prediction = catalog.predict(case, plan)
        with (
            ranges.nvtx_range(f"fenced {case.id}"),
            contextlib.closing(FencedMemory(device, only)) as memory,
            contextlib.closing(pipeline.create(case, plan, device, memory)) as instance,
        ):
            bench = Bench(
                plan,
                device,
                memory,
                seed=settings.seed,
                workspace_bytes=instance.workspace_bytes,
                overrun_bytes=prediction.overrun_bytes,
            )
            instance.bind(bench.addresses, bench.workspace.address)
            bench.load("real")
            device.synchronize()
            instance.enqueue()
            device.synchronize()
    except (CannotRun, MemoryError):
        return None
    except (CaptureError, VariantError):
        return False
    return True


def finding(case: Case, buffer: str | None) -> Finding:
    named = "One of its buffers"
    if buffer:
        named = _OTHER_BUFFERS.get(buffer) or str(catalog.plan(case).tensor(buffer))
    return Finding(
        kind="out-of-bounds",
        message=f"{named}: accessed past its end; the launch fails with unmapped pages behind it.",
        tensor=buffer,
    )
