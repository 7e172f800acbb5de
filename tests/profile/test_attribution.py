"""Attribution, on rows cut from a real trace: an H200, TensorRT 8.5.3 and nsys 2025.3.

tests/traces has a file for each table, with the columns that plugbench reads. Each of three cases
keeps three cold launches, two launches of one graph replay, and the harness's work among them.
Process and thread numbers are renumbered.
"""

import contextlib
import csv
import io
import json
import sqlite3
from dataclasses import replace

import pytest

from commands import ROOT
from plugbench.core.errors import UsageError
from plugbench.core.trace import Profiled
from plugbench.profile import attribution, events, perfetto, recording
from plugbench.report import traces
from plugbench.storage import store
from stored import VERSION_1, WITH_PLUGINS

MIB = 1 << 20
SHORT, TUNED, IN_ENGINE = IDS = (
    "update_inputs/any_format/direct/fp32/1x128x4096",
    "update_inputs/tuned/direct/fp32/1x128x4096",
    "update_inputs/as_reported/engine.weak/fp16/1x128x4096",
)
WORK = [f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("MEMCPY", "MEMSET", "KERNEL")]


@pytest.fixture
def read(tmp_path):
    """The trace's events, after any SQL statements."""

    def read(*statements):
        path = tmp_path / "trace.sqlite"
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            for table in (ROOT / "tests" / "profile" / "traces").glob("*.csv"):
                columns, *rows = csv.reader(table.read_text().splitlines())
                database.execute(f"CREATE TABLE {table.stem} ({', '.join(columns)})")
                values = ([int(v) if v.isdecimal() else v or None for v in row] for row in rows)
                marks = ", ".join("?" * len(columns))
                database.executemany(f"INSERT INTO {table.stem} VALUES ({marks})", values)
            for statement in statements:
                database.execute(statement)
        return events.read(path)

    return read


@pytest.fixture
def results():
    stored = {r.case.id: r for path in (VERSION_1, WITH_PLUGINS) for r in store.read(path)}
    return [stored[name] for name in IDS]


def traces_of(results, recorded):
    return {p.result.case.id: p.trace for p in recording.join(results, recorded, "2025.3")}


def copies(launch):
    return [(operation.kind, operation.bytes) for operation in launch.operations]


def test_a_short_copy_is_read_from_the_trace(read, results):
    trace = traces_of(results, read())[SHORT]
    asked = [("memcpy", 1024), ("memset", 40), ("memcpy", MIB)]
    assert copies(trace.cold) == copies(trace.graph) == asked
    assert (trace.cold.count, trace.graph.count) == (3, 2)
    assert (trace.copy, trace.bytes_from) == ("short", "trace")
    assert (trace.bytes_moved, trace.bytes_needed) == (MIB + 1064, 2 * MIB + 1064)
    assert trace.notes == ["A 1 MiB memcpy where 'hidden_out' needs 2 MiB."]
    assert trace.cold.gpu_seconds == pytest.approx(sum(o.seconds for o in trace.cold.operations))
    assert trace.cold.gpu_seconds < trace.cold.span_seconds


def test_a_copy_that_is_too_long_is_flagged_too(read, results):
    trace = traces_of(results, read(f"UPDATE {WORK[0]} SET bytes = {4 * MIB} WHERE bytes = {MIB}"))
    assert trace[SHORT].copy == "long"
    assert trace[SHORT].notes == ["A 4 MiB memcpy where 'hidden_out' needs 2 MiB."]


def test_a_kernels_bytes_are_the_verified_ones_and_the_harness_is_left_out(read, results):
    recorded = read()
    assert {"gate_kernel", "scan_kernel"} < {work.name for work in recorded.work}
    trace = traces_of(results, recorded)[TUNED]
    (kernel,) = trace.cold.operations
    assert kernel.name == "run_body<Fused<FlatCopy<uint4, 256, 4>>>"
    assert kernel.seconds == pytest.approx(2.56e-6)
    assert (trace.cold.bytes_traced, trace.bytes_from) == (0, "verification")
    assert (trace.bytes_moved, trace.copy) == (2 * MIB + 1064, "exact")
    assert trace.gb_per_s == pytest.approx(4_196_392 / 2.56e-6 / 1e9, rel=1e-4)


def test_work_belongs_to_the_range_that_launched_it_whenever_it_ran(read, results):
    later = [f"UPDATE {table} SET start = start + 9e9, end = end + 9e9" for table in WORK]
    assert copies(traces_of(results, read(*later))[SHORT].cold)[-1] == ("memcpy", MIB)


@pytest.mark.parametrize("launch", ["cold", "graph"])
def test_an_engines_work_is_told_apart_by_layer(read, results, launch):
    trace = traces_of(results, read())[IN_ENGINE]
    operations = getattr(trace, launch).operations
    assert [(o.kind, o.own, o.layer.split()[0]) for o in operations] == [
        *[("kernel", False, "Reformatting")] * 3,
        *[("memcpy", True, "plugbench")] * 2,
        ("kernel", False, "Reformatting"),
    ]
    assert (trace.bytes_from, trace.bytes_needed) == ("trace", 2 * MIB + 532)
    assert trace.notes[1] == "No copy for 20 B of 'ids_out'."


def test_two_workers_that_number_their_calls_alike_are_kept_apart(read, results):
    """The second is a copy of the first, whose large copies are whole."""
    other = 1 << 24
    doubled = []
    for table in (ROOT / "tests" / "profile" / "traces").glob("[CN]*.csv"):
        columns = table.read_text().partition("\n")[0]
        shifted = columns.replace("globalTid", f"globalTid + {other}")
        shifted = shifted.replace("globalPid", f"globalPid + {other}")
        doubled.append(f"INSERT INTO {table.stem} SELECT {shifted} FROM {table.stem}")
    recorded = read(
        *doubled,
        f"UPDATE NVTX_EVENTS SET text = 'worker on GPU 1' "
        f"WHERE eventType = 34 AND globalTid > {2 * other}",
        f"UPDATE {WORK[0]} SET bytes = {2 * MIB} WHERE bytes = {MIB} AND globalPid > {other}",
    )
    second = replace(results[0], environment=replace(results[0].environment, gpu_index=1))
    joined = recording.join([results[0], second], recorded, "")
    assert [(p.trace.copy, p.trace.cold.count) for p in joined] == [("short", 3), ("exact", 3)]
    assert sorted(attribution.workers(recorded).values()) == ["GPU 0", "GPU 1"]


def test_a_gpu_run_with_no_cuda_events_is_an_error_with_a_fix(read, results):
    with pytest.raises(UsageError, match=r"no CUDA events from GPU 0.*--nsys"):
        traces_of(results, read(*(f"DROP TABLE {table}" for table in WORK)))


def test_an_nsys_that_stopped_at_a_newer_cuda_call_is_named_as_the_cause(read, results):
    said = "INSERT INTO StringIds VALUES (-1, 'Unknown driver API function index: 780')"
    recorded = read(said, *(f"DELETE FROM {t} WHERE start > 7.5e9" for t in WORK))
    with pytest.raises(UsageError, match="after a CUDA call that it does not know"):
        traces_of(results, recorded)
    assert traces_of(results[1:2], recorded)[TUNED].copy == "exact"


def test_events_lost_with_a_worker_never_read_as_a_short_copy(read, results):
    found = traces_of(results, read(*(f"DELETE FROM {t} WHERE start > 7.5e9" for t in WORK)))
    assert found[IN_ENGINE] is None
    assert found[TUNED].copy == "exact"


def test_a_file_that_is_no_trace_is_an_error_with_a_fix(tmp_path):
    (tmp_path / "trace").write_text("not a database, and long enough to have a header")
    with pytest.raises(UsageError, match=r"cannot be read.*--nsys"):
        events.read(tmp_path / "trace")


def test_perfetto_gets_each_event_on_a_track_where_slices_nest(read):
    recorded, file = read(), io.StringIO()
    perfetto.write(file, recorded, {SHORT})
    slices = [e for e in json.loads(file.getvalue())["traceEvents"] if e["ph"] == "X"]
    assert len(slices) == len(recorded.ranges) + len(recorded.work)
    assert {f"FAULTY {SHORT}", TUNED} < {one["name"] for one in slices}
    assert {"bytes": MIB} in [one["args"] for one in slices if one["cat"] == "memcpy"]
    for a in slices:
        crossing = (b for b in slices if b["ts"] < a["ts"] < b["ts"] + b["dur"] - 1e-4)
        for b in (b for b in crossing if b["tid"] == a["tid"]):
            assert a["ts"] + a["dur"] <= b["ts"] + b["dur"] + 1e-4


def test_a_summary_is_stored_whole_and_its_text_stays_text_in_csv(read, results, tmp_path):
    formula = '=cmd|"a,b"'
    profiled = recording.join(
        results, read(f"UPDATE StringIds SET value = '{formula}' WHERE value LIKE 'Ref%'"), ""
    )
    store.add_traces(tmp_path / "t", profiled[:2])
    store.add_traces(tmp_path / "t", [Profiled(results[0], None), profiled[2]])
    assert store.read_traces(tmp_path / "t") == profiled
    file = io.StringIO()
    traces.write_operations(file, profiled)
    layers = {row["layer"] for row in csv.DictReader(file.getvalue().splitlines())}
    assert layers == {"", "plugbench plugin", f"'{formula}"}
