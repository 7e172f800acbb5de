"""A comparison of two ops: OLD's check, NEW's check, and then each pair of cases in turns."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from plugbench.cases import sweep
from plugbench.checking import runner
from plugbench.checking.results import ReportData
from plugbench.comparing import dropped, known, matching
from plugbench.comparing.old_as_reference import OldAsReference, naming_old
from plugbench.comparing.results import CheckedPair, ComparedCase
from plugbench.comparing.timing import PairTimer
from plugbench.core import progress
from plugbench.core.errors import CannotRun, ReferenceFailed, UsageError
from plugbench.core.finding import Fault
from plugbench.core.job import Settings
from plugbench.core.ops import Function
from plugbench.device.discovery import DeviceInfo
from plugbench.execute.workers import ProcessWorker
from plugbench.hosts import loading
from plugbench.properties.table import TRIALS
from plugbench.spec import acceptance
from plugbench.spec.options import SELF, Options

_NOT_FOR_OLD = frozenset({*TRIALS, "large", "shrinking", "other-values", "reshape"})
"""OLD need only be right where it is timed, or gives NEW's expected results."""


def compare(
    old: Options,
    new: Options,
    device: DeviceInfo,
    threshold: float | None = None,
    *,
    spares_known: bool = False,
) -> CheckedPair:
    """The threshold is in percent. With `spares_known`, a finding that OLD has too fails nothing,
    and nor does a case that a finding leaves without a ratio. Raises UsageError."""
    if "timing" in new.skip:
        raise UsageError("A comparison needs `timing`. To leave it out, use `plugbench check`.")
    old = replace(old, reference=old.reference or SELF, strict=False, has_yardsticks=False)
    old, new = (replace(one, on_gpu=device.is_gpu) for one in (old, new))
    sweep.points(new)  # a sweep that is past a limit is refused before anything is loaded
    baseline = None
    if spares_known:
        with _checking("OLD"):
            baseline = runner.run(replace(old, skip=old.skip | {"timing", "shrinking"}), device)
        if baseline.objections and not baseline.cases:
            return _only_verified(baseline, new, device)
    old = replace(old, skip=old.skip | _NOT_FOR_OLD)
    settings = Settings(seed=new.seed, timeout_seconds=new.timeout_seconds)
    # The worker that both will share imports OLD while OLD's own does. NEW's import must wait: it
    # may compile into the same cache folder, and would then be given OLD's code.
    steps = loading.slow_steps(old.op, old.host, on_gpu=device.is_gpu)
    with contextlib.ExitStack() as life:
        shared = life.enter_context(
            ProcessWorker(device, settings, None, steps if isinstance(old.op, Function) else ())
        )
        with _checking("OLD"):
            of_old = life.enter_context(runner.examiner_for(old, device, settings)).at_sizes_taken()
            needed = [one for one in of_old.points() if one.is_timed or not new.reference]
            old_report = runner.examine(of_old, needed)
        stand_in = None
        if old_is_reference := not new.reference and old_report.ok:
            stand_in = OldAsReference(of_old, old_report)
            new = replace(new, skip=new.skip | {"shrinking"})
        with _checking("NEW"):
            try:
                of_new = life.enter_context(runner.examiner_for(new, device, settings, stand_in))
            except Fault as fault:
                return CheckedPair(
                    old=old_report, new=runner.unloaded(new.op, new.host, device, fault)
                )
            of_new = of_new.at_sizes_taken()
            new_report = runner.examine(of_new, of_new.points())
        found = (
            known.sort(baseline, new_report, new) if baseline else known.SortedFindings(new_report)
        )
        pair = CheckedPair(old=old_report, old_is_reference=old_is_reference, **found._asdict())
        if found.new.status == "faulty":
            return pair
        with _checking("Comparing what they take"):
            seen = (
                dropped.findings(of_old, old_report, of_new, new_report) if new_report.ran else []
            )
        lost, accepted = acceptance.split(seen, acceptance.everywhere(new.accept))
        sought = [one for one in new.accept if one.kind == "dropped" and new_report.ran]
        pair = replace(pair, objections=lost, own_accepted=accepted, disproved=sought)
        if lost:
            return pair
        if not (new.reference or stand_in):
            return replace(pair, incomplete=[_why_unverified(old_report)])
        matches = list(matching.matches(old_report, new_report))
        scratch = life.enter_context(tempfile.TemporaryDirectory(prefix="plugbench-"))
        timer = PairTimer(of_old, of_new, shared, Path(scratch), threshold)
        each = progress.counted("timing", matches, lambda match: match.id)
        cases = list(map(timer.timed, each))
    gaps, notes = _without_ratio(cases, old_report if spares_known else None)
    if not (gaps or pair.known or pair.fixed or any(case.times for case in cases)):
        gaps = ["No case has a ratio."]
    told = [f"NEW: {note.kind}: {note.message}" for note in new_report.notes]
    return replace(
        pair,
        cases=cases,
        incomplete=[*(f"NEW: {text}" for text in new_report.incomplete), *gaps],
        notes=[*notes, *(map(naming_old, told) if old_is_reference else told)],
        files=timer.files_loaded,
    )


def _only_verified(unloaded: ReportData, new: Options, device: DeviceInfo) -> CheckedPair:
    with _checking("NEW"):
        found = known.sort(unloaded, runner.run(new, device), new)
    return CheckedPair(
        old=unloaded,
        incomplete=[f"NEW: {text}" for text in found.new.incomplete],
        notes=["OLD cannot be loaded, so nothing was timed."],
        **found._asdict(),
    )


@contextlib.contextmanager
def _checking(name: str) -> Iterator[None]:
    """Progress and errors inside it have that op's name."""
    try:
        with progress.step(name):
            yield
    except ReferenceFailed:
        raise
    except (CannotRun, Fault, UsageError) as error:
        raise UsageError(f"{name}: {error}") from error


def _why_unverified(old: ReportData) -> str:
    if not old.failures:
        return f"There is no reference, and OLD cannot stand in for one. {old.incomplete[0]}"
    failure = old.failures[0]
    return (
        "There is no reference, and OLD is faulty, so nothing shows that NEW is right. Give "
        f"--reference. In {failure.cases[0].id}, OLD has {failure.finding.kind}: "
        f"{failure.finding.message}"
    )


def _without_ratio(
    cases: Sequence[ComparedCase], spared: ReportData | None
) -> tuple[list[str], list[str]]:
    """Those that leave the comparison incomplete, and those that are only notes.

    Each type and shape that was asked for needs a ratio for one kind of outputs at least, unless
    the `spared` has a finding there.
    """
    faulty = {matching.inputs_of(case) for case in spared.cases if case.findings} if spared else ()
    timed = {matching.inputs_of(case.result) for case in cases if case.times}
    gaps, notes = list[str](), list[str]()
    for case in (case for case in cases if not case.times):
        key = matching.inputs_of(case.result)
        is_needed = case.rival or (case.is_asked and key not in timed and key not in faulty)
        (gaps if is_needed and not case.result.findings else notes).append(
            f"{case.id} has no ratio. {case.reason}"
        )
    return gaps, notes
