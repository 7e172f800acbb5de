"""A whole check: every point in every accepted form, and then each failure shrunk."""

import contextlib
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from plugbench import formats, provenance
from plugbench.checking import launching, repeating, shrinking, suspects, sweep
from plugbench.checking.examining import Examiner, skipped, stopped
from plugbench.checking.forms import Forms
from plugbench.checking.ops.base import Survey
from plugbench.checking.ops.creators import Creator, UnknownCreator
from plugbench.checking.outcomes import Checked, Examined, Failure
from plugbench.checking.preparing import Found, Variation
from plugbench.checking.request import Function, Plugin, Request, Target
from plugbench.checking.sandboxes import InProcess, InWorker, Sandbox
from plugbench.checking.sweep import Point
from plugbench.device import discovery
from plugbench.device.discovery import DeviceInfo
from plugbench.errors import CannotRun, ReferenceFailed, UsageError
from plugbench.pipeline import Settings
from plugbench.result import Finding
from plugbench.runner import Runner

_LOSSES_IN_A_ROW = {"crash": 3, "timeout": 2}
"""After these, the other shapes of the same types and formats are not run."""
_MOST_SHRUNK = 8
_LIST_SECONDS = 90
_HUGE = (sweep.PAST_BYTES, sweep.PAST_ELEMENTS)


def run(request: Request, device: DeviceInfo) -> Checked:
    """Raises UsageError."""
    began, points = time.monotonic(), sweep.points(request)
    with _sandbox(request, device) as sandbox:
        check = _Check(request, sandbox)
        cases = suspects.explained(check.cases(points))
        if all(case.outcome.verdict == "skipped" for case in cases):
            reasons = dict.fromkeys(str(case.outcome.reason) for case in cases)
            raise UsageError(f"No case could run: {'; '.join(list(reasons)[:3])}.")
        name = str(device.ordinal) if device.is_gpu else "cpu"
        failures = [
            check.failure(group, name, n < _MOST_SHRUNK) for n, group in enumerate(_grouped(cases))
        ]
    return Checked(
        op=request.target.name,
        host=request.target.host,
        interface=check.interface,
        environment=provenance.environment(device),
        cases=cases,
        failures=failures,
        suspects=suspects.verdicts(cases),
        not_run=check.not_run,
        seconds=round(time.monotonic() - began, 3),
    )


@contextlib.contextmanager
def _sandbox(request: Request, device: DeviceInfo) -> Iterator[Sandbox]:
    target = request.target
    settings = Settings(seed=request.seed, timeout_seconds=request.timeout_seconds)
    if isinstance(target.op, (Plugin, Function)):
        with Runner(device, settings) as runner:
            sandbox = InWorker(target, runner, request.timeout_seconds)
            try:
                sandbox.load()
            except UnknownCreator:
                # The caller may have registered it, in this process alone.
                if isinstance(target.op, Plugin) and (
                    target.op.library or "tensorrt" not in sys.modules
                ):
                    raise
            else:
                yield sandbox
                return
    yield InProcess(target, device, settings, forks="fences" not in request.skip)


def _grouped(cases: Sequence[Examined]) -> list[list[Examined]]:
    groups = defaultdict(list)
    for case in cases:
        if case.findings:
            first = case.findings[0]
            groups[first.kind, first.tensor, bool(case.variation.after)].append(case)
    return list(groups.values())


class _Check:
    def __init__(self, request: Request, sandbox: Sandbox) -> None:
        self.interface: str | None = None
        self.not_run: dict[str, str] = {}
        self._request, self._sandbox = request, sandbox
        self._examiner = Examiner(request, sandbox)
        self._history: dict[Forms, list[Examined]] = defaultdict(list)
        self._reshapes = True
        self._first: Point | None = None

    def cases(self, points: Sequence[Point]) -> list[Examined]:
        planned = list(self._planned(points))
        sweep.require_few(len(planned))
        variations = [one for one in planned if isinstance(one, Variation)]
        sweep.require_light(
            self._request, sum(v.point.nbytes for v in variations if not v.point.edge)
        )
        cases = [self._examine(one) if isinstance(one, Variation) else one for one in planned]
        return cases + [self._examine(variation) for variation in self._reshaped(cases)]

    def _planned(self, points: Sequence[Point]) -> Iterator[Variation | Examined]:
        seen, losses = set(), 0
        for point in points:
            plain = Variation(point=point)
            if reason := sweep.why_left_out(self._request, point):
                yield skipped(plain, reason)
            elif self._request.target.host == "callable":
                yield plain
            elif losses >= _LOSSES_IN_A_ROW["timeout"]:
                yield skipped(plain, "the plugin could not be asked about the shapes before it")
            else:
                try:
                    survey, losses = self._examiner.preparer.survey(point, self._request.only), 0
                except Found as found:
                    losses += 1
                    yield stopped(plain, found.finding)
                except CannotRun as error:
                    yield skipped(plain, str(error))
                else:
                    if not survey.accepted:
                        yield skipped(
                            plain, "the plugin accepts no type and format for these inputs"
                        )
                    for forms in self._forms(point, survey):
                        if (key := (point.example, point.shapes, forms)) not in seen:
                            seen.add(key)
                            yield replace(plain, forms=forms)

    def _forms(self, point: Point, survey: Survey) -> Sequence[Forms]:
        self.interface, self._reshapes = survey.interface, survey.reshapes
        if survey.left_out and not self._request.only:
            self.not_run["other combinations"] = survey.left_out
        if point.edge not in _HUGE:
            return survey.accepted
        return [f for f in survey.accepted if all(one.format == formats.LINEAR for one in f)][:1]

    def _examine(self, variation: Variation) -> Examined:
        history, point = self._history[variation.kind], variation.point
        for kind, most in _LOSSES_IN_A_ROW.items():
            latest = [case.findings[0].kind for case in history[-most:] if case.findings]
            if latest == [kind] * most:
                return skipped(
                    variation, f"the same types and formats had a {kind} {most} times in a row"
                )
        if point.edge in _HUGE and any(case.findings for case in history):
            return skipped(variation, "the same types and formats have failed at a smaller shape")
        skip = {}
        if variation.after or point.edge not in (None, sweep.PAST_THREADS):
            skip["timing"] = "it is an edge"
        # Each of these would cost a worker, or a gate's timeout, in every case.
        kinds = {finding.kind for case in history for finding in case.findings}
        if "out-of-bounds" in kinds and self._sandbox.starts_anew:
            skip["fences"] = "the same types and formats went out of bounds already"
        if "not-capturable" in kinds:
            skip["graph"] = "the same types and formats have failed it already"
        if skip.keys() & {"fences", "graph"}:
            skip["timing"] = "it may have a fault that was not looked for"
        self._first = self._first or point
        try:
            case = self._examiner.examine(variation, skip)
        except ReferenceFailed as error:
            if not point.edge:
                raise
            return skipped(variation, str(error).rstrip("."))
        history.append(case)
        return case

    def _reshaped(self, cases: Sequence[Examined]) -> list[Variation]:
        """The smallest and the largest shape that passed in each form, one after the other."""
        alike = defaultdict(list)
        for case in cases:
            point = case.variation.point
            if (
                case.outcome.verdict == "correct"
                and point.edge in (None, sweep.ODD)
                and point.elements
            ):
                names = tuple(source.name for source in point.sources)
                alike[case.variation.kind, names, tuple(map(len, point.shapes))].append(
                    case.variation
                )
        pairs = []
        for variations in alike.values():
            ordered = sorted(variations, key=lambda variation: variation.point.elements)
            small, large = ordered[0], ordered[-1]
            if small.point.shapes != large.point.shapes:
                pairs += [replace(large, after=small.point), replace(small, after=large.point)]
        if "reshape" in self._request.skip:
            self.not_run["reshape"] = "it was skipped on request"
        elif not self._reshapes:
            self.not_run["reshape"] = f"an {self.interface} is built for one shape"
        elif not pairs:
            self.not_run["reshape"] = "it needs two shapes of one rank that pass"
        return [] if "reshape" in self.not_run else pairs

    def failure(self, cases: Sequence[Examined], device: str, may_shrink: bool) -> Failure:
        smallest, is_shrunk = min(cases, key=lambda case: case.variation.point.elements), False
        if may_shrink and "shrinking" not in self._request.skip:
            smallest, is_shrunk = shrinking.shrink(self._request, self._examiner, smallest)
        repeat = repeating.command(self._request, self._with_history(smallest), device)
        return Failure(cases=cases, smallest=smallest, is_shrunk=is_shrunk, repeat=repeat)

    def _with_history(self, case: Examined) -> Variation:
        """An op may keep something from its first call, and then needs that call to fail."""
        variation, first = case.variation, self._first
        is_alike = first and first.sources == variation.point.sources
        is_cheap = case.findings[0].kind != "timeout" and "shrinking" not in self._request.skip
        if variation.after or not (is_alike and is_cheap and self._sandbox.starts_anew):
            return variation
        self._sandbox.renew()
        again = self._examiner.examine(variation, {"timing": ""}, explain=False)
        return variation if again.findings else replace(variation, after=first)


def creators_of(target: Target) -> list[Creator]:
    """Loads the library in a worker, which needs no GPU for this."""
    assert isinstance(target.op, Plugin)
    with Runner(discovery.CPU) as runner:
        found = runner.ask(partial(launching.list_creators, target), None, _LIST_SECONDS)
    if isinstance(found, Finding):
        raise UsageError(f"{target.op.library} cannot be loaded. {found.message}")
    if not found:
        raise UsageError(
            f"{target.op.library} registers no plugin as it is loaded. If it has a function that "
            "does, name that with --init."
        )
    return found
