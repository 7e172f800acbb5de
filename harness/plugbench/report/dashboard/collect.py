"""Reads results/, a file at a time, and keeps what the page shows."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from plugbench.core.case import Case
from plugbench.core.errors import UsageError
from plugbench.core.result import Environment, Result
from plugbench.core.trace import Profiled
from plugbench.report.dashboard.history import HistoryPoint
from plugbench.storage import git, paths, store


@dataclass
class MachineResults:
    """One machine with one software stack. The dictionaries go by case id."""

    machine: str
    stack: str
    latest: dict[str, Result] = field(default_factory=dict)
    traces: dict[str, Profiled] = field(default_factory=dict)
    points: dict[str, dict[str, HistoryPoint]] = field(default_factory=lambda: defaultdict(dict))
    """Within a case, by commit."""
    first_measured: dict[str, str] = field(default_factory=dict)
    files: dict[str, set[Path]] = field(default_factory=lambda: defaultdict(set))
    """These two go by commit."""

    @property
    def on_gpu(self) -> bool:
        return any(result.environment.gpu_index is not None for result in self.latest.values())

    def commits_that_ran(self, name: str) -> list[str]:
        return [commit for commit, point in self.points.get(name, {}).items() if point.has_run]

    def add_point(self, name: str, commit: str, point: HistoryPoint) -> None:
        points, at = self.points[name], point.measured_at
        if commit not in points or points[commit].measured_at < at:
            points[commit] = point
        self.first_measured[commit] = min(self.first_measured.get(commit, at), at)

    def add_trace(self, profiled: Profiled) -> None:
        """After every result. A time taken under a profiler is not shown as the case's own."""
        result, name = profiled.result, profiled.result.case.id
        known = self.traces.get(name, profiled)
        self.traces[name] = max(known, profiled, key=lambda one: one.result.measured_at)
        reason = result.outcome.reason or "It has only been profiled; `asv run` stores its times."
        outcome = replace(result.outcome, timings={}, metrics={}, reason=reason)
        if name not in self.points and self.traces[name] is profiled:
            self.latest[name] = replace(result, outcome=outcome)


_Sources = dict[tuple[str, str], MachineResults]


def _source(sources: _Sources, path: Path, environment: Environment) -> MachineResults:
    key = path.parent.name, store.stack_name(environment)
    if key not in sources:
        sources[key] = MachineResults(*key)
    return sources[key]


def _read_results(sources: _Sources, path: Path) -> None:
    """A file adds nothing until all of it has been read."""

    def parse(data: Any) -> tuple[MachineResults, str, str, HistoryPoint, Result | None]:
        environment = msgspec.convert(data["environment"], Environment)
        source = _source(sources, path, environment)
        name, point = msgspec.convert(data, Case).id, HistoryPoint.from_json(data)
        known = source.latest.get(name)
        is_older = known and store.recency(known) >= (point.is_news, point.measured_at)
        result = None if is_older else Result.from_json(data)
        return source, environment.commit or "unknown", name, point, result

    for source, commit, name, point, result in store.read_with(path, parse):
        if result:
            source.latest[name] = max(source.latest.get(name, result), result, key=store.recency)
        if point.is_news:
            source.add_point(name, commit, point)
            source.files[commit].add(path)


def _read_traces(sources: _Sources, path: Path) -> None:
    for profiled in store.read_traces(path):
        if profiled.trace:
            _source(sources, path, profiled.result.environment).add_trace(profiled)


def collect(folder: Path) -> tuple[list[MachineResults], list[UsageError]]:
    """And an error for each file that was left out."""
    sources, problems = _Sources(), []
    # Newest first, so that few results are made into records only to be superseded.
    results = sorted(sorted(folder.glob(f"*/*{store.SUFFIX}")), key=_begun_at, reverse=True)
    for files, read in (
        (results, partial(_read_results, sources)),
        (sorted(folder.glob(f"*/*{store.TRACE_SUFFIX}")), partial(_read_traces, sources)),
        (sorted((*folder.glob("*.json"), *folder.glob("*/*.json"))), _check_asv_file),
    ):
        for path in files:
            try:
                read(path)
            except UsageError as error:
                problems.append(error)
    for source in sources.values():
        for name, result in source.latest.items():
            # A file from an earlier release may still hold paths.
            source.latest[name] = paths.result_without_folders(result)
    return [source for source in sources.values() if source.latest], problems


def commits_of(sources: Iterable[MachineResults], repository: Path) -> list[str]:
    """Oldest first: by descent if git knows them all, else by when they were measured."""
    measured: dict[str, str] = {}
    for source in sources:
        measured |= {c: min(at, measured.get(c, at)) for c, at in source.first_measured.items()}
    commits = sorted(measured, key=measured.__getitem__)
    if all(re.fullmatch("[0-9a-f]{40,64}", commit) for commit in commits):
        with contextlib.suppress(UsageError):
            ancestry = git.run(repository, "rev-list", "--date-order", "--reverse", *commits, "--")
            descended = [commit for commit in ancestry.split() if commit in measured]
            if len(descended) == len(commits):
                return descended
    return commits


def _begun_at(path: Path) -> str:
    """When its first result was measured. A damaged file is named once it is read."""
    try:
        with path.open("rb") as file:
            file.readline()
            return str(json.loads(file.readline())["measured_at"])
    except (KeyError, OSError, RecursionError, TypeError, ValueError):
        return ""


def _check_asv_file(path: Path) -> None:
    """The page needs nothing from it, but links to pages that do."""
    try:
        json.loads(path.read_bytes())
    except (OSError, RecursionError, ValueError) as error:
        raise UsageError(
            f"{path} is damaged ({type(error).__name__}). Restore it from git, or move it away."
        ) from error
