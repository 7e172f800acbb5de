"""Does `--whole` find what a plugin costs an engine, and nothing where there is nothing?

It needs TensorRT's builder, nvcc, and the headers in TENSORRT_ROOT. OUT gets each report, and
TIMINGS is a folder that keeps the timing caches.

The first two networks follow NVIDIA/TensorRT issues 4029 and 4345. All have a batch of 8 and
--fp16, except the second, which has 4 and fp32. That one has only two layers from which to tell
the cost of the profiler's events, so its parts add up badly.
"""

import contextlib
import itertools
import json
import os
import statistics
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

import plugbench
from common import Figure, at_least, at_most
from plugbench.comparing.results import TimeRatio
from plugbench.comparing.verdicts import BY_WEIGHT
from plugbench.core.job import Settings
from plugbench.core.ops import Plugin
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

_REPEATS, _TRIAL_NS = 20, 4000
_AT_8: dict[networks.Network, str] = {
    networks.between_convolutions: "x:8x32x96x96",
    networks.resnet_50: "x:8x3x224x224",
    networks.unet: "x:8x3x256x256",
}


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
    detail = (
        f"{', '.join(ceiling.formats) or 'another format'} saves "
        f"{(ceiling.format_seconds or 0) * 1e6:.1f} µs"
    )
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


def transformer(info: DeviceInfo) -> Iterator[Figure]:
    """TensorRT 8.5 does not build it without cuBLAS."""
    with tempfile.TemporaryDirectory() as name:
        library.build((folder := Path(name)) / "lib.so")
        report = _compared("transformer", networks.transformer, "MySwish", folder, info)
    yield from _parts("transformer", report)


@contextlib.contextmanager
def _workshop(folder: Path, info: DeviceInfo) -> Iterator[Workshop]:
    """All repeats share it, which spares each the start of a builder."""
    built = Plugin(str(library.build(folder / "lib.so")), "")
    with Workshop([built], info, Settings(), None) as workshop:
        workshop.start(None)
        yield workshop


def _repeated(
    old: Path, new: Path, workshop: Workshop, info: DeviceInfo, shapes: str | None = None
) -> Iterator[TimeRatio]:
    """Each has builds of its own, and is the cold or the graph ratio, whichever says more."""
    given = {"library": new.with_name("lib.so"), "device": info.ordinal, "opt_shapes": shapes}
    asked = WholeRun(old=old, new=ModelOptions.of(new, given), engines=EngineOptions(fp16=True))
    with contextlib.ExitStack() as life:  # the plan's own worker is not needed after this
        sides = Sides(asked, life)
        setting = recipes.setting_of(sides.plan, asked.engines, {})
        checks = Future[ChosenChecks]()
        checks.set_result(ChosenChecks(sides.plan, setting.sizes))
    assert sides.old
    report = WholeData(environment=provenance.environment(info))
    while True:
        study = Study(sides.plan, setting, workshop, report, checks)
        file = study.build_other(sides.old)
        study.build_new(sides.new_name)
        study.time_against(sides.old, file, None, can_fail=True)
        yield min(study.report.times.values(), key=lambda one: BY_WEIGHT.index(one.verdict))


def _tally(each: Sequence[TimeRatio]) -> tuple[Counter[str], str]:
    verdicts, ratios = Counter[str](one.verdict for one in each), sorted(one.ratio for one in each)
    told = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    spread = f"{ratios[0]:.4f} to {ratios[-1]:.4f}, median {statistics.median(ratios):.4f}"
    return verdicts, f"{told}; {spread}"


def against_itself(info: DeviceInfo) -> Iterator[Figure]:
    """Each repeat starts from an empty timing cache."""
    network, each = networks.between_convolutions, []
    with tempfile.TemporaryDirectory() as name, _workshop(folder := Path(name), info) as workshop:
        _, model = library.models(network, "MyScale", folder)
        for time in itertools.islice(
            _repeated(model, model, workshop, info, _AT_8[network]), _REPEATS
        ):
            each.append(time)
            workshop.timings.write_bytes(b"")
    verdicts, detail = _tally(each)
    wrong = verdicts["faster"] + verdicts["slower"]
    yield at_most(0, f"faster or slower, of {_REPEATS}", wrong, "", detail)


def one_percent(info: DeviceInfo) -> Iterator[Figure]:
    """NEW's plugin first waits. A trial tells how long it must, since its launch takes time too."""
    with tempfile.TemporaryDirectory() as name, _workshop(folder := Path(name), info) as workshop:

        def saved(spin_ns: int) -> Path:
            net = networks.Net(["MyScale"], spin_ns=spin_ns)
            return net.save(networks.two_convolutions, folder / f"{spin_ns}.onnx")

        trial = next(_repeated(saved(0), saved(_TRIAL_NS), workshop, info))
        spin_ns = _TRIAL_NS + round((1.01 - trial.ratio) * (trial.old_seconds or 0) * 1e9)
        times = _repeated(saved(0), saved(max(spin_ns, 1)), workshop, info)
        verdicts, detail = _tally(list(itertools.islice(times, _REPEATS)))
    yield at_least(_REPEATS - 1, f"slower, of {_REPEATS}", verdicts["slower"], "", detail)
