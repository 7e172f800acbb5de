"""The entries here are as driver 580 writes them."""

import pytest

from plugbench.device.error_log import refused_launch

INVALID = "Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuLaunchKernel"
WAITS = "Returning 900 (CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) from cuStreamSynchronize"


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        (["Grid Dimension X must be nonzero", INVALID], "Grid Dimension X must be nonzero"),
        ([WAITS, INVALID], "CUDA_ERROR_INVALID_VALUE"),
        ([WAITS], None),
        (["Returning 901 (CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) from cuLaunchKernel"], None),
        (["Allocation not found", INVALID.replace("LaunchKernel", "MemcpyDtoDAsync_v2")], None),
        ([], None),
    ],
)
def test_a_refused_launch_is_told_from_other_errors(entries, reason):
    log = "".join(f"[04:01:18.928][140339660132672][CUDA][E] {entry}\n" for entry in entries)
    assert refused_launch(log) == reason
