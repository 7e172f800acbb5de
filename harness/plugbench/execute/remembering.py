"""After the timed launches: is the op still right on new inputs, and as fast?"""

import itertools

from plugbench.core import judge
from plugbench.core.result import Timing
from plugbench.measure.timer import Timer
from plugbench.verify.verifier import Verifier

_SLOWER, _SLACK_SECONDS = 2, 30e-6
_TRIALS = 3


def why_untimed(verifier: Verifier, timer: Timer, cold: Timing | None) -> str | None:
    """A wrong result is added to the verifier's findings."""
    buffers, gated = verifier.buffers, bool(cold and cold.gated)
    draws = itertools.chain([judge.FRESH], (f"{judge.FRESH} {n}" for n in itertools.count(2)))

    def on_new_inputs() -> float:
        if not buffers.redraw(next(draws)):
            return 0
        verifier.arm(draw="decoy")
        return timer.once(gated=gated)

    def on_known_inputs() -> float:
        """After the same writes to memory, but with the last result left in the outputs."""
        verifier.launch()
        verifier.arm(mask=0)
        return timer.once(gated=gated)

    def is_slower(seconds: float, than: float) -> bool:
        return seconds > _SLOWER * than + _SLACK_SECONDS

    if not (seconds := on_new_inputs()):
        return None
    verifier.require_same("wrong-values", "on new inputs, after the timed launches")
    if verifier.findings or not cold or not is_slower(seconds, cold.median):
        return None
    for _ in range(_TRIALS):
        seconds = min(seconds, on_new_inputs())
        if not is_slower(seconds, max(on_known_inputs(), cold.median)):
            return None
    return (
        f"It is {seconds / cold.median:.0f} times as fast when it is launched again on the same "
        "inputs as on new ones, so it seems to remember results. It gets no time."
    )
