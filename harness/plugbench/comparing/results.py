"""What a comparison found."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from plugbench.checking.phrases import labelled
from plugbench.checking.results import ReportData
from plugbench.checking.tree import ReportTree, Status
from plugbench.comparing.known import Occurrences
from plugbench.comparing.verdicts import BY_WEIGHT, Criteria, Speed
from plugbench.core.finding import Finding
from plugbench.core.result import Environment
from plugbench.measure.ratio import Ratio
from plugbench.measure.turns import Pairs
from plugbench.properties.case_result import CheckResult
from plugbench.spec.acceptance import Acceptance, Accepted

MEAN = "geometric mean"
_BUSY = (
    "Another process had work on the GPU, so the cases timed meanwhile are unsure. "
    "Run it again when the GPU is free, or choose another with --device."
)
_TOO_NOISY = "Run it on a quieter machine, or give a larger --threshold."


@dataclass(frozen=True, kw_only=True)
class TimeRatio:
    """One kind of time, such as `cold`, of both ops."""

    estimate: Ratio = field(repr=False)
    old_seconds: float | None = None
    new_seconds: float | None = None
    """The ratio is their quotient. None in a geometric mean."""
    pairs: int | None = None
    gated: bool | None = None
    throttled_mhz: int | None = None
    verdict: Speed = "unsure"
    fails: bool = False
    """Whether it is slower beyond the threshold."""

    @classmethod
    def of(cls, pairs: Pairs, estimate: Ratio | None = None) -> "TimeRatio":
        estimate = estimate or pairs.ratio
        old, new = estimate.seconds
        return cls(
            estimate=estimate,
            old_seconds=old,
            new_seconds=new,
            pairs=len(pairs.seconds),
            gated=pairs.gated,
            throttled_mhz=pairs.throttled_mhz,
        )

    @property
    def ratio(self) -> float:
        """NEW's time over OLD's."""
        return self.estimate.value

    @property
    def interval(self) -> tuple[float, float]:
        return self.estimate.interval()


@dataclass(frozen=True, kw_only=True)
class ComparedCase:
    check: str | None = None
    """The name of its file, in a comparison of revisions."""
    result: CheckResult = field(repr=False)
    """From NEW's check."""
    rival: CheckResult | None = field(default=None, repr=False)
    """From OLD's, if the two can be timed."""
    is_asked: bool = True
    """False for a shape or a format that the check added."""
    times: Mapping[str, TimeRatio] = field(default_factory=dict)
    reason: str | None = None
    """Why it has no times."""
    host_seconds: tuple[float, ...] = ()
    """OLD's and NEW's, on a GPU."""
    apart: str | None = None
    """Why the two ops were timed in separate processes, if they were."""
    was_busy: bool = False
    seconds: float = 0.0
    """That timing it took."""

    @property
    def id(self) -> str:
        return labelled(self.check, self.result.id)

    @property
    def on_gpu(self) -> bool:
        return self.result.environment.gpu_index is not None

    @property
    def verdict(self) -> Speed | None:
        return min((one.verdict for one in self.times.values()), key=BY_WEIGHT.index, default=None)

    @property
    def fails(self) -> bool:
        return any(one.fails for one in self.times.values())


@dataclass(frozen=True, kw_only=True)
class CheckedPair(ReportTree):
    """Two ops' checks, and their cases before those are judged."""

    name: str | None = None
    old: ReportData | None = None
    new: ReportData | None = None
    old_is_reference: bool = False
    cases: Sequence[ComparedCase] = ()
    objections: Sequence[Finding] = ()
    """To NEW: as a node of a model, or for what it has dropped."""
    own_accepted: Sequence[Accepted] = ()
    disproved: Sequence[Acceptance] = ()
    incomplete: Sequence[str] = ()
    notes: Sequence[str] = ()
    """These two include what matters of NEW's own."""
    known: Sequence[Occurrences] = ()
    """Between revisions: NEW's findings that OLD has too, and which therefore fail nothing."""
    fixed: Sequence[Occurrences] = ()
    is_unchanged: bool = False
    """Whether it was skipped, since both revisions have the same of all that it uses."""
    files: frozenset[Path] = frozenset()
    """The modules and libraries that the ops' processes loaded."""

    @property
    def label(self) -> str:
        return self.name or ""

    @property
    def children(self) -> Sequence[ReportData]:
        """OLD is none, since its faults fail nothing."""
        if self.new is None:
            return []
        judged_by = "OLD" if self.old_is_reference else self.new.judged_by
        return [replace(self.new, name=labelled(self.name, "NEW"), judged_by=judged_by)]

    @property
    def all_notes(self) -> Sequence[str]:
        known = (f"Known, since OLD has it too: {one}" for one in self.known)
        return [*known, *(f"Fixed: {one}" for one in self.fixed), *self.notes]

    def named(self, name: str) -> "CheckedPair":
        return replace(self, name=name, cases=[replace(case, check=name) for case in self.cases])


@dataclass(frozen=True, kw_only=True, repr=False)
class ComparisonData(ReportTree):
    old: str
    new: str
    """Their names."""
    checks: Sequence[CheckedPair]
    threshold: float | None
    """In percent; None for each device's default."""
    seconds: float = 0.0

    @property
    def label(self) -> str:
        return f"{self.new} against {self.old}"

    @property
    def children(self) -> Sequence[CheckedPair]:
        return self.checks

    @property
    def environments(self) -> list[Environment]:
        """Several, if the checks of a repository name different devices."""
        return list(dict.fromkeys(pair.new.environment for pair in self.checks if pair.new))

    def _criteria(self, *, on_gpu: bool) -> Criteria:
        return Criteria.of(self.threshold, on_gpu=on_gpu, ratios=self._ratio_count)

    @functools.cached_property
    def _ratio_count(self) -> int:
        counts = Counter(n for pair in self.checks for case in pair.cases for n in case.times)
        return sum(count + (count > 1) for count in counts.values()) or 1

    def _judged(self, time: TimeRatio, cases: Sequence[ComparedCase]) -> TimeRatio:
        """What was timed on a busy GPU stays unsure."""
        if any(case.was_busy for case in cases):
            return time
        criteria, ratio = self._criteria(on_gpu=all(case.on_gpu for case in cases)), time.estimate
        return replace(time, verdict=criteria.verdict(ratio), fails=criteria.fails(ratio))

    @functools.cached_property
    def cases(self) -> list[ComparedCase]:
        return [
            replace(case, times={n: self._judged(t, [case]) for n, t in case.times.items()})
            for pair in self.checks
            for case in pair.cases
        ]

    @functools.cached_property
    def geometric_means(self) -> dict[str, TimeRatio]:
        """For each kind of time, over the cases that have it."""
        means = {}
        for name in dict.fromkeys(name for case in self.cases for name in case.times):
            own = [case for case in self.cases if name in case.times]
            mean = Ratio.geometric_mean([case.times[name].estimate for case in own])
            means[name] = self._judged(TimeRatio(estimate=mean), own)
        return means

    @property
    def timed(self) -> list[ComparedCase]:
        return [case for case in self.cases if case.times]

    @property
    def ratios(self) -> list[tuple[str, str, TimeRatio]]:
        """Each with its case and kind of time. Several cases are followed by their means."""
        each = [(case.id, case.times) for case in self.timed]
        means = [(MEAN, self.geometric_means)] if len(each) > 1 else []
        return [(case, *time) for case, times in (*each, *means) for time in times.items()]

    @property
    def thresholds_percent(self) -> list[float]:
        """Those that held."""
        kinds = dict.fromkeys(one.gpu_index is not None for one in self.environments)
        each = (round(100 * self._criteria(on_gpu=on_gpu).threshold, 9) for on_gpu in kinds)
        return sorted(set(each))

    @property
    def gaps(self) -> Sequence[str]:
        found = [_BUSY] if any(case.was_busy for case in self.cases) else []
        for case in (case for case in self.cases if not case.was_busy):
            criteria = self._criteria(on_gpu=case.on_gpu)
            found += [
                f"{case.id}: {criteria.why_open(name, time.estimate)} {_TOO_NOISY}"
                for name, time in case.times.items()
                if criteria.needs_samples(time.estimate) and not case.fails
            ][:1]
        return found

    @property
    def notes(self) -> Sequence[str]:
        skipped = ", ".join(pair.label for pair in self.checks if pair.is_unchanged)
        told = [f"Skipped, since nothing that they use has changed: {skipped}."] if skipped else []
        return [*self.gathered(lambda pair: pair.all_notes), *told]

    @property
    def status(self) -> Status:
        status, is_slower = super().status, any(time.fails for *_, time in self.ratios)
        return "slower" if is_slower and status != "faulty" else status
