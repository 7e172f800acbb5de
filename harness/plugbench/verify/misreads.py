"""Names the likely cause of a move that took the wrong bytes, by scanning for what it did take.

It sees the tensors and the outputs, and never the variant's name or what was predicted.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from plugbench.core.plan import Layout, Moved, Plan, Region, Write
from plugbench.core.units import format_bytes
from plugbench.verify.causes import Cause

Holds = Callable[[Write], bool]
"""Whether the output holds just what this write describes."""


def infer(plan: Plan, name: str, holds: Holds) -> Cause | None:
    """From the output's first damaged move."""
    moves = (w for w in plan.writes if w.tensor == name and isinstance(w.source, Moved))
    damaged = next((write for write in moves if not holds(write)), None)
    if damaged is None or plan.staged or not damaged.region.counts:
        return None
    guesses = _guesses(plan, damaged)
    return next((Cause("dimensions", why) for guess, why in guesses if holds(guess)), None)


def _guesses(plan: Plan, write: Write) -> Iterator[tuple[Write, str]]:
    assert isinstance(write.source, Moved)
    source, region, layout = plan.tensor(write.source.tensor), write.region, write.source.layout

    def from_offset(offset: int) -> Write:
        return replace(write, source=Moved(source.name, replace(layout, offset=offset)))

    if source.offset:
        start = format_bytes(source.offset * source.dtype.itemsize)
        yield (
            from_offset(0),
            f"{source} starts {start} into its storage, and that offset was left out",
        )
    if source.strides and region.nbytes == plan.tensor(write.tensor).nbytes:
        flat = Region(min(region.nbytes, source.nbytes - layout.offset))
        yield (
            Write(write.tensor, flat, Moved(source.name, Layout(layout.offset))),
            f"{source} has strides {list(source.strides)}, and was read as if it were contiguous",
        )
    for shift, when in ((-region.run_bytes, "early"), (region.run_bytes, "late")):
        if 0 <= layout.offset + shift <= source.nbytes - region.run_bytes and not source.values:
            step = format_bytes(region.run_bytes)
            yield (
                from_offset(layout.offset + shift),
                f"{source} was read one block of {step} too {when}",
            )
    if len(region.counts) == 1 and region.counts[0] > 1:
        yield (
            replace(write, region=replace(region, counts=(1,))),
            f"the first of {region.counts[0]} blocks is right, so the stride in {source} is wrong",
        )
