"""The timer beside nvbench at its defaults, on the same launches, buffers and stream."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import Figure, fp16_case, open_gpu, verified
from plugbench.core.errors import HarnessError
from plugbench.core.units import format_bytes
from plugbench.device.discovery import DeviceInfo
from plugbench.measure.timer import Timer

SHAPES = ("1x1x4096", "1x128x4096", "1x2048x4096", "1x8192x4096", "8x8192x4096")
VARIANTS = ("tuned", "corrected")


class _Stream:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


def measure(info: DeviceInfo) -> Iterator[Figure]:
    import cuda.bench as nvbench

    gpu = open_gpu(info)
    cases = {c.id: c for c in (fp16_case(v, shape) for shape in SHAPES for v in VARIANTS)}
    ours: dict[str, tuple[str, float, float]] = {}

    def both(state: Any) -> None:
        case = cases[state.get_string("case")]
        with verified(case, gpu) as (buffers, variant):
            timer = Timer(gpu, variant.enqueue, buffers.plan.traffic_bytes)
            start = time.perf_counter()
            cold = timer.cold()
            timer.graph(cold)
            if not cold:
                raise HarnessError("The GPU is throttled.")
            name = f"{case.variant}, {format_bytes(buffers.plan.tensor('hidden').nbytes)}"
            ours[case.id] = name, cold.median, time.perf_counter() - start
            state.set_stream(_Stream(gpu.stream))
            state.exec(lambda _: variant.enqueue(), batched=True)

    nvbench.register(both).add_string_axis("case", list(cases))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "nvbench.json")
        arguments = ["--devices", str(info.ordinal), "--quiet", "--json", str(path)]
        nvbench.run_all_benchmarks(["nvbench", *arguments])
        states = json.loads(path.read_text())["benchmarks"][0]["states"]

    our_total = their_total = 0.0
    for state in states:
        values = {s["tag"]: s["data"][0]["value"] for s in state["summaries"] if s.get("data")}
        theirs = float(values["nv/cold/time/gpu/median"])
        their_wall = float(values["nv/cold/walltime"]) + float(values["nv/batch/walltime"])
        name, cold, wall = ours[state["axis_values"][0]["value"]]
        our_total, their_total = our_total + wall, their_total + their_wall
        yield Figure(
            name=f"cold median less nvbench's: {name}",
            value=round((cold - theirs) * 1e6, 3),
            unit="µs",
            detail=(
                f"{cold * 1e6:.2f} against {theirs * 1e6:.2f} µs; "
                f"wall {wall:.3f} against {their_wall:.2f} s"
            ),
            target="within 3% or 0.6 µs",
            met=abs(cold - theirs) <= max(0.03 * theirs, 0.6e-6),
        )
    yield Figure(
        name="nvbench's wall time over the timer's",
        value=their_total / our_total,
        unit="×",
        detail=f"{their_total:.1f} against {our_total:.2f} s for {len(states)} cases",
        target="20 or more",
        met=their_total >= 20 * our_total,
    )
