"""How much error a draw is allowed, before any result is looked at."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from plugbench.oracle.numerics.expectation import Expectation
from plugbench.spec import precision
from plugbench.spec.precision import Precision

ROUNDINGS = 3
"""A probe moves each input by about this many, and so much of each result is always allowed."""

_EXTREME_ROOM = 4
_ACCUMULATOR = 2**-24
_LONG = 1 << 16
"""A shorter sum in fp32 errs by less than one rounding of any 16-bit type."""
_UNEVEN = 1.5
"""Indices give some sums more terms than the mean."""
_MOST_AMPLITUDE = 1 / 8


class Steps(NamedTuple):
    """What a scaled int8 or fp8 output loses of a result, in the result's own units."""

    absolute: float = 0
    relative: float = 0
    largest: float = math.inf
    """It saturates here."""


@dataclass(frozen=True, kw_only=True)
class Rule:
    precision: Precision
    ordinary: Expectation
    """For the same shapes on ordinary values. The lengths of sums are measured on it."""
    role: Literal["ordinary", "extreme", "note"] = "ordinary"
    floors: Sequence[float] = ()
    """For each result, a size that it is held to however small it is itself."""
    stated: Sequence[tuple[float, float] | None] = ()
    """For each result, a relative and an absolute tolerance that replace all of the rest."""
    steps: Sequence[Steps | None] = ()
    """For each result. They come on top of any tolerance."""
    coarse_terms: float = 0
    """A sum of up to so many terms may be kept in `precision`, and not in fp32."""
    has_small_values: bool = False
    is_on_small_values: bool = False
    """On those alone."""
    has_wide_integers: bool = False
    seeks_bias: bool = True
    is_strict: bool = False
    """Whether an expected infinity or NaN must be matched too."""

    @property
    def least_amplitude(self) -> float:
        return min(ROUNDINGS * self.precision.rounding, _MOST_AMPLITUDE * 2)

    @property
    def sums_matter(self) -> bool:
        """Whether it is worth measuring their lengths."""
        is_fine = self.precision in precision.FINE
        return is_fine or self.coarse_terms > 1 or self.ordinary.longest_possible_sum > _LONG

    def amplitude(self, terms: float) -> float:
        """Of the probes, and the relative tolerance, for sums of so many terms."""

        def growth(count: float) -> float:
            # Roundings cancel like a random walk, unless the terms are all alike.
            return math.sqrt(count) if self.role == "ordinary" else max(math.sqrt(count), count / 8)

        in_sums = max(
            self._accumulator * growth(terms),
            _UNEVEN * self.precision.rounding * growth(min(terms, self.coarse_terms)),
        )
        room = 1 if self.role == "ordinary" else _EXTREME_ROOM
        widened = min(room * max(self.least_amplitude, in_sums), _MOST_AMPLITUDE)
        return max(self.least_amplitude, widened)

    @property
    def for_running_sums(self) -> "Rule | None":
        """Each result of a scan is stored in the output's type, and may be carried on in it."""
        is_coarse = self.precision in (precision.FP16, precision.BF16)
        if is_coarse and self.coarse_terms < math.inf and self.ordinary.may_be_running:
            return (
                replace(self, coarse_terms=math.inf)
                if any(one.is_running for one in self.ordinary.sums)
                else None
            )
        return None

    def drift(self, terms: float) -> float:
        """The share of a long sum that is lost because its smallest terms are rounded away."""
        return self._accumulator * terms / 16

    @property
    def _accumulator(self) -> float:
        return 2**-53 if self.precision == precision.FP64 else _ACCUMULATOR
