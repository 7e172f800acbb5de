"""Two verified ops inside one worker: on the same buffers, timed in turns, and verified again."""

import contextlib
import statistics
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from plugbench import hosts
from plugbench.core.errors import CannotRun
from plugbench.core.job import Job, Settings
from plugbench.core.result import Timing
from plugbench.device.base import Device, Gpu
from plugbench.device.metered import MeteredMemory
from plugbench.execute import pipeline
from plugbench.execute.sharing import Tenant
from plugbench.hosts.base import Host
from plugbench.measure import turns
from plugbench.measure.sampling import Budget
from plugbench.measure.timer import Timer
from plugbench.measure.turns import Pairs, Turn
from plugbench.verify import findings
from plugbench.verify.buffers import Buffers
from plugbench.verify.verifier import Verifier


class Pace(NamedTuple):
    """What is known of two ops from their checks."""

    seconds: float
    """The slower one's cold time."""
    gated: bool
    """Whether both can be queued behind the gate."""
    has_graphs: bool


class PairTimes(NamedTuple):
    figures: dict[str, Pairs]
    host_seconds: tuple[float, ...] = ()
    """OLD's and NEW's, on a GPU."""
    was_busy: bool = False

    def joined(self, more: "PairTimes") -> "PairTimes":
        """With the samples of a later call."""
        figures = dict(self.figures)
        for name in figures.keys() & more.figures.keys():
            own, added = figures[name], more.figures[name]
            figures[name] = replace(
                own,
                seconds=own.seconds + added.seconds,
                samples=own.samples + added.samples,
                throttled_mhz=own.throttled_mhz or added.throttled_mhz,
            )
        return PairTimes(figures, self.host_seconds, self.was_busy or more.was_busy)


class _Contestant:
    def __init__(self, tenant: Tenant, host: Host, buffers: Buffers) -> None:
        self._tenant, self._host = tenant, host
        self.host_seconds: list[float] = []
        with self._turn():
            self._verifier = Verifier(buffers, host)
            self._verifier.launch()
        self.turn = Turn(
            self._enqueue if isinstance(buffers.device, Gpu) else host.enqueue, self._turn
        )

    def _enqueue(self) -> None:
        self._host.enqueue()
        self.host_seconds.append(self._host.op_seconds)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._tenant.in_charge():
            yield
        self._host.drop_results()  # so that an allocator gives the other op the same memory

    def verify(self, tolerated: Collection[str]) -> None:
        with self._turn():
            self._verifier.launch()
            found = findings.describe(self._verifier.buffers.plan, self._verifier.scan())
        if found := [one for one in found if one.kind not in tolerated]:
            raise CannotRun(f"beside the other, {self._tenant.name} is wrong: {found[0].message}")


def in_turns(
    tenants: tuple[Tenant, Tenant],
    jobs: tuple[Job, Job],
    pace: Pace,
    device: Device,
    settings: Settings,
) -> PairTimes:
    """The jobs have one plan and one judge. Raises CannotRun if an op is now wrong."""
    gpu = device if isinstance(device, Gpu) else None
    with contextlib.ExitStack() as life:
        with tenants[1].in_charge():
            new = life.enter_context(pipeline.prepared(jobs[1], device, settings, MeteredMemory))
        buffers = new.buffers
        with tenants[0].in_charge():
            old = hosts.create(jobs[0], buffers.plan, buffers.memory)
            life.callback(old.close)
        if old.workspace_bytes > buffers.workspace.nbytes:
            buffers.workspace = buffers.memory.guarded("larger workspace", old.workspace_bytes)
        each = _Contestant(tenants[0], old, buffers), _Contestant(tenants[1], new.host, buffers)
        both, was_busy = (each[0].turn, each[1].turn), bool(gpu and gpu.is_busy())
        buffers.prepare()
        figures = {"cold": turns.cold(both, device, pace.seconds, gated=pace.gated)}
        on_host = tuple(statistics.median(one.host_seconds) for one in each) if gpu else ()
        if gpu and pace.has_graphs:
            buffers.prepare()
            figures["graph"] = turns.in_graphs(both, gpu, pace.seconds)
        was_busy |= bool(gpu and gpu.is_busy(afresh=True))
        for one in each:
            one.verify(jobs[1].predict(buffers.plan).tolerated)
    return PairTimes(figures, on_host, was_busy)


def alone(
    job: Job, pace: Pace, budget: Budget | None, device: Device, settings: Settings
) -> tuple[dict[str, Timing], bool]:
    """One turn of an op that cannot share a process; and whether the GPU was busy."""
    with pipeline.prepared(job, device, settings, MeteredMemory) as op:
        op.launch("real")
        timer = Timer(device, op.host.enqueue, op.buffers.plan.traffic_bytes)
        cold = timer.cold(gate=pace.gated, budget=budget)
        graph = timer.graph(cold) if pace.has_graphs else None
        timings = {"cold": cold, "graph": graph, "kernels": cold and timer.kernels(cold)}
        state = timer.gpu_state()
    return {name: one for name, one in timings.items() if one}, bool(state and state.busy)
