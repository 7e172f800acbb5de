"""How many samples to take, and which to keep."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from plugbench.result import Timing


@dataclass(frozen=True, kw_only=True)
class Budget:
    batch: int = 10
    """Samples between two looks at the throttle reasons."""
    min_samples: int = 30
    cap_seconds: float = 0.1
    """Sampling ends here once it has any sample; throttling may stretch it tenfold."""
    relative_precision: float = 0.005
    absolute_precision_seconds: float = 35e-9
    """Just over one tick of CUDA's event clock."""


GPU = Budget()
CPU = Budget(batch=3, min_samples=9, cap_seconds=0.03, relative_precision=0.02)
QUICK = Budget(batch=1, min_samples=1, cap_seconds=0.1, relative_precision=math.inf)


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
    dropped: int = 0
    steady: bool = False
    throttle_reasons: set[str] = field(default_factory=set)

    def timing(self, *, gated: bool, launches: int) -> Timing:
        each = tuple(seconds / launches for seconds in self.kept)
        q25, median, q75 = (float(f"{q:.6g}") for q in np.quantile(each, (0.25, 0.5, 0.75)))
        return Timing(
            median=median,
            q25=q25,
            q75=q75,
            count=len(each),
            steady=self.steady,
            gated=gated,
            dropped_throttled=self.dropped,
            launches_per_sample=launches,
            samples=each,
        )


def collect(
    take: Callable[[], float | None],
    budget: Budget,
    throttle_reasons: Callable[[], list[str] | None] = lambda: None,
    clock: Callable[[], float] = time.perf_counter,
) -> Samples:
    """Samples until the median is steady or time is up. `take` gives None for no sample."""
    samples, start = Samples(), clock()
    before = throttle_reasons() or []
    while True:
        batch = [seconds for _ in range(budget.batch) if (seconds := take()) is not None]
        after = throttle_reasons() or []
        if before or after:
            samples.dropped += len(batch)
            samples.throttle_reasons.update(before, after)
            time.sleep(budget.cap_seconds / 10)  # a rest may lift the limit
            after = throttle_reasons() or []
        else:
            samples.kept += batch
        before = after
        samples.steady = is_steady(samples.kept, budget)
        if samples.steady or clock() - start >= budget.cap_seconds * (1 if samples.kept else 10):
            return samples
