"""Builds and runs copy_strategies.cu, which needs nvcc and a Hopper GPU or later.

The flat copy keeps 256 threads to a block. Blocks of 1,024 are up to 1% faster on an H100, but cost
an H200 several times that. Bulk copies through shared memory gain too little to reach a missed
target.
"""

import csv
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import Figure
from plugbench.core.units import format_bytes
from plugbench.device.discovery import DeviceInfo


def measure(info: DeviceInfo) -> Iterator[Figure]:
    source = Path(__file__).with_suffix(".cu")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "copy_strategies")
        subprocess.run(
            ["nvcc", "-O3", "-std=c++17", "-arch=sm_90", source, "-o", program], check=True
        )
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": info.uuid}
        table = subprocess.check_output([program], env=environment, text=True)
    for strategy, size, *times in csv.reader(table.splitlines()):
        for figure, microseconds in zip(("cold", "graph"), times, strict=True):
            name = f"{strategy}, {format_bytes(int(size))}, {figure}"
            yield Figure(name=name, value=float(microseconds), unit="µs")
