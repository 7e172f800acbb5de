"""The ratio of two times, and how well it is known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, geometric_mean

import numpy as np
from numpy.typing import NDArray

_TRIMMED = 0.2
"""Of the pairs, at each end."""
_MOST_HIDDEN = 0.05
"""The share by which NEW's total time may exceed what the trimmed mean gives."""
_SURE = 3.3
"""Standard errors. It takes about ten stalls, however long each is."""


@dataclass(frozen=True, kw_only=True)
class Ratio:
    """NEW's time over OLD's. All its figures are of the logarithm."""

    log: float
    standard_error: float
    degrees_of_freedom: int
    slack: float = 0.0
    """For a bias that more samples would not show."""
    may_hide_stalls: bool = False
    """Whether NEW had long launches that count, but too few to tell from the machine's noise."""
    seconds: tuple[float, ...] = ()
    """OLD's time and NEW's, of which it is the quotient. These are no logarithms."""
    has_stalls: bool = False
    """Whether those are the means of all launches, since NEW stalls."""

    @classmethod
    def of_pairs(
        cls,
        pairs: Sequence[tuple[float, float]],
        slack: float = 0.0,
        samples: Sequence[tuple[float, float]] = (),
    ) -> "Ratio":
        """The trimmed mean of three or more (old, new), with Tukey and McLaughlin's error; or the
        ratio of the totals, if NEW stalls. Pairs of medians need their `samples` for that."""
        seconds = np.maximum(pairs, 1e-12)
        seconds = seconds[np.argsort(seconds[:, 1] / seconds[:, 0])]
        logs = np.log(seconds[:, 1] / seconds[:, 0])
        count, cut = len(logs), int(_TRIMMED * len(logs))
        kept = logs[cut : count - cut]
        squares = np.clip(logs, kept[0], kept[-1]).var() * count
        return cls(
            log=float(kept.mean()),
            standard_error=math.sqrt(squares / (len(kept) * (len(kept) - 1))),
            degrees_of_freedom=len(kept) - 1,
            slack=slack,
            seconds=tuple(map(geometric_mean, seconds[cut : count - cut].T)),
        )._with_stalls(*np.maximum(samples or pairs, 1e-12).T)

    def _with_stalls(self, old: NDArray[np.float64], new: NDArray[np.float64]) -> "Ratio":
        """Trimming drops the machine's stalls, which meet both ops alike, and also NEW's own."""
        overall, root = float(new.sum() / old.sum()), math.sqrt(len(new))
        if overall <= self.value * (1 + _MOST_HIDDEN):
            return self
        excess = new - self.value * old
        if excess.mean() < _SURE * excess.std(ddof=1) / root:
            return replace(self, may_hide_stalls=True)
        error = float((new - overall * old).std(ddof=1) / root / new.mean())
        means = float(old.mean()), float(new.mean())
        return replace(
            self, log=math.log(overall), standard_error=error, seconds=means, has_stalls=True
        )

    @classmethod
    def geometric_mean(cls, ratios: Sequence["Ratio"]) -> "Ratio":
        count = len(ratios)
        return cls(
            log=sum(one.log for one in ratios) / count,
            standard_error=math.hypot(*(one.standard_error for one in ratios)) / count,
            degrees_of_freedom=min(one.degrees_of_freedom for one in ratios),
            slack=sum(one.slack for one in ratios) / count,
            seconds=tuple(map(geometric_mean, zip(*(one.seconds for one in ratios), strict=False))),
        )

    @property
    def value(self) -> float:
        return math.exp(self.log)

    def half_width(self, doubt: float = 0.05) -> float:
        return student_t(1 - doubt / 2, self.degrees_of_freedom) * self.standard_error + self.slack

    def interval(self, doubt: float = 0.05) -> tuple[float, float]:
        """It misses the true ratio in that share of comparisons."""
        half = min(self.half_width(doubt), 50)
        return math.exp(self.log - half), math.exp(self.log + half)


def student_t(share: float, freedom: int) -> float:
    """The quantile, by Cornish and Fisher's series.

    >>> [round(student_t(0.975, n), 2) for n in (4, 10, 1000)], round(student_t(0.9995, 7), 1)
    ([2.78, 2.23, 1.96], 5.4)
    """
    z = NormalDist().inv_cdf(share)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return float(sum(term / freedom**power for power, term in enumerate(terms)))
