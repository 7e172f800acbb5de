"""Gives each copy and kernel to its case, launch and layer.

Work belongs to the ranges that were open around the call that launched it, and not to those open
when it ran. In a graph it also has the ranges that were open when its node was captured.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from plugbench.device.ranges import DOMAIN, WORKER_MARK
from plugbench.profile.events import Events, Moment, Range, Work, process_of, uncollected


class Placed(NamedTuple):
    work: Work
    own: bool
    """Whether the variant's enqueue asked for it."""
    layer: str | None


@dataclass
class CaseLaunches:
    """By phase (`verify`, `time cold`, `time graph`), the work of each launch, in order."""

    phases: dict[str, dict[object, list[Placed]]] = field(default_factory=lambda: defaultdict(dict))

    is_followed: bool = True
    """Whether later work of its worker was traced. On a GPU a scan follows every launch, so if
    not, the worker's last events were lost."""

    def of(self, phase: str) -> list[list[Placed]]:
        return list(self.phases.get(phase, {}).values())


class _Open(NamedTuple):
    """What the ranges that are open at one moment say."""

    case: str | None = None
    phase: str | None = None
    launch: Range | None = None
    replay: Range | None = None
    capturing: bool = False
    own: bool = False
    layer: str | None = None

    def within(self, inner: Range) -> "_Open":
        if inner.domain != DOMAIN:
            is_layer = self.launch is not None and not self.own
            return self._replace(layer=inner.name) if is_layer else self
        if self.case is None:
            return self._replace(case=inner.name)
        if self.phase is None:
            return self._replace(phase=inner.name)
        if inner.name == "launch":
            return self._replace(launch=inner)
        if inner.name == "replay":
            return self._replace(replay=inner)
        if inner.name == "capture":
            return self._replace(capturing=True)
        return self._replace(own=True) if inner.name == "enqueue" else self


def workers(events: Events) -> dict[int, str]:
    """The label of each worker process's device."""
    marks = (m for m in events.marks if m.domain == DOMAIN and m.name.startswith(WORKER_MARK))
    return {process_of(mark.thread): mark.name.removeprefix(WORKER_MARK) for mark in marks}


@uncollected()
def launches(events: Events) -> dict[tuple[str, str], CaseLaunches]:
    """By device label and case id. The harness's own kernels are in no launch."""
    labels = workers(events)
    calls = (r for r in events.ranges if r.domain == DOMAIN and r.name in ("launch", "replay"))
    starts = {Moment(r.start, r.thread): r for r in calls}
    moments = {moment for w in events.work for moment in (w.launched, w.captured) if moment}
    states = _open_at(events.ranges, moments.union(starts))
    found: dict[tuple[str, str], CaseLaunches] = defaultdict(CaseLaunches)

    last_traced: dict[int, int] = defaultdict(int)
    for work in events.work:
        if work.launched:
            last_traced[work.process] = max(last_traced[work.process], work.launched.time)

    def case_in(state: _Open, process: int) -> CaseLaunches:
        return found[labels.get(process, ""), state.case or ""]

    def launch_in(state: _Open, process: int, key: object) -> list[Placed]:
        return case_in(state, process).phases[state.phase or ""].setdefault(key, [])

    for start, call in starts.items():
        state, process = states[start], process_of(start.thread)
        case_in(state, process).is_followed &= last_traced[process] > call.end
        if state.launch and not state.capturing:
            launch_in(state, process, state.launch)  # it may have asked for nothing
    for work in events.work:
        if work.launched is None:
            continue
        when = states[work.launched]
        what = states[work.captured] if work.captured else when
        key = when.launch or (when.replay and what.launch and (when.replay, what.launch))
        if key:
            launch_in(when, work.process, key).append(Placed(work, what.own, what.layer))
    return dict(found)


def _open_at(ranges: Iterable[Range], moments: Iterable[Moment]) -> dict[Moment, _Open]:
    """One pass over each thread's ranges and moments, both in order of time."""
    waiting = sorted(ranges, key=lambda r: (r.thread, r.start, -r.end), reverse=True)
    stack: list[tuple[Range, _Open]] = []
    states = {}

    def innermost(thread: int, time: int) -> _Open:
        while stack and (stack[-1][0].thread != thread or stack[-1][0].end < time):
            stack.pop()
        return stack[-1][1] if stack else _Open()

    for moment in sorted(moments, key=lambda m: (m.thread, m.time)):
        while waiting and (waiting[-1].thread, waiting[-1].start) <= (moment.thread, moment.time):
            opened = waiting.pop()
            stack.append((opened, innermost(opened.thread, opened.end).within(opened)))
        states[moment] = innermost(moment.thread, moment.time)
    return states
