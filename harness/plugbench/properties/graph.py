"""Captures the op in a CUDA graph while it has decoys, and replays that on the real inputs.

A user's op gets them twice, each time after a replay on decoys, which shows what one replay leaves
for the next, such as a flag that is never cleared.
"""

import contextlib

from plugbench.core.errors import CannotRun, CaptureError
from plugbench.core.finding import Finding
from plugbench.properties import joined
from plugbench.verify import findings
from plugbench.verify.verifier import Verifier


def probe(verifier: Verifier) -> None:
    gpu = verifier.steady_gpu()
    if not verifier.host.is_capturable:
        raise CannotRun("it is not meant for a graph")
    verifier.buffers.load("decoy")
    gpu.synchronize()
    try:
        graph = gpu.capture(verifier.host.enqueue)
    except CaptureError as error:
        symptom = f"Capture in a CUDA graph failed: {error}."
        why = "enqueue waits for the stream" if verifier.waits else None
        why = joined.NEVER_JOINED if "UNJOINED" in str(error) else why
        found = [Finding(kind="not-capturable", symptom=symptom, explanation=why)]
        verifier.findings += findings.after_refusal(found, verifier.refused_launch)
        return
    with contextlib.closing(graph):
        verifier.kernels = graph.kernels()
        gpu.synchronize()  # work that escaped the capture must not land after the poison
        has_decoys = verifier.buffers.plan.redraws
        for _ in range(2 if has_decoys else 1):
            if has_decoys:
                verifier.buffers.prepare(draw="decoy")
                graph.replay()
            verifier.buffers.prepare()
            graph.replay()
            verifier.require_same("stale-capture", "when its graph is replayed on new inputs")
            if verifier.has("stale-capture"):
                return
