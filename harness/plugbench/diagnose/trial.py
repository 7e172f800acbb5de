"""Runs one experiment in the worker, and says what was asked for and what arrived."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from plugbench import pipeline
from plugbench.case import Case
from plugbench.device import abi
from plugbench.device.base import Device
from plugbench.device.cpu import Cpu
from plugbench.device.memory import Memory
from plugbench.diagnose import glimpse
from plugbench.diagnose.experiments import OUTPUTS
from plugbench.diagnose.glimpse import Corners
from plugbench.errors import CannotRun, VariantError
from plugbench.families import catalog
from plugbench.hosts import HOSTS
from plugbench.hosts.base import Instance
from plugbench.pipeline import Settings
from plugbench.plan import Plan
from plugbench.result import Outcome
from plugbench.verify.bench import Bench
from plugbench.verify.checks import Verifier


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
class Trial:
    """Each mapping is by a tensor's name, and is empty if the case did not get that far."""

    outcome: Outcome
    asked: Mapping[str, Asked] = field(default_factory=dict)
    arrived: Mapping[str, Arrived] = field(default_factory=dict)
    corners: Mapping[str, Corners] = field(default_factory=dict)


def observe(case: Case, device: Device, settings: Settings) -> Trial:
    """A case too large to run on `direct` still says what it would ask for."""
    examined: list[Trial] = []

    def examine(bench: Bench, instance: Instance, verifier: Verifier) -> None:
        addresses = {**bench.addresses, **instance.addresses_staged()}
        examined.append(
            Trial(
                outcome=_NOT_RUN,
                asked=_asked(bench.plan, device, instance, addresses),
                arrived=_arrived(bench, instance, verifier),
                corners=glimpse.take(bench, instance, list(OUTPUTS)),
            )
        )

    outcome = pipeline.run_case(case, device, settings, examine)
    if examined:
        return replace(examined[0], outcome=outcome)
    if outcome.verdict == "skipped" and case.host.startswith("direct"):
        return replace(ask_only(case, device, settings), outcome=outcome)
    return Trial(outcome=outcome)


_NOT_RUN = Outcome(verdict="skipped", as_predicted=True, reason="Nothing was carried out.")


def ask_only(case: Case, _device: Device, _settings: Settings) -> Trial:
    """Notes the calls of the host build and carries out none, so the tensors need no memory."""
    plan, cpu = catalog.plan(case), Cpu()
    cpu.stream = 1  # any but the default one
    addresses = {tensor.name: (1 + n) << 48 for n, tensor in enumerate(plan.tensors)}
    with contextlib.suppress(CannotRun, VariantError):
        instance = HOSTS[case.host](catalog.native_name(case), plan, cpu, Memory(cpu))
        with contextlib.closing(instance):
            instance.bind(addresses, 0)
            return Trial(outcome=_NOT_RUN, asked=_asked(plan, cpu, instance, addresses, dry=True))
    return Trial(outcome=_NOT_RUN)


def _asked(
    plan: Plan,
    device: Device,
    instance: Instance,
    addresses: Mapping[str, int],
    *,
    dry: bool = False,
) -> dict[str, Asked]:
    ledger = abi.Ledger(is_dry=dry)
    device.native.pb_set_ledger(ledger)
    try:
        instance.enqueue()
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


def _arrived(bench: Bench, instance: Instance, verifier: Verifier) -> dict[str, Arrived]:
    bench.prepare(mask=0)  # no poison: the outputs are right before the launch
    bench.device.synchronize()
    instance.enqueue()
    reused = bench.look().outputs
    arrived = {}
    for name, tally in verifier.usual.outputs.items():
        expected = bench.plan.bytes_written(name)
        right = expected - tally.bad.bytes
        arrived[name] = Arrived(
            bytes_expected=expected,
            bytes_right=right,
            bytes_unwritten=tally.unwritten.bytes,
            has_right_head=0 < right == tally.unwritten.first and not tally.wrong.bytes,
            passes_on_reused_memory=not reused[name].bad.bytes,
        )
    return arrived
