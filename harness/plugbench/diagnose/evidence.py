"""Runs one experiment, and says what was asked for and what arrived."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from plugbench import hosts
from plugbench.core.case import Case
from plugbench.core.errors import CannotRun, OpError
from plugbench.core.finding import Fault
from plugbench.core.job import Job, Settings
from plugbench.core.plan import Plan
from plugbench.core.result import Outcome
from plugbench.device import abi
from plugbench.device.base import Device
from plugbench.device.cpu import Cpu
from plugbench.device.memory import Memory
from plugbench.diagnose import preview
from plugbench.diagnose.experiments import OUTPUTS
from plugbench.diagnose.preview import Corners
from plugbench.execute import judging
from plugbench.execute.executor import execute
from plugbench.execute.workers import Worker
from plugbench.hosts.base import Host
from plugbench.suite import catalog
from plugbench.verify.verifier import Verifier


@dataclass(frozen=True, kw_only=True)
class Asked:
    """The copies and memsets into one output's buffer, in one launch."""

    given: str
    """The types and formats of the input and the output, as the variant saw them."""
    bytes_needed: int
    bytes_asked: int | None
    """None if it made no such call, as when a kernel writes the output."""
    failures: list[str]
    on_other_stream: bool


@dataclass(frozen=True, kw_only=True)
class Arrived:
    """In the output that the caller gets, on poisoned memory."""

    bytes_expected: int
    bytes_right: int
    bytes_unwritten: int
    has_right_head: bool
    """Whether it is right up to a point, and never written from there on."""
    passes_on_reused_memory: bool
    """Whether it looks right when the buffer holds the right bytes beforehand."""


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Each mapping is by a tensor's name, and is empty if the case did not get that far."""

    outcome: Outcome
    asked: Mapping[str, Asked] = field(default_factory=dict)
    arrived: Mapping[str, Arrived] = field(default_factory=dict)
    corners: Mapping[str, Corners] = field(default_factory=dict)


def observe(case: Case, worker: Worker) -> Evidence:
    """A case too large to run on `direct` still says what it would ask for."""
    job = catalog.job(case, worker.settings, on_gpu=worker.device.is_gpu)
    outcome = execute(replace(job.without("fences", "timing"), inspect=_inspect), worker).outcome
    if outcome.inspected:
        return Evidence(outcome=outcome, **outcome.inspected)
    if outcome.verdict == "skipped" and case.host.startswith("direct"):
        return replace(ask_only(case, worker), outcome=outcome)
    return Evidence(outcome=outcome)


def _inspect(verifier: Verifier) -> dict[str, object]:
    buffers, host = verifier.buffers, verifier.host
    addresses = {**buffers.addresses, **host.addresses_staged()}
    return {
        "asked": _asked(buffers.plan, buffers.device, host, addresses),
        "arrived": _arrived(verifier),
        "corners": preview.take(buffers, host, list(OUTPUTS)),
    }


def ask_only(case: Case, worker: Worker) -> Evidence:
    """Notes the calls of the host build and carries out none, so the tensors need no memory."""
    job = catalog.job(case, worker.settings, on_gpu=False)
    try:
        asked = worker.call(partial(_ask_only, job))
    except CannotRun:
        asked = {}
    except Fault as fault:
        return Evidence(outcome=judging.cut_short(job, job.nominal_plan, fault.finding))
    return Evidence(outcome=judging.skipped("Nothing was carried out."), asked=asked)


def _ask_only(job: Job, _device: Device, _settings: Settings) -> dict[str, Asked]:
    plan, cpu = job.nominal_plan, Cpu()
    cpu.stream = 1  # any but the default one
    addresses = {tensor.name: (1 + n) << 48 for n, tensor in enumerate(plan.tensors)}
    with (
        contextlib.suppress(OpError),
        contextlib.closing(hosts.create(job, plan, Memory(cpu))) as host,
    ):
        host.bind(addresses, 0)
        return _asked(plan, cpu, host, addresses, dry=True)
    return {}


def _asked(
    plan: Plan,
    device: Device,
    host: Host,
    addresses: Mapping[str, int],
    *,
    dry: bool = False,
) -> dict[str, Asked]:
    ledger = abi.Ledger(is_dry=dry)
    device.native.pb_set_ledger(ledger)
    try:
        host.enqueue()
    finally:
        device.native.pb_set_ledger(None)
    asked = {}
    for source, name in OUTPUTS.items():
        needed, start = plan.given(name).nbytes, addresses[name]
        own = [r for r in ledger.requests[: ledger.count] if start <= r.to < start + needed]
        is_known = own and ledger.count <= abi.LEDGER_CAPACITY
        asked[name] = Asked(
            given=" -> ".join(plan.given(end).type_and_format for end in (source, name)),
            bytes_needed=needed,
            bytes_asked=sum(request.bytes for request in own) if is_known else None,
            failures=[device.status_name(request.status) for request in own if request.status],
            on_other_stream=any(request.stream != device.stream for request in own),
        )
    return asked


def _arrived(verifier: Verifier) -> dict[str, Arrived]:
    buffers = verifier.buffers
    verifier.launch(mask=0)  # no poison: the outputs are right before the launch
    reused = buffers.scan().outputs
    arrived = {}
    for name, tally in verifier.usual.outputs.items():
        expected = buffers.plan.bytes_written(name)
        right = expected - tally.bad.bytes
        arrived[name] = Arrived(
            bytes_expected=expected,
            bytes_right=right,
            bytes_unwritten=tally.unwritten.bytes,
            has_right_head=0 < right == tally.unwritten.first and not tally.wrong.bytes,
            passes_on_reused_memory=not reused[name].bad.bytes,
        )
    return arrived
