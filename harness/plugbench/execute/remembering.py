"""After the timed launches: is the op still right on new inputs, and as fast?

An op gets no time if, in ten of twelve pairs of launches, new inputs take over twice as long as
known ones, plus 30 µs. One that keeps every result, and not just its latest, is missed if all its
inputs are given arrays of under six rows, since those yield too few new inputs.
"""

import itertools
import statistics
from collections.abc import Iterable, Iterator

from plugbench.core import judge
from plugbench.core.result import Timing
from plugbench.measure.timer import Timer
from plugbench.verify.verifier import Verifier

_SLOWER, _SLACK_SECONDS = 2, 30e-6
_TO_BLAME, _TO_CLEAR = 10, 3
"""So many pairs of launches must show the difference before so many fail to."""
_FEWEST, _ENOUGH_SECONDS = 3, 1
"""Fewer pairs will do if their launches are too long for noise, or the new inputs run out."""


def why_untimed(verifier: Verifier, timer: Timer, cold: Timing | None) -> str | None:
    """A wrong result is added to the verifier's findings."""
    if not verifier.buffers.redraw(judge.FRESH):
        return None
    verifier.arm(draw="decoy")
    first = timer.once(gated=bool(cold and cold.gated))
    verifier.require_same("wrong-values", "on new inputs, after the timed launches")
    if verifier.findings or not cold or not _is_slower(first, cold.median):
        return None
    draws = (verifier.buffers.redraw(judge.Fresh(n)) for n in itertools.count(2))
    seconds = slower_on_new_inputs(_pairs(verifier, timer, cold, itertools.takewhile(bool, draws)))
    if not seconds and not next(draws):
        # The last draw is still new to an op that keeps only its latest result.
        seconds = slower_on_new_inputs(_pairs(verifier, timer, cold, itertools.repeat(True)))
    if not seconds:
        return None
    return (
        f"It is {seconds / cold.median:.0f} times as fast when it is launched again on the same "
        "inputs as on new ones, so it seems to remember results. It gets no time."
    )


def slower_on_new_inputs(pairs: Iterable[tuple[float, float]]) -> float | None:
    """The usual seconds on new inputs, if pairs of (new, known) seconds show them to be slower."""
    slower, others = list[float](), 0
    for new, known in pairs:
        if _is_slower(new, known):
            slower.append(new)
        else:
            others += 1
        is_long = len(slower) >= _FEWEST and min(slower) * len(slower) > _ENOUGH_SECONDS
        if others == _TO_CLEAR or len(slower) == _TO_BLAME or is_long:
            break
    return statistics.median(slower) if others < _TO_CLEAR and len(slower) >= _FEWEST else None


def _pairs(
    verifier: Verifier, timer: Timer, cold: Timing, draws: Iterable[bool]
) -> Iterator[tuple[float, float]]:
    """A draw leaves the caches cold. So each timed launch follows a launch on known inputs, and
    the two of a pair take turns to go first."""

    def timed(is_new: bool) -> float:
        verifier.launch()
        if is_new:
            verifier.arm(draw="decoy")
        else:
            verifier.arm(mask=0)  # the same writes, but the last result stays in the outputs
        return timer.once(gated=cold.gated)

    for number, _ in enumerate(draws):
        seconds = {is_new: timed(is_new) for is_new in (bool(number % 2), not number % 2)}
        yield seconds[True], max(seconds[False], cold.median)


def _is_slower(seconds: float, than: float) -> bool:
    return seconds > _SLOWER * than + _SLACK_SECONDS
