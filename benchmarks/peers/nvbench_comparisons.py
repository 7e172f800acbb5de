"""`compare` beside nvbench and its two compare scripts, on the pairs of comparisons.py."""

import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from common import Figure, at_least
from comparisons import SMALL, UP_TO_A_MILLISECOND, built
from plugbench.core import functions
from plugbench.core.errors import HarnessError
from plugbench.device.discovery import DeviceInfo

_SCRIPTS = ("nvbench_compare", "nvbench_compare_robust")


def measure(gpu: DeviceInfo) -> Iterator[Figure]:
    """All at their defaults. nvbench's wall time is that of its two runs, without a script."""
    theirs, ours, count = 0.0, dict[str, float](), 0
    with built(gpu) as builds:
        for name, new, sizes in (
            ("its copy", builds.copy, UP_TO_A_MILLISECOND),
            ("a delay of 3%", builds.slowed(), SMALL),
        ):
            began = time.perf_counter()
            files = [_under_nvbench(op, sizes, gpu) for op in (builds.old, new)]
            theirs, count = theirs + time.perf_counter() - began, count + len(sizes)
            for script in _SCRIPTS:
                yield _their_verdicts(f"{script} against {name}", script, files, len(sizes))

            began = time.perf_counter()
            builds.compared(new, sizes)
            between = time.perf_counter()
            cases = builds.compared(new, sizes, is_brief=False)
            for what, seconds in (
                ("compare's timing", sum(case.seconds for case in cases)),
                ("compare without the trials", between - began),
                ("compare with every check", time.perf_counter() - between),
            ):
                ours[what] = ours.get(what, 0) + seconds
            cold = [case.times["cold"] for case in cases]
            verdicts = Counter(str(one.verdict) for one in cold)
            yield _called(
                f"compare against {name}",
                verdicts["slower"] + verdicts["faster"],
                verdicts,
                [100 * (one.ratio - 1) for one in cold],
            )
    for what, seconds in ours.items():
        detail = f"{theirs:.1f} against {seconds:.1f} s for {count} pairs"
        yield at_least(20, f"nvbench's wall time over {what}", theirs / seconds, "×", detail)


def _called(name: str, count: int, verdicts: Counter[str], percents: Sequence[float]) -> Figure:
    changes = f"; NEW takes {min(percents):+.2f}% to {max(percents):+.2f}%" if percents else ""
    detail = f"{dict(verdicts)}{changes}"
    return Figure(name=f"{name}: called faster or slower", value=count, unit="", detail=detail)


def _under_nvbench(op: Path, sizes: Sequence[int], gpu: DeviceInfo) -> Path:
    path = op.with_name(f"nvbench-{max(sizes)}.json")
    axis = f"N=[{','.join(map(str, sizes))}]"
    options = ("--devices", str(gpu.ordinal), "--axis", axis, "--quiet", "--jsonbin", path)
    subprocess.run([sys.executable, __file__, op, *options], check=True, timeout=60 * len(sizes))
    return path


def _their_verdicts(name: str, script: str, files: Sequence[Path], count: int) -> Figure:
    command = [sys.executable, "-m", f"cuda.bench.scripts.{script}", "--no-color", *map(str, files)]
    shown = subprocess.run(command, capture_output=True, text=True, check=False)
    verdicts = Counter(re.findall(r"(SAME|SLOW|FAST|AMBG|\?{4}) *\|$", shown.stdout, re.MULTILINE))
    if verdicts.total() != count:
        raise HarnessError(f"{script} did not judge every case: {shown.stdout}{shown.stderr}")
    # Only the older script has a column for the difference, just before the verdict.
    percents = re.findall(r"\| +(-?[\d.]+)% \|[^|]*\|$", shown.stdout, re.MULTILINE)
    return _called(name, verdicts["SLOW"] + verdicts["FAST"], verdicts, [*map(float, percents)])


def _as_nvbench_program(op: str, *options: str) -> None:
    import cuda.bench as nvbench

    from plugbench.device.driver import checked, cu

    def copy(state: Any) -> None:
        nbytes, launch = state.get_int64("N"), functions.module_at(op).launch
        source, target = (int(checked(cu.cuMemAlloc(nbytes))) for _ in range(2))
        state.exec(lambda own: launch(source, target, nbytes, own.get_stream().addressof()))

    nvbench.register(copy).add_int64_axis("N", SMALL)
    nvbench.run_all_benchmarks(["nvbench", *options])


if __name__ == "__main__":
    _as_nvbench_program(*sys.argv[1:])
