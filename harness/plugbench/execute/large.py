"""A case that is grown past 2³¹ elements on the device, by repeating it along one axis.

The host holds the small case alone. Each repeat of its inputs must give its outputs again, if the
op treats rows independently, and so a sample of them is judged as the small case is.
"""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from plugbench import hosts
from plugbench.core.errors import CannotRun, MachineLimit
from plugbench.core.finding import Finding
from plugbench.core.job import Job, Settings
from plugbench.core.plan import Plan, Region, Tensor
from plugbench.core.units import format_bytes
from plugbench.device import library_pools, tasks
from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.device.tasks import Count
from plugbench.hosts.base import Host
from plugbench.hosts.returning import ReturningHost
from plugbench.verify import findings
from plugbench.verify.buffers import SECOND_POISON, Buffers, Scan
from plugbench.verify.repeated import Repeated, Unwritten

_POISONS = (0xFB, 0xF9)
"""In every float type, numbers that hardly any op gives."""
_SPARE_BYTES = 256 << 20
_OWN_BYTES = 2 << 30
"""About the most that the check's own processes hold."""


@dataclass(frozen=True, kw_only=True)
class Growth:
    times: int
    axes: Mapping[str, int]
    """Of each tensor that grows."""
    index_steps: Mapping[str, int] = field(default_factory=dict)
    """For indices into the grown axis: the length of a repeat. They are moved to the last one."""
    judges_values: bool

    def of(self, tensor: Tensor) -> Tensor:
        grown = (
            n * self.times if axis == self.axes.get(tensor.name) else n
            for axis, n in enumerate(tensor.shape)
        )
        return replace(tensor, shape=tuple(grown))


def run(job: Job, growth: Growth, device: Device, settings: Settings) -> list[Finding]:
    with _grown(job, growth, device, settings) as case:
        return case.verify()


def seconds(job: Job, growth: Growth, device: Device, settings: Settings) -> float:
    """Of a launch, once the op is warm."""
    with _grown(job, growth, device, settings) as case:
        case.launch(_POISONS[0])
        return case.launch(_POISONS[0])


@contextlib.contextmanager
def _grown(job: Job, growth: Growth, device: Device, settings: Settings) -> Iterator["_Grown"]:
    with contextlib.ExitStack() as life:
        life.callback(library_pools.release_spare, device)
        library_pools.release_spare(device)
        plan = job.plan(hosts.terms_of(job, device))
        own, memory = (life.enter_context(contextlib.closing(Memory(device))) for _ in range(2))
        large = replace(plan, tensors=tuple(map(growth.of, plan.tensors)), writes=())
        host = life.enter_context(contextlib.closing(hosts.create(job, large, memory)))
        needed = sum(tensor.nbytes for tensor in large.tensors) + host.workspace_bytes
        if needed + _SPARE_BYTES > (free := device.free_bytes()):
            # On a card that is too small, no tensor of the op's will ever be so large.
            would_fit = needed + _OWN_BYTES < free + (device.used_bytes() or 0)
            raise (MachineLimit if would_fit else CannotRun)(
                f"it needs {format_bytes(needed)} of GPU memory, and {format_bytes(free)} is free"
            )
        yield _Grown(host, Buffers(plan, device, own, seed=settings.seed), large, growth, memory)


class _Grown:
    def __init__(
        self, host: Host, small: Buffers, plan: Plan, growth: Growth, memory: Memory
    ) -> None:
        self._host, self._small, self._plan, self._growth = host, small, plan, growth
        self._memory, self._device = memory, memory.device
        self._returning = host if isinstance(host, ReturningHost) else None
        self._outputs = list(map(plan.tensor, plan.steps[-1].outputs))
        self._poisoned = [tensor for tensor in self._outputs if tensor.direction == "out"]
        self._addresses = dict(small.addresses)
        self._sources: dict[str, int] = {}
        """Of each input on the device: one repeat."""
        small.load("real")
        for tensor in plan.tensors:
            if not tensor.host_values and not (self._returning and tensor.direction == "out"):
                self._addresses[tensor.name] = memory.guarded(tensor.name, tensor.nbytes).address
            if not tensor.host_values and tensor.direction != "out":
                self._sources[tensor.name] = self._source(small.plan.tensor(tensor.name))
        self._workspace = memory.guarded("workspace", host.workspace_bytes)
        host.bind(self._addresses, self._workspace.address)

    def _source(self, tensor: Tensor) -> int:
        stored = self._device.download(self._small.addresses[tensor.name], tensor.nbytes)
        if step := self._growth.index_steps.get(tensor.name):
            indices = stored.view(tensor.dtype.numpy)
            room = (np.iinfo(indices.dtype).max - int(indices.max(initial=0))) // step
            indices += min(self._growth.times - 1, room) * step
        address = self._memory.plain(tensor.nbytes)
        self._device.upload(address, stored)
        return address

    def _repeated(self, name: str) -> Repeated:
        axis, tensor = self._growth.axes.get(name), self._small.plan.tensor(name)
        times = 1 if axis is None else self._growth.times
        outer = math.prod(tensor.shape[: axis or 0])
        return Repeated(self._addresses[name], outer, tensor.nbytes // max(outer, 1), times)

    def launch(self, poison: int) -> float:
        device, memory, poisoned = self._device, self._memory, self._poisoned
        own = contextlib.nullcontext([self._addresses[tensor.name] for tensor in poisoned])
        with self._returning.memory_for_results(poisoned) if self._returning else own as addresses:
            memory.scratch_poison, content = poison, tasks.constant(poison)
            device.fill(
                [
                    *memory.arm_guards(SECOND_POISON),
                    memory.scratch_task(self._workspace.address, self._workspace.nbytes),
                    *(
                        tasks.task(a, Region(t.nbytes), content)
                        for a, t in zip(addresses, poisoned, strict=True)
                    ),
                    *(self._repeated(name).of(source) for name, source in self._sources.items()),
                ]
            )
            device.synchronize()
        began = time.perf_counter()
        self._host.enqueue()
        device.synchronize()
        taken = time.perf_counter() - began
        if self._returning and poisoned:
            results = self._returning.addresses_of_results(self._outputs)
            each = zip(self._outputs, results, strict=True)
            self._addresses |= {t.name: address for t, address in each if t.direction == "out"}
        return taken

    def verify(self) -> list[Finding]:
        self.launch(_POISONS[0])
        refused = self._host.take_refused_launch()
        found = self._unwritten() or self._wrong_values()
        return findings.after_refusal(found, refused) + findings.describe(
            self._plan, self._strays()
        )

    def _unwritten(self) -> list[Finding]:
        """A written element may equal one poison, so a part that holds it is tried on another."""
        tensors = [t for t in self._poisoned if t.name not in self._plan.may_leave_unwritten]
        suspects = {
            t: Unwritten(self._device, t, self._addresses[t.name], _POISONS[0]) for t in tensors
        }
        if not any(suspects.values()):
            return []
        self.launch(_POISONS[1])
        return [
            findings.at(
                "unwritten",
                tensor,
                count,
                f"about {format_bytes(count.bytes)} of {format_bytes(tensor.nbytes)} not written",
            )
            for tensor, suspect in suspects.items()
            if suspect
            and (count := suspect.confirmed(self._addresses[tensor.name], _POISONS[1])).bytes
        ]

    def _wrong_values(self) -> list[Finding]:
        small, device = self._small, self._device
        outputs = {tensor.name: self._repeated(tensor.name) for tensor in self._outputs}
        for number in self._sample(outputs) if self._growth.judges_values else ():
            small.prepare()
            device.fill([own.copy(number, small.addresses[name]) for name, own in outputs.items()])
            for name, tally in small.scan().outputs.items():
                if tally.bad.bytes:
                    first = Count(tally.bad.bytes, outputs[name].offset(number, tally.bad.first))
                    what = "wrong in rows that are right in a smaller tensor"
                    return [findings.at("wrong-values", self._plan.tensor(name), first, what)]
        return []

    def _sample(self, outputs: Mapping[str, Repeated]) -> list[int]:
        """Repeats at the ends, where an offset passes 31 or 32 bits, and unlike the first one."""
        numbers = set()
        for name, own in outputs.items():
            size = self._plan.tensor(name).dtype.itemsize
            first = self._small.addresses[name]
            self._device.fill([own.copy(0, first)])
            (tally,) = self._device.scan([own.of(first)])
            offsets = [tally.bad.first, 2**31, 2**32, 2**31 * size]
            numbers |= {own.number_at(offset) for offset in offsets if offset < own.nbytes}
            numbers |= {(own.times - 1) * quarter // 4 for quarter in range(5)}
        return sorted(numbers)

    def _strays(self) -> Scan:
        """What was written outside the outputs."""
        kept = [name for name in self._sources if self._plan.tensor(name).direction == "in"]
        changes = self._device.scan([self._repeated(n).of(self._sources[n]) for n in kept])
        bands, scans = self._memory.guard_scans(SECOND_POISON)
        guards = zip(bands, self._device.scan(scans), strict=True)
        return Scan(
            guards={band: tally.wrong for band, tally in guards if tally.wrong.bytes},
            modified={n: t.wrong for n, t in zip(kept, changes, strict=True) if t.wrong.bytes},
        )
