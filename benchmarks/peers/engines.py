"""What engines cost: in a launch, in `asv run` and `diagnose`, and in memory. Needs TensorRT."""

import itertools
import resource
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from common import MIB, Figure, fp16_case, open_gpu, outcomes_of, run_here
from plugbench.core.errors import HarnessError, UsageError
from plugbench.core.result import Outcome
from plugbench.device.discovery import DeviceInfo
from plugbench.suite import catalog
from whole_run import timed

ENGINE = r"/engine\.(weak|strong)"
"""Those of update_inputs."""
BUILDS = 200


def measure(info: DeviceInfo) -> Iterator[Figure]:
    outcomes = outcomes_of(catalog.select(catalog.all_cases(), f"/tuned{ENGINE}"), info).values()
    if not any(outcome.timings for outcome in outcomes):
        raise UsageError(f"No engine case ran. {next(iter(outcomes)).reason}")
    yield from _over_direct([outcome for outcome in outcomes if outcome.timings])
    yield from _wall_times(info)
    yield from _memory(info)


def _over_direct(outcomes: Sequence[Outcome]) -> Iterator[Figure]:
    bare = [one for one in outcomes if one.hosting and not one.hosting.reformats]
    for figure in ("graph", "cold"):
        pairs = [(o.metric(f"{figure}_over_direct"), o.seconds(figure)) for o in bare]
        costs = [(cost, total - cost) for cost, total in pairs if cost is not None and total]
        is_within = all(cost <= max(1e-6, 0.1 * direct) for cost, direct in costs)
        yield Figure(
            name=f"most that an engine with no reformats adds to tuned, {figure}",
            value=max(costs)[0] * 1e6,
            unit="µs",
            detail=f"the least is {min(costs)[0] * 1e6:.2f}, of {len(costs)} cases",
            target="10% or 1 µs" if figure == "graph" else None,
            met=is_within if figure == "graph" else None,
        )


def _wall_times(info: DeviceInfo) -> Iterator[Figure]:
    asv_run = ("asv", "run", "--dry-run", "-b", ENGINE)
    for name, visible, command, most in (
        ("asv run of the engine cases alone", info.uuid, asv_run, 120),
        ("diagnose on the GPU", info.uuid, ("plugbench", "diagnose", "--host", "engine"), 30),
        ("diagnose on cpu", "", ("plugbench", "diagnose", "--device", "cpu"), 10),
    ):
        seconds, peak = timed(visible, *command)
        yield Figure(
            name=name,
            value=seconds,
            unit="s",
            detail=f"peak host memory {peak / MIB:.0f} MiB",
            target=f"{most} or less",
            met=seconds <= most,
        )


def _memory(info: DeviceInfo) -> Iterator[Figure]:
    """Each width is outside the shared profiles, so each case builds, loads and runs an engine."""
    gpu, widths = open_gpu(info), itertools.count(8)
    case = replace(fp16_case("tuned", "1x128x4096"), host="engine.pinned")

    def held_after(builds: int) -> tuple[int, int]:
        for width in itertools.islice(widths, builds):
            outcome = run_here(replace(case, shape=f"2x200x{width}"), gpu)
            if outcome.verdict != "correct":
                raise HarnessError(f"An engine for width {width} failed: {outcome.reason}")
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return pages * resource.getpagesize(), -gpu.free_bytes()

    before = held_after(40)  # by then the cache of engines is full
    after = held_after(BUILDS)
    for where, first, last in zip(("host", "GPU"), before, after, strict=True):
        yield Figure(
            name=f"growth of {where} memory over {BUILDS} engine builds",
            value=(last - first) / MIB,
            unit="MiB",
            detail=f"from {first / MIB:.0f} MiB" if where == "host" else "",
            target="under 16",
            met=last - first < 16 * MIB,
        )
