"""NVTX ranges, which show in a profiler and cost next to nothing without one.

plugin_src/core/range.h adds those from native code, and plugbench.profile reads them all back.
"""

from contextlib import AbstractContextManager

import nvtx

from plugbench.core.case import Case, Role

DOMAIN = "plugbench"
HOST_WORK_DOMAIN = "plugbench cpu"
WORKER_MARK = "worker on "

COLOURS: dict[Role, int] = {
    "faulty": 0xFFD55E00,
    "corrected": 0xFF0072B2,
    "tuned": 0xFF009E73,
    "baseline": 0xFF808080,
}
_STEP_COLOUR = 0xFFB8C4D0


def nvtx_range(
    message: str, payload: int | None = None, colour: int = _STEP_COLOUR
) -> AbstractContextManager[object]:
    annotation: AbstractContextManager[object] = nvtx.annotate(
        message, color=colour, domain=DOMAIN, payload=payload
    )
    return annotation


def host_kernel() -> AbstractContextManager[object]:
    annotation: AbstractContextManager[object] = nvtx.annotate("kernel", domain=HOST_WORK_DOMAIN)
    return annotation


def case_range(case: Case, output_bytes: int) -> AbstractContextManager[object]:
    return nvtx_range(case.id, output_bytes, COLOURS[case.role])


def mark(message: str, payload: int | None = None, colour: int = _STEP_COLOUR) -> None:
    nvtx.mark(message, color=colour, domain=DOMAIN, payload=payload)
