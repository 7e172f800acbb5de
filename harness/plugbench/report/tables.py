"""Results as terminal tables. Text from results is always shown as text, never as markup."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from rich.console import Console
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from plugbench.checking.phrases import count_of
from plugbench.core.result import Environment, Outcome, Result, Timing
from plugbench.core.units import format_bytes, format_percent, format_seconds

THROTTLED = "A time with a clock was taken while {} held the SMs to that clock."

Row = Mapping[str, str | Text | None]
"""Its cells, by their columns' headers."""
_Value = TypeVar("_Value")

_MOST_FINDINGS_UNASKED = 12
_COLUMNS_OF_TEXT = (
    *("variant", "dtype", "shape", "given", "verdict", "findings"),
    *("copy", "kind", "layer", "kernel"),
)
_VERDICTS = {
    "correct": Text("correct", "green"),
    "consistent": Text("consistent"),
    "unjudged": Text("unjudged", "yellow"),
    "faulty": Text("FAULTY", "red"),
    "skipped": Text("skipped", "dim"),
}


def console(**options: Any) -> Console:
    return Console(
        markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False, **options
    )


def print_table(
    out: Console,
    headers: Sequence[str],
    rows: Iterable[Sequence[str | Text]],
    numeric: Sequence[str] = (),
) -> None:
    """At its full width whatever the terminal's, so that no figure is ever cut."""
    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(header, justify="right" if header in numeric else "left", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    wide = out.options.update_width(10_000)
    width = Measurement.get(out, wide, table).maximum
    for line in out.render_lines(table, wide.update_width(width), pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        if wide.ascii_only:
            text.plain = text.plain.replace("µ", "u")
        out.print(text)


def print_rows(out: Console, rows: Sequence[Row]) -> None:
    """None is shown as a dash, and a column that has nothing else is left out."""
    headers = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    cells = (["-" if (cell := row[name]) is None else cell for name in headers] for row in rows)
    print_table(out, headers, cells, [name for name in headers if name not in _COLUMNS_OF_TEXT])


def if_known(value: _Value | None, as_text: Callable[[_Value], str]) -> str | None:
    return None if value is None else as_text(value)


def print_results(out: Console, results: Sequence[Result], *, verbose: bool = False) -> None:
    """A table for each machine, environment, family and host, with the findings below it."""
    groups: dict[tuple[str | None, Environment, str, str], list[Result]] = {}
    for result in results:
        key = result.machine, result.environment, result.case.family, result.case.host
        groups.setdefault(key, []).append(result)
    for (machine, environment, family, host), group in groups.items():
        if machine:
            out.print(f"Stored for {machine}")
        out.print(f"{family} on {host}: {describe(environment)}", style="bold")
        hostings = [result.outcome.hosting for result in group if result.outcome.hosting]
        for interface, built in dict.fromkeys((h.interface, h.headers) for h in hostings):
            origin = f"built with the headers of TensorRT {built}" if built else "in Python"
            out.print(f"As an {interface}, {origin}")
        # A host that is not to be had here gets its reason, and no table of dashes.
        skips = [result.outcome.reason for result in group if result.outcome.verdict == "skipped"]
        is_absent = skips == [group[0].outcome.reason] * len(group)
        if not is_absent or (host == "direct" and len(group) <= _MOST_FINDINGS_UNASKED):
            print_rows(out, list(map(_row, group)))
            out.print()
        print_details(out, group, verbose=verbose)


def print_details(out: Console, results: Sequence[Result], *, verbose: bool = False) -> None:
    faulty = [r for r in results if r.outcome.findings or not r.outcome.as_predicted]
    everything = verbose or len(faulty) <= _MOST_FINDINGS_UNASKED
    for result in faulty:
        outcome = result.outcome
        if outcome.is_broken or (outcome.as_predicted and not everything):
            continue
        if outcome.as_predicted:
            out.print(result.case.id)
        else:
            out.print(f"{result.case.id}: NOT AS PREDICTED. {outcome.reason}", style="bold red")
        for finding in outcome.findings:
            label = finding.kind + (f" [{finding.cause}]" if finding.cause else "")
            out.print(f"  {label}: {finding.message}")
    broken = Counter((r.case.family, r.outcome.reason) for r in results if r.outcome.is_broken)
    for (family, reason), count in broken.items():
        out.print(
            f"{family}: BROKEN, so {count} of its cases did not run. {reason}", style="bold red"
        )
    if not everything:
        out.print("`plugbench report -v` and `plugbench run -v` print the predicted findings too.")

    outcomes = [result.outcome for result in results]
    reasons = Counter(
        ("Skipped" if outcome.verdict == "skipped" else "Not timed", outcome.reason)
        for outcome in outcomes
        if outcome.reason and outcome.as_predicted
    )
    for (what, reason), count in reasons.items():
        out.print(f"{what} ({count}): {reason}")
    if any(is_ungated(result, t) for result in results for t in result.outcome.timings.values()):
        out.print("* This time includes the host's launch overhead.")
    if told := throttling(outcomes):
        out.print(told)
    if busy := sum(outcome.was_busy for outcome in outcomes):
        warning = f"GPU BUSY ({busy}): another process had work on it, so these times are in doubt."
        out.print(warning, style="bold yellow")
    if faulty or reasons or busy:
        out.print()


def summary(results: Sequence[Result]) -> str:
    counts = Counter[str](result.outcome.verdict for result in results)
    surprises = sum(not result.outcome.as_predicted for result in results)
    if broken := sum(result.outcome.is_broken for result in results):
        judgement = f"FAILED: {broken} could not run, because a check is broken."
    elif surprises:
        judgement = f"FAILED: {surprises} not as predicted."
    elif counts["skipped"] == len(results):
        judgement = "FAILED: every case was skipped."
    else:
        judgement = "All that ran were as predicted."
    each = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _VERDICTS if counts[verdict])
    return f"{_trials_not_run(results)}{count_of(len(results), 'case')}: {each}. {judgement}"


def _trials_not_run(results: Sequence[Result]) -> str:
    """A line, or nothing."""
    by_reason: dict[str, dict[str, None]] = {}
    for result in results:
        for trial, reason in result.outcome.trials_not_run.items():
            by_reason.setdefault(reason.rstrip("."), {})[trial] = None
    told = "; ".join(f"{', '.join(trials)}, since {why}" for why, trials in by_reason.items())
    return f"Not run: {told}.\n" if told else ""


def describe(environment: Environment) -> str:
    if environment.gpu_index is None:
        parts = [f"{environment.label} (host memory, not a GPU)"]
    else:
        parts = [f"{environment.device} ({environment.label})"]
    if environment.peer:
        parts[0] += f" with {environment.peer}"
    versions = {
        "driver": environment.driver,
        "CUDA": environment.cuda,
        "TensorRT": environment.tensorrt,
        "commit": commit_text(environment),
    }
    return ", ".join(parts + [f"{name} {value}" for name, value in versions.items() if value])


def commit_text(environment: Environment) -> str:
    commit, dirty, _ = (environment.commit or "").partition("-dirty")
    return commit[:8] + dirty


def speed_text(gb_per_s: float) -> str:
    return f"{gb_per_s:.{0 if gb_per_s >= 100 else 1}f}"


def verdict_text(outcome: Outcome) -> Text:
    return _VERDICTS.get(outcome.verdict, Text(outcome.verdict))


def is_ungated(result: Result, timing: Timing) -> bool:
    return not timing.gated and result.environment.gpu_index is not None


def clock_mark(throttled_mhz: int | None) -> str:
    """
    >>> clock_mark(None), clock_mark(1410), clock_mark(0)
    ('', ' at 1410 MHz', ' throttled')
    """
    if throttled_mhz is None:
        return ""
    return f" at {throttled_mhz} MHz" if throttled_mhz else " throttled"


def time_text(timing: Timing) -> str:
    return format_seconds(timing.median) + clock_mark(timing.throttled_mhz)


def sustained_text(outcome: Outcome) -> str:
    seconds, mhz = map(outcome.metric, ("sustained_time", "sustained_clock"))
    return format_seconds(seconds) + clock_mark(int(mhz) if mhz else None) if seconds else ""


def throttling(outcomes: Iterable[Outcome]) -> str | None:
    """What it means that some of their times have a clock."""
    slowed = [o for o in outcomes if any(t.throttled_mhz is not None for t in o.timings.values())]
    reasons = {one for o in slowed if o.gpu_state for one in o.gpu_state.throttle_reasons or ()}
    return THROTTLED.format(" and ".join(sorted(reasons)) or "a limit") if slowed else None


def _row(result: Result) -> Row:
    case, outcome, hosting = result.case, result.outcome, result.outcome.hosting
    built = hosting if hosting and hosting.reformats is not None else None
    is_counted = outcome.verdict in ("correct", "faulty") and outcome.bytes_expected
    right = format_percent(outcome.bytes_correct, outcome.bytes_expected) if is_counted else None
    first, warm = outcome.metric("allocations_first"), outcome.metric("allocations_warm")

    def time(timing: Timing) -> str:
        return time_text(timing) + ("*" if is_ungated(result, timing) else "")

    def size(nbytes: float) -> str:
        return format_bytes(int(nbytes))

    def cost(seconds: float) -> str:
        return f"{round(seconds * 1e6, 2) or 0:+.2f} µs"

    return {
        "variant": case.variant,
        "dtype": case.dtype,
        "shape": case.shape,
        "given": built.summary if built and built.given else None,
        "verdict": verdict_text(outcome),
        "right": right,
        "cold": if_known(outcome.timings.get("cold"), time) or "-",
        "graph": if_known(outcome.timings.get("graph"), time) or "-",
        "kernels": if_known(outcome.seconds("kernels"), format_seconds),
        "host": if_known(outcome.metric("host_time"), format_seconds),
        "GB/s": if_known(outcome.metric("throughput"), speed_text) or "-",
        "memcpy": if_known(outcome.metric("memcpy_throughput"), speed_text) or "-",
        "peak": if_known(outcome.metric("memory_peak"), size),
        "mean": if_known(outcome.metric("memory_mean"), size),
        "NVML": if_known(outcome.metric("memory_nvml"), size),
        "allocations": None if first is None or warm is None else f"{first:g}, then {warm:g}",
        "reformats": str(len(built.reformats or ())) if built else None,
        "+cold": if_known(outcome.metric("cold_over_direct"), cost),
        "+graph": if_known(outcome.metric("graph_over_direct"), cost),
        "findings": _remarks(result),
    }


def _remarks(result: Result) -> str:
    outcome = result.outcome
    notes = list(dict.fromkeys(str(finding.kind) for finding in outcome.findings))
    if not outcome.as_predicted:
        notes.insert(0, "BROKEN" if outcome.is_broken else "NOT AS PREDICTED")
    elif result.case.role == "faulty" and outcome.verdict == "correct":
        notes.append("(fault hidden)")
    if outcome.was_busy:
        notes.append("(GPU busy)")
    if outcome.nvml_disagrees:
        notes.append("(NVML disagrees)")
    return ", ".join(notes)
