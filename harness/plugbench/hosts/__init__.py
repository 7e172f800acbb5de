"""Hosts: what calls an op. Each is a `Host`, and `create` chooses the one for a job."""

from dataclasses import replace

from plugbench.core.dtypes import INT32, INT64
from plugbench.core.job import Job
from plugbench.core.ops import Invocation, Plugin, Variant
from plugbench.core.plan import Plan, Terms
from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.hosts import adapter, engine
from plugbench.hosts.base import Host
from plugbench.hosts.callables import CallableHost
from plugbench.hosts.direct import DirectHost
from plugbench.hosts.plugin import PluginHost
from plugbench.hosts.returning import ReturningHost
from plugbench.trt.driver import opening


def create(job: Job, plan: Plan, memory: Memory) -> Host:
    """Raises CannotRun if the op declines the plan's tensors, and OpError if it fails."""
    op, setup, device = job.op, job.setup, memory.device
    if isinstance(op, Variant):
        if own := op.create and op.create(plan, device, memory):
            assert isinstance(own, Host)
            return own
        if setup.host == "direct":
            return DirectHost(op.name, plan, device, memory, peer_is_current=setup.peer_is_current)
        return adapter.AdapterHost(op.name, job, plan, memory)
    if not isinstance(op, Plugin):
        call = op if isinstance(op, Invocation) else Invocation(op, None)
        return (ReturningHost if call.returns else CallableHost)(call, job, plan, device)
    if setup.host == "engine":
        return engine.UsersEngineHost(op, job, plan, memory)
    driver = opening.driver_of(op, device, job.lifecycle)
    return PluginHost(driver, job, plan, memory, op.shape_values)


def terms_of(job: Job, device: Device) -> Terms:
    """What the host asks of the job's plan. Raises CannotRun if it is not to be had here."""
    setup = job.setup
    if not isinstance(job.op, Variant) or setup.host not in ("plugin", "engine"):
        return setup.terms
    known, _ = adapter.dtypes_and_version(setup, device)
    return replace(setup.terms, widest_int=INT64 if INT64 in known else INT32)
