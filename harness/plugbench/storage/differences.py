"""Holds the same case on several devices, or in several runs, against each other."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from plugbench.core.case import Case
from plugbench.core.result import Outcome, Result
from plugbench.core.units import format_seconds


class Spread(NamedTuple):
    median: float
    q25: float
    q75: float
    gated: bool = True
    steady: bool = True


class Allowance(NamedTuple):
    """How far two processes differ on one device with one build, with some to spare."""

    share: float
    seconds: float


_ON_GPU = {
    "cold": Allowance(0.05, 1.5e-6),
    "graph": Allowance(0.05, 0.3e-6),
    "kernels": Allowance(0.03, 0.15e-6),
}
_ON_CPU = Allowance(1.0, 20e-6)
_UNGATED = Allowance(0.5, 20e-6)
"""Such a time includes the host's work, which differs by up to a quarter between runs."""
FIGURES = tuple(_ON_GPU)
_SECONDS_A_REFORMAT = 1e-6


def noise_of(
    figure: str,
    times: Iterable[Spread] = (),
    *,
    on_gpu: bool,
    reformats: int = 0,
    is_doubtful: bool = False,
) -> Allowance:
    """For holding those `times` against each other. One that is unsteady makes that doubtful.

    Each build of an engine picks its reformats' kernels anew.
    """
    times, noise = list(times), _ON_GPU.get(figure, _ON_GPU["cold"])
    if not on_gpu:
        noise = _ON_CPU
    elif not all(time.gated for time in times):
        noise = _UNGATED
    elif is_doubtful or not all(time.steady for time in times):
        noise = Allowance(2 * noise.share, 2 * noise.seconds)
    return Allowance(noise.share, noise.seconds + reformats * _SECONDS_A_REFORMAT)


def is_slower(one: Spread, other: Spread, noise: Allowance) -> bool:
    """By more than the noise, and with quartiles that do not meet."""
    return one.median > other.median * (1 + noise.share) + noise.seconds and one.q25 > other.q75


def ratio_range(one: Spread, other: Spread, noise: Allowance) -> tuple[float, float]:
    """What the ratio of their medians may be, noise aside. It is above 1 if `one` is slower."""

    def least(a: Spread, b: Spread) -> float:
        by_noise = a.median / (b.median * (1 + noise.share) + noise.seconds)
        return min(by_noise, a.q25 / b.q75) if a.q25 > 0 and b.q75 > 0 else by_noise

    return least(one, other), 1 / least(other, one)


def spreads(outcome: Outcome) -> dict[str, Spread]:
    """Without a throttled time, which goes by the card's temperature."""
    return {
        name: Spread(t.median, t.q25, t.q75, t.gated, t.steady)
        for name, t in outcome.timings.items()
        if t.median > 0 and t.throttled_mhz is None
    }


def work_of(outcome: Outcome) -> tuple[int, str]:
    """Times compare only where this is equal: a builder may give a plugin other types."""
    return outcome.bytes_expected, outcome.hosting.summary if outcome.hosting else ""


@dataclass(frozen=True, kw_only=True)
class Flag:
    kind: Literal["slower", "disagrees"]
    case: Case
    device: str
    other: str
    detail: str
    figure: str | None = None
    ratio: float | None = None

    @property
    def message(self) -> str:
        verb = "is slower than" if self.kind == "slower" else "disagrees with"
        return f"{self.device} {verb} {self.other}: {self.detail}."

    def to_json(self) -> dict[str, object]:
        ratio = {"figure": self.figure, "ratio": self.ratio} if self.figure else {}
        return {"kind": self.kind, "other": self.other, "message": self.message, **ratio}


def by_case(devices: Mapping[str, Sequence[Result]]) -> dict[Case, dict[str, Result]]:
    """The cases that ran on more than one of the devices."""
    cases: dict[Case, dict[str, Result]] = {}
    for name, results in devices.items():
        for result in results:
            if result.outcome.verdict != "skipped":
                cases.setdefault(result.case, {})[name] = result
    return {case: ran for case, ran in cases.items() if len(ran) > 1}


def flags(devices: Mapping[str, Sequence[Result]]) -> list[Flag]:
    """`devices` has each one's results under its name. Host memory is never held against a GPU."""
    found: list[Flag] = []
    for case, ran in by_case(devices).items():
        for on_gpu in (True, False):
            outcomes = {
                name: result.outcome
                for name, result in ran.items()
                if (result.environment.gpu_index is not None) == on_gpu
            }
            found += [*_disagreements(case, outcomes), *_slower(case, outcomes, on_gpu=on_gpu)]
    return found


def _verdict(outcome: Outcome) -> str:
    kinds = ", ".join(sorted({finding.kind for finding in outcome.findings}))
    return outcome.verdict + (f" ({kinds})" if kinds else "")


def _disagreements(case: Case, outcomes: Mapping[str, Outcome]) -> Iterator[Flag]:
    """With the usual verdict: the commonest, of those that were predicted if any was."""
    verdicts = {name: (_verdict(o), o.as_predicted) for name, o in outcomes.items()}
    counts = Counter(verdicts.values())
    if len(counts) < 2:
        return
    usual = max(verdicts, key=lambda name: (verdicts[name][1], counts[verdicts[name]]))
    for name, outcome in outcomes.items():
        if verdicts[name] == verdicts[usual]:
            continue
        surprise = "" if outcome.as_predicted else ", not as predicted,"
        detail = f"{_verdict(outcome)}{surprise} against {verdicts[usual][0]}"
        if outcome.hosting and work_of(outcome) != work_of(outcomes[usual]):
            detail += "; the plugin was given other types there"
        yield Flag(kind="disagrees", case=case, device=name, other=usual, detail=detail)


def _slower(case: Case, outcomes: Mapping[str, Outcome], *, on_gpu: bool) -> Iterator[Flag]:
    """Than the fastest that did the same work."""
    groups: dict[tuple[str, object], dict[str, Spread]] = {}
    for name, outcome in outcomes.items():
        for figure, spread in spreads(outcome).items():
            groups.setdefault((figure, work_of(outcome)), {})[name] = spread
    for (figure, _), times in groups.items():
        fastest = min(times, key=times.__getitem__)
        best = times[fastest]
        for name, spread in times.items():
            hosting = outcomes[name].hosting
            reformats = len(hosting.reformats or ()) if hosting else 0
            noise = noise_of(figure, (spread, best), on_gpu=on_gpu, reformats=reformats)
            if is_slower(spread, best, noise):
                busy = ", while busy with other work" if outcomes[name].was_busy else ""
                both = " against ".join(format_seconds(s.median) for s in (spread, best))
                yield Flag(
                    kind="slower",
                    case=case,
                    device=name,
                    other=fastest,
                    detail=f"{figure}, {both}{busy}",
                    figure=figure,
                    ratio=round(spread.median / best.median, 3),
                )
