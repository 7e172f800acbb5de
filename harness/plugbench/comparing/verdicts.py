"""From a ratio to a word, and to whether it fails the comparison."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from plugbench.measure.ratio import Ratio
from plugbench.spec import parsers

Speed = Literal["faster", "slower", "same", "unsure"]
BY_WEIGHT: tuple[Speed, ...] = ("slower", "faster", "unsure", "same")
"""Of several figures, the first of these that one has speaks for them all."""

_DOUBT = 0.05


def percent_of(given: Any) -> float | None:
    """
    >>> percent_of("2.5 %"), percent_of(3), percent_of(None)
    (2.5, 3.0, None)
    """
    text = str(given).strip().removesuffix("%")
    return None if given is None else float(parsers.number("The threshold", text, "2"))


@dataclass(frozen=True, kw_only=True)
class Criteria:
    threshold: float
    """The slowdown that fails, as a share."""
    resolution: float
    """Equal work can differ by this much, so a smaller difference is never called one."""
    ratios: int = 1
    """How many have a chance to fail."""

    @classmethod
    def of(cls, percent: float | None, *, on_gpu: bool, ratios: int = 1) -> "Criteria":
        usual, resolution = (2, 0.005) if on_gpu else (10, 0.05)
        threshold = (usual if percent is None else percent) / 100
        return cls(threshold=threshold, resolution=resolution, ratios=ratios)

    def verdict(self, ratio: Ratio) -> Speed:
        low, high = ratio.interval(_DOUBT)
        if low > 1 + self.resolution:
            return "slower"
        if 1 / high > 1 + self.resolution:
            return "faster"
        return "same" if max(high, 1 / low) <= self._most_alike else "unsure"

    @property
    def _most_alike(self) -> float:
        return 1 + max(self.threshold, 2 * self.resolution)

    def is_open(self, ratio: Ratio) -> bool:
        """Whether a slowdown past the threshold is neither shown nor ruled out."""
        return ratio.interval(_DOUBT)[1] > self._most_alike and not self.fails(ratio)

    def needs_samples(self, ratio: Ratio) -> bool:
        """As `is_open`, but a slowdown that only the slack allows does not count. Equal ops in two
        processes would otherwise never pass."""
        high = replace(ratio, slack=0).interval(_DOUBT)[1]
        return high > self._most_alike and not self.fails(ratio)

    def why_open(self, name: str, ratio: Ratio) -> str:
        low, high = ratio.interval(_DOUBT)
        return (
            f"A slowdown of more than {100 * self.threshold:g}% cannot be ruled out: the ratio of "
            f"the {name} times is {low:.3f} to {high:.3f}."
        )

    def fails(self, ratio: Ratio) -> bool:
        """The doubt is shared among the ratios, so that many cases raise no more false alarms."""
        return ratio.interval(_DOUBT / self.ratios)[0] > 1 + max(self.threshold, self.resolution)
