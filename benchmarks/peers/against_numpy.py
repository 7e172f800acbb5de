"""Verifying 512 MiB on the device, beside copying it back and comparing in numpy."""

import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np

from common import Figure, fp16_case, open_gpu, verified
from plugbench.core.errors import HarnessError
from plugbench.device.discovery import DeviceInfo
from plugbench.verify.verifier import Verifier


def _median_seconds(is_right: Callable[[], bool]) -> float:
    durations = []
    for _ in range(5):
        start = time.perf_counter()
        if not is_right():
            raise HarnessError("The output is wrong.")
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def measure(info: DeviceInfo) -> Iterator[Figure]:
    gpu = open_gpu(info)
    with verified(fp16_case("corrected", "8x8192x4096"), gpu) as (buffers, variant):
        nbytes = buffers.plan.tensor("hidden").nbytes
        # numpy at its best: the expected bytes are on the host already, and compared 8 at a time.
        expected = gpu.download(buffers.addresses["hidden"], nbytes).view(np.uint64)

        def in_numpy() -> bool:
            found = gpu.download(buffers.addresses["hidden_out"], nbytes)
            return np.array_equal(found.view(np.uint64), expected)

        def one_look() -> bool:
            return not buffers.scan().bad_output_bytes

        def every_check() -> bool:
            verifier = Verifier(buffers, variant)
            verifier.verify(skip=["repeats"])
            return not verifier.findings

        theirs = _median_seconds(in_numpy)
        ours = {
            "one look at outputs, inputs and guards": _median_seconds(one_look),
            "all of verification, five launches": _median_seconds(every_check),
        }
    for name, seconds in ours.items():
        yield Figure(
            name=f"one numpy comparison of 512 MiB over {name}",
            value=theirs / seconds,
            unit="×",
            detail=f"{theirs * 1e3:.0f} against {seconds * 1e3:.2f} ms",
            target="20 or more",
            met=theirs >= 20 * seconds,
        )
