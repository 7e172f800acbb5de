"""Finds the results by which machines can be compared, whose latest commits may differ."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from plugbench.core.result import Result
from plugbench.report import across_devices
from plugbench.report.dashboard.collect import MachineResults
from plugbench.storage import store
from plugbench.storage.differences import Flag, flags


class Standing(NamedTuple):
    """How one machine's case compares, at the newest commit that another machine has too."""

    commit: str
    others: list[str]
    flags: list[Flag]


Key = tuple[str, str, str]
"""A machine, a stack and a case's id."""


def results(sources: Sequence[MachineResults], commits: Sequence[str]) -> list[Result]:
    """Of each machine's newest shared commit for each case. `commits` are oldest first."""
    return list(_read(sources, _newest(sources, commits)))


def standings(sources: Sequence[MachineResults], commits: Sequence[str]) -> dict[Key, Standing]:
    """A case that no other machine ran at one of its commits has none."""
    newest, found = _newest(sources, commits), {}
    for (commit, stack, _), devices in across_devices.groups(_read(sources, newest)).items():
        machines = defaultdict(list)
        for machine, own in devices.items():
            for result in own:
                machines[result.case.id].append(machine)
        for name, each in machines.items():
            for machine in each:
                if len(each) > 1 and newest.get((machine, stack, name)) == commit:
                    others = [other for other in each if other != machine]
                    found[machine, stack, name] = Standing(str(commit), others, [])
        for flag in flags(devices):
            standing = found.get((flag.device, stack, flag.case.id))
            if standing and standing.commit == commit:
                standing.flags.append(flag)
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
