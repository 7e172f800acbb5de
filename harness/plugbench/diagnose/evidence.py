"""Runs one experiment, and says what was asked for and what arrived."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from plugbench import hosts
from plugbench.core.errors import CannotRun, OpError
from plugbench.core.finding import Fault, Kind
from plugbench.core.job import Job, Settings
from plugbench.core.plan import Plan
from plugbench.core.result import Outcome
from plugbench.core.units import format_bytes, format_percent, format_share
from plugbench.device import abi
from plugbench.device.base import Device
from plugbench.device.cpu import Cpu
from plugbench.device.memory import Memory
from plugbench.diagnose import preview
from plugbench.diagnose.experiments import OUTPUTS, Experiment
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
class Observation:
    """What an experiment showed of the output in question, as far as its case got."""

    experiment: Experiment
    outcome: Outcome
    asked: Asked | None = None
    arrived: Arrived | None = None
    corners: Mapping[str, Corners] = field(default_factory=dict)
    """Of the input and the output, under `in` and `out`."""

    @property
    def output(self) -> str:
        return OUTPUTS[self.experiment.source]

    @property
    def kinds(self) -> frozenset[Kind] | None:
        """None if it did not run. A failure of the whole launch counts for each output."""
        if self.outcome.verdict == "skipped":
            return None
        findings = self.outcome.findings
        return frozenset(f.kind for f in findings if f.tensor in (self.output, None))

    @property
    def messages(self) -> list[str]:
        return [f.message for f in self.outcome.findings if f.tensor == self.output]

    @property
    def size(self) -> str | None:
        """How the bytes asked for compare with the buffer's, if that is known."""
        if not self.asked or self.asked.bytes_asked is None:
            return None
        more = self.asked.bytes_asked - self.asked.bytes_needed
        return "too many" if more > 0 else "too few" if more else "right"

    @property
    def is_faulty(self) -> bool:
        return bool(self.kinds) if self.kinds is not None else self.size not in (None, "right")

    def differs_from(self, control: "Observation") -> bool | None:
        """In the kind of outcome, not in its extent; None if the two cannot be compared."""
        if self.arrived and control.arrived:
            return self.kinds != control.kinds
        if self.kinds and control.arrived and self.kinds & {"crash", "timeout"}:
            return True
        return self.size != control.size if self.size and control.size else None

    def asked_text(self) -> str:
        if not self.asked or self.asked.bytes_asked is None:
            return "-"
        asked, needed = self.asked.bytes_asked, self.asked.bytes_needed
        if asked < 0:
            return f"-{format_bytes(-asked)} of {format_bytes(needed)}"
        return format_share(asked, needed)

    def outcome_text(self) -> str:
        if self.kinds is None:
            return "not carried out"
        if not self.kinds:
            return "right"
        kinds = ", ".join(sorted(self.kinds))
        if not self.arrived or self.arrived.bytes_right == self.arrived.bytes_expected:
            return kinds
        share = format_percent(self.arrived.bytes_right, self.arrived.bytes_expected)
        return f"{kinds}: {share} right"

    def sentence(self) -> str:
        facts = [f"given {self.asked.given}"] if self.asked else []
        facts += [f"asked for {self.asked_text()}"] if self.size else []
        return f"{self.experiment.when}: {'; '.join([*facts, self.outcome_text()])}."


def observe(experiment: Experiment, worker: Worker) -> Observation:
    """A case too large to run on `direct` still says what it would ask for."""
    job = catalog.job(experiment.case, worker.settings, on_gpu=worker.device.is_gpu)
    job = replace(job.without("fences", "timing"), inspect=partial(_inspect, experiment.source))
    outcome = execute(job, worker).outcome
    if outcome.verdict == "skipped" and not outcome.inspected and job.setup.host == "direct":
        return replace(ask_only(experiment, worker), outcome=outcome)
    return Observation(experiment=experiment, outcome=outcome, **outcome.inspected or {})


def _inspect(source: str, verifier: Verifier) -> dict[str, object]:
    buffers, host = verifier.buffers, verifier.host
    addresses = {**buffers.addresses, **host.addresses_staged()}
    return {
        "asked": _asked(source, buffers.plan, buffers.device, host, addresses),
        "arrived": _arrived(OUTPUTS[source], verifier),
        "corners": preview.take(buffers, host, source),
    }


def ask_only(experiment: Experiment, worker: Worker) -> Observation:
    """Notes the calls of the host build and carries out none, so the tensors need no memory."""
    job = catalog.job(experiment.case, worker.settings, on_gpu=False)
    outcome, asked = judging.skipped("Nothing was carried out."), None
    try:
        with contextlib.suppress(CannotRun):
            asked = worker.call(partial(_ask_only, experiment.source, job))
    except Fault as fault:
        outcome = judging.cut_short(job, job.nominal_plan, fault.finding)
    return Observation(experiment=experiment, outcome=outcome, asked=asked)


def _ask_only(source: str, job: Job, _device: Device, _settings: Settings) -> Asked | None:
    plan, cpu = job.nominal_plan, Cpu()
    cpu.stream = 1  # any but the default one
    addresses = {tensor.name: (1 + n) << 48 for n, tensor in enumerate(plan.tensors)}
    try:
        with contextlib.closing(hosts.create(job, plan, Memory(cpu))) as host:
            host.bind(addresses, 0)
            return _asked(source, plan, cpu, host, addresses, dry=True)
    except OpError:
        return None


def _asked(
    source: str, plan: Plan, device: Device, host: Host, at: Mapping[str, int], *, dry: bool = False
) -> Asked:
    ledger = abi.Ledger(is_dry=dry)
    device.native.pb_set_ledger(ledger)
    try:
        host.enqueue()
    finally:
        device.native.pb_set_ledger(None)
    output = plan.given(OUTPUTS[source])
    start, needed = at[output.name], output.nbytes
    own = [r for r in ledger.requests[: ledger.count] if start <= r.to < start + needed]
    is_known = own and ledger.count <= abi.LEDGER_CAPACITY
    return Asked(
        given=f"{plan.given(source).type_and_format} -> {output.type_and_format}",
        bytes_needed=needed,
        bytes_asked=sum(request.bytes for request in own) if is_known else None,
        failures=[device.status_name(request.status) for request in own if request.status],
        on_other_stream=any(request.stream != device.stream for request in own),
    )


def _arrived(output: str, verifier: Verifier) -> Arrived:
    verifier.launch(mask=0)  # no poison: the outputs are right before the launch
    reused, tally = verifier.buffers.scan().outputs[output], verifier.usual.outputs[output]
    expected = verifier.buffers.plan.bytes_written(output)
    right = expected - tally.bad.bytes
    return Arrived(
        bytes_expected=expected,
        bytes_right=right,
        bytes_unwritten=tally.unwritten.bytes,
        has_right_head=0 < right == tally.unwritten.first and not tally.wrong.bytes,
        passes_on_reused_memory=not reused.bad.bytes,
    )
