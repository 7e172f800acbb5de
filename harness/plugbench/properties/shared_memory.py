"""Finds a result that depends on what an earlier kernel left in shared memory.

An op's second and later kernels see the fill only where its earlier ones have not written. A case
that moves over 256 MiB gets only the fill of NaN.
"""

from plugbench.verify.causes import Cause
from plugbench.verify.verifier import Verifier

_DIRT = ((0xFF, "NaN"), (0x7B, "large numbers"), (0xFB, "large negative numbers"))
"""Bytes, and what they are as floats. A maximum or a minimum passes over NaN."""
_CAUSE = Cause(None, "it reads shared memory that it has not written")


def probe(verifier: Verifier) -> None:
    gpu = verifier.steady_gpu(must_be_right=True)
    before = len(verifier.findings)
    for byte, what in _DIRT if verifier.is_cheap else _DIRT[:1]:
        verifier.arm()
        gpu.fill_shared(byte)
        verifier.host.enqueue()
        verifier.require_same("uninitialized", f"when shared memory holds {what}", cause=_CAUSE)
        if verifier.findings[before:]:
            break
    gpu.fill_shared(0)
