"""Finds work that overlaps the layer before the op, or the one after it.

A stream that is forked and never joined shows when the outputs are overwritten right behind eight
launches. A kernel that starts too early, through programmatic dependent launch, shows when a slow
kernel delivers its inputs. That needs Hopper or later, and a case that moves up to 256 MiB.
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
from plugbench.verify.causes import Cause

if TYPE_CHECKING:
    from plugbench.verify.verifier import Verifier

NEVER_JOINED = "it forks a stream, and does not make the given one wait for it"

_IN_A_ROW = 8
"""A stream that nothing waits for falls further behind with each launch."""
_MOST_REPEATED_BYTES = 64 << 20
_NEXT_LAYERS = tasks.constant(0x6D)
_STARTS_EARLY = Cause(
    None,
    "it asks for programmatic dependent launch, and reads its inputs before it has called "
    "cudaGridDependencySynchronize",
)


def with_an_early_start(verifier: "Verifier", gpu: Gpu) -> None:
    verifier.arm()
    with gpu.gate():
        verifier.buffers.reload_late(gpu)
        verifier.host.enqueue()
    when = "when the kernel before it lets it start early"
    verifier.require_same("stream-order", when, cause=_STARTS_EARLY)


def with_buffers_reused(verifier: "Verifier", gpu: Gpu) -> None:
    """They are overwritten right behind the op, as the next layer may do."""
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
    verifier.findings += [
        replace(f.because("cuda-copy", NEVER_JOINED), check="joined") for f in found
    ]
