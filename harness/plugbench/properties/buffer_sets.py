"""What the trials with two sets of buffers share: the verified set, and the one beside it."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from plugbench import hosts
from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Job, Settings
from plugbench.core.plan import Plan
from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.execute import pipeline
from plugbench.hosts.base import Host
from plugbench.verify.buffers import Buffers
from plugbench.verify.verifier import Verifier


@contextlib.contextmanager
def verified(job: Job, device: Device, settings: Settings) -> Iterator[Verifier]:
    """Of a job that has passed. Raises Fault if it now fails on its own."""
    with pipeline.prepared(job, device, settings) as op:
        verifier = Verifier(op.buffers, op.host)
        verifier.verify(skip=["repeats"])
        for finding in verifier.findings:
            if finding.kind != "input-modified":  # which may have been allowed
                raise Fault(_unsteady(finding))
        verifier.findings.clear()
        yield verifier


def _unsteady(seen: Finding) -> Finding:
    symptom = f"It passed, and failed when it was run again: {seen.symptom}"
    return replace(
        seen.because(None, None), kind="nondeterministic", symptom=symptom, check="repeats"
    )


def other_plan(job: Job, device: Device) -> Plan:
    return (job.other or job.plan)(hosts.terms_of(job, device))


def bound(host: Host, plan: Plan, memory: Memory, settings: Settings) -> Buffers:
    """Gives the host new buffers that hold decoys, and launches it once."""
    buffers = Buffers(
        plan, memory.device, memory, seed=settings.seed, workspace_bytes=host.workspace_bytes
    )
    host.bind(buffers.addresses, buffers.workspace.address)
    buffers.load("decoy")
    memory.device.synchronize()
    host.enqueue()
    memory.device.synchronize()
    return buffers
