"""Reads results/, a file at a time, and keeps what the page shows."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from plugbench.core.case import Case
from plugbench.core.errors import UsageError
from plugbench.core.result import Environment, Result
from plugbench.core.trace import Profiled
from plugbench.report.dashboard.history import HistoryPoint, in_order
from plugbench.storage import paths, store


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


class _Line(NamedTuple):
    stack: str
    commit: str
    name: str
    point: HistoryPoint
    result: Result | None
    """None if a later one is known."""


class _Reader:
    """A file adds nothing until all of it has been read."""

    def __init__(self) -> None:
        self.sources: dict[tuple[str, str], MachineResults] = {}
        self._environment: tuple[object, str, str] | None = None

    def _source(self, machine: str, stack: str) -> MachineResults:
        if (machine, stack) not in self.sources:
            self.sources[machine, stack] = MachineResults(machine, stack)
        return self.sources[machine, stack]

    def read_results(self, path: Path) -> None:
        machine = path.parent.name
        for stack, commit, name, point, result in store.read_with(
            path, partial(self._line, machine)
        ):
            source = self._source(machine, stack)
            if result:
                source.latest[name] = max(
                    source.latest.get(name, result), result, key=store.recency
                )
            if point.is_news:
                source.add_point(name, commit, point)
                source.files[commit].add(path)

    def _line(self, machine: str, data: Any) -> _Line:
        if not self._environment or self._environment[0] != data["environment"]:
            found = msgspec.convert(data["environment"], Environment)
            self._environment = (
                data["environment"],
                store.stack_name(found),
                found.commit or "unknown",
            )
        _, stack, commit = self._environment
        name, point = msgspec.convert(data, Case).id, HistoryPoint.from_json(data)
        source = self.sources.get((machine, stack))
        known = source.latest.get(name) if source else None
        is_older = known and store.recency(known) >= (point.is_news, point.measured_at)
        return _Line(stack, commit, name, point, None if is_older else Result.from_json(data))

    def read_traces(self, path: Path) -> None:
        for profiled in store.read_traces(path):
            if profiled.trace:
                stack = store.stack_name(profiled.result.environment)
                self._source(path.parent.name, stack).add_trace(profiled)


def collect(folder: Path) -> tuple[list[MachineResults], list[UsageError]]:
    """And an error for each file that was left out."""
    reader, problems = _Reader(), []
    # Newest first, so that few results are made into records only to be superseded.
    results = sorted(sorted(folder.glob(f"*/*{store.SUFFIX}")), key=_begun_at, reverse=True)
    for files, read in (
        (results, reader.read_results),
        (sorted(folder.glob(f"*/*{store.TRACE_SUFFIX}")), reader.read_traces),
        (sorted((*folder.glob("*.json"), *folder.glob("*/*.json"))), _check_asv_file),
    ):
        for path in files:
            try:
                read(path)
            except UsageError as error:
                problems.append(error)
    for source in reader.sources.values():
        for name, result in source.latest.items():
            # A file from an earlier release may still hold paths.
            source.latest[name] = replace(
                paths.result_without_folders(result), machine=source.machine
            )
    return list(reader.sources.values()), problems


def commits_of(sources: Iterable[MachineResults], repository: Path) -> list[str]:
    """Oldest first."""
    measured: dict[str, str] = {}
    for source in sources:
        measured |= {c: min(at, measured.get(c, at)) for c, at in source.first_measured.items()}
    return in_order(measured, repository)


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
