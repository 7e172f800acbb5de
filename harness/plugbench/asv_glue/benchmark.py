"""The base of each family's asv class."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from plugbench.checking.repository import Repository
from plugbench.core.case import Case
from plugbench.core.errors import UsageError
from plugbench.core.result import Outcome
from plugbench.storage import checkout
from plugbench.suite import catalog

_Method = TypeVar("_Method", bound=Callable[..., Any])


class NoFigure(Exception):
    """asv shows `failed` in place of a number."""


def label(case: Case) -> str:
    """The case as asv names it. The mark goes by role, so that it is the same on every machine."""
    return f"{case.id} [FAULTY variant]" if case.role == "faulty" else case.id


def params_of(family: str) -> tuple[list[str]]:
    return ([label(case) for case in catalog.all_families()[family].cases()],)


def _figure(unit: str, *, higher_is_better: bool = False) -> Callable[[_Method], _Method]:
    def mark(method: _Method) -> _Method:
        vars(method).update(unit=unit, plugbench=True, higher_is_better=higher_is_better)
        return method

    return mark


class Family:
    """Five figures of each case, all from one verification and timing of it."""

    param_names = ("case",)
    outcomes: ClassVar[Mapping[str, Outcome]] = {}
    """By label; `asv run` fills it in before it asks for any figure."""

    @_figure("seconds")
    def track_cold_time(self, case: str) -> object:
        return self._samples(case, "cold")

    @_figure("seconds")
    def track_graph_time(self, case: str) -> object:
        return self._samples(case, "graph")

    @_figure("seconds")
    def track_kernels_time(self, case: str) -> object:
        return self._samples(case, "kernels")

    @_figure("GB/s", higher_is_better=True)
    def track_gb_per_s(self, case: str) -> float:
        return self._metric(case, "throughput")

    @_figure("bytes", higher_is_better=True)
    def track_bytes_right(self, case: str) -> float:
        outcome = self.outcomes[case]
        return math.nan if outcome.verdict == "skipped" else outcome.bytes_correct

    def _as_predicted(self, case: str) -> Outcome:
        outcome = self.outcomes[case]
        if not outcome.as_predicted:
            raise NoFigure(f"{case}: {outcome.reason}")
        return outcome

    def _metric(self, case: str, name: str) -> float:
        value = self._as_predicted(case).metric(name)
        return math.nan if value is None else value

    def _samples(self, case: str, figure: str) -> object:
        timing = self._as_predicted(case).timings.get(figure)
        if not timing or timing.throttled_mhz is not None:  # asv could not show its clock
            return math.nan
        return {"samples": list(timing.samples), "number": 1}


def classes_of_checks(benchmark_file: str) -> dict[str, type[Family]]:
    """A class for each check of the user's repository that the file is in."""
    module = Path(benchmark_file).absolute()
    if not (root := checkout.repository_containing(module.parent)):
        raise UsageError(f"There is no checks/*.toml beside {module.parent}. Add one.")
    labels = defaultdict(list)
    for case in Repository.at(root).cases():
        labels[case.family].append(label(case))
    shared = {"version": "1", "__module__": f"{module.parent.name}.{module.stem}"}
    # asv goes by a class's own name, and would pass over a global that starts with an underscore.
    return {
        f"check_{name}": type(name, (Family,), {"params": (own,), **shared})
        for name, own in labels.items()
    }


class Allocating(Family):
    """For a family whose variants allocate: also the figures of their memory."""

    @_figure("bytes")
    def track_peak_bytes(self, case: str) -> float:
        return self._metric(case, "memory_peak")

    @_figure("bytes")
    def track_mean_bytes(self, case: str) -> float:
        return self._metric(case, "memory_mean")

    @_figure("bytes")
    def track_nvml_bytes(self, case: str) -> float:
        return self._metric(case, "memory_nvml")

    @_figure("allocations")
    def track_allocations(self, case: str) -> float:
        return self._metric(case, "allocations_warm")
