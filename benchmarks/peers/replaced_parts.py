"""Does plugbench judge plugins in a model by the original, with nothing written by hand?

It needs the headers of TensorRT 10 or later in TENSORRT_ROOT. BERT is the folder of a BERT that
transformers has saved, of width 384 or less. JOBS checks run at once, and OUT gets their reports.

The plugins are put in by graph surgery, by functions, and by each of PyTorch's two exporters. The
stored figures used the first three layers of sentence-transformers/all-MiniLM-L6-v2, in fp16. In
`speed`, most of the time goes to the three sweeps, whose cost does not depend on the model's size.
"""

import argparse
import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from common import MIB, Figure, at_least, at_most
from faulty.catalogue import header_flags
from plugbench.device import discovery
from plugbench.device.discovery import DeviceInfo
from replaced import stack
from replaced.catalogue import FAULTS, MODELS

_HERE = Path(__file__).resolve().parent
_SOURCES = _HERE.parents[1] / "plugin_src"
_LARGE_WIDTH, _SMALL_WIDTH = 1368, 64
"""The first gives 50 nodes 500 MB of weights."""


class Outcome(NamedTuple):
    name: str
    verdict: str
    detail: str


def _build(folder: Path, info: DeviceInfo) -> list[str]:
    """Returns the options that name the library and the device."""
    on_host = ["c++", f"-I{_SOURCES}", f"-I{_SOURCES}/tensorrt/host", "-xc++", "-march=native"]
    on_gpu = ["nvcc", "-arch=native", "-lineinfo", "-diag-suppress=997", "-Xcompiler"]
    flags, library = ["-fPIC", "-std=c++17", "-O2", "-shared", *header_flags()], folder / "lib.so"
    source = str(_HERE / "replaced/plugins.cu")
    compiler = on_gpu if info.is_gpu else on_host
    subprocess.run([*compiler, *flags, source, "-o", str(library)], check=True)
    return ["--library", str(library), "--device", str(info.ordinal) if info.is_gpu else "cpu"]


def _export(folder: Path) -> None:
    """Only what the folder lacks, so a machine that is given the files needs no exporter."""
    folder.mkdir(parents=True, exist_ok=True)
    lacks_own = not (folder / MODELS["detector_dynamo"].exported).exists()
    lacks_bert = "BERT" in os.environ and not (folder / MODELS["bert_surgery"].exported).exists()
    if lacks_own or lacks_bert:
        from replaced import exports
    if lacks_own:
        exports.write_own(folder)
    if lacks_bert:
        exports.write_bert(folder, os.environ["BERT"])


def _command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "plugbench", "check", *map(str, arguments), "--json"]


def _report(name: str, output: str, errors: str) -> dict[str, Any]:
    if out := os.environ.get("OUT"):
        Path(out, f"{name}.json").write_text(output)
        Path(out, f"{name}.log").write_text(errors)
    try:
        return dict(json.loads(output))
    except json.JSONDecodeError:
        return {"status": "broke", "findings": [], "incomplete": [errors.strip()[-500:]]}


def _judge(name: str, folder: Path, scratch: Path, options: Sequence[str]) -> Outcome:
    base, plant = FAULTS.get(name, (name, None))
    if not (folder / MODELS[base].exported).exists():
        return Outcome(name, "not run", "needs BERT")
    model, original = MODELS[base].load(folder), MODELS[base].original
    guilty = {node.name for node in plant(model.graph)} if plant else set()
    onnx.save(model, path := scratch / f"{name}.onnx")
    reference = ["--reference", folder / original] if original else []
    command = _command(path, *reference, "--input", folder / MODELS[base].sample, *options)
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    report = _report(name, done.stdout, done.stderr)
    said = {one["node"]: one["message"] for one in reversed(report["findings"])}
    verdicts = {"faulty": "accused"}
    if plant:
        found = "found" if said.keys() <= guilty else "found, and others"
        verdicts = {"faulty": found if said.keys() & guilty else "wrong node", "passed": "missed"}
    lines = [*(f"{node}: {message}" for node, message in said.items()), *report["incomplete"]]
    detail = "\n    ".join([f"{time.perf_counter() - start:.0f} s", *lines])
    return Outcome(name, verdicts.get(report["status"], report["status"]), detail)


def _outcomes(
    info: DeviceInfo, names: Sequence[str], folder: Path | None, options: Sequence[str] = ()
) -> Iterator[Outcome]:
    jobs = int(os.environ.get("JOBS", "1"))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as pool:
        _export(files := folder or Path(scratch, "exported"))
        options = [*_build(Path(scratch), info), *options]
        yield from pool.map(lambda name: _judge(name, files, Path(scratch), options), names)


def measure(info: DeviceInfo) -> Iterator[Figure]:
    outcomes = list(_outcomes(info, [*MODELS, *FAULTS], None))
    for title, names, wanted in (("right models", MODELS, "passed"), ("faults", FAULTS, "found")):
        rest = [f"{n}: {verdict}" for n, verdict, _ in outcomes if n in names and verdict != wanted]
        yield at_least(len(names), f"{title} {wanted}", len(names) - len(rest), "", ", ".join(rest))


def _proportional_bytes(pid: int) -> int:
    """The PSS of a process and its descendants, in which a page that they share counts once."""
    total = 0
    with contextlib.suppress(OSError):
        maps = Path(f"/proc/{pid}/smaps").read_text()
        total += 1024 * sum(map(int, re.findall(r"\nPss:\s*(\d+)", maps)))
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                total += _proportional_bytes(int(stat.parent.name))
    return total


def _cost(folder: Path, count: int, width: int, options: Sequence[str]) -> tuple[float, int, str]:
    """The seconds, the peak of host memory, and the status."""
    stack.write(folder, count, width)
    command = _command(folder / "model.onnx", "--reference", folder / "original.onnx", *options)
    output, errors, peak, start = folder / "output", folder / "errors", 0, time.perf_counter()
    with output.open("w") as out, errors.open("w") as err:
        process = subprocess.Popen(command, stdout=out, stderr=err)
        while process.poll() is None:
            peak = max(peak, _proportional_bytes(process.pid))
            time.sleep(0.2)
    report = _report(f"{count}x{width}", output.read_text(), errors.read_text())
    return time.perf_counter() - start, peak, report["status"]


def speed(info: DeviceInfo, options: Sequence[str] = ()) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = [*_build(folder, info), *options]
        seconds, peak, status = _cost(folder, 50, _LARGE_WIDTH, options)
        size, statuses = (folder / "model.onnx").stat().st_size, [status]
        yield at_most(60, f"time: 50 nodes and {size / 1e6:.0f} MB", seconds, "s")
        yield at_most(2, "its host memory, over its size", peak / size, "×", f"{peak // MIB} MiB")
        costs = {count: _cost(folder, count, _SMALL_WIDTH, options) for count in (5, 50, 500)}
    for count in (5, 50):
        few, many = costs[count][0], costs[10 * count][0]
        detail = f"{many:.1f} s, {few:.1f} s"
        yield at_most(10, f"time: {10 * count} nodes, over {count}", many / few, "×", detail)
    statuses += [status for _, _, status in costs.values()]
    yield at_least(4, "those models that passed", statuses.count("passed"), "", ", ".join(statuses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only those whose name has one of these")
    parser.add_argument("--models", type=Path, help="a folder that keeps the exported models")
    parser.add_argument("--device", default="0", help="a GPU's number, or cpu")
    parser.add_argument("--options", type=shlex.split, default=[], help="more for each check")
    parser.add_argument("--speed", action="store_true", help="measure time and memory instead")
    given = parser.parse_args()
    info = discovery.select(given.device)[0]
    if given.speed:
        for one in speed(info, given.options):
            print(
                f"{one.name:36}{one.value:8.3g} {one.unit:2}{one.target:12}{one.detail}", flush=True
            )
        return
    names = [name for name in (*MODELS, *FAULTS) if any(n in name for n in given.names or [""])]
    totals: Counter[str] = Counter()
    for name, verdict, detail in _outcomes(info, names, given.models, given.options):
        totals[f"{'faults' if name in FAULTS else 'right models'} {verdict}"] += 1
        print(f"{name:24}{verdict:20}{detail}", flush=True)
    print(", ".join(f"{name}: {count}" for name, count in sorted(totals.items())))


if __name__ == "__main__":
    main()
