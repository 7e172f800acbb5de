"""A case's times over commits, and where they got worse.

In some runs each small copy in a graph takes about 0.17 µs longer, for no known reason. A control,
which is a `memcpy` case or a copy of one byte, shows such a run, and its margins are widened. That
rule was chosen on the stored results. Commits are in git's order, or else in that of measurement.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from plugbench.core.records import Real
from plugbench.storage import differences
from plugbench.storage.differences import Allowance, Spread

_LOOK_BACK = 3
_LEAST_SHIFT = 0.15
"""Of a control's graph time. Between runs that launch alike, it stays well under this."""
_BETWEEN_CARDS = 0.5
"""The share of a time by which cards of one model may differ."""

Now = Literal["unconfirmed", "lasts", "recovered", "another card"]
Shifts = Mapping[int, Mapping[str, float]]
"""By a commit's position and a kind of time: the share by which launches cost more there."""


class _Stored(msgspec.Struct):
    """The part of a stored result that a point is made from."""

    class Times(msgspec.Struct):
        median: Real
        q25: Real
        q75: Real
        gated: bool
        steady: bool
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
    has_run: bool = True
    in_memory: float = 0.0
    """The seconds that its bytes take at the card's peak."""
    card: str | None = None
    controls: Mapping[str, float] = {}
    """The times of a copy of one byte, where they were taken beside it."""

    def as_control(self) -> "HistoryPoint":
        times = {name: Spread(seconds, seconds, seconds) for name, seconds in self.controls.items()}
        return self._replace(times=times, work="", throttled=frozenset(), card=None)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "HistoryPoint":
        """Several times as fast as making the whole Result."""
        stored = msgspec.convert(data, _Stored)
        times = {
            name: Spread(t.median, t.q25, t.q75, t.gated, t.steady)
            for name, t in stored.timings.items()
        }
        throttled = (name for name, t in stored.timings.items() if t.throttled_mhz is not None)
        hosting, state = data.get("hosting") or {}, data["gpu_state"] or {}
        traffic = (data["metrics"].get("traffic") or {}).get("value", 0)
        peak = data["environment"].get("peak_gb_per_s")
        controls = (
            (name, (data["metrics"].get(f"control_{name}_time") or {}).get("value", 0))
            for name in differences.FIGURES
        )
        return cls(
            measured_at=stored.measured_at,
            is_news=stored.verdict != "skipped" or not stored.as_predicted,
            times={name: spread for name, spread in times.items() if spread.median > 0},
            work=f"{data.get('bytes_expected')} {hosting.get('summary')}",
            has_run=stored.verdict != "skipped",
            busy=bool(state.get("busy")),
            as_predicted=stored.as_predicted,
            reformats=len(hosting.get("reformats") or ()),
            throttled=frozenset(throttled),
            in_memory=traffic / (1e9 * peak) if peak else 0.0,
            card=data["environment"].get("card"),
            controls={name: seconds for name, seconds in controls if seconds > 0},
        )


class Regression(NamedTuple):
    position: int
    figure: str
    """The name of a time, or `verdict` where a case stopped being as predicted."""
    ratio: float | None
    now: Now
    """What the last measurement after it shows. It is unconfirmed while there is none. `another
    card` is no regression: the card alone may explain it."""
    runs_before: int
    """How many earlier commits it was held against."""


class Change(NamedTuple):
    """A case's last time over its usual time before that."""

    figure: str
    ratio: float
    interval: tuple[float, float]
    verdict: Literal["slower", "faster", "within the noise", "another card"]


class _Series(NamedTuple):
    """One kind of time of the same work, over the commits at which it can be trusted."""

    figure: str
    positions: list[int]
    times: list[Spread]
    cards: list[str | None]
    on_gpu: bool
    reformats: int
    in_memory: float

    def earlier(self, index: int) -> tuple[list[Spread], bool]:
        """The last times on its card. If that has none, those of others, and True."""
        card, before = self.cards[index], self.times[:index]
        own = [t for t, c in zip(before, self.cards, strict=False) if c == card or not (c and card)]
        return (own or before)[-_LOOK_BACK:], not own

    def noise(self, runs: int, *times: Spread) -> Allowance:
        """A single earlier run may itself have been the lucky one."""
        return differences.noise_of(
            self.figure, times, on_gpu=self.on_gpu, reformats=self.reformats, is_doubtful=runs < 2
        )

    def margin(self, index: int, earlier: Sequence[Spread], shifts: Shifts) -> Allowance:
        """Dearer launches slow only the part of a time that its bytes do not explain.

        A copy that follows another in a graph costs half of a control's, and gains as much.
        """
        usual, shift = _usual(earlier), shifts.get(self.positions[index], {}).get(self.figure, 0)
        noise = self.noise(len(earlier), self.times[index], usual)
        launching = max(usual.median - self.in_memory, 0)
        return Allowance(noise.share, noise.seconds + 2 * shift * launching)

    def regressions(self, shifts: Shifts) -> Iterator[Regression]:
        least, last = self.noise(_LOOK_BACK), self.times[-1]
        for index, time in enumerate(self.times[1:], 1):
            earlier, is_new_card = self.earlier(index)
            if not differences.is_slower(time, earlier[-1], least):
                continue
            usual, margin = _usual(earlier), self.margin(index, earlier, shifts)
            if not differences.is_slower(time, usual, margin):
                continue
            lasts = differences.is_slower(last, usual, self.noise(_LOOK_BACK, last, usual))
            now = _now(is_last=index == len(self.times) - 1, lasts=lasts)
            if is_new_card and _may_be_the_card(time, usual, margin):
                now = "another card"
            ratio = round(time.median / usual.median, 3)
            yield Regression(self.positions[index], self.figure, ratio, now, len(earlier))

    def last_change(self, shifts: Shifts) -> Change:
        time, (earlier, is_new_card) = self.times[-1], self.earlier(-1)
        usual, margin = _usual(earlier), self.margin(-1, earlier, shifts)
        low, high = interval = differences.ratio_range(time, usual, margin)
        change = Change(self.figure, time.median / usual.median, interval, "within the noise")
        if low <= 1 <= high:
            return change
        if is_new_card and _may_be_the_card(time, usual, margin):
            return change._replace(verdict="another card")
        return change._replace(verdict="slower" if low > 1 else "faster")


def _usual(times: Sequence[Spread]) -> Spread:
    """One lucky run must not make the next one a regression."""
    return sorted(times)[len(times) // 2]


def _may_be_the_card(one: Spread, other: Spread, margin: Allowance) -> bool:
    """Its share comes on top of the noise, which is wide for a time that includes the host's."""
    wide = Allowance((1 + margin.share) * (1 + _BETWEEN_CARDS) - 1, margin.seconds)
    return not differences.is_slower(max(one, other), min(one, other), wide)


def _now(*, is_last: bool, lasts: bool) -> Now:
    return "unconfirmed" if is_last else "lasts" if lasts else "recovered"


def _series(points: Sequence[HistoryPoint | None], *, on_gpu: bool) -> Iterator[_Series]:
    reformats = max((point.reformats for point in points if point), default=0)
    for figure in differences.FIGURES:
        by_work: dict[str, _Series] = {}
        for position, point in enumerate(points):
            if point and figure in point.times and not point.busy and figure not in point.throttled:
                if point.work not in by_work:
                    by_work[point.work] = _Series(
                        figure, [], [], [], on_gpu, reformats, point.in_memory
                    )
                by_work[point.work].positions.append(position)
                by_work[point.work].times.append(point.times[figure])
                by_work[point.work].cards.append(point.card)
        yield from by_work.values()


def launch_shifts(controls: Iterable[Sequence[HistoryPoint | None]]) -> Shifts:
    """Where a GPU's controls, whose code never changes, took longer in a graph than before."""
    shifts: dict[int, dict[str, float]] = {}
    for points in controls:
        own: dict[int, dict[str, float]] = {}
        for series in _series(points, on_gpu=True):
            for index, position in enumerate(series.positions[1:], 1):
                ratio = series.times[index].median / _usual(series.earlier(index)[0]).median
                own.setdefault(position, {})[series.figure] = ratio - 1
        for position, shares in own.items():
            if shares.get("graph", 0) > _LEAST_SHIFT:
                most = shifts.setdefault(position, {})
                most |= {name: max(share, most.get(name, 0)) for name, share in shares.items()}
    return shifts


def regressions(
    points: Sequence[HistoryPoint | None], shifts: Shifts | None = None, *, on_gpu: bool
) -> Iterator[Regression]:
    """`points` has an item for each commit, in order."""
    ran = [(position, point) for position, point in enumerate(points) if point]
    for (_, before), (position, point) in itertools.pairwise(ran):
        if before.as_predicted and not point.as_predicted:
            now = _now(is_last=position == ran[-1][0], lasts=not ran[-1][1].as_predicted)
            yield Regression(position, "verdict", None, now, 1)
    for series in _series(points, on_gpu=on_gpu):
        yield from series.regressions(shifts or {})


def last_changes(
    points: Sequence[HistoryPoint | None], shifts: Shifts | None = None, *, on_gpu: bool
) -> list[Change]:
    """One for each time that the case has at its last commit, and had before."""
    last = max((position for position, point in enumerate(points) if point), default=None)
    each = _series(points, on_gpu=on_gpu)
    ending = (one for one in each if one.positions[1:] and one.positions[-1] == last)
    return [one.last_change(shifts or {}) for one in ending]
