"""Turns what a scan saw into findings that a person can act on."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from plugbench.core.finding import Finding, Kind
from plugbench.core.plan import Plan, Tensor
from plugbench.core.units import format_bytes, format_share
from plugbench.device.memory import GUARD_BYTES, Release, Side
from plugbench.device.tasks import Count
from plugbench.verify import causes
from plugbench.verify.buffers import Scan
from plugbench.verify.causes import Cause

_NO_CAUSE = (None, None)
_OF_REFUSAL = ("unwritten", "wrong-values", "not-capturable")
_AFTER_RELEASE: dict[Release, tuple[Kind, str]] = {
    "ordered": ("out-of-bounds", "a pointer to it was kept"),
    "under-a-graph": (
        "stale-capture",
        "a graph captured its address, and was replayed after it had been replaced; give each "
        "graph a workspace that lives as long as the graph",
    ),
    "unordered": (
        "stream-order",
        "it was released while the work that uses it was in flight; release it on that work's "
        "stream",
    ),
}


def describe(
    plan: Plan,
    scan: Scan,
    ignored_failure: str | None = None,
    misread: Mapping[str, Cause | None] = {},
) -> list[Finding]:
    """`misread` has causes that scans have shown, for damage that no size explains."""
    inferred = {
        name: causes.infer_in(
            plan,
            name,
            tally,
            overrun_bytes=scan.guards.get((name, "after"), Count()).bytes,
            ignored_failure=ignored_failure,
        )
        or misread.get(name)
        for name, tally in scan.outputs.items()
    }
    return [
        *_in_outputs(plan, scan, inferred),
        *_in_guards(plan, scan, inferred),
        *_in_kept_bytes(plan, scan),
        *_in_released(scan),
    ]


def after_refusal(found: list[Finding], reason: str | None) -> list[Finding]:
    """A kernel that CUDA refused to launch writes nothing, and ends a capture."""
    why = f"CUDA refused a launch, and the op did not report that: {reason}"
    return [
        replace(one.because("dimensions", why), follows_refused_launch=True)
        if reason and one.kind in _OF_REFUSAL
        else one
        for one in found
    ]


def describe_change(
    plan: Plan, before: Scan, after: Scan, kind: Kind, when: str, cause: Cause | None
) -> list[Finding]:
    """What is wrong in `after` and was not in `before`. Changed outputs are findings of `kind`."""
    found = []
    for name, tally in after.outputs.items():
        if tally != before.outputs[name]:
            tensor, expected = plan.tensor(name), plan.bytes_written(name)
            share = format_share(expected - tally.bad.bytes, expected)
            changed = tally.unsteady if tally.unsteady.bytes else tally.bad
            found.append(at(kind, tensor, changed, f"{share} right {when}", cause))
    new = Scan(
        guards={band: count for band, count in after.guards.items() if band not in before.guards},
        modified={name: c for name, c in after.modified.items() if name not in before.modified},
        released={how: c for how, c in after.released.items() if how not in before.released},
    )
    return found + describe(plan, new)


def at(kind: Kind, tensor: Tensor, count: Count, what: str, cause: Cause | None = None) -> Finding:
    index = tensor.index_at(count.first, count.in_byte) if count.bytes else None
    where = f"; first bad index {index}" if index is not None else ""
    return Finding(
        kind=kind,
        symptom=f"{tensor}: {what}{where}.",
        tensor=tensor.name,
        first_index=index,
        bytes_affected=count.bytes,
    ).because(*(cause or _NO_CAUSE))


def _in_outputs(plan: Plan, scan: Scan, inferred: dict[str, Cause | None]) -> Iterator[Finding]:
    for name, tally in scan.outputs.items():
        tensor, expected, cause = plan.tensor(name), plan.bytes_written(name), inferred[name]
        right = f"{format_share(expected - tally.bad.bytes, expected)} right"
        if tally.unwritten.bytes:
            written = f"{format_share(expected - tally.unwritten.bytes, expected)} written"
            yield at("unwritten", tensor, tally.unwritten, written, cause)
        if tally.wrong.bytes:
            what = f"{right}, {format_bytes(tally.wrong.bytes)} written wrong"
            yield at("wrong-values", tensor, tally.wrong, what, cause)
        if tally.unsteady.bytes:
            what = (
                f"{format_bytes(tally.unsteady.bytes)} differ between two launches on the same "
                "inputs, as after a race or a read of memory that nothing wrote"
            )
            yield at("nondeterministic", tensor, tally.unsteady, what)


def _in_guards(plan: Plan, scan: Scan, inferred: dict[str, Cause | None]) -> Iterator[Finding]:
    labels = {tensor.name: str(tensor) for tensor in plan.tensors}
    for (name, side), count in scan.guards.items():
        cause = inferred.get(name) if side == "after" else None
        yield in_guard(name, labels.get(name, name), side, count).because(*(cause or _NO_CAUSE))


def in_guard(name: str, label: str, side: Side, count: Count) -> Finding:
    if side == "after":
        where = f"past its end, starting {count.first} B after it"
    else:
        where = f"before its start, reaching back {GUARD_BYTES - count.first} B"
    return Finding(
        kind="out-of-bounds",
        symptom=f"{label}: {format_bytes(count.bytes)} written {where}.",
        tensor=name,
        bytes_affected=count.bytes,
    )


def _in_kept_bytes(plan: Plan, scan: Scan) -> Iterator[Finding]:
    for name, count in scan.modified.items():
        tensor, size = plan.tensor(name), format_bytes(count.bytes)
        if tensor.direction == "out" and plan.invalid:
            yield at("out-of-bounds", tensor, count, f"{size} written, though {plan.invalid}")
        elif tensor.direction == "out":
            yield at("out-of-bounds", tensor, count, f"{size} written between its elements")
        else:
            yield at("input-modified", tensor, count, f"{size} changed that should not have")


def _in_released(scan: Scan) -> Iterator[Finding]:
    for release, count in scan.released.items():
        kind, why = _AFTER_RELEASE[release]
        symptom = f"{format_bytes(count.bytes)} written to memory that had been given back."
        yield Finding(kind=kind, symptom=symptom, explanation=why, bytes_affected=count.bytes)


def of_wrong_device(nbytes: int) -> Finding:
    symptom = (
        f"{format_bytes(nbytes)} were allocated on the device that the caller had current, and the "
        "tensors are on another. Make the tensors' device current before allocating."
    )
    return Finding(kind="wrong-device", symptom=symptom, bytes_affected=nbytes)
