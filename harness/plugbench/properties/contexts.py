"""Two instances of an op at once, as two execution contexts of one engine have.

The first is verified, while the second works on other inputs: in turn, then overlapping on two
streams, and then from two threads.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from plugbench import hosts
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Finding, Note
from plugbench.core.job import Job, Settings
from plugbench.device.base import Device, Gpu
from plugbench.device.memory import Memory
from plugbench.hosts.base import Host
from plugbench.properties import buffer_sets
from plugbench.properties.specimen import Seen, Specimen, beside
from plugbench.verify.buffers import Buffers
from plugbench.verify.causes import Cause
from plugbench.verify.verifier import Verifier

_ROUNDS = ((1, 1), (1, 2), (2, 4), (1, 4), (3, 3), (2, 1), (1, 1), (4, 8)) * 2
"""The launches of the first and of the second. Each count brings other kernels together."""
_SECONDS = 0.5
"""After this, no new round begins."""
_MOST_IN_A_THREAD = 64
_SHARED = Cause(None, "the instances share a counter, scratch memory or a cached size")


_WHEN = "With two instances at once"
_NO_PROMISE = "A callable does not promise otherwise, but two streams or threads cannot share it."


def trial(specimen: Specimen) -> Seen:
    found = next(filter(None, _in_pairs(specimen)), [])
    if specimen.case.host != "callable":
        return Seen(found)
    notes = [Note("contexts", f"{one.message} {_NO_PROMISE}") for one in found if not one.check]
    return Seen([one for one in found if one.check], notes[:1])


def _in_pairs(specimen: Specimen) -> Iterator[list[Finding]]:
    """Kernels of one shape overlap the most. Two shapes show sizes that are shared."""
    yield specimen.attempt(run, specimen.job(), _WHEN)
    for swapped in (False, True) if specimen.pair_is_sound() else ():
        with contextlib.suppress(CannotRun):
            job, shape = specimen.pair(swapped=swapped)
            yield beside(specimen.attempt(run, job, _WHEN), shape)


def run(job: Job, device: Device, settings: Settings) -> list[Finding]:
    with buffer_sets.verified(job, device, settings) as first, contextlib.ExitStack() as life:
        plan = buffer_sets.other_plan(job, device)
        memory = life.enter_context(contextlib.closing(Memory(device.on_second_stream())))
        host = first.host.second_context(job, plan, memory) or hosts.create(job, plan, memory)
        life.callback(host.close)
        pair = _Pair(first, host, buffer_sets.bound(host, plan, memory, settings))
        first.launch()
        first.require_same("shared-state", "once a second instance has run", cause=_SHARED)
        if isinstance(device, Gpu):
            pair.repeat(pair.on_two_streams, "while a second instance runs on another stream")
        pair.repeat(pair.from_two_threads, "while another thread runs a second instance")
        return first.findings


class _Pair:
    def __init__(self, first: Verifier, second: Host, buffers: Buffers) -> None:
        self._first, self._second, self._buffers = first, second, buffers
        self._can_be_held = True

    def repeat(self, launch: Callable[[int, int], None], when: str) -> None:
        first, deadline = self._first, time.monotonic() + _SECONDS
        for counts in _ROUNDS:
            if first.findings or time.monotonic() > deadline:
                return
            self._buffers.load("decoy")
            first.arm()
            launch(*(counts if first.is_repeatable else (1, 1)))
            first.require_same("shared-state", when, cause=_SHARED)

    def on_two_streams(self, ours: int, theirs: int) -> None:
        """Both are held until all is queued."""
        gpus = [self._first.buffers.device, self._buffers.device] * self._can_be_held
        with contextlib.ExitStack() as held:
            gates = [held.enter_context(gpu.gate()) for gpu in gpus if isinstance(gpu, Gpu)]
            for turn in range(max(ours, theirs)):
                for host, count in ((self._second, theirs), (self._first.host, ours)):
                    if turn < count:
                        host.enqueue()
        self._buffers.device.synchronize()
        self._can_be_held &= not any(gate.timed_out for gate in gates)

    def from_two_threads(self, ours: int, _: int) -> None:
        """The second goes on for as long as the first does."""
        first, begun, is_done = self._first, threading.Barrier(2), threading.Event()

        def keep_busy() -> None:
            begun.wait()
            self._buffers.device.make_current()
            _configure(self._second, self._buffers)
            for _ in range(_MOST_IN_A_THREAD if first.is_repeatable else 1):
                self._second.enqueue()
                if is_done.is_set():
                    return

        with ThreadPoolExecutor(1) as thread:
            busy = thread.submit(keep_busy)
            try:
                begun.wait()
                _configure(first.host, first.buffers)
                for _ in range(ours):
                    first.host.enqueue()
            finally:
                is_done.set()
            busy.result()


def _configure(host: Host, buffers: Buffers) -> None:
    with contextlib.suppress(CannotRun):  # it keeps the shapes that it has
        host.reshape(buffers.plan)
        host.bind(buffers.addresses, buffers.workspace.address)
        buffers.device.synchronize()  # it is given no stream for what it uploads then
