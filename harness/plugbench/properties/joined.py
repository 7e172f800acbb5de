"""Finds work that is still running when the stream goes on to the next layer.

A stream that is forked and never joined shows when the outputs are overwritten right behind eight
launches.
"""

import contextlib
from dataclasses import replace

from plugbench.core.errors import CannotRun
from plugbench.core.finding import Finding
from plugbench.core.plan import Region
from plugbench.core.units import format_bytes
from plugbench.device import tasks
from plugbench.verify import findings
from plugbench.verify.verifier import Verifier

NEVER_JOINED = "it forks a stream, and does not make the given one wait for it"

_IN_A_ROW = 8
"""A stream that nothing waits for falls further behind with each launch."""
_MOST_REPEATED_BYTES = 64 << 20
_NEXT_LAYERS = tasks.constant(0x6D)


def probe(verifier: Verifier) -> None:
    gpu = verifier.steady_gpu(must_be_right=True)
    if "late-inputs" not in {*verifier.ran, *verifier.not_run}:
        raise CannotRun("it goes with late-inputs, which was left out")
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
