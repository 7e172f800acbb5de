"""The launches that verify an op.

Two launches on differently poisoned outputs establish what the op does. Every later check
changes one circumstance, and requires the very same bytes again.

Poison is the expected bytes XOR a mask, so a leftover byte can never pass. The suite's inputs are
random bits, with NaN payloads, subnormals and signed zeros, and its copies must match bit for bit.
Later launches are left out after a `nondeterministic` or `stream-order` finding, which they would
only repeat.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from plugbench.core.errors import CannotRun, MachineLimit, OpError
from plugbench.core.finding import Finding, Kind
from plugbench.core.result import Strip
from plugbench.device.base import Enqueue, Gpu
from plugbench.device.tasks import Count
from plugbench.hosts.base import Host
from plugbench.verify import causes, findings
from plugbench.verify.buffers import FIRST_POISON, SECOND_POISON, Buffers, Draw, Scan
from plugbench.verify.causes import Cause

_MANY_REPEATS, _FEW_REPEATS = 16, 2
"""Besides the first launch, one on decoys, and two on different poison."""
_SMALL_BYTES = 4 << 20
_MOST_CHEAP_BYTES = 256 << 20
NEEDS_GPU = "it needs a GPU"
DAMAGE: tuple[Kind, ...] = ("unwritten", "wrong-values", "out-of-bounds")


class Verifier:
    def __init__(self, buffers: Buffers, host: Host) -> None:
        self.buffers = buffers
        self.findings: list[Finding] = []
        self.ran: set[str] = set()
        self.not_run: dict[str, str] = {}
        """The checks that could not be made, each with the reason."""
        self.bytes_correct = buffers.plan.bytes_written()
        """The fewest that any launch got right."""
        self.allocates = False
        """Whether a launch still asks for memory once the op is warm."""
        self.has_launched = False
        """Whether any launch has succeeded."""
        self.usual = Scan()
        """What the op does when nothing is changed."""
        self.refusal: str | None = None
        """What the op said of inputs that it must refuse."""
        self.waits = False
        """Whether it is known to wait for the stream, so that it cannot be queued behind a gate."""
        self.kernels: frozenset[str] | None = None
        self.refused_launch: str | None = None
        """CUDA's reason, if it refuses a launch and the op does not report that."""
        self._worst = self.usual
        self.switch_to(host)

    def switch_to(self, host: Host) -> None:
        """The same op, created anew. The same bytes are required of it."""
        self.host = host
        host.bind(self.buffers.addresses, self.buffers.workspace.address)

    def verify(
        self, skip: Collection[str] = (), probes: Mapping[str, Callable[["Verifier"], None]] = {}
    ) -> None:
        """Raises OpError if the op reports a failure."""
        plan = self.buffers.plan
        if plan.invalid:
            self._expect_refusal()
            return
        # Decoys give an op that keeps old inputs some wrong ones to keep.
        first_draw: Draw = "decoy" if plan.redraws else "real"
        first = (
            self._scanned_launch(first_draw) if "repeats" not in skip or plan.is_judged else None
        )
        if plan.is_judged:
            self._scanned_launch("decoy")  # the judge learns from these two whether launches differ
        else:
            self._launch_and_learn("decoy")
        self._establish()
        self.ran |= {"runs", "guards", "inputs", "written", "values"}
        for name, probe in {"repeats": Verifier._repeat, **probes}.items():
            if name not in skip:
                try:
                    probe(self)
                except MachineLimit:
                    raise
                except CannotRun as error:
                    self.not_run[name] = str(error)
                else:
                    self.ran.add(name)
        if first and not self.findings:
            self.require_same("nondeterministic", "in its first launch, and all of it later", first)

    def steady_gpu(self, *, must_be_right: bool = False) -> Gpu:
        """For a probe that changes one circumstance. Raises CannotRun if it can show nothing."""
        if not isinstance(device := self.buffers.device, Gpu):
            raise CannotRun(NEEDS_GPU)
        if self.has("nondeterministic", "stream-order"):
            raise CannotRun("its results already differ from one launch to the next")
        if must_be_right and self.has(*DAMAGE, "stale-capture"):
            raise CannotRun("its results are already wrong")
        return device

    def has(self, *kinds: Kind) -> bool:
        return any(finding.kind in kinds for finding in self.findings)

    def arm(self, mask: int = SECOND_POISON, draw: Draw = "real") -> None:
        """Makes all ready for a launch that will be verified."""
        self.buffers.prepare(mask, draw)
        self.host.before_verified_launch()
        self.buffers.device.synchronize()  # work on another stream must not overtake the poison

    def launch(self, mask: int = SECOND_POISON, draw: Draw = "real") -> None:
        self.arm(mask, draw)
        self.host.enqueue()
        self.buffers.device.synchronize()
        self.has_launched = True

    def scan(self, *, remember: bool = False) -> Scan:
        self.buffers.device.synchronize()
        self.host.deliver()
        return self.buffers.scan(remember=remember)

    def audit(self, span: Enqueue, launches: int) -> None:
        """Renews the poison between timed launches, which an op that has stopped working leaves.

        A user's op is also launched on it at once, in case it works only now and then.
        """
        is_verifiable = launches == 1 or not self._builds_on_itself
        if self.buffers.plan.redraws and is_verifiable and not self.has("nondeterministic"):
            if launches == 1:
                self.arm()
            else:
                self.buffers.prepare()  # a graph keeps the memory of its results
            span()
            self.require_same("nondeterministic", "in one of the timed launches")
        self.buffers.prepare()

    def after_timing(self) -> None:
        """Checks what the timed launches left."""
        if self._builds_on_itself:
            self.launch()
        if not self.has("nondeterministic"):
            self.require_same("nondeterministic", "after the timed launches")

    @property
    def is_repeatable(self) -> bool:
        """Whether launches in a row leave what one launch does."""
        return not self._builds_on_itself

    @property
    def is_cheap(self) -> bool:
        """Whether a few more launches cost little."""
        return self.buffers.plan.traffic_bytes <= _MOST_CHEAP_BYTES

    @property
    def _builds_on_itself(self) -> bool:
        plan = self.buffers.plan
        return bool(self.usual.modified) or any(map(plan.is_in_place, plan.writes))

    def strips(self) -> tuple[Strip, ...]:
        """Of every output, if anything was found."""
        scan, guards = self._worst, {**self._worst.guards, **self.usual.guards}
        tensors = map(self.buffers.plan.tensor, scan.outputs if self.findings else ())
        return tuple(
            Strip(
                tensor=tensor.name,
                bytes=tensor.nbytes,
                cells=scan.cells.get(tensor.name, "."),
                before=guards.get((tensor.name, "before"), Count()).bytes,
                after=guards.get((tensor.name, "after"), Count()).bytes,
            )
            for tensor in tensors
        )

    def _expect_refusal(self) -> None:
        buffers, said = self.buffers, []
        for mask in (FIRST_POISON, SECOND_POISON):
            buffers.prepare(mask)
            try:
                self.host.enqueue()
            except OpError as error:
                said.append(str(error))
            self.findings = self.findings or findings.describe(buffers.plan, buffers.scan())
        if len(said) == 2:
            self.refusal = said[0]
        elif not self.findings:
            symptom = f"It reported no failure, though {buffers.plan.invalid}."
            self.findings.append(Finding(kind="error", symptom=symptom))

    def _scanned_launch(self, draw: Draw) -> Scan:
        self._launch_and_learn(draw)
        return self.scan()

    def _launch_and_learn(self, draw: Draw) -> None:
        """Loads the op's kernels, and shows which tensors an engine hands it in its own buffers."""
        self.launch(draw=draw)
        self.buffers.device.take_last_failure()
        self.host.take_refused_launch()
        self.buffers.plan = replace(self.buffers.plan, staged=self.host.tensors_staged())

    def _establish(self) -> None:
        buffers = self.buffers
        loans = buffers.memory.loans
        self.launch(FIRST_POISON)
        first = self.scan(remember=True)
        ignored_failure = buffers.device.take_last_failure()
        self.refused_launch = self.host.take_refused_launch()
        self.launch(SECOND_POISON)
        second = self.scan()
        self.allocates = buffers.memory.loans > loans
        # A stray byte can equal one pass's guard pattern, but not both.
        guards = {
            band: max(scan.guards[band] for scan in (first, second) if band in scan.guards)
            for band in {**first.guards, **second.guards}
        }
        self.usual = replace(
            second,
            guards=guards,
            modified={**first.modified, **second.modified},
            released={**first.released, **second.released},
        )
        misread = {
            name: causes.of_misread(buffers.plan, name, buffers.holds)
            for name, tally in second.outputs.items()
            if tally.wrong.bytes and buffers.plan.tensor(name).direction == "out"
        }
        found = findings.describe(buffers.plan, self.usual, ignored_failure, misread)
        self.findings += findings.after_refusal(found, self.refused_launch)
        if buffers.memory.bytes_on_wrong_device:
            self.findings.append(findings.of_wrong_device(buffers.memory.bytes_on_wrong_device))
        self.bytes_correct -= second.bad_output_bytes
        self._worst = self.usual

        right_at_first = [name for name, tally in first.outputs.items() if not tally.bad.bytes]
        then = Scan(outputs={n: second.outputs[n] for n in right_at_first})
        when = "in a second launch on the same inputs, and all of it in the first"
        self.findings += findings.describe_change(
            buffers.plan, first, then, "nondeterministic", when, None
        )

    def _repeat(self) -> None:
        is_small = sum(tensor.nbytes for tensor in self.buffers.plan.tensors) <= _SMALL_BYTES
        for _ in range(_MANY_REPEATS if is_small else _FEW_REPEATS):
            if self.has("nondeterministic"):
                return
            self.launch()
            scan = self.scan()
            self.require_same("nondeterministic", "in a later launch on the same inputs", scan)
            guards, modified = self.usual.guards, self.usual.modified  # each is reported once
            self.usual = replace(
                self.usual, guards={**scan.guards, **guards}, modified={**scan.modified, **modified}
            )

    def require_same(
        self, kind: Kind, when: str, scan: Scan | None = None, cause: Cause | None = None
    ) -> None:
        """Of that scan, or of what the latest launch left."""
        plan, scan = self.buffers.plan, scan or self.scan()
        self.findings += findings.describe_change(plan, self.usual, scan, kind, when, cause)
        if scan.bad_output_bytes > self._worst.bad_output_bytes:
            self._worst, self.bytes_correct = scan, plan.bytes_written() - scan.bad_output_bytes
