"""How sharp and how quick `compare` is."""

import contextlib
import shutil
import statistics
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import plugbench
from common import MIB, Figure, at_least, at_most
from plugbench.comparing.results import ComparedCase
from plugbench.core.errors import HarnessError
from plugbench.core.units import format_seconds
from plugbench.device.discovery import DeviceInfo
from plugbench.properties.table import TRIALS

PROCESSES = 10

_HERE = Path(__file__).parent
SMALL = [MIB + 4096 * n for n in range(10)]
"""Each takes about 5 µs."""
UP_TO_A_MILLISECOND = [int(n * MIB) for n in (1, 1.5, 2, 4, 8, 16, 32, 64, 256, 1400)]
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
            cases = self.compared(self._op(_USUAL_STEPS + more), SMALL[:4])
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
            skip=[*TRIALS] * is_brief,
        )
        if report.status in ("faulty", "incomplete"):
            raise HarnessError(str(report))
        return report.cases


@contextlib.contextmanager
def built(gpu: DeviceInfo) -> Iterator[_Builds]:
    with tempfile.TemporaryDirectory() as folder:
        yield _Builds(Path(folder), gpu)


def measure(gpu: DeviceInfo) -> Iterator[Figure]:
    with built(gpu) as builds:
        yield from _of_equals(
            [c for _ in range(PROCESSES) for c in builds.compared(builds.copy, UP_TO_A_MILLISECOND)]
        )
        slowed = builds.slowed()
        cases = [case for _ in range(PROCESSES) for case in builds.compared(slowed, SMALL)]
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
