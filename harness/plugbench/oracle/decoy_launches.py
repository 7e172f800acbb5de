"""What an op's launches on decoys gave. They come first, and show whether launches differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from plugbench.core import arrays
from plugbench.core.plan import Array
from plugbench.oracle.numerics.expectation import is_float, sample

_MOST_KEPT = 3


@dataclass
class DecoyLaunches:
    shapes: list[tuple[int, ...]]
    """Of the outputs for the real inputs."""
    results: list[Sequence[Array]] = field(default_factory=list)
    """Each different one, in order."""
    do_fit: bool = True
    scatter: float = 0.0
    """How far the last two are apart, as a share of the results that differ."""

    def add(self, outputs: Sequence[Array], *, is_from_fork: bool = False) -> None:
        """A fork has fewer threads, and so may round otherwise. Only its shapes count."""
        if [one.shape for one in outputs] != self.shapes:
            self.do_fit = False
        elif not (is_from_fork or len(self.results) == _MOST_KEPT or self.holds(outputs)):
            if self.results:
                self.scatter = max(map(_apart, self.results[-1], outputs))
            self.results.append(outputs)

    def holds(self, outputs: Sequence[Array]) -> bool:
        return any(arrays.have_same_bits(outputs, one) for one in self.results)


def _apart(one: Array, other: Array) -> float:
    a, b = sample(one), sample(other)
    is_used = np.isfinite(a) & np.isfinite(b) & (a != b)
    if not (is_float(one) and is_used.any()):
        return 0.0
    size = np.abs(a[is_used]).sum()
    return float(np.abs(a - b)[is_used].sum() / size) if size else math.inf
