"""The ranges and the work of a trace in Chrome's trace event format, which Perfetto opens.

It holds nothing else of the report: no environment, command line or host name.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, TextIO

from plugbench.profile import attribution
from plugbench.profile.events import Events, Range, Work, process_of, uncollected

_Event = dict[str, Any]


@uncollected()
def write(file: TextIO, events: Events, faulty_ids: Collection[str]) -> None:
    file.write('{"displayTimeUnit":"ns","traceEvents":[')
    waiting, lead = _Timeline(events, faulty_ids).events(), "\n"
    while batch := list(itertools.islice(waiting, 1000)):
        file.write(lead + json.dumps(batch, separators=(",", ":"))[1:-1])
        lead = ",\n"
    file.write("\n]}\n")


class _Timeline:
    def __init__(self, events: Events, faulty_ids: Collection[str]) -> None:
        self._events, self._faulty_ids = events, faulty_ids
        self._processes: dict[int, int] = {}
        self._tracks: dict[tuple[int, int, str], int] = {}
        self._lane_ends: dict[object, list[int]] = defaultdict(list)

    def events(self) -> Iterator[_Event]:
        for one in sorted(self._events.ranges, key=lambda r: (r.start, -r.end)):
            yield {**self._on_thread(one), "ph": "X", "dur": (one.end - one.start) / 1e3}
        for mark in self._events.marks:
            yield {**self._on_thread(mark), "ph": "i", "s": "t"}
        for number, work in enumerate(self._events.work):
            yield from self._work(number, work)
        labels = attribution.workers(self._events)
        for process, pid in self._processes.items():
            name = labels.get(process, "another process")
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for (pid, _, name), tid in self._tracks.items():
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}

    def _at(self, time: int, process: int, thread: int = 0, name: str = "ranges") -> _Event:
        pid = self._processes.setdefault(process, len(self._processes) + 1)
        tid = self._tracks.setdefault((pid, thread, name), 1000 + len(self._tracks))
        return {"pid": pid, "tid": tid, "ts": time / 1e3}

    def _on_thread(self, one: Range) -> _Event:
        return {
            **self._at(one.start, process_of(one.thread), one.thread),
            # Perfetto picks its own colours.
            "name": f"FAULTY {one.name}" if one.name in self._faulty_ids else one.name,
            "cat": one.domain,
            "args": {} if one.payload is None else {"bytes": one.payload},
        }

    def _work(self, number: int, work: Work) -> Iterator[_Event]:
        at = self._at(work.start, work.process, name=self._track_name(work))
        sizes = {} if work.bytes is None else {"bytes": work.bytes}
        duration = (work.end - work.start) / 1e3
        yield {**at, "ph": "X", "dur": duration, "name": work.name, "cat": work.kind, "args": sizes}
        if work.queue and work.launched:
            arrow = {"name": "launch", "cat": "launch", "id": number}
            time, thread = work.launched
            yield {**self._at(time, work.process, thread), **arrow, "ph": "s"}
            yield {**at, **arrow, "ph": "f", "bp": "e"}

    def _track_name(self, work: Work) -> str:
        """A kernel that starts early overlaps the one before, which a track cannot show."""
        ends = self._lane_ends[work.process, work.queue]
        lane = next((n for n, end in enumerate(ends) if end <= work.start), len(ends))
        ends[lane : lane + 1] = [work.end]
        name = "device {} stream {}".format(*work.queue) if work.queue else "host work"
        return f"{name} ({lane + 1})" if lane else name
