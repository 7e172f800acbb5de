"""Several devices side by side in the terminal, with what sets one apart."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console

from plugbench.checking.phrases import count_of
from plugbench.core.result import Result
from plugbench.report import tables
from plugbench.storage import differences, store
from plugbench.storage.differences import Flag

_MOST_ROWS_UNASKED = 24

Devices = Mapping[str, Sequence[Result]]


def name_of(result: Result) -> str:
    return result.machine or result.environment.label


def groups(results: Iterable[Result]) -> dict[tuple[str | None, str, bool], Devices]:
    """The devices that ran the same cases: by commit, stack, and whether they are GPUs."""
    found: dict[tuple[str | None, str, bool], dict[str, list[Result]]] = {}
    for result in results:
        own = result.environment
        key = own.commit, store.stack_name(own), own.gpu_index is not None
        found.setdefault(key, {}).setdefault(name_of(result), []).append(result)
    return {key: devices for key, devices in found.items() if differences.by_case(devices)}


def standings(results: Iterable[Result]) -> Iterator[tuple[Result, list[str], list[object]]]:
    """Each that was compared, the other devices that ran its case, and its flags as JSON."""
    for devices in groups(results).values():
        for ran in differences.by_case(devices).values():
            flags = differences.flags({name: [result] for name, result in ran.items()})
            for name, result in ran.items():
                others = [other for other in ran if other != name]
                yield result, others, [flag.to_json() for flag in flags if flag.device == name]


def with_flags(results: Sequence[Result], objects: Iterable[dict[str, Any]]) -> list[object]:
    """There is a JSON object for each result. Those that were compared get their flags."""
    flags = {id(result): {"flags": own} for result, _, own in standings(results)}
    return [one | flags.get(id(result), {}) for result, one in zip(results, objects, strict=True)]


def print_comparison(out: Console, results: Iterable[Result], *, verbose: bool = False) -> None:
    for (commit, stack, _), devices in groups(results).items():
        cases, flags = differences.by_case(devices), differences.flags(devices)
        out.print(f"Side by side, cold / in a graph: {', '.join(devices)}", style="bold")
        if any(result.machine for own in devices.values() for result in own):
            out.print(f"At commit {(commit or 'unknown')[:8]}, with {stack}")
        notes: dict[object, list[str]] = {}
        for flag in sorted(flags, key=lambda f: (f.kind != "disagrees", -(f.ratio or 0))):
            what = f"{flag.ratio:.2f}x {flag.figure}" if flag.ratio else flag.detail
            notes.setdefault(flag.case, []).append(f"{flag.device} {flag.kind.upper()}: {what}")
        shown = list(cases)
        if not verbose and len(shown) > _MOST_ROWS_UNASKED:
            rank = {case: position for position, case in enumerate(notes)}
            shown = sorted((c for c in cases if c in rank), key=rank.__getitem__)
            shown = shown[:_MOST_ROWS_UNASKED]
        rows = [
            (
                case.id,
                *(_cell(cases[case].get(name)) for name in devices),
                "; ".join(notes.get(case, ())),
            )
            for case in shown
        ]
        if rows:
            tables.print_table(out, ("id", *devices, "flags"), rows, numeric=list(devices))
        if len(shown) < len(cases):
            out.print(f"`plugbench report -v` and `plugbench run -v` list all {len(cases)} cases.")
        for name in devices:
            if own := [flag for flag in flags if flag.device == name]:
                out.print(_apart(name, own, len(cases)), style="bold yellow")
        if not flags:
            out.print(
                f"In the {count_of(len(cases), 'case')} compared, the verdicts agree "
                "and no device is slower beyond the noise."
            )
        out.print()


def print_uncompared(out: Console, shown: Sequence[Result], compared: Iterable[Result]) -> None:
    """Of several machines, those that `compared` holds against no other."""
    paired = {(name, key[1]) for key, devices in groups(compared).items() for name in devices}
    places = dict.fromkeys((name_of(r), store.stack_name(r.environment)) for r in shown)
    left = [f"{name} ({stack})" for name, stack in places if (name, stack) not in paired]
    if left and len({name for name, _ in places}) > 1:
        out.print(
            f"Not compared: {', '.join(left)}. No other machine ran these cases at the same "
            "commit with the same software."
        )
        out.print()


def _cell(result: Result | None) -> str:
    if result is None:
        return "-"
    outcome = result.outcome
    times = " / ".join(
        tables.time_text(outcome.timings[name])
        for name in ("cold", "graph")
        if name in outcome.timings
    )
    marks = "FAULTY" if outcome.verdict == "faulty" else "", "BUSY" if outcome.was_busy else ""
    return " ".join(filter(None, (*marks, times))) or outcome.verdict


def _apart(name: str, flags: Sequence[Flag], total: int) -> str:
    parts = []
    if disagreeing := [flag for flag in flags if flag.kind == "disagrees"]:
        parts.append(f"disagrees on the verdict in {len(disagreeing)} of {total} cases")
    if slower := [flag for flag in flags if flag.ratio]:
        count, most = len({flag.case for flag in slower}), max(f.ratio or 0 for f in slower)
        parts.append(f"is slower beyond the noise in {count} of {total} cases, up to {most:.2f}x")
    return f"{name} {' and '.join(parts)}."
