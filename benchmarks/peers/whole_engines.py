"""Does `--whole` find what a plugin costs an engine, and nothing where there is nothing?

It needs TensorRT's builder, nvcc, and the headers in TENSORRT_ROOT. OUT gets each report, and
TIMINGS is a folder that keeps the timing caches.
"""

import contextlib
import json
import os
import tempfile
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import plugbench
from common import Figure, at_least, at_most
from plugbench.comparing.results import TimeRatio
from plugbench.comparing.verdicts import BY_WEIGHT
from plugbench.device.discovery import DeviceInfo
from plugbench.models.options import ModelOptions
from plugbench.storage import provenance
from plugbench.whole import recipes
from plugbench.whole.node_checks import ChosenChecks
from plugbench.whole.options import EngineOptions, WholeRun
from plugbench.whole.results import WholeData
from plugbench.whole.sides import Sides
from plugbench.whole.study import Study
from plugbench.whole.workshop import Workshop
from whole import library, networks

_REPEATS = 20
_AT_8: dict[networks.Network, str] = {
    networks.between_convolutions: "x:8x32x96x96",
    networks.resnet_50: "x:8x3x224x224",
    networks.unet: "x:8x3x256x256",
}
_LONG = "x:64x32x96x96"
"""For the small network, so that 1% of its time is more than a launch."""


def _compared(
    name: str, network: networks.Network, op_type: str, folder: Path, info: DeviceInfo
) -> plugbench.WholeReport:
    report = plugbench.compare_whole(
        *library.models(network, op_type, folder),
        folder / "lib.so",
        device=info.ordinal,
        fp16=network is not networks.before_a_concatenation,
        opt_shapes=_AT_8.get(network),
        timing_cache_file=Path(os.environ.get("TIMINGS", folder), network.__name__),
    )
    if out := os.environ.get("OUT"):
        Path(out, f"{name}.txt").write_text(f"{report}\n\n{report.to_text(verbose=True)}\n")
        Path(out, f"{name}.json").write_text(json.dumps(report.to_json()))
    return report


def _parts(name: str, report: plugbench.WholeReport) -> Iterator[Figure]:
    if not (report.old and report.costs):
        yield at_least(1, f"{name}: timed", 0, "", str(report).splitlines()[0])
        return
    cold, (cost,), (ceiling,) = report.times["cold"], report.costs, report.ceilings
    detail = f"{report.old.seconds * 1e6:.0f} µs, {cold.verdict}, mostly {cost.cause}"
    yield Figure(name=f"{name}: ratio", value=cold.ratio, unit="×", detail=detail)
    allowed = max(0.1 * abs(report.difference_seconds), 0.01 * report.old.seconds)
    rest, detail = (
        abs(report.difference_seconds - cost.total),
        f"of {report.difference_seconds * 1e6:.1f} µs",
    )
    yield at_most(round(allowed * 1e6, 1), f"{name}: not in its parts", rest * 1e6, "µs", detail)
    detail = f"{ceiling.formats} saves {(ceiling.format_seconds or 0) * 1e6:.1f} µs"
    yield Figure(
        name=f"{name}: most to gain", value=ceiling.gain_seconds * 1e6, unit="µs", detail=detail
    )
    yield at_most(10, f"{name}: beyond the builds", report.seconds - report.build_seconds, "s")


def measure(info: DeviceInfo) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as temporary:
        library.build((folder := Path(temporary)) / "lib.so")
        reported = {
            "4029": (networks.between_convolutions, "MyScale", "conversions"),
            "4345": (networks.before_a_concatenation, "MyAdd", "copies"),
        }
        for name, (network, op_type, cause) in reported.items():
            report = _compared(name, network, op_type, folder, info)
            is_found = report.status == "slower" and report.costs[0].cause == cause
            yield at_least(1, f"{name}: slower, for its {cause}", is_found, "")
            yield from _parts(name, report)
        yield from _parts("U-Net", _compared("unet", networks.unet, "MySwish", folder, info))
        resnet = networks.resnet_50, "MyAddRelu", folder, info
        if not Path(os.environ.get("TIMINGS", folder), networks.resnet_50.__name__).exists():
            _compared("resnet", *resnet)
        yield from _parts("ResNet-50", report := _compared("resnet", *resnet))
        yield at_most(60, "ResNet-50, with a warm cache", report.seconds, "s")
        report = _compared("transformer", networks.transformer, "MySwish", folder, info)
        yield from _parts("transformer", report)


def _repeated(
    model: Path, libraries: Sequence[Path], info: DeviceInfo, *, is_fresh: bool, **more: Any
) -> Generator[TimeRatio, None, None]:
    """In one worker, which spares each repeat the start of a builder."""
    asked = WholeRun(
        old=model,
        new=ModelOptions.of(model, {"library": libraries, "device": info.ordinal, **more}),
        engines=EngineOptions(fp16=True),
    )
    with contextlib.ExitStack() as life:
        sides = Sides(asked, life)
        assert sides.old
        setting = recipes.setting_of(sides.plan, asked.engines, {})
        workshop = life.enter_context(
            Workshop(sides.libraries, info, sides.plan.libraries.settings, None)
        )
        workshop.start(sides.shared)
        checks = Future[ChosenChecks]()
        checks.set_result(ChosenChecks(sides.plan, setting.sizes))
        while True:
            if is_fresh:
                workshop.timings.write_bytes(b"")
            report = WholeData(environment=provenance.environment(info))
            study = Study(sides.plan, setting, workshop, report, checks)
            old = study.build_other(sides.old)
            study.build_new(sides.new_name)
            study.time_against(old, None, can_fail=True)
            yield min(study.report.times.values(), key=lambda one: BY_WEIGHT.index(one.verdict))


def _tally(times: Iterator[TimeRatio]) -> tuple[Counter[str], str]:
    each = [next(times) for _ in range(_REPEATS)]
    verdicts, ratios = Counter[str](one.verdict for one in each), sorted(one.ratio for one in each)
    told = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    return (
        verdicts,
        f"{told}; {ratios[0]:.4f} to {ratios[-1]:.4f}, median {ratios[_REPEATS // 2]:.4f}",
    )


def against_itself(info: DeviceInfo) -> Iterator[Figure]:
    """Each repeat starts from an empty timing cache."""
    with tempfile.TemporaryDirectory() as name:
        network, built = networks.between_convolutions, library.build(Path(name, "lib.so"))
        _, model = library.models(network, "MyScale", Path(name))
        with contextlib.closing(
            _repeated(model, [built], info, is_fresh=True, opt_shapes=_AT_8[network])
        ) as times:
            verdicts, detail = _tally(times)
    yield at_most(
        0, f"faster or slower, of {_REPEATS}", verdicts["faster"] + verdicts["slower"], "", detail
    )


def one_percent(info: DeviceInfo) -> Iterator[Figure]:
    """Each plugin of NEW's library first waits. A trial with 4 µs tells how long it must."""
    with tempfile.TemporaryDirectory() as name:
        _, model = library.models(networks.between_convolutions, "MyScale", folder := Path(name))
        old, spin_ns = library.build(folder / "old.so"), 4000

        def times(spin_ns: int) -> Any:
            both = [old, library.build(folder / f"new{spin_ns}.so", spin_ns)]
            return contextlib.closing(
                _repeated(model, both, info, is_fresh=False, opt_shapes=_LONG)
            )

        with times(spin_ns) as trial:
            first = next(trial)
        spin_ns += round((1.01 - first.ratio) * first.old_seconds / 2 * 1e9)
        with times(spin_ns) as each:
            verdicts, detail = _tally(each)
    yield at_least(_REPEATS - 1, f"slower, of {_REPEATS}", verdicts["slower"], "", detail)
