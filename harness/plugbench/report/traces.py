"""What a trace shows of each case, for the terminal and as CSV."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TextIO

from rich.console import Console
from rich.text import Text

from plugbench.core.trace import Launch, Operation, Profiled, Trace
from plugbench.core.units import format_bytes, format_seconds
from plugbench.report import tables
from plugbench.report.tables import if_known

_MOST_OPERATIONS = 16
_WHY_NO_TRACE = "it was never launched, or its worker was lost before nsys had saved its events."
_COPIES = {
    "short": Text("SHORT", "bold red"),
    "long": Text("LONG", "bold red"),
    "exact": Text("exact"),
}


def print_traces(out: Console, profiled: Sequence[Profiled]) -> None:
    groups: dict[object, list[Profiled]] = {}
    for one in profiled:
        case = one.result.case
        groups.setdefault((one.result.environment, case.family, case.host), []).append(one)
    for group in groups.values():
        case, environment = group[0].result.case, group[0].result.environment
        out.print(f"{case.family} on {case.host}: {tables.describe(environment)}", style="bold")
        traced = [(one, one.trace) for one in group if one.trace]
        if traced:
            tables.print_rows(out, [_row(one, trace) for one, trace in traced])
            if any(trace.bytes_from == "verification" for _, trace in traced):
                out.print("(verified): a kernel's bytes are not in a trace; these were checked.")
            out.print()
        for one, trace in traced:
            out.print(f"One launch of {one.result.case.id}")
            if listed := trace.cold.operations[:_MOST_OPERATIONS]:
                tables.print_rows(out, list(map(_operation_row, listed, trace.cold.gaps)))
            else:
                out.print("  It asked for no copy and launched no kernel.")
            if more := len(trace.cold.operations) - len(listed):
                out.print(f"  And {more:,} more, which the CSV file of operations has.")
            for note in trace.notes:
                if trace.copy == "exact":
                    out.print(f"  {note}")
                else:
                    out.print(f"  {trace.copy.upper()}: {note}", style="bold red")
            if trace.graph:
                out.print(f"  In a graph: {_in_brief(trace.graph)}")
            out.print()
        for one in group:
            if not one.trace and one.result.outcome.verdict != "skipped":
                out.print(f"No trace of {one.result.case.id}: {_WHY_NO_TRACE}", style="yellow")
        tables.print_details(out, [one.result for one in group])


def _row(one: Profiled, trace: Trace) -> tables.Row:
    case, outcome = one.result.case, one.result.outcome
    moved, needed = format_bytes(trace.bytes_moved), format_bytes(trace.bytes_needed)
    if moved == needed and trace.bytes_moved != trace.bytes_needed:
        moved, needed = f"{trace.bytes_moved:,} B", f"{trace.bytes_needed:,} B"
    return {
        "variant": case.variant,
        "dtype": case.dtype,
        "shape": case.shape,
        "given": outcome.hosting.summary if outcome.hosting else None,
        "verdict": tables.verdict_text(outcome),
        "moved": f"(verified) {moved}" if trace.bytes_from == "verification" else moved,
        "needed": needed,
        "copy": _COPIES[trace.copy],
        "time": if_known(trace.cold.gpu_seconds, format_seconds),
        "GB/s": if_known(trace.gb_per_s, tables.speed_text),
        "span": if_known(trace.cold.span_seconds, format_seconds),
        "in a graph": if_known(trace.graph.gpu_seconds, format_seconds) if trace.graph else None,
    }


def _operation_row(operation: Operation, gap: float | None) -> tables.Row:
    is_named_kernel = operation.kind == "kernel" and operation.name != "kernel"
    return {
        " ": "",
        "kind": "kernel" if operation.kind == "kernel" else operation.name,
        "bytes": if_known(operation.bytes, format_bytes),
        "read": if_known(operation.bytes_read, format_bytes),
        "written": if_known(operation.bytes_written, format_bytes),
        "from DRAM": if_known(operation.bytes_read_from_dram, format_bytes),
        "start": if_known(operation.start, format_seconds),
        "gap": if_known(gap, format_seconds),
        "time": if_known(operation.seconds, format_seconds),
        "GB/s": if_known(operation.gb_per_s, tables.speed_text),
        "layer": _shortened(operation.layer) if operation.layer else None,
        "kernel": _shortened(operation.name) if is_named_kernel else None,
    }


def _shortened(text: str) -> str:
    return text if len(text) <= 64 else f"{text[:61]}..."


def _in_brief(launch: Launch) -> str:
    parts = (
        f"{one.kind} {format_bytes(one.bytes)}" if one.bytes is not None else one.kind
        for one in launch.operations
    )
    seconds = if_known(launch.gpu_seconds, format_seconds) or "-"
    return f"{', '.join(parts) or 'nothing'}; {seconds}"


def write_cases(file: TextIO, profiled: Iterable[Profiled]) -> None:
    write_csv(file, _CASE_COLUMNS, map(_case_record, profiled))


def write_operations(file: TextIO, profiled: Iterable[Profiled]) -> None:
    write_csv(file, _OPERATION_COLUMNS, (r for one in profiled for r in _operation_records(one)))


_WHICH = ("id", "device", "worker", "verdict")
_CASE_COLUMNS = (
    *_WHICH,
    *("family", "variant", "host", "dtype", "shape", "role", "as_predicted", "reason", "busy"),
    *("bytes_traced", "bytes_moved", "bytes_from", "bytes_needed", "copy"),
    *("gpu_seconds", "span_seconds", "gb_per_s", "graph_gpu_seconds"),
    *("driver", "cuda", "tensorrt", "nsys", "commit"),
)
_OPERATION_COLUMNS = (
    *_WHICH,
    *("launch", "kind", "name", "layer", "own", "bytes", "bytes_needed"),
    *("start", "seconds", "gb_per_s", "gap", "bytes_read", "bytes_written", "bytes_read_from_dram"),
)


def _case_record(one: Profiled) -> dict[str, object]:
    result, trace = one.result, one.trace
    record = {**one.to_json(), **vars(result.environment), "worker": result.environment.label}
    record["busy"] = result.outcome.gpu_state and result.outcome.gpu_state.busy
    if trace:
        record.update(vars(trace), **vars(trace.cold))
        record["graph_gpu_seconds"] = trace.graph and trace.graph.gpu_seconds
    return record


def _operation_records(one: Profiled) -> Iterator[dict[str, object]]:
    record = _case_record(one)
    launches = {"cold": one.trace.cold, "graph": one.trace.graph} if one.trace else {}
    for name, launch in launches.items():
        for operation, gap in zip(launch.operations, launch.gaps, strict=True) if launch else ():
            speed = operation.gb_per_s and round(operation.gb_per_s, 2)
            yield {**record, "launch": name, **vars(operation), "gb_per_s": speed, "gap": gap}


def write_csv(
    file: TextIO, columns: Sequence[str], records: Iterable[Mapping[str, object]]
) -> None:
    writer = csv.writer(file)
    writer.writerow(columns)
    writer.writerows([_as_text(record.get(name)) for name in columns] for record in records)


def _as_text(value: object) -> object:
    """A spreadsheet would run text that starts like a formula.

    >>> _as_text("=1+1"), _as_text("fp16"), _as_text(-1)
    ("'=1+1", 'fp16', -1)
    """
    is_formula = isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@")
    return f"'{value}" if is_formula else value
