"""A graph that outlives other work: the same instance runs and captures other tensors, and then
the first graph is replayed."""

import contextlib
from collections.abc import Collection
from functools import partial

from plugbench.core.errors import CannotRun, CaptureError
from plugbench.core.finding import Finding, Note
from plugbench.core.job import Job, Settings
from plugbench.core.ops import Plugin
from plugbench.device import library_pools
from plugbench.device.base import Device, Graph
from plugbench.device.memory import Memory
from plugbench.hosts.base import Host
from plugbench.properties import buffer_sets
from plugbench.properties.specimen import Seen, Specimen, Spoiled, beside
from plugbench.verify.causes import Cause

_FREED = Finding(
    kind="stale-capture",
    symptom="Its graph holds the address of memory that it freed while it ran other work.",
    explanation="it replaces a buffer of its own. Keep each one for as long as a graph may use it, "
    "or give `--skip graph-lifetime` if each of your graphs has an instance to itself",
)
_REUSED = Cause(None, "the graph reads a buffer of the op's own, which later calls fill anew")


_WHEN = "With a graph that outlives other work"
_ON_SHAPES = (
    "It is right if it is given the first shapes again before the replay. So each of its graphs "
    "needs a context of its own, as TensorRT advises."
)


def trial(specimen: Specimen) -> Seen:
    outcome = specimen.outcome
    if "graph" not in outcome.ran and not specimen.is_variant:  # cpu can capture one of those
        raise CannotRun(outcome.not_run.get("graph", "it cannot be captured"))
    with contextlib.suppress(CannotRun):
        job, shape = specimen.pair()
        if found := specimen.attempt(run, job, _WHEN):
            if specimen.pair_is_sound():
                return Seen(beside(found, shape))
        else:
            if isinstance(job.op, Plugin):
                found = specimen.attempt(partial(run, restores=False), job, _WHEN)
            return Seen(
                notes=[Note("graph-lifetime", f"{f.symptom} {_ON_SHAPES}") for f in found[:1]]
            )
    return Seen(specimen.attempt(run, specimen.job(), _WHEN))


def run(job: Job, device: Device, settings: Settings, *, restores: bool = True) -> list[Finding]:
    """With `restores`, the instance is told the first shapes again before the replay."""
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
        raise Spoiled(f"it cannot be captured here: {error}") from error


def _owners(device: Device, addresses: Collection[int]) -> set[tuple[int, object]]:
    """Each address with the allocation, and the block of PyTorch's, that it lies in."""
    blocks = library_pools.held_blocks(device)
    allocations = {(one, device.allocation_at(one)) for one in addresses}
    return {
        *((one, number) for one, number in allocations if number is not None),
        *((one, block) for one in addresses for block in blocks if one in block),
    }
