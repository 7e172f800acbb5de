"""One launch of a case, from the trace, held against what the case must write."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from plugbench.core import dtypes, formats
from plugbench.core.plan import Plan
from plugbench.core.result import Result
from plugbench.core.trace import CopyLength, Launch, Operation, Trace, busy_ns
from plugbench.core.units import format_bytes
from plugbench.profile.attribution import CaseLaunches, Placed
from plugbench.profile.events import TO_HOST
from plugbench.suite import catalog


class _Need(NamedTuple):
    bytes: int
    tensor: str


def summarise(result: Result, launches: CaseLaunches, nsys: str) -> Trace | None:
    """A case that gets no time is read from its verification, and has none here either."""
    outcome = result.outcome
    is_timed = "cold" in outcome.timings
    # The first launch loads the kernels, and some of the later ones are changed in some way.
    cold = _typical(launches.of("time cold") if is_timed else launches.of("verify")[1:3], is_timed)
    if cold is None:
        return None
    needs = [_Need(outcome.bytes_expected, "output")]
    if result.case.family in catalog.all_families():
        needs = _needs(catalog.plan(result.case), result)
    needed = sum(need.bytes for need in needs)
    share_right = outcome.bytes_correct / max(outcome.bytes_expected, 1)
    has_kernel = any(operation.own and operation.kind == "kernel" for operation in cold.operations)

    notes: list[str] = []
    copy: CopyLength
    if has_kernel:
        moved = round(needed * share_right)
        copy = "short" if any(f.kind == "unwritten" for f in outcome.findings) else "exact"
    else:
        moved = sum(operation.bytes or 0 for operation in cold.operations if writes(operation))
        copy = "short" if moved < needed else "long" if moved > needed else "exact"
        if copy != "exact":
            cold, notes = _with_lengths_needed(cold, needs)
    traffic = outcome.metric("traffic")
    speed = traffic * share_right / cold.gpu_seconds / 1e9 if traffic and cold.gpu_seconds else None
    return Trace(
        bytes_needed=needed,
        bytes_moved=moved,
        bytes_from="verification" if has_kernel else "trace",
        copy=copy,
        notes=notes,
        gb_per_s=speed and float(f"{speed:.5g}"),
        cold=cold,
        graph=_typical(launches.of("time graph"), True) if "graph" in outcome.timings else None,
        nsys=nsys,
    )


def writes(operation: Operation) -> bool:
    """Bytes that go to another GPU through host memory are traced twice, and arrive once."""
    return operation.own and operation.kind != "kernel" and operation.name != TO_HOST


def _typical(launches: Sequence[Sequence[Placed]], is_timed: bool) -> Launch | None:
    if not launches:
        return None
    placed = sorted(launches, key=_busy_ns)[(len(launches) - 1) // 2]
    begin = min((one.work.start for one in placed), default=0)
    end = max((one.work.end for one in placed), default=0)

    def seconds(nanoseconds: int) -> float | None:
        return nanoseconds / 1e9 if is_timed else None

    operations = tuple(
        Operation(
            kind=work.kind,
            name=work.name,
            bytes=work.bytes,
            own=own,
            layer=layer,
            start=seconds(work.start - begin),
            seconds=seconds(work.end - work.start),
        )
        for work, own, layer in placed
    )
    return Launch(
        operations=operations,
        count=len(launches),
        gpu_seconds=seconds(_busy_ns(placed)),
        span_seconds=seconds(end - begin),
    )


def _busy_ns(placed: Sequence[Placed]) -> int:
    return busy_ns((one.work.start, one.work.end) for one in placed)


def _needs(plan: Plan, result: Result) -> list[_Need]:
    """The plan's writes, at the size that they have in the tensors that a plugin was given."""
    hosting = result.outcome.hosting
    given = {tensor.name: tensor for tensor in hosting.given} if hosting else {}
    needs = []
    for write in plan.writes:
        tensor, nbytes = plan.tensor(write.tensor), write.region.nbytes
        if nbytes and (seen := given.get(tensor.name)):
            dtype, number = dtypes.parse(seen.dtype), formats.NAMES.index(seen.format)
            nbytes = nbytes * replace(tensor, dtype=dtype, format=number).nbytes // tensor.nbytes
        if nbytes:
            needs.append(_Need(nbytes, tensor.name))
    return needs


def _with_lengths_needed(launch: Launch, needs: Sequence[_Need]) -> tuple[Launch, list[str]]:
    """A trace has no addresses. So copies are paired with writes by size: equal, then largest."""
    operations, unmet, odd = list(launch.operations), sorted(needs, reverse=True), []
    for position, operation in enumerate(operations):
        if not writes(operation):
            continue
        if met := next((need for need in unmet if need.bytes == operation.bytes), None):
            unmet.remove(met)
        else:
            odd.append((operation.bytes or 0, position))
    if len(odd) > len(unmet):
        return launch, []
    notes = []
    for (nbytes, position), need in zip(sorted(odd, reverse=True), unmet, strict=False):
        operations[position] = replace(operations[position], bytes_needed=need.bytes)
        had, wanted = format_bytes(nbytes), format_bytes(need.bytes)
        if had == wanted:
            had, wanted = f"{nbytes:,} B", f"{need.bytes:,} B"
        notes.append(f"A {had} {operations[position].kind} where '{need.tensor}' needs {wanted}.")
    notes += [f"No copy for {format_bytes(n.bytes)} of '{n.tensor}'." for n in unmet[len(odd) :]]
    return replace(launch, operations=tuple(operations)), notes
