"""Launches with unmapped pages behind every buffer, and then in front, to show stray reads.

A read leaves no trace in a guard band, and a fault here takes the worker with it. So this comes
before a job's other checks, in a call of its own.

A fence is 1 GiB of addresses. There are none for diagnose's experiments, nor for cases with two
devices or invalid inputs, nor for those that are predicted to crash, write out of bounds or copy a
negative size.

A fault does not say where it was. So every buffer gets room between itself and its fences, until
the op passes. A buffer is named if the op then fails twice without the room at one end of it. Each
keeps its own fences throughout, so that no access that strays from one can land near another.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from plugbench.core.errors import CannotRun, WrongResult
from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Job, Settings
from plugbench.core.judge import DrawKey
from plugbench.device import ranges
from plugbench.device.base import Device, Gpu
from plugbench.device.fenced import FencedMemory, Room
from plugbench.device.memory import GUARD_BYTES, Side
from plugbench.execute import pipeline
from plugbench.execute.serving import Work
from plugbench.verify.verifier import Verifier

_TENSORRT_ALIGNMENT_BYTES, _NUMPY_ALIGNMENT_BYTES = 256, 16
_SIDES: dict[Side, str] = {"after": "past its end", "before": "before its start"}
_OTHER_BUFFERS = {"workspace": "The workspace", "allocation": "Memory that it allocated"}
_NO_ROOM = Room()
_MOST_ROOM_BYTES = 256 << 20

WRONG_AT_FIRST = Finding(
    kind="nondeterministic", symptom="It is wrong in its first launch, and right later."
)


class NotRepeated(Fault):
    """The op failed, and did not when the same work was tried again."""


def launch(
    job: Job,
    device: Device,
    settings: Settings,
    sides: Sequence[Side] = (*_SIDES,),
    room: Room = _NO_ROOM,
    *,
    verifies: bool = False,
) -> bool:
    """On decoys first, so that an op that keeps a result keeps a wrong one.

    The first of these may be the op's very first launch. False if that `verifies` as wrong.
    """
    is_right = True
    for side in sides:
        with _fenced(job, device, settings, side, room) as op:
            if verifies and side == sides[0]:
                verifier = Verifier(op.buffers, op.host)
                verifier.launch(draw="decoy")
                with contextlib.suppress(WrongResult):  # no fence's doing, and reported later
                    is_right = not verifier.scan().bad_output_bytes
            else:
                op.launch("decoy")
            if op.buffers.plan.is_judged:  # where it reads may depend on the values
                op.launch("real")
    return is_right


def on_other_values(
    job: Job, draws: Sequence[DrawKey], device: Device, settings: Settings
) -> list[Finding]:
    """Launches on each draw of the judge's. Only a fault tells of a finding."""
    for side in _SIDES:
        with _fenced(job, device, settings, side) as op:
            for draw in draws:
                if op.buffers.redraw(draw):
                    op.launch("decoy")
    return []


@contextlib.contextmanager
def _fenced(
    job: Job, device: Device, settings: Settings, side: Side, room: Room = _NO_ROOM
) -> Iterator[pipeline.Prepared]:
    is_numpy = job.setup.host == "callable" and not isinstance(device, Gpu)
    memory = partial(
        FencedMemory,
        side=side,
        room=room,
        alignment_bytes=_NUMPY_ALIGNMENT_BYTES if is_numpy else _TENSORRT_ALIGNMENT_BYTES,
        of_engine=job.setup.host == "engine",
    )
    with (
        ranges.nvtx_range(f"fenced {job.case.id}"),
        pipeline.prepared(job, device, settings, memory) as op,
    ):
        yield op


def stray_accesses(
    job: Job, call: Callable[[Work[bool]], bool], *, on_gpu: bool, verifies: bool
) -> list[Finding]:
    """`call` does work in the worker. Raises Fault if the op fails for another reason."""
    answers = []

    def failure(work: Work[bool]) -> Finding | None:
        try:
            answers.append(call(work))
        except Fault as fault:
            if fault.finding.kind in ("timeout", "out-of-bounds"):
                raise
            return fault.finding
        return None

    if not (first := failure(partial(launch, job, verifies=verifies))):
        return [] if answers[0] else [WRONG_AT_FIRST]
    call(partial(_launch_unfenced, replace(job, wide_guards=True)))

    def is_telling(found: Finding | None) -> bool:
        """CUDA refuses a copy that would reach a fence, so on a GPU an error tells as much."""
        return found is not None and (on_gpu or found.kind == "crash")

    def faults(side: Side, room: Room) -> bool:
        return is_telling(failure(partial(launch, job, sides=[side], room=room)))

    if is_telling(first):
        with contextlib.suppress(CannotRun):  # the room takes memory
            if named := _with_its_buffer(job, faults):
                return [named]
    if not failure(partial(launch, job)):
        raise NotRepeated(first)
    if not is_telling(first):
        raise CannotRun(f"it declines buffers that are aligned to {_NUMPY_ALIGNMENT_BYTES} bytes")
    return [_finding("One of its buffers: accessed outside it", None)]


def _launch_unfenced(job: Job, device: Device, settings: Settings) -> bool:
    with pipeline.prepared(job, device, settings) as op:
        op.launch("decoy")
        if op.buffers.plan.is_judged:
            op.launch("real")
    return True


def _with_its_buffer(job: Job, faults: Callable[[Side, Room], bool]) -> Finding | None:
    plan = job.nominal_plan
    labels = {t.name: str(t) for t in plan.tensors if not t.host_values}
    near = min(GUARD_BYTES * (2 + 3 * plan.largest_bytes // GUARD_BYTES), _MOST_ROOM_BYTES)
    for side, where in _SIDES.items():
        enough = next((n for n in (near, _MOST_ROOM_BYTES) if not faults(side, Room(n))), None)
        if enough is None:
            return None
        for name, label in {**labels, **_OTHER_BUFFERS}.items():
            if all(faults(side, Room(enough, but_for=name)) for _ in range(2)):
                return _finding(f"{label}: accessed {where}", name)
    return None


def _finding(what: str, tensor: str | None) -> Finding:
    symptom = f"{what}; a launch fails with unmapped pages there."
    return Finding(kind="out-of-bounds", symptom=symptom, tensor=tensor, check="fences")
