"""How many samples to take, and which to keep.

Sampling stops after 0.1 s, or once ten samples (of a graph, six) give the median to 0.5% or 35 ns.
Samples next to a power or thermal limit are dropped, unless no others come within 1 s.
"""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from plugbench.core.result import Timing

_FEWEST = 3
_AUDITED = (2, 5, 16, 64, 256, 1024)


@dataclass(frozen=True, kw_only=True)
class Budget:
    min_samples: int = 10
    cap_seconds: float = 0.1
    """Sampling ends here if it has three samples, and at ten times this if not."""
    relative_precision: float = 0.005
    absolute_precision_seconds: float = 35e-9
    """Just over one tick of CUDA's event clock."""
    max_samples: int | None = None


GPU = Budget()
CPU = Budget(cap_seconds=0.04, relative_precision=0.02)
LONG = Budget(min_samples=1000, cap_seconds=0.2)
"""To meet an op's rare stalls."""
QUICK = Budget(min_samples=1)
TRACED = Budget(max_samples=3)
"""Few enough for a timeline that a person can read."""


def is_steady(samples: Sequence[float], budget: Budget) -> bool:
    """Whether the median's 95% confidence interval, from order statistics, is narrow enough."""
    count = len(samples)
    if count < budget.min_samples:
        return False
    ordered = sorted(samples)
    low = max(0, math.floor(count / 2 - 0.98 * math.sqrt(count)))
    half_width = (ordered[count - 1 - low] - ordered[low]) / 2
    allowed = budget.relative_precision * ordered[count // 2]
    return half_width <= max(budget.absolute_precision_seconds, allowed)


@dataclass
class Samples:
    kept: list[float] = field(default_factory=list)
    throttled: list[float] = field(default_factory=list)
    clocks_mhz: list[int] = field(default_factory=list)
    """One for each that was throttled."""
    steady: bool = False
    throttle_reasons: set[str] = field(default_factory=set)

    def timing(self, *, gated: bool, launches: int) -> Timing:
        """From the throttled ones, with their clock, if there are no others."""
        each = tuple(seconds / launches for seconds in self.kept or self.throttled)
        q25, median, q75 = (float(f"{q:.6g}") for q in np.quantile(each, (0.25, 0.5, 0.75)))
        return Timing(
            median=median,
            q25=q25,
            q75=q75,
            count=len(each),
            steady=self.steady,
            gated=gated,
            dropped_throttled=len(self.throttled) if self.kept else 0,
            throttled_mhz=None if self.kept else round(np.median(self.clocks_mhz)),
            launches_per_sample=launches,
            samples=each,
        )


def collect(
    take: Callable[[], float | None],
    budget: Budget,
    throttle_reasons: Callable[[], list[str] | None] = lambda: None,
    clock: Callable[[], float] = time.perf_counter,
    audit: Callable[[], None] | None = None,
    sm_clock_mhz: Callable[[], int | None] = lambda: None,
) -> Samples:
    """Samples until the median is steady or time is up. `take` gives None for no sample.

    `audit` is called before some of the samples, and its time does not count.
    """
    samples, start = Samples(), clock()
    before = throttle_reasons() or []
    for taken in itertools.count():
        if audit and taken in _AUDITED:
            began = clock()
            audit()
            start += clock() - began
        seconds = take()
        after = throttle_reasons() or []
        if before or after:
            if seconds is not None:
                samples.throttled.append(seconds)
                samples.clocks_mhz.append(sm_clock_mhz() or 0)
            samples.throttle_reasons.update(before, after)
            time.sleep(budget.cap_seconds / 10)  # a rest may lift the limit
            after = throttle_reasons() or []
        elif seconds is not None:
            samples.kept.append(seconds)
        before = after
        samples.steady = is_steady(samples.kept, budget)
        cap_seconds = budget.cap_seconds * (1 if len(samples.kept) >= _FEWEST else 10)
        is_full = len(samples.kept) == budget.max_samples
        if samples.steady or is_full or clock() - start >= cap_seconds:
            break
    return samples
