"""A check of a user's op as people read it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from plugbench.checking.ops import fields
from plugbench.checking.ops.creators import Creator
from plugbench.checking.outcomes import CHECKS, Checked, Examined, Failure
from plugbench.report import tables
from plugbench.report.document import Block, Bullets, Code, Heading, Paragraph, Table
from plugbench.units import format_seconds

_MOST_ROWS_UNASKED = 24
_VERDICTS = {"correct": "correct", "faulty": "FAULTY", "skipped": "not run"}
_GUILT = {True: "GUILTY", False: "not guilty", None: "untested"}


def summary(checked: Checked) -> str:
    counts = Counter(case.outcome.verdict for case in checked.cases)
    kinds = ", ".join(dict.fromkeys(failure.finding.kind for failure in checked.failures))
    ran, left = counts["correct"] + counts["faulty"], counts["skipped"]
    cases = f"{ran} case{'s' * (ran != 1)}"
    found = (
        f"FAULTY in {counts['faulty']} of {cases} ({kinds})" if kinds else f"no finding in {cases}"
    )
    return f"{checked.op}: {found}{f'; {left} more not run' * bool(left)}."


def write_up(checked: Checked, *, verbose: bool = False) -> Iterator[Block]:
    yield Heading(summary(checked), level=1)
    how = f"the `{checked.host}` host" + f", as an {checked.interface}" * bool(checked.interface)
    yield Paragraph(
        f"Run on {tables.describe(checked.environment)}, through {how}, in {checked.seconds:.1f} s."
    )
    yield from _cases(checked.cases, verbose)
    yield Heading("Checks")
    yield Table(("check", "passed", "failed", "not run", "shows that"), list(_checks(checked)))
    if reasons := list(_not_run(checked)):
        yield Bullets(reasons, "Not run")
    yield from failures(checked)


def failures(checked: Checked) -> Iterator[Block]:
    for failure in checked.failures:
        yield from _failure(failure)
    if checked.suspects:
        yield Heading("Suspects")
        yield Bullets(
            [f"{name}: {_GUILT[v.guilty]}. {v.reason}" for name, v in checked.suspects.items()]
        )


def _cases(cases: Sequence[Examined], verbose: bool) -> Iterator[Block]:
    shown = [case for case in cases if verbose or case.outcome.verdict != "skipped"]
    if len(shown) > _MOST_ROWS_UNASKED and not verbose:
        shown = [case for case in shown if case.outcome.timings or not _is_added(case)]
        shown = shown[: 4 * _MOST_ROWS_UNASKED]
    headers = ("types", "shape", "edge", "verdict", "cold", "graph", "GB/s", "memcpy", "findings")
    rows = [_row(case) for case in shown]
    used = [n for n in range(len(headers)) if any(row[n] for row in rows)]
    yield Table([headers[n] for n in used], [[row[n] for n in used] for row in rows])
    if (
        hidden := sum(case.outcome.verdict != "skipped" for case in cases) - len(shown)
        if not verbose
        else 0
    ):
        yield Paragraph(f"{hidden} more cases ran; `--verbose` lists them all.")


def _is_added(case: Examined) -> bool:
    return bool(case.variation.point.edge or case.variation.after)


def _row(case: Examined) -> list[str]:
    outcome = case.outcome
    times = (outcome.timings.get(name) for name in ("cold", "graph"))
    speeds = (outcome.metric(name) for name in ("throughput", "memcpy_throughput"))
    return [
        case.types,
        case.shape,
        "" if case.variation.after else case.variation.point.edge or "",
        _VERDICTS[outcome.verdict],
        *(format_seconds(timing.median) if timing else "" for timing in times),
        *(
            "" if speed is None else f"{speed:.0f}" if speed >= 100 else f"{speed:.3g}"
            for speed in speeds
        ),
        ", ".join(dict.fromkeys(finding.kind for finding in case.findings)),
    ]


def _checks(checked: Checked) -> Iterator[list[str]]:
    for name, check in CHECKS.items():
        tally = checked.tally(name)
        if tally or name in checked.not_run:
            counts = [str(tally[state] or "") for state in ("passed", "failed", "not run")]
            yield [name, *(counts if tally else ("", "", "all")), check.shows]


def _not_run(checked: Checked) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for name in dict.fromkeys([*CHECKS, *checked.not_run]):
        for reason in checked.why_not_run(name):
            by_reason.setdefault(reason, []).append(name)
    for case in checked.cases:
        if case.outcome.verdict == "skipped":
            edge = case.variation.point.edge
            by_reason.setdefault(str(case.outcome.reason), []).append(
                f"{case.id}{f' ({edge})' * bool(edge)}"
            )
    for reason, names in by_reason.items():
        if names[-1] in CHECKS:
            yield f"{', '.join(names)}: {reason}."
        else:
            more = f" and {len(names) - 3} more" * (len(names) > 3)
            yield f"{'; '.join(names[:3])}{more}: {reason}."


def _failure(failure: Failure) -> Iterator[Block]:
    first, count = failure.cases[0], len(failure.cases)
    yield Heading(f"{failure.finding.kind}, in {count} case{'s' * (count > 1)}")
    yield Bullets([f"{f.kind}: {f.message}" for f in first.findings], first.id, "bold red")
    if others := list(dict.fromkeys(c.types for c in failure.cases if c.types != first.types)):
        more = f"; and {len(others) - 8} more" * (len(others) > 8)
        yield Paragraph(f"Also as {'; '.join(others[:8])}{more}.")
    smallest = "The smallest that shows it" if failure.is_shrunk else "The smallest that was tried"
    yield Paragraph(f"{smallest}: {failure.smallest.id}. To repeat that:")
    yield Code([failure.repeat], "python" if failure.repeat.startswith("plugbench.") else "sh")


def creators(found: Sequence[Creator]) -> Iterator[Block]:
    def described(creator: Creator) -> str:
        return ", ".join(f"{name} ({fields.type_name(n)})" for name, n in creator.fields.items())

    rows = [(c.name, c.version, c.namespace, c.interface, described(c)) for c in found]
    yield Table(("plugin", "version", "namespace", "interface", "fields"), rows)
