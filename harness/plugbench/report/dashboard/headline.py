"""What was wrong, what fixes it and how fast the fix is, for one family on one machine."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from plugbench.checking.phrases import count_of
from plugbench.core.result import Result
from plugbench.core.units import format_bytes, format_percent, format_seconds, three_digits
from plugbench.suite import catalog
from plugbench.suite.base import Family

_FIXES = ("corrected", "tuned")
_OF_BYTES = ("unwritten", "wrong-values")


@dataclass(frozen=True, kw_only=True)
class Card:
    figure: str
    label: str
    lines: list[str]
    case: str | None = None
    elsewhere: str | None = None
    """A case that shows the same on another host."""


@dataclass(frozen=True, kw_only=True)
class Headline:
    title: str
    background: str | None
    wrong: Card | None = None
    fix: Card | None = None
    speed: Card | None = None
    memory: Card | None = None
    """In place of `speed`, where the fix is one of memory."""
    engines: Sequence[Card] = ()
    """In place of all those, where a family holds engines against one with no plugin."""


def is_a_check(results: Sequence[Result]) -> bool:
    """Whether this family is a check in a user's repository, and not one of the suite's."""
    is_known = results[0].case.family in catalog.all_families()
    return not is_known and all(result.case.role == "corrected" for result in results)


def headline(results: Sequence[Result]) -> Headline:
    """The family need not be one that this release knows."""
    family, is_users = catalog.all_families().get(results[0].case.family), is_a_check(results)
    ran = [result for result in results if result.outcome.verdict != "skipped"]
    if family and (engines := _engines(ran, family)):
        return _of_engines(engines, family)
    fixes = [result for result in ran if result.case.role in _FIXES]
    fast = [r for r in fixes if r.outcome.is_clean and _cold(r)]
    faulty = [result for result in ran if result.outcome.verdict == "faulty"]
    pattern = family.reported if family else None
    reported = [result for result in faulty if pattern and re.search(pattern, result.case.id)]
    fault = _fault_to_show(faulty, reported, list(family.variants) if family else [])
    twins = [r for r in fast if fault and _cold(fault) and _setting(r) == _setting(fault)]
    best = max(twins or fast, key=lambda r: r.outcome.metric("throughput") or 0, default=None)
    background = family.background if family else None
    saving = _saving(fast, ran)
    return Headline(
        title=_verdict(results) if is_users else _title(ran, fault, best if twins else None),
        background=background if ran else results[0].outcome.reason,
        wrong=_wrong(fault, reported) if fault else None,
        fix=_fix(fixes, family, is_users=is_users) if fixes else None,
        speed=_speed(best, fast) if best and not saving else None,
        memory=saving,
    )


def _cold(result: Result) -> float:
    return max(result.outcome.seconds("cold") or 0, 0)


def _setting(result: Result) -> tuple[str, str, str]:
    return result.case.host, result.case.dtype, result.case.shape


def _named(result: Result) -> str:
    case = result.case
    return f"{case.variant}, {case.dtype} {case.shape}, on {case.host}"


def _right(result: Result) -> str:
    return format_percent(result.outcome.bytes_correct, max(result.outcome.bytes_expected, 1))


def _fault_to_show(
    faulty: Sequence[Result], reported: Sequence[Result], listed: Sequence[str]
) -> Result | None:
    """The family's reported fault, at the largest size, where launch overhead hides least.

    Of faults that get no time, the first that the family lists.
    """
    alike = {(r.case.variant, r.case.host, r.case.dtype) for r in reported}
    variants = list(dict.fromkeys([*listed, *(result.case.variant for result in faulty)]))

    def rank(result: Result) -> tuple[bool | int, ...]:
        case, outcome = result.case, result.outcome
        return (
            (case.variant, case.host, case.dtype) in alike,
            bool(_cold(result)),
            0.1 < outcome.bytes_correct / max(outcome.bytes_expected, 1) < 0.9,
            case.host == "direct",
            0 if _cold(result) else -variants.index(case.variant),
            outcome.bytes_expected,
        )

    return max(faulty, key=rank, default=None)


def _verdict(results: Sequence[Result]) -> str:
    """Of a check in a user's repository."""
    outcomes = [result.outcome for result in results]
    judged = [o for o in outcomes if o.verdict not in ("skipped", "unjudged")]
    failed, cases = sum(not o.as_predicted for o in judged), count_of(len(judged), "case")
    kinds = ", ".join(dict.fromkeys(o.findings[0].kind for o in judged if o.findings))
    parts = []
    if failed:
        parts.append(f"FAULTY in {failed} of {cases} ({kinds or 'strict notes'})")
    elif judged:
        parts.append(f"no finding in {cases}")
    if unjudged := sum(o.is_broken or o.verdict == "unjudged" for o in outcomes):
        parts.append(f"{unjudged} with no verdict")
    if noted := sum(bool(outcome.notes) for outcome in judged):
        parts.append(f"{noted} with a note")
    return f"{results[0].case.family}: {'; '.join(parts) or 'no case ran here'}."


def _title(ran: Sequence[Result], fault: Result | None, fix: Result | None) -> str:
    if not ran:
        return "Every case was skipped here."
    if surprises := sum(not result.outcome.as_predicted for result in ran):
        return f"Not as predicted: {surprises} of the {len(ran)} cases that ran."
    if not fault:
        return f"Every byte was right in {len(ran)} of {count_of(len(ran), 'case')}."
    if fix and _cold(fault) and (ratio := _cold(fix) / _cold(fault)) >= 1.05:
        return (
            f"A plugin with {_right(fault)} of its output right "
            f"looks {ratio:.1f}× as fast as its fix."
        )
    count = sum(result.outcome.verdict == "faulty" for result in ran)
    return f"A fault shows in {count} of {len(ran)} cases."


def _wrong(fault: Result, reported: Sequence[Result]) -> Card:
    same = (result.case for result in reported if result.case.variant == fault.case.variant)
    worst = max(fault.outcome.findings, key=lambda f: f.bytes_affected or 0, default=None)
    figure, label = _right(fault), f"right in {_named(fault)}"
    is_unseen = fault.outcome.bytes_correct == fault.outcome.bytes_expected > 0
    if is_unseen and worst and worst.bytes_affected:
        figure = format_bytes(worst.bytes_affected)
        label = f"{worst.kind} in {_named(fault)}, though its output is right"
    elif worst and (is_unseen or not (fault.outcome.bytes_correct or worst.kind in _OF_BYTES)):
        figure, label = worst.kind, f"in {_named(fault)}"  # a crash leaves no bytes to count
    return Card(
        figure=figure,
        label=label,
        lines=[worst.message] if worst else [],
        case=fault.case.id,
        elsewhere=next((case.id for case in same if case.host != fault.case.host), None),
    )


def _fix(fixes: Sequence[Result], family: Family | None, *, is_users: bool) -> Card:
    clean = sum(result.outcome.is_clean for result in fixes)
    *others, last = dict.fromkeys(result.case.variant for result in fixes)
    names = f"{', '.join(others)} and {last}" if others else last
    return Card(
        figure=f"{clean} of {len(fixes)}",
        label=f"cases of {names} {'have no finding' if is_users else 'are exact'}",
        lines=[family.fix] if family and family.fix else [],
    )


def _speed(best: Result, fast: Sequence[Result]) -> Card:
    outcome, environment = best.outcome, best.environment
    speed, memcpy = outcome.metric("throughput") or 0, outcome.metric("memcpy_throughput")
    parts = [f"{format_bytes(outcome.bytes_expected)} in {format_seconds(_cold(best))}"]
    if memcpy:
        parts.append(f"{speed / memcpy:.0%} of memcpy's speed")
    if environment.peak_gb_per_s and not environment.peer:
        parts.append(f"{speed / environment.peak_gb_per_s:.0%} of the card's peak")
    lines = [", ".join(parts) + ".", *_gain_when_small(best, fast)]
    if outcome.was_busy:
        lines.append("The GPU was busy with other work, so this time is in doubt.")
    where = "cold" if environment.gpu_index is not None else "in host memory, not on a GPU"
    return Card(
        figure=f"{f'{speed:,.0f}' if speed >= 100 else three_digits(speed)} GB/s",
        label=f"{where}, for {_named(best)}",
        lines=lines,
        case=best.case.id,
    )


def _saving(fast: Sequence[Result], ran: Sequence[Result]) -> Card | None:
    """Where a fix holds the least beside a baseline, if that is under half."""

    def peak(result: Result) -> int:
        return int(result.outcome.metric("memory_peak") or 0)

    rivals = [r for r in ran if r.case.role == "baseline" and peak(r) and _cold(r)]
    pairs = [(f, r) for f in fast if peak(f) for r in rivals if _setting(f) == _setting(r)]
    pairs = [(fix, rival) for fix, rival in pairs if 2 * peak(fix) < peak(rival)]
    if not pairs:
        return None
    fix, rival = min(pairs, key=lambda pair: peak(pair[0]) / peak(pair[1]))
    return Card(
        figure=f"{1 - peak(fix) / peak(rival):.1%}",
        label=f"of the memory of {rival.case.variant}, for {_named(fix)}",
        lines=[
            f"It holds {format_bytes(peak(fix))} against {format_bytes(peak(rival))}, "
            f"and takes {format_seconds(_cold(fix))} against {format_seconds(_cold(rival))}."
        ],
        case=fix.case.id,
    )


def _engines(ran: Sequence[Result], family: Family) -> list[Result]:
    """The largest engine with no plugin, and then those with one. Empty if a case has a finding."""
    timed = [r for r in ran if _cold(r)] if all(r.outcome.is_clean for r in ran) else []
    plain = [r for r in timed if r.case.variant == family.without_plugin]
    if not plain:
        return []
    largest = max(plain, key=lambda r: r.outcome.bytes_expected)
    others = [r for r in timed if r is not largest and _setting(r) == _setting(largest)]
    return [largest, *others] if others else []


def _of_engines(engines: Sequence[Result], family: Family) -> Headline:
    plain, *others = engines
    ratios = [f"{_cold(r) / _cold(plain):.2f}× with {r.case.variant}" for r in others]
    return Headline(
        title=f"Against {plain.case.variant}, the engine's time is {' and '.join(ratios)}.",
        background=family.background,
        engines=[_engine(result) for result in engines],
    )


def _engine(result: Result) -> Card:
    hosting = result.outcome.hosting
    added = (hosting.reformats if hosting else None) or []
    return Card(
        figure=format_seconds(_cold(result)),
        label=f"cold, for {_named(result)}",
        lines=[f"The builder added {count_of(len(added), 'layer')} to move data.", *added],
        case=result.case.id,
    )


def _gain_when_small(best: Result, fast: Sequence[Result]) -> list[str]:
    alike = [r for r in fast if _setting(r)[:2] == _setting(best)[:2]]
    plain = {r.case.shape: r for r in alike if r.case.role == "corrected"}
    names = {
        r.case.variant for r in alike if (r.case.role, r.case.shape) == ("tuned", best.case.shape)
    }
    tuned = [r for r in alike if r.case.variant in names and r.case.shape in plain]
    if not tuned:
        return []
    small = min(tuned, key=lambda r: r.outcome.bytes_expected)
    rival = plain[small.case.shape]
    ahead, behind = sorted((small, rival), key=_cold)
    ratio, size = f"{_cold(behind) / _cold(ahead):.1f}", format_bytes(small.outcome.bytes_expected)
    how = "about" if ratio == "1.0" else f"{ratio}×"
    return [f"At {size}, {ahead.case.variant} is {how} as fast as {behind.case.variant}."]
