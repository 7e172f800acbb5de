"""A case's times over commits, and where they got worse."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from plugbench.core.records import Real
from plugbench.storage import checkout, differences
from plugbench.storage.differences import Spread

_LOOK_BACK = 3


class _Stored(msgspec.Struct):
    """The part of a stored result that a point is made from."""

    class Times(msgspec.Struct):
        median: Real
        q25: Real
        q75: Real
        throttled_mhz: int | None = None

    measured_at: str
    verdict: str
    as_predicted: bool
    timings: dict[str, Times]


class HistoryPoint(NamedTuple):
    """What is read of a result that is not the latest."""

    measured_at: str
    is_news: bool
    """As an Outcome's."""
    times: Mapping[str, Spread]
    work: str
    """As plugbench.storage.differences.work_of: times compare only where it is equal."""
    busy: bool
    as_predicted: bool
    reformats: int = 0
    throttled: frozenset[str] = frozenset()
    """The times that met a power or thermal limit."""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "HistoryPoint":
        """Several times as fast as making the whole Result."""
        stored = msgspec.convert(data, _Stored)
        times = {name: Spread(t.median, t.q25, t.q75) for name, t in stored.timings.items()}
        hosting, state = data.get("hosting") or {}, data["gpu_state"] or {}
        return cls(
            measured_at=stored.measured_at,
            is_news=stored.verdict != "skipped" or not stored.as_predicted,
            times={name: spread for name, spread in times.items() if spread.median > 0},
            work=f"{data.get('bytes_expected')} {hosting.get('summary')}",
            busy=bool(state.get("busy")),
            as_predicted=stored.as_predicted,
            reformats=len(hosting.get("reformats") or ()),
            throttled=frozenset(
                n for n, t in stored.timings.items() if t.throttled_mhz is not None
            ),
        )


class Regression(NamedTuple):
    position: int
    figure: str
    """The name of a time, or `verdict` where a case stopped being as predicted."""
    ratio: float | None
    lasts: bool
    """Whether the newest commit still has it."""


def in_order(first_measured: Mapping[str, str], repository: Path) -> list[str]:
    """Commits, oldest first: by descent if git knows them all, else by when they were measured."""
    commits = sorted(first_measured, key=first_measured.__getitem__)
    if all(re.fullmatch("[0-9a-f]{40,64}", commit) for commit in commits):
        descended = [c for c in checkout.ancestry(repository, commits) if c in first_measured]
        if len(descended) == len(commits):
            return descended
    return commits


def regressions(points: Sequence[HistoryPoint | None], *, on_gpu: bool) -> Iterator[Regression]:
    """`points` has an item for each commit, in order."""
    ran = [(position, point) for position, point in enumerate(points) if point]
    for (_, before), (position, point) in itertools.pairwise(ran):
        if before.as_predicted and not point.as_predicted:
            yield Regression(position, "verdict", None, not ran[-1][1].as_predicted)
    reformats = max((point.reformats for _, point in ran), default=0)
    for figure in differences.FIGURES:
        noise = differences.noise_of(figure, on_gpu=on_gpu, reformats=reformats)
        series: dict[str, list[tuple[int, Spread]]] = {}
        for position, point in ran:
            if figure in point.times and not point.busy and figure not in point.throttled:
                series.setdefault(point.work, []).append((position, point.times[figure]))
        for times in series.values():
            for count, (position, spread) in enumerate(times[1:], 1):
                if not differences.is_slower(spread, times[count - 1][1], noise):
                    continue
                # One lucky run must not make the next one a regression.
                recent = sorted(time for _, time in times[max(count - _LOOK_BACK, 0) : count])
                usual = recent[len(recent) // 2]
                if differences.is_slower(spread, usual, noise):
                    lasts = differences.is_slower(times[-1][1], usual, noise)
                    yield Regression(
                        position, figure, round(spread.median / max(usual.median, 1e-12), 3), lasts
                    )
