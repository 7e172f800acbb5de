"""Finds work that does not wait for the layer before the op.

The op is queued behind a gate, with decoys in place of its inputs until the gate opens. A kernel
that starts too early, through programmatic dependent launch, shows when a slow kernel delivers its
inputs. That needs Hopper or later, and a case that moves up to 256 MiB.
"""

from plugbench.core.errors import CannotRun
from plugbench.device.base import Gpu
from plugbench.verify.buffers import Scan
from plugbench.verify.causes import Cause
from plugbench.verify.verifier import DAMAGE, Verifier

OFF_STREAM = Cause("cuda-copy", "its work is not on the stream that it was given")
_STARTS_EARLY = Cause(
    None,
    "it asks for programmatic dependent launch, and reads its inputs before it has called "
    "cudaGridDependencySynchronize",
)


def probe(verifier: Verifier) -> None:
    gpu = verifier.steady_gpu()
    scan, were_late = launch(verifier, gpu)
    if not were_late:  # the gate may have let them through in time, so try once more
        scan, were_late = launch(verifier, gpu)
    verifier.require_same("stream-order", "when the inputs arrive late", scan, OFF_STREAM)
    if not were_late:
        verifier.waits = True
        raise CannotRun("it waits for the stream, so its inputs cannot be delayed")
    if verifier.is_cheap and not verifier.has(*DAMAGE, "stream-order"):
        _with_an_early_start(verifier, gpu)


def launch(verifier: Verifier, gpu: Gpu) -> tuple[Scan, bool]:
    """Also says whether the stream was held to the end."""
    verifier.buffers.load("decoy")
    with gpu.gate() as gate:
        verifier.buffers.prepare()
        verifier.host.enqueue()
        gpu.let_other_streams_run()
    return verifier.scan(), not gate.timed_out


def _with_an_early_start(verifier: Verifier, gpu: Gpu) -> None:
    verifier.arm()
    with gpu.gate():
        verifier.buffers.reload_late(gpu)
        verifier.host.enqueue()
    when = "when the kernel before it lets it start early"
    verifier.require_same("stream-order", when, cause=_STARTS_EARLY)
