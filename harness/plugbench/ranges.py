"""NVTX ranges, which show in a profiler and cost next to nothing without one."""

from contextlib import AbstractContextManager

import nvtx


def nvtx_range(message: str) -> AbstractContextManager[object]:
    annotation: AbstractContextManager[object] = nvtx.annotate(message, domain="plugbench")
    return annotation
