"""A graph that outlives other work: the same instance runs and captures other tensors, and then
the first graph is replayed."""

import contextlib
from collections.abc import Collection

from plugbench.core.errors import CannotRun, CaptureError
from plugbench.core.finding import Finding
from plugbench.core.job import Job, Settings
from plugbench.core.ops import Variant
from plugbench.device import library_pools
from plugbench.device.base import Device, Gpu, Graph
from plugbench.device.memory import Memory
from plugbench.hosts.base import Host
from plugbench.properties import buffer_sets
from plugbench.verify.causes import Cause
from plugbench.verify.verifier import NEEDS_GPU

_FREED = Finding(
    kind="stale-capture",
    symptom="Its graph holds the address of memory that it freed while it ran other work.",
    explanation="it replaces a buffer of its own. Keep each one for as long as a graph may use it, "
    "or give `--skip graph-lifetime` if each of your graphs has an instance to itself",
)
_REUSED = Cause(None, "the graph reads a buffer of the op's own, which later calls fill anew")


class CaptureFailed(CannotRun):
    """That may leave the op's libraries in any state."""


def run(job: Job, device: Device, settings: Settings, *, restores: bool = True) -> list[Finding]:
    """With `restores`, the instance is told the first shapes again before the replay."""
    if not (isinstance(device, Gpu) or isinstance(job.op, Variant)):
        raise CannotRun(NEEDS_GPU)
    with buffer_sets.verified(job, device, settings) as first, contextlib.ExitStack() as life:
        host, buffers = first.host, first.buffers
        buffers.load("decoy")
        graph = life.enter_context(_captured(host, device))
        used = graph.addresses()
        held = _owners(device, used)
        with host.keeping_results(), library_pools.beside_a_graph(device):
            plan = buffer_sets.other_plan(job, device)
            if job.other:
                host.reshape(plan)
            memory = life.enter_context(contextlib.closing(Memory(device)))
            buffer_sets.bound(host, plan, memory, settings)
            life.enter_context(_captured(host, device)).replay()
            device.synchronize()
        if restores:
            if job.other:
                host.reshape(buffers.plan)
            first.switch_to(host)
        device.synchronize()
        if held - _owners(device, used):
            return [_FREED]
        buffers.prepare()
        graph.replay()
        when = "when its graph is replayed after other work"
        first.require_same("stale-capture", when, cause=_REUSED)
        return first.findings


def _captured(host: Host, device: Device) -> "contextlib.closing[Graph]":
    if not host.is_capturable:
        raise CannotRun("it is not meant for a graph")
    device.synchronize()
    try:
        with library_pools.for_a_graph(device):
            return contextlib.closing(device.capture(host.enqueue))
    except CaptureError as error:
        raise CaptureFailed(f"it cannot be captured here: {error}") from error


def _owners(device: Device, addresses: Collection[int]) -> set[tuple[int, object]]:
    """Each address with the allocation, and the block of PyTorch's, that it lies in."""
    blocks = library_pools.held_blocks(device)
    allocations = {(one, device.allocation_at(one)) for one in addresses}
    return {
        *((one, number) for one, number in allocations if number is not None),
        *((one, block) for one in addresses for block in blocks if one in block),
    }
