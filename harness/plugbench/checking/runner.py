"""A whole check: every point in every accepted format, and then each failure shrunk."""

import contextlib
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from plugbench.checking import (
    large,
    limits,
    profiles,
    repro_command,
    shrinking,
    sparing,
    status,
    suspects,
    sweep,
)
from plugbench.checking.attempts import BRIEF
from plugbench.checking.cases import CheckResult, SweepCase
from plugbench.checking.combinations import Combination
from plugbench.checking.examiner import Examiner
from plugbench.checking.plugin_info import PluginInfo
from plugbench.checking.request import Request
from plugbench.checking.results import Failure, ReportData
from plugbench.checking.shapes import Limits
from plugbench.checking.sweep import Point
from plugbench.checking.trials import Trials
from plugbench.core import formats
from plugbench.core.errors import CannotRun, ReferenceFailed, UsageError
from plugbench.core.finding import Fault
from plugbench.core.job import Settings
from plugbench.core.ops import Function, Plugin, name_of
from plugbench.device import discovery
from plugbench.device.discovery import DeviceInfo
from plugbench.execute.local_worker import LocalWorker
from plugbench.execute.workers import ProcessWorker
from plugbench.hosts import loading
from plugbench.trt import libraries
from plugbench.trt.creators import Creator, UnknownCreator

_MOST_SHRUNK = 8
_MOST_FORMATS_AT_WIDTHS = 4
_LIST_SECONDS = 90


def run(request: Request, device: DeviceInfo) -> ReportData:
    """Raises UsageError, or CannotRun if this machine lacks what the op needs."""
    began, points = time.monotonic(), sweep.points(request)
    with examiner_for(request, device, Settings()) as examiner:
        report = examine(examiner, points)
    return replace(report, seconds=round(time.monotonic() - began, 3))


def examine(examiner: Examiner, points: Sequence[Point]) -> ReportData:
    began, request, device = time.monotonic(), examiner.request, examiner.worker.device
    check = _Sweep(examiner)
    cases = suspects.explained(check.cases(points))
    notes = status.notes(cases, check.limits(cases))
    name = str(device.ordinal) if device.is_gpu else "cpu"
    failures = [
        check.failure(group, name, n < _MOST_SHRUNK) for n, group in enumerate(_grouped(cases))
    ]
    return ReportData(
        op=name_of(request.op),
        host=request.host,
        interface=check.info.interface if check.info else None,
        tensorrt=" or ".join(map(str, check.info.releases[-2:])) if check.info else None,
        environment=examiner.worker.environment,
        cases=cases,
        failures=failures,
        suspects=suspects.verdicts(cases),
        not_run=check.not_run,
        notes=notes,
        incomplete=status.gaps(request, points, cases),
        strict=request.strict,
        seconds=round(time.monotonic() - began, 3),
    )


@contextlib.contextmanager
def examiner_for(request: Request, device: DeviceInfo, settings: Settings) -> Iterator[Examiner]:
    """With the op loaded: in a worker process, if that can find it."""
    op, load = request.op, partial(loading.load, request.op, request.host)
    settings = replace(settings, seed=request.seed, timeout_seconds=request.timeout_seconds)
    if isinstance(op, (Plugin, Function)):
        steps = loading.slow_steps(op, request.host, on_gpu=device.is_gpu)
        with ProcessWorker(device, settings, load, steps) as worker:
            examiner = Examiner(request, worker)  # imports the reference, while the op is imported
            try:
                _start(worker, op)
            except UnknownCreator:
                # The caller may have registered it, in this process alone.
                if isinstance(op, Plugin) and (op.library or "tensorrt" not in sys.modules):
                    raise
            else:
                yield examiner
                return
    local = LocalWorker(device, settings, forks="fences" not in request.skip)
    local.call(load)
    yield Examiner(request, local)


def _start(worker: ProcessWorker, op: Plugin | Function) -> None:
    """Each case will report a crash, unless the wrong TensorRT may be to blame."""
    try:
        worker.start()
    except Fault as fault:
        if isinstance(op, Plugin) and libraries.why_version_is_unknown(str(op.library)):
            raise _not_loaded(op, fault) from fault


def _grouped(cases: Sequence[CheckResult]) -> list[list[CheckResult]]:
    groups = defaultdict(list)
    for case in cases:
        if case.findings:
            first = case.findings[0]
            how = bool(case.swept.after), bool(first.values), case.needs_sweep
            groups[first.kind, first.tensor, how].append(case)
    return list(groups.values())


class _Sweep:
    def __init__(self, examiner: Examiner) -> None:
        self.info: PluginInfo | None = None
        self.not_run: dict[str, str] = {}
        self._examiner, self._request, self._worker = examiner, examiner.request, examiner.worker
        self._history: dict[object, list[CheckResult]] = defaultdict(list)
        self._first: Point | None = None

    def cases(self, points: Sequence[Point]) -> list[CheckResult]:
        planned = list(self._planned(points))
        swept_cases = [one for one in planned if isinstance(one, SweepCase)]
        sweep.require_few(len(planned) - sum(not sweep.is_counted(v.point) for v in swept_cases))
        sweep.require_light(
            self._request, sum(v.point.nbytes for v in swept_cases if not v.point.edge)
        )
        is_open = self.info and self.info.is_dynamic and "reshape" not in self._request.skip
        if is_open and self._request.host == "engine":
            ran = dict.fromkeys(one.point for one in swept_cases if not one.point.grown)
            self._examiner.attempts.shared_profiles = profiles.shared(ran)
        # Formats of the same input types run in a row, and so share the reference's results.
        groups = defaultdict(list)
        for one in swept_cases:
            groups[one.point, one.input_types].append(one)
        trials = Trials(self._examiner, points)
        ordered = [one for own in groups.values() for one in own]
        results = {one: trials.early(self._examine(one)) for one in ordered if not one.point.grown}
        reshaped = [self._examine(swept) for swept in self._reshaped([*results.values()])]
        # These are the likeliest to crash, which in the caller's process ends the check.
        results |= {one: self._examine(one) for one in ordered if one.point.grown}
        cases = trials.late(
            [results[v] if isinstance(v, SweepCase) else v for v in planned] + reshaped
        )
        self.not_run |= trials.not_run
        for name, edges in (("widths", sweep.WIDTHS), ("large", sweep.HUGE)):
            if name in self._request.skip:
                self.not_run[name] = "it was skipped on request"
            elif not any(point.edge in edges for point in points):
                self.not_run[name] = "it needs a named size that is free to take them"
            elif not any(name in case.checks for case in cases):
                self.not_run[name] = "none of its shapes ran"
        for swept, finding in self._examiner.tested.side_findings:
            alike = [case for case in cases if case.swept.kernel == swept.kernel]
            has_run = bool(self._history[swept.kernel])
            if has_run and not any(case.findings for case in alike):  # a pass does not undo it
                cases.append(self._examiner.stopped(swept, finding))
        return cases

    def _planned(self, points: Sequence[Point]) -> Iterator[SweepCase | CheckResult]:
        seen, losses = set(), 0
        for point in points:
            plain = SweepCase(point=point, values=self._request.values)
            if reason := sweep.why_left_out(self._request, point):
                yield self._examiner.skipped(plain, reason)
            elif self._request.host == "callable":
                yield plain
            elif losses >= sparing.LOSSES_IN_A_ROW["timeout"]:
                yield self._examiner.skipped(
                    plain,
                    "the plugin failed to declare its outputs at the shapes before this one",
                )
            else:
                try:
                    accepted, losses = self._combinations(point), 0
                except Fault as fault:
                    losses += 1
                    yield self._examiner.stopped(plain, fault.finding)
                except CannotRun as error:
                    yield self._examiner.skipped(plain, str(error))
                else:
                    for forced in accepted:
                        if (key := (point.example, point.shapes, forced)) not in seen:
                            seen.add(key)
                            own = replace(plain, forced=forced)
                            tactics = self._examiner.tested.plugin.tactics(own)
                            yield from (replace(own, tactic=tactic) for tactic in tactics)

    def _combinations(self, point: Point) -> Sequence[Combination]:
        plugin = self._examiner.tested.plugin
        self.info = plugin.info
        if not (accepted := plugin.accepted(point, self._request.only)):
            raise CannotRun("the plugin accepts no type and format for these inputs")
        self.not_run |= plugin.not_run
        if sweep.is_counted(point):
            return accepted
        linear = [f for f in accepted if all(one.format == formats.LINEAR for one in f)]
        own = sorted(
            linear, key=lambda f: tuple(one.dtype for one in f[: len(point.dtypes)]) != point.dtypes
        )
        return (
            own[:1]
            if point.grown
            else list(dict.fromkeys([*own, *accepted]))[:_MOST_FORMATS_AT_WIDTHS]
        )

    def _examine(self, swept: SweepCase) -> CheckResult:
        history, point = self._history[swept.kernel], swept.point
        if reason := sparing.why_spared(swept, self._history):
            return self._examiner.skipped(swept, reason)
        skip = {}
        if swept.after or not point.is_timed:
            skip["timing"] = "it is an edge"
        # Each of these would cost a worker, or a gate's timeout, in every case.
        kinds = {finding.kind for case in history for finding in case.findings}
        if "out-of-bounds" in kinds and self._worker.can_restart:
            skip["fences"] = (
                "an earlier shape in these types and formats already went out of bounds"
            )
        if "not-capturable" in kinds:
            skip["graph"] = "an earlier shape in these types and formats already failed this check"
        if skip.keys() & {"fences", "graph"}:
            skip["timing"] = "it may have a fault that was not looked for"
        self._first = self._first or point
        try:
            if sweep.is_grown_on_gpu(self._request, point):
                case = large.examine(self._examiner, swept)
            else:
                case = self._examiner.examine(swept, skip)
        except ReferenceFailed as error:
            if not point.edge:
                raise
            return replace(self._examiner.skipped(swept, str(error)), left_out_by="reference")
        history.append(case)
        return case

    def _reshaped(self, cases: Sequence[CheckResult]) -> list[SweepCase]:
        """The smallest and the largest shape that passed in each format, one after the other."""
        alike = defaultdict(list)
        for case in cases:
            point = case.swept.point
            if (
                case.outcome.verdict == "correct"
                and point.edge in (None, sweep.ODD)
                and point.elements
            ):
                names = tuple(spec.name for spec in point.inputs)
                alike[case.swept.kernel, names, tuple(map(len, point.shapes))].append(case.swept)
        pairs = []
        for swept_cases in alike.values():
            ordered = sorted(swept_cases, key=lambda swept: swept.point.elements)
            small, large = ordered[0], ordered[-1]
            if small.point.shapes != large.point.shapes:
                pairs += [replace(large, after=small.point), replace(small, after=large.point)]
        if "reshape" in self._request.skip:
            self.not_run["reshape"] = "it was skipped on request"
        elif self.info and not self.info.is_dynamic:
            self.not_run["reshape"] = f"an {self.info.interface} is built for one shape"
        elif not pairs:
            self.not_run["reshape"] = (
                "it needs two shapes that have the same rank and pass on their own"
            )
        return [] if "reshape" in self.not_run else pairs

    def limits(self, cases: Sequence[CheckResult]) -> dict[str, Limits]:
        def accepts(swept: SweepCase) -> bool:
            if sweep.why_left_out(self._request, swept.point):
                return True
            with contextlib.suppress(UsageError):
                return self._examiner.examine(swept, BRIEF, explain=False).left_out_by is None
            return False

        names = dict.fromkeys(name for case in cases for name in case.swept.point.sizes)
        return limits.of(
            cases, [name for name in names if name not in self._request.sizes], accepts
        )

    def failure(self, cases: Sequence[CheckResult], device: str, may_shrink: bool) -> Failure:
        smallest, is_shrunk = min(cases, key=lambda case: case.swept.point.elements), False
        if smallest.needs_sweep:
            repeat = repro_command.command(self._request, smallest.swept, device, is_swept=True)
            return Failure(cases=cases, smallest=smallest, is_shrunk=False, repeat=repeat)
        if may_shrink and "shrinking" not in self._request.skip:
            smallest, is_shrunk = shrinking.shrink(self._request, self._examiner, smallest)
        repeat = repro_command.command(self._request, self._with_history(smallest), device)
        return Failure(cases=cases, smallest=smallest, is_shrunk=is_shrunk, repeat=repeat)

    def _with_history(self, case: CheckResult) -> SweepCase:
        """An op may keep something from its first call, and then needs that call to fail."""
        swept, first = case.swept, self._first
        if earlier := case.findings[0].needs_earlier:
            first = self._examiner.attempts.points.get(earlier, first)
        is_alike = first and first.inputs == swept.point.inputs
        is_cheap = case.findings[0].kind != "timeout" and "shrinking" not in self._request.skip
        if swept.after or not (is_alike and is_cheap and self._worker.can_restart):
            return swept
        self._worker.restart()
        again = self._examiner.examine(swept, {"timing": "", "other-values": ""}, explain=False)
        return swept if again.findings else replace(swept, after=first)


def creators_of(plugin: Plugin) -> list[Creator]:
    """Loads the library in a worker, which needs no GPU for this."""
    try:
        with ProcessWorker(discovery.CPU, Settings()) as worker:
            return worker.call(partial(loading.list_creators, plugin), _LIST_SECONDS)
    except Fault as fault:
        raise _not_loaded(plugin, fault) from fault


def _not_loaded(plugin: Plugin, fault: Fault) -> UsageError:
    why = libraries.why_version_is_unknown(str(plugin.library)) or ""
    return UsageError(f"{plugin.library} cannot be loaded. {fault.finding.message} {why}".strip())
