"""The events in nsys's SQLite export. Times are nanoseconds from the start of the trace."""

import contextlib
import functools
import gc
import re
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from plugbench.core.errors import UsageError
from plugbench.core.trace import WorkKind
from plugbench.device.ranges import HOST_WORK_DOMAIN

_MARK, _PUSHED_RANGE, _NEW_DOMAIN = 34, 59, 75
_THREAD_BITS = 24
_UNKNOWN_CALL = re.compile(r"Unknown \w+ API function index")
_DIRECTIONS = {1: "memcpy from host", 2: "memcpy to host", 10: "memcpy to peer"}
TO_HOST = _DIRECTIONS[2]


class Range(NamedTuple):
    start: int
    end: int
    thread: int
    domain: str
    name: str
    payload: int | None


class Moment(NamedTuple):
    """When and where the host did something."""

    time: int
    thread: int


class Work(NamedTuple):
    start: int
    end: int
    kind: WorkKind
    name: str
    bytes: int | None
    process: int
    queue: tuple[int, int] | None
    """CUDA's device and stream; None on cpu."""
    launched: Moment | None
    captured: Moment | None
    """When its node was added to a graph, if it ran in one."""


@dataclass(frozen=True, kw_only=True)
class Events:
    ranges: list[Range]
    marks: list[Range]
    work: list[Work]
    met_unknown_call: bool
    """Whether nsys met a CUDA call that is newer than it. It drops what comes after."""


def process_of(thread: int) -> int:
    return thread >> _THREAD_BITS


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Events form no cycles, and the collector's passes over them cost more as a trace grows."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@uncollected()
def read(path: Path) -> Events:
    try:
        with contextlib.closing(sqlite3.connect(path)) as database:
            return _Reader(database).events()
    except sqlite3.Error as error:
        raise UsageError(
            f"The trace cannot be read ({error}). Name another version of nsys with --nsys; "
            "plugbench is tested with 2024.1 and 2025.3."
        ) from error


class _Reader:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._rows = database.execute
        self._strings: dict[int, str] = dict(self._rows("SELECT id, value FROM StringIds"))
        self._tables = {name for (name,) in self._rows("SELECT name FROM sqlite_master")}

    def _select(self, table: str, columns: str, where: str = "1") -> Iterator[sqlite3.Row]:
        """Some versions leave out a table that has no rows."""
        if table in self._tables:
            yield from self._rows(f"SELECT {columns} FROM {table} WHERE {where}")

    def events(self) -> Events:
        ranges, work = [], list(self._gpu_work())
        for found in self._nvtx(_PUSHED_RANGE):
            if found.domain == HOST_WORK_DOMAIN:
                work.append(_host_work(found))
            else:
                ranges.append(found)
        work.sort(key=lambda one: one.start)
        return Events(
            ranges=ranges,
            marks=list(self._nvtx(_MARK)),
            work=work,
            met_unknown_call=any(map(_UNKNOWN_CALL.search, filter(None, self._strings.values()))),
        )

    def _nvtx(self, kind: int) -> Iterator[Range]:
        # A process numbers its own domains.
        created = self._select(
            "NVTX_EVENTS", "globalTid, domainId, text, textId", f"eventType = {_NEW_DOMAIN}"
        )
        domains = {
            (process_of(thread), number): text or self._strings.get(text_id, "")
            for thread, number, text, text_id in created
        }
        names: dict[str, str] = {}
        columns = "start, coalesce(end, start), globalTid, domainId, text, textId, int64Value"
        for start, end, thread, number, text, text_id, payload in self._select(
            "NVTX_EVENTS", columns, f"eventType = {kind}"
        ):
            name = names.setdefault(text, text) if text else self._strings.get(text_id, "")
            domain = domains.get((process_of(thread), number), "")
            yield Range(start, end, thread, domain, name, payload)

    def _gpu_work(self) -> Iterator[Work]:
        details: dict[WorkKind, str] = {
            "memcpy": "bytes, copyKind",
            "memset": "bytes, 0",
            "kernel": "NULL, demangledName",
        }
        tables = {kind: f"CUPTI_ACTIVITY_KIND_{kind.upper()}" for kind in details}
        wanted = {n for table in tables.values() for (n,) in self._select(table, "correlationId")}
        # A process numbers its own calls, too.
        calls = {
            (process_of(thread), number): Moment(start, thread)
            for start, thread, number in self._select(
                "CUPTI_ACTIVITY_KIND_RUNTIME", "start, globalTid, correlationId"
            )
            if number in wanted
        }
        nodes = self._nodes()
        common = "start, end, globalPid, deviceId, streamId, correlationId, graphNodeId"
        for kind, table in tables.items():
            for start, end, owner, device, stream, call, node, nbytes, detail in self._select(
                table, f"{common}, {details[kind]}"
            ):
                if kind == "kernel":
                    name = kernel_name(self._strings.get(detail, "kernel"))
                else:
                    name = _DIRECTIONS.get(detail, kind)
                process = process_of(owner)
                moments = calls.get((process, call)), nodes.get((process, node))
                yield Work(start, end, kind, name, nbytes, process, (device, stream), *moments)

    def _nodes(self) -> dict[tuple[int, int], Moment]:
        """When each was first made. Those that run are copies, from the graph's instantiation."""
        made: dict[tuple[int, int], Moment] = {}
        tables = ("CUDA_GRAPH_NODE_EVENTS", "CUDA_GRAPH_EVENTS")  # the second until nsys 2024.1
        table = next(filter(self._tables.__contains__, tables), "")
        columns = "start, globalTid, graphNodeId, originalGraphNodeId"
        for start, thread, node, original in self._select(table, columns, "1 ORDER BY start"):
            process = process_of(thread)
            if (process, original) in made:
                made[process, node] = made[process, original]
            else:
                made.setdefault((process, node), Moment(start, thread))
        return made


def _host_work(found: Range) -> Work:
    kinds: dict[str, WorkKind] = {"memcpy": "memcpy", "memset": "memset"}
    kind = kinds.get(found.name, "kernel")
    nbytes = None if kind == "kernel" else found.payload
    process, moment = process_of(found.thread), Moment(found.start, found.thread)
    return Work(found.start, found.end, kind, found.name, nbytes, process, None, moment, None)


@functools.cache
def kernel_name(signature: str) -> str:
    """Without namespaces, casts and parameters.

    >>> kernel_name("void a::run<a::<unnamed>::Fused<a::Copy<uint4, (unsigned int)256>>>(T1)")
    'run<Fused<Copy<uint4, 256>>>'
    """
    name = re.sub(r"(\w+|<unnamed>|\(anonymous namespace\))::", "", signature.removeprefix("void "))
    return re.sub(r"\([^()]*\)", "", name)
