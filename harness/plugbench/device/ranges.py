"""NVTX ranges, which show in a profiler and cost next to nothing without one.

plugin_src/core/range.h makes them, and adds those from native code.
plugbench.profile reads them all back.

    fenced <case id>                    the launches with fences
    <case id>                           orange for a faulty variant
      create                            includes a new engine's build
      meter                             the launches that measure memory
      verify, time cold, time graph
        capture, replay                 for a timed graph
        launch
          enqueue                       from native code, inside TensorRT's own ranges
            ask for memcpy, ask for memset, ...

A range's payload is the output's bytes; for `time`, the bytes read and written; and for `ask for`,
the bytes asked for. Each finding is a mark. On cpu, copies and kernels are ranges in the domain
`plugbench cpu`.
"""

import time
import zlib
from contextlib import AbstractContextManager

from plugbench.core.case import Case, Role
from plugbench.device import abi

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


class _Range(AbstractContextManager[None]):
    def __init__(self, domain: str, message: str, payload: int | None, colour: int) -> None:
        self._domain = (DOMAIN, HOST_WORK_DOMAIN).index(domain)
        self._label = _label(message, payload, colour)

    def __enter__(self) -> None:
        abi.library("cpu").pb_push_range(self._domain, *self._label)

    def __exit__(self, *_: object) -> None:
        abi.library("cpu").pb_pop_range(self._domain)


def _label(message: str, payload: int | None, colour: int) -> tuple[bytes, int, int]:
    return message.encode(errors="replace"), -1 if payload is None else payload, colour


def nvtx_range(
    message: str, payload: int | None = None, colour: int = _STEP_COLOUR
) -> AbstractContextManager[object]:
    return _Range(DOMAIN, message, payload, colour)


def host_kernel() -> AbstractContextManager[object]:
    return _Range(HOST_WORK_DOMAIN, "kernel", None, 0)


def count_label(case: Case) -> str:
    """Only letters and digits, whatever the case's name has."""
    return f"count{zlib.crc32(case.id.encode(errors='replace'))}at"


def counted_range(case: Case) -> AbstractContextManager[object]:
    return nvtx_range(f"{count_label(case)}{time.monotonic_ns()}")


def mark(message: str, payload: int | None = None, colour: int = _STEP_COLOUR) -> None:
    abi.library("cpu").pb_mark(*_label(message, payload, colour))
