"""Finds the results by which machines can be compared, whose latest commits may differ."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from plugbench.core.result import Result
from plugbench.report import across_devices
from plugbench.report.dashboard.collect import MachineResults, collect, commits_of
from plugbench.report.dashboard.parts import Json
from plugbench.storage import store

Key = tuple[str, str, str]
"""A machine, a stack and a case's id."""


def results(folder: Path, latest: Sequence[Result]) -> list[Result]:
    """The same machines and cases, each at the newest commit that another machine has too."""
    machines, cases = {result.machine for result in latest}, {result.case for result in latest}
    if len(machines) < 2:
        return []
    sources = [source for source in collect(folder)[0] if source.machine in machines]
    shared = _read(sources, _newest(sources, commits_of(sources, folder)))
    return sorted((one for one in shared if one.case in cases), key=lambda one: str(one.machine))


def standings(sources: Sequence[MachineResults], commits: Sequence[str]) -> dict[Key, Json]:
    """How each case compares at the newest commit that another machine has too, if it has one."""
    newest, found = _newest(sources, commits), {}
    for result, others, flags in across_devices.standings(_read(sources, newest)):
        key = str(result.machine), store.stack_name(result.environment), result.case.id
        if key in newest and newest[key] == result.environment.commit:
            compared = {"commit": newest[key][:8], "stack": key[1], "others": others}
            found[key] = {"compared": compared, "flags": flags}
    return found


def _newest(sources: Sequence[MachineResults], commits: Sequence[str]) -> dict[Key, str]:
    position = {commit: number for number, commit in enumerate(commits)}
    newest = {}
    for source in sources:
        peers = [
            other
            for other in sources
            if other is not source and (other.stack, other.on_gpu) == (source.stack, source.on_gpu)
        ]
        for name in source.points if peers else ():
            theirs = {commit for other in peers for commit in other.commits_that_ran(name)}
            if shared := theirs.intersection(source.commits_that_ran(name)):
                newest[source.machine, source.stack, name] = max(shared, key=position.__getitem__)
    return newest


def _read(sources: Sequence[MachineResults], newest: dict[Key, str]) -> Iterator[Result]:
    """From every machine that has such a commit. Only the latest results are in memory."""
    wanted: dict[tuple[str, str], set[str]] = defaultdict(set)
    for (_, stack, name), commit in newest.items():
        wanted[stack, commit].add(name)
    for source in sources:
        for commit, files in source.files.items():
            names = wanted.get((source.stack, commit), ())
            stored = (result for path in files for result in store.read(path)) if names else ()
            kept = {
                result.case.id: result
                for result in sorted(stored, key=store.recency)
                if result.case.id in names
                and result.outcome.verdict != "skipped"
                and result.environment.commit == commit
                and store.stack_name(result.environment) == source.stack
            }
            yield from (replace(result, machine=source.machine) for result in kept.values())
