"""Times two ops in turns, so that whatever drifts slows both alike.

Sampling ends once the ratio's interval is within 0.35%, or after 0.2 s. One that is still three
times that wide, or that may hide stalls, gets up to 1 s. If either op cannot be queued behind the
gate, neither is.
"""

import contextlib
import math
import random
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from plugbench.core.errors import CannotRun
from plugbench.device.base import Device, Enqueue, Gpu
from plugbench.measure import timer
from plugbench.measure.ratio import Ratio

_BATCH = 8
"""Pairs between two looks at the interval. In half of them OLD goes first."""
_MOST_PAIRS = 4000
_SHORT_SECONDS = 100e-6
"""A longer launch hides the shifts that a round evens out."""
_MOST_IN_A_GRAPH = 64
_MOST_TIMEOUTS = 4


class Aim(NamedTuple):
    half_width: float
    """Of the 95% interval."""
    seconds: float
    """Sampling ends here, or at five times this while the interval is over thrice that wide."""
    least_seconds: float
    """So that a lucky start does not end it."""


_ON_GPU, _ON_CPU = Aim(0.0035, 0.2, 0.04), Aim(0.015, 0.3, 0.1)


class Turn(NamedTuple):
    """One of the two ops."""

    enqueue: Enqueue
    around: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
    """What must hold while it runs. That is not timed."""


@dataclass
class Pairs:
    seconds: list[tuple[float, float]] = field(default_factory=list)
    """Of one launch of OLD, and of NEW."""
    gated: bool = False
    throttled_mhz: int | None = None
    """As a Timing's, if most of them met a limit. They are kept, since both ops did."""
    slack: float = 0.0
    """As a Ratio's."""
    samples: list[tuple[float, float]] = field(default_factory=list)
    """If `seconds` holds medians, what they are the medians of."""

    @property
    def ratio(self) -> Ratio:
        return Ratio.of_pairs(self.seconds, self.slack, self.samples)

    @property
    def medians(self) -> list[float]:
        return [statistics.median(own) for own in zip(*self.seconds, strict=True)]


Take = Callable[[Enqueue], float | None]


def collect(
    take: Take,
    turns: tuple[Turn, Turn],
    device: Device,
    clock: Callable[[], float] = time.perf_counter,
) -> Pairs:
    """`take` gives the seconds of one launch, or None if its gate timed out."""
    gpu = device if isinstance(device, Gpu) else None
    aim, pairs, rng, start = _ON_GPU if gpu else _ON_CPU, Pairs(), random.Random(), clock()
    clocks: list[int | None] = []
    timeouts = 0
    while len(pairs.seconds) < _MOST_PAIRS:
        for first in rng.sample([0, 1] * (_BATCH // 2), _BATCH):
            taken: dict[int, float] = {}
            for side in (first, 1 - first):
                with turns[side].around():
                    if (seconds := take(turns[side].enqueue)) is not None:
                        taken[side] = seconds
            if len(taken) == 2:
                pairs.seconds.append((taken[0], taken[1]))
            elif (timeouts := timeouts + 1) == _MOST_TIMEOUTS:
                raise CannotRun("its launches could not be queued in time")
        clocks.append(gpu.state().sm_clock_mhz or 0 if gpu and gpu.throttle_reasons() else None)
        spent, ratio = clock() - start, pairs.ratio
        half = math.inf if ratio.may_hide_stalls else ratio.half_width()
        is_precise = half <= aim.half_width and len(clocks) > 1 and spent >= aim.least_seconds
        if is_precise or spent >= aim.seconds * (5 if half > 3 * aim.half_width else 1):
            break
    slowed = sorted(mhz for mhz in clocks if mhz is not None)
    pairs.throttled_mhz = slowed[len(slowed) // 2] if 2 * len(slowed) > len(clocks) else None
    return pairs


def cold(turns: tuple[Turn, Turn], device: Device, seconds: float, *, gated: bool) -> Pairs:
    """As Timer.cold. `seconds` is about what the slower op takes."""
    if not isinstance(gpu := device, Gpu):
        return collect(timer.host_seconds, turns, device)
    count, rng = timer.ROUND if seconds < _SHORT_SECONDS else 1, random.Random()

    def take(enqueue: Enqueue) -> float | None:
        for _ in range(rng.randrange(4)):  # or the stream's launch count could favour one op
            with gpu.gate():
                pass
        total = timer.round_seconds(gpu, [enqueue] * count, gated=gated, flush=True)
        return total and total / count

    pairs = collect(take, turns, gpu)
    pairs.gated = gated
    return pairs


def in_graphs(turns: tuple[Turn, Turn], gpu: Gpu, seconds: float) -> Pairs:
    """As Timer.graph. Where the driver puts a graph moves its time by 1%, so each sample has a new
    graph, and all are kept to the end so that none takes another's place."""
    count = max(2, min(_MOST_IN_A_GRAPH, round(timer.GRAPH_SECONDS / seconds)))

    def repeated(enqueue: Enqueue) -> None:
        for _ in range(count):
            enqueue()

    with contextlib.ExitStack() as graphs:

        def take(enqueue: Enqueue) -> float | None:
            graph = gpu.capture(partial(repeated, enqueue))
            graphs.callback(graph.close)
            graph.replay()  # the first replay uploads it
            total = gpu.time(graph.replay, gated=True)
            return total and total / count

        pairs = collect(take, turns, gpu)
    pairs.gated = True
    return pairs
