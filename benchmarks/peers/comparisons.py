"""How sharp and how quick `compare` is, alone and beside nvbench."""

import contextlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import plugbench
from common import MIB, Figure, at_least, at_most
from plugbench.comparing.results import ComparedCase
from plugbench.core.errors import HarnessError
from plugbench.core.finding import TRIALS
from plugbench.core.units import format_seconds
from plugbench.device.discovery import DeviceInfo

PROCESSES = 10

_HERE = Path(__file__).parent
_SMALL = [MIB + 4096 * n for n in range(10)]
"""Each takes about 5 µs."""
_UP_TO_A_MILLISECOND = [int(n * MIB) for n in (1, 1.5, 2, 4, 8, 16, 32, 64, 256, 1400)]
_BESIDE_NVBENCH = _SMALL[: int(os.environ.get("NVBENCH_CASES", "10"))]
"""nvbench takes 10 s for each, in each of its three runs."""
_USUAL_STEPS, _FIRST_GUESS, _SLOWDOWN = 4, 8, 0.03

_BINDING = """\
import ctypes

library = ctypes.CDLL({library!r})


def launch(*words):
    if status := library.run(*map(ctypes.c_void_p, (*words, {steps}))):
        raise RuntimeError(f"CUDA status {{status}}")


def run(inputs, outputs, stream):
    launch(inputs[0].data_ptr(), outputs[0].data_ptr(), inputs[0].size, stream)
"""


class _Builds:
    """Copies of one library, each in a folder of its own."""

    def __init__(self, folder: Path, gpu: DeviceInfo) -> None:
        self._folder, self._gpu, self._library = folder, gpu, folder / "libcopy.so"
        flags = ("-arch=native", "-shared", "-Xcompiler=-fPIC", "-o", self._library)
        subprocess.run(["nvcc", *flags, _HERE / "delayed_copy.cu"], check=True)
        self.old, self.copy = self._op(_USUAL_STEPS), self._op(_USUAL_STEPS)

    def _op(self, steps: int) -> Path:
        library = Path(shutil.copy(self._library, tempfile.mkdtemp(dir=self._folder)))
        library.with_name("op.py").write_text(_BINDING.format(library=str(library), steps=steps))
        return library.with_name("op.py")

    def slowed(self) -> Path:
        """With the delay that comes nearest to 3% in a few comparisons, which do not count."""
        slowdowns, more = dict[int, float](), _FIRST_GUESS
        while more not in slowdowns and len(slowdowns) < 5:
            cases = self.compared(self._op(_USUAL_STEPS + more), _SMALL[:4])
            slowdowns[more] = statistics.fmean(case.times["cold"].ratio for case in cases) - 1
            more = max(1, round(more * (_SLOWDOWN / max(slowdowns[more], 0.005)) ** 0.7))
        return self._op(_USUAL_STEPS + min(slowdowns, key=lambda n: abs(slowdowns[n] - _SLOWDOWN)))

    def compared(
        self, new: Path, sizes: Sequence[int], *, is_brief: bool = True
    ) -> list[ComparedCase]:
        """Each call has processes of its own. The trials would say nothing of the timer."""
        report = plugbench.compare(
            f"{self.old}:run",
            f"{new}:run",
            [("x:int8:N",)],
            "identity",
            self._gpu.ordinal,
            sizes={"N": sizes},
            max_mib=2048,
            skip=TRIALS * is_brief,
        )
        if report.status in ("faulty", "incomplete"):
            raise HarnessError(str(report))
        return report.cases


@contextlib.contextmanager
def _builds(gpu: DeviceInfo) -> Iterator[_Builds]:
    with tempfile.TemporaryDirectory() as folder:
        yield _Builds(Path(folder), gpu)


def measure(gpu: DeviceInfo) -> Iterator[Figure]:
    with _builds(gpu) as builds:
        yield from _of_equals(
            [
                c
                for _ in range(PROCESSES)
                for c in builds.compared(builds.copy, _UP_TO_A_MILLISECOND)
            ]
        )
        slowed = builds.slowed()
        cases = [case for _ in range(PROCESSES) for case in builds.compared(slowed, _SMALL)]
    cold = [case.times["cold"] for case in cases]
    ratios = [one.ratio for one in cold]
    usual = format_seconds(statistics.median(one.old_seconds or 0 for one in cold))
    detail = (
        f"of {len(cold)}, at {usual}; the ratios are {min(ratios):.4f} to {max(ratios):.4f}, and "
        f"their mean is {statistics.fmean(ratios):.4f}"
    )
    yield at_least(
        95,
        "a 3% slowdown is called slower, cold",
        sum(t.verdict == "slower" for t in cold),
        "",
        detail,
    )
    yield at_least(95, "and is beyond the threshold of 2%, cold", sum(t.fails for t in cold), "")


def _of_equals(cases: Sequence[ComparedCase]) -> Iterator[Figure]:
    verdicts = Counter(case.verdict for case in cases)
    called = [
        f"{c.id} {n} {t.ratio:.4f}"
        for c in cases
        for n, t in c.times.items()
        if t.verdict in ("faster", "slower")
    ]
    apart = sum(bool(case.apart) for case in cases)
    detail = f"{dict(verdicts)}; {apart} in separate processes; {'; '.join(called)}"
    yield at_most(
        1,
        "an op against its copy is called faster or slower",
        verdicts["faster"] + verdicts["slower"],
        "",
        detail.strip("; "),
    )
    for name in ("cold", "graph"):
        times = [case.times[name] for case in cases]
        widths = [100 * one.estimate.half_width() for one in times]
        seconds = [one.old_seconds or 0 for one in times]
        detail = (
            f"the median is {statistics.median(widths):.2f}%, and {sum(w <= 0.5 for w in widths)} "
            f"of {len(widths)} are within 0.5%; from {format_seconds(min(seconds))} to "
            f"{format_seconds(max(seconds))}"
        )
        yield at_most(0.5, f"the widest half of a 95% interval, {name}", max(widths), "%", detail)
        holding = sum(one.interval[0] <= 1 <= one.interval[1] for one in times)
        furthest = 100 * max(abs(one.ratio - 1) for one in times)
        yield Figure(
            name=f"the furthest ratio from 1, {name}",
            value=furthest,
            unit="%",
            detail=f"{holding} of {len(times)} intervals hold 1",
        )
    seconds = [case.seconds for case in cases]
    yield at_most(
        0.5,
        "the longest timing of a case, cold and graph",
        max(seconds),
        "s",
        f"the median is {statistics.median(seconds):.2f} s",
    )


def beside_nvbench(gpu: DeviceInfo) -> Iterator[Figure]:
    """Both at their defaults. One run of nvbench on OLD serves both of its comparisons."""
    with _builds(gpu) as builds:
        news = {"its copy": builds.copy, "a delay of 3%": builds.slowed()}
        old_json, old_seconds = _under_nvbench(builds.old, gpu)
        theirs = ours = timing = 0.0
        for name, new in news.items():
            new_json, seconds = _under_nvbench(new, gpu)
            theirs += old_seconds + seconds
            for script in ("nvbench_compare", "nvbench_compare_robust"):
                counts = _their_verdicts(script, old_json, new_json)
                yield _called(f"{script} against {name}", counts["SLOW"] + counts["FAST"], counts)
            began = time.perf_counter()
            cases = builds.compared(new, _BESIDE_NVBENCH, is_brief=False)
            ours, timing = (
                ours + time.perf_counter() - began,
                timing + sum(c.seconds for c in cases),
            )
            own = Counter(str(case.times["cold"].verdict) for case in cases)
            yield _called(f"compare against {name}", own["slower"] + own["faster"], own)
    for what, seconds in (("compare's timing", timing), ("all of compare, with its checks", ours)):
        detail = (
            f"{theirs:.1f} against {seconds:.1f} s for {len(news) * len(_BESIDE_NVBENCH)} pairs"
        )
        yield at_least(20, f"nvbench's wall time over {what}", theirs / seconds, "×", detail)


def _called(name: str, count: int, counts: Counter[str]) -> Figure:
    return Figure(
        name=f"{name}: called faster or slower", value=count, unit="", detail=str(dict(counts))
    )


def _under_nvbench(op: Path, gpu: DeviceInfo) -> tuple[Path, float]:
    path, began = op.with_name("nvbench.json"), time.perf_counter()
    options = ("--devices", str(gpu.ordinal), "--quiet", "--jsonbin", path)
    subprocess.run(
        [sys.executable, __file__, op, *options], check=True, timeout=60 * len(_BESIDE_NVBENCH)
    )
    return path, time.perf_counter() - began


def _their_verdicts(script: str, old: Path, new: Path) -> Counter[str]:
    command = [
        sys.executable,
        "-m",
        f"cuda.bench.scripts.{script}",
        "--no-color",
        str(old),
        str(new),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, check=False)
    counts = Counter(re.findall(r"^\|.*(SAME|SLOW|FAST|AMBG|\?\?\?\?)", shown.stdout, re.MULTILINE))
    if counts.total() != len(_BESIDE_NVBENCH):
        raise HarnessError(f"{script} did not judge every case: {shown.stdout}{shown.stderr}")
    return counts


def _as_nvbench_program(op: str, *options: str) -> None:
    import cuda.bench as nvbench

    from plugbench.core import functions
    from plugbench.device.driver import checked, cu

    def copy(state: Any) -> None:
        nbytes, launch = state.get_int64("N"), functions.module_at(op).launch
        source, target = (int(checked(cu.cuMemAlloc(nbytes))) for _ in range(2))
        state.exec(lambda own: launch(source, target, nbytes, own.get_stream().addressof()))

    nvbench.register(copy).add_int64_axis("N", _BESIDE_NVBENCH)
    nvbench.run_all_benchmarks(["nvbench", *options])


if __name__ == "__main__":
    _as_nvbench_program(*sys.argv[1:])
