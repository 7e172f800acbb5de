"""The launches that verify a variant.

Two launches on differently poisoned outputs establish what the variant does. Every later check
changes one circumstance, and requires the very same bytes again.
"""

import contextlib
from dataclasses import replace

from plugbench.device.base import Gpu
from plugbench.device.jobs import Count
from plugbench.errors import CaptureError, VariantError
from plugbench.hosts.base import Instance
from plugbench.result import Finding, Kind, Strip
from plugbench.verify import findings, misreads
from plugbench.verify.bench import FIRST_POISON, SECOND_POISON, Bench, Look
from plugbench.verify.causes import Cause


class Verifier:
    def __init__(self, bench: Bench, instance: Instance) -> None:
        self.findings: list[Finding] = []
        self.bytes_correct = bench.plan.bytes_written()
        """The fewest that any launch got right."""
        self.allocates = False
        """Whether a launch still asks for memory once the variant is warm."""
        self.usual = Look(outputs={}, guards={}, modified={})
        """What the variant does when nothing is changed."""
        self.refusal: str | None = None
        """What the variant said of inputs that it must refuse."""
        self.had_late_inputs = self.tried_a_graph = False
        self._worst = self.usual
        self._bench = bench
        self.switch_to(instance)

    def switch_to(self, instance: Instance) -> None:
        """A new instance of the same variant, of which the same bytes are required."""
        self._instance = instance
        instance.bind(self._bench.addresses, self._bench.workspace.address)

    def verify(self, *, late_inputs: bool = True, repeats: int = 0) -> None:
        """Raises VariantError if the variant reports a failure."""
        if self._bench.plan.invalid:
            self._expect_refusal()
            return
        self._establish()
        self._repeat(repeats)
        device = self._bench.device
        if not isinstance(device, Gpu):
            return
        for check in [self._with_late_inputs] * late_inputs + [self._in_a_graph]:
            # Work that is unsteady, or on another stream, would fail the next check for that alone.
            if any(f.kind in ("nondeterministic", "stream-order") for f in self.findings):
                return
            check(device)

    def require_as_usual(self, look: Look, when: str) -> None:
        """For a launch that the caller made."""
        self._require_same(look, "nondeterministic", when)

    def before_timing(self) -> None:
        self._bench.prepare()

    def after_timing(self) -> None:
        """Checks what the timed launches left."""
        plan = self._bench.plan
        if any(plan.is_in_place(write) for write in plan.writes):
            self._bench.prepare()  # each launch has built on the last one's result
            self._instance.enqueue()
        self._require_same(self._bench.look(), "nondeterministic", "after the timed launches")

    def strips(self) -> tuple[Strip, ...]:
        """Of every output, if anything was found."""
        look, guards = self._worst, {**self._worst.guards, **self.usual.guards}
        tensors = map(self._bench.plan.tensor, look.outputs if self.findings else ())
        return tuple(
            Strip(
                tensor=tensor.name,
                bytes=tensor.nbytes,
                cells=look.cells.get(tensor.name, "."),
                before=guards.get((tensor.name, "before"), Count()).bytes,
                after=guards.get((tensor.name, "after"), Count()).bytes,
            )
            for tensor in tensors
        )

    def _expect_refusal(self) -> None:
        bench, said = self._bench, []
        for mask in (FIRST_POISON, SECOND_POISON):
            bench.prepare(mask)
            try:
                self._instance.enqueue()
            except VariantError as error:
                said.append(str(error))
            self.findings = self.findings or findings.describe(bench.plan, bench.look())
        if len(said) == 2:
            self.refusal = said[0]
        elif not self.findings:
            message = f"It reported no failure, though {bench.plan.invalid}."
            self.findings.append(Finding(kind="error", message=message))

    def _establish(self) -> None:
        bench, instance = self._bench, self._instance
        # This loads the variant's kernels, and gives one that keeps old inputs some to keep.
        bench.prepare(draw="decoy")
        bench.device.synchronize()  # work on another stream must not meet the poison on its way
        instance.enqueue()
        instance.take_ignored_failure()
        bench.plan = replace(bench.plan, staged=instance.tensors_staged())

        loans = bench.memory.loans
        first = self._launch(FIRST_POISON, remember=True)
        ignored_failure = instance.take_ignored_failure()
        second = self._launch(SECOND_POISON)
        self.allocates = bench.memory.loans > loans
        # A stray byte can equal one pass's guard pattern, but not both.
        guards = {
            band: max(look.guards[band] for look in (first, second) if band in look.guards)
            for band in {**first.guards, **second.guards}
        }
        self.usual = replace(
            second,
            guards=guards,
            modified={**first.modified, **second.modified},
            released={**first.released, **second.released},
        )
        misread = {
            name: misreads.infer(bench.plan, name, bench.holds)
            for name, tally in second.outputs.items()
            if tally.wrong.bytes and bench.plan.tensor(name).direction == "out"
        }
        self.findings += findings.describe(bench.plan, self.usual, ignored_failure, misread)
        if bench.memory.bytes_on_wrong_device:
            self.findings.append(findings.of_wrong_device(bench.memory.bytes_on_wrong_device))
        self.bytes_correct -= second.bad_output_bytes
        self._worst = self.usual

        right_at_first = [name for name, tally in first.outputs.items() if not tally.bad.bytes]
        then = Look(outputs={n: second.outputs[n] for n in right_at_first}, guards={}, modified={})
        when = "in a second launch on the same inputs, and all of it in the first"
        self.findings += findings.describe_change(
            bench.plan, first, then, "nondeterministic", when, None
        )

    def _launch(self, mask: int, *, remember: bool = False) -> Look:
        self._bench.prepare(mask)
        self._bench.device.synchronize()
        self._instance.enqueue()
        return self._bench.look(remember=remember)

    def _repeat(self, count: int) -> None:
        for _ in range(count):
            if any(finding.kind == "nondeterministic" for finding in self.findings):
                return
            look = self._launch(SECOND_POISON)
            self._require_same(look, "nondeterministic", "in a later launch on the same inputs")
            guards, modified = self.usual.guards, self.usual.modified  # each is reported once
            self.usual = replace(
                self.usual, guards={**look.guards, **guards}, modified={**look.modified, **modified}
            )

    def _with_late_inputs(self, gpu: Gpu) -> None:
        # A gate that timed out may have let the inputs through in time, so try once more.
        for _ in range(2):
            self._bench.load("decoy")
            with gpu.gate() as gate:
                self._bench.prepare()
                self._instance.enqueue()
                gpu.let_other_streams_run()
            look = self._bench.look()
            if not gate.timed_out:
                self.had_late_inputs = True
                break
        cause = Cause("cuda-copy", "its work is not on the stream that it was given")
        self._require_same(look, "stream-order", "when the inputs arrive late", cause)

    def _in_a_graph(self, gpu: Gpu) -> None:
        if not self._instance.is_capturable:
            return
        self.tried_a_graph = True
        self._bench.load("decoy")
        gpu.synchronize()
        try:
            graph = gpu.capture(self._instance.enqueue)
        except CaptureError as error:
            message = (
                f"Capture in a CUDA graph failed: {error}. Likely cause: enqueue waits for the "
                "stream, allocates, or leaves work on another stream."
            )
            self.findings.append(Finding(kind="not-capturable", message=message))
            return
        with contextlib.closing(graph):
            gpu.synchronize()  # work that escaped the capture must not land after the poison
            self._bench.prepare()
            graph.replay()
            look = self._bench.look()
        self._require_same(look, "stale-capture", "when its graph is replayed on new inputs")

    def _require_same(self, look: Look, kind: Kind, when: str, cause: Cause | None = None) -> None:
        plan = self._bench.plan
        self.findings += findings.describe_change(plan, self.usual, look, kind, when, cause)
        if look.bad_output_bytes > self._worst.bad_output_bytes:
            self._worst, self.bytes_correct = look, plan.bytes_written() - look.bad_output_bytes
