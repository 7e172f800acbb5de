"""Finds work that goes on after the op's stream has, as on a stream that is forked and not joined.

The next layer may use the op's buffers as soon as the stream reaches it. So they are overwritten
right behind the op.
"""

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING

from plugbench.core.finding import Finding
from plugbench.core.plan import Region
from plugbench.core.units import format_bytes
from plugbench.device import tasks
from plugbench.device.base import Gpu
from plugbench.verify import findings

if TYPE_CHECKING:
    from plugbench.verify.verifier import Verifier

NEVER_JOINED = "it forks a stream, and does not make the given one wait for it"

_IN_A_ROW = 8
"""A stream that nothing waits for falls further behind with each launch."""
_MOST_REPEATED_BYTES = 64 << 20
_NEXT_LAYERS = tasks.constant(0x6D)


def late_work(verifier: "Verifier", gpu: Gpu) -> list[Finding]:
    buffers, host, plan = verifier.buffers, verifier.host, verifier.buffers.plan
    written = [tensor for tensor in plan.tensors if tensor.direction != "in"]
    overwrite = [
        tasks.task(buffers.addresses[t.name], Region(t.nbytes), _NEXT_LAYERS) for t in written
    ]
    # Results in the op's own memory are out of reach, so such an op loses its inputs instead.
    loses_inputs = host.returns_results and verifier.is_repeatable
    is_cheap = not verifier.allocates and plan.traffic_bytes <= _MOST_REPEATED_BYTES
    verifier.arm()
    with contextlib.nullcontext() if verifier.waits else gpu.gate():
        for _ in range(_IN_A_ROW if is_cheap and verifier.is_repeatable else 1):
            host.enqueue()
        if loses_inputs:
            buffers.load("decoy")
        else:
            gpu.fill(overwrite)
    gpu.synchronize()
    if loses_inputs:
        buffers.prepare()
        when = "when its inputs are overwritten right behind it on the stream"
        found = findings.describe_change(
            plan, verifier.usual, verifier.scan(), "stream-order", when, None
        )
    else:
        found = [
            Finding(
                kind="stream-order",
                symptom=f"{tensor}: {format_bytes(late)} written after the stream had gone on.",
                tensor=tensor.name,
                bytes_affected=late,
            )
            for tensor, tally in zip(written, gpu.scan(overwrite), strict=True)
            if (late := tally.wrong.bytes)
        ]
    return [replace(one.because("cuda-copy", NEVER_JOINED), check="joined") for one in found]
