"""Each `tuned` copy as a share of `memcpy`'s speed, and the counters of its slowest case.

In the slowest cases, Nsight Compute counts no needless read, and finds the SMs under a quarter
busy. K and V alone are read in pieces of 256 bytes, and written to four places. Routing must sort
before it scatters rows. Copies of 32 to 44 MiB end so soon on an H200 that starting and draining
count.
"""

import statistics
from collections.abc import Iterator

from common import MIB, Figure, at_least, open_gpu, outcomes_of
from plugbench.core.case import Case
from plugbench.core.job import Settings
from plugbench.device.discovery import DeviceInfo
from plugbench.device.driver import checked, cu
from plugbench.profile import ncu
from plugbench.profile.target import Order
from plugbench.suite import catalog

_TARGETS = {
    "update_inputs": 0.98,
    "paged_state": 0.96,
    "strided_qkv": 0.96,
    "graph_workspace": 0.96,
}
_COPIES = r"/tuned/direct/(fp16|bf16|fp32)/(?!graphs|attend)"
_FLAT = "update_inputs/tuned/direct/fp16/8x8192x4096"
_BUSY = "dram__throughput.avg.pct_of_peak_sustained_elapsed"
_SMS = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
_READ, _WRITTEN, _TIME = "dram__bytes_read.sum", "dram__bytes_write.sum", "gpu__time_duration.sum"


def measure(info: DeviceInfo) -> Iterator[Figure]:
    cases = [
        case
        for case in catalog.select(catalog.all_cases(), _COPIES)
        if case.family in _TARGETS and catalog.plan(case).bytes_written() >= 16 * MIB
    ]
    shares = {
        case: outcome.metrics["throughput"].value / outcome.metrics["memcpy_throughput"].value
        for case, outcome in outcomes_of(cases, info).items()
        if outcome.timings
    }
    slowest = []
    for family, target in _TARGETS.items():
        own = sorted((case for case in shares if case.family == family), key=shares.__getitem__)
        short = [f"{c.dtype}/{c.shape} {shares[c]:.3f}" for c in own if shares[c] < target]
        detail = (
            f"at {own[0].dtype}/{own[0].shape}; the median is "
            f"{statistics.median(shares[case] for case in own):.3f}, of {len(own)} cases"
        ) + f"; short of the target: {', '.join(short)}" * bool(short)
        yield at_least(
            target, f"{family}: the least share of memcpy's speed", shares[own[0]], "×", detail
        )
        slowest += own[:1] * bool(short)
    if slowest:
        yield from _counters([*slowest, *catalog.select(catalog.all_cases(), f"{_FLAT}$")], info)
        yield _writes_alone(info)


def _counters(cases: list[Case], info: DeviceInfo) -> Iterator[Figure]:
    order = Order({}, list(dict.fromkeys(cases)), [info], Settings())
    for case, kernels in ncu.read(ncu.find(), order, (_BUSY, _SMS, _READ, _WRITTEN, _TIME)).items():
        for number, own in enumerate(kernels, 1):
            yield Figure(
                name=f"{case.id}, kernel {number}: the memory's throughput, of its peak",
                value=own[_BUSY],
                unit="%",
                detail=f"{own[_TIME] / 1e3:.1f} µs; {own[_READ] / MIB:.1f} MiB read and "
                f"{own[_WRITTEN] / MIB:.1f} MiB written there; the SMs at {own[_SMS]:.0f}%",
            )


def _writes_alone(info: DeviceInfo) -> Figure:
    gpu, nbytes = open_gpu(info), 1024 * MIB
    at = gpu.allocate(2 * nbytes)
    works = (
        lambda: checked(cu.cuMemcpyDtoDAsync(at + nbytes, at, nbytes, gpu.stream)),
        lambda: checked(cu.cuMemsetD8Async(at, 1, 2 * nbytes, gpu.stream)),
    )
    copy, fill = (
        statistics.median(gpu.time(work, gated=False) or 0 for _ in range(9)) for work in works
    )
    return Figure(
        name="memset's share of memcpy's speed, on the same traffic", value=copy / fill, unit="×"
    )
