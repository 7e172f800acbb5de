"""`plugbench check` on right computations and subtly wrong siblings, beside `assert_close`.

check has its defaults, except --precision tf32 for a convolution. `assert_close` has its default
tolerances, and gets one draw of normal values. The first set needs the package liger-kernel.

The tolerance was tuned on the first set. For the unseen set, docs/performance.md gives the count
from before any tuning on it, which is 19 of 20 right ops. The present rule passes all 20.
"""

import importlib
import importlib.util
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import plugbench
from common import Figure, at_least, at_most
from pairs.pair import Op, Pair
from plugbench.cases import sweep
from plugbench.checking import arguments
from plugbench.core.errors import UsageError
from plugbench.device.discovery import DeviceInfo

_MOST_AT_ONCE = 6
_ATTENTION = [f"{name}:bf16:1x8x2048x128" for name in "qkv"]


def _device(info: DeviceInfo) -> str:
    return str(info.ordinal) if info.is_gpu else "cpu"


def pairs_of(modules: Sequence[str], device: str) -> list[Pair]:
    every = [pair for name in modules for pair in importlib.import_module(f"pairs.{name}").PAIRS]
    return [pair for pair in every if device != "cpu" or not pair.needs_gpu]


def _is_close(op: Op, pair: Pair, device: str) -> bool:
    """On one draw of normal floats, or of a stated range, against the reference in fp64."""
    import torch

    given = pair.arguments(device)
    (point,) = sweep.points(arguments.options_of(print, given["examples"], sizes=given["sizes"]))
    torch.manual_seed(0)
    inputs: list[Any] = []
    for position, (shape, dtype) in enumerate(zip(point.shapes, point.dtypes, strict=True)):
        bounds = point.bounds(position)
        if dtype.is_float:
            drawn = torch.empty(shape).uniform_(*bounds) if bounds else torch.randn(shape)
        else:  # bytes take any value, and wider ones index the first input
            low, high = bounds or ((-128, 127) if dtype.itemsize == 1 else (0, len(inputs[0]) - 1))
            drawn = torch.randint(low, high + 1, shape)
        where = "cpu" if device == "cpu" else f"cuda:{device}"
        inputs.append(drawn.to(where).to(getattr(torch, dtype.numpy.name)))
    wide = [x.double() if x.is_floating_point() else x for x in inputs]
    got, exact = (
        [r] if torch.is_tensor(r) else r for r in (op(*inputs), given["reference"](*wide))
    )
    try:
        torch.testing.assert_close(
            list(got), [e.to(g.dtype) for g, e in zip(got, exact, strict=True)]
        )
    except AssertionError:
        return False
    return True


def is_passed(pair: Pair, device: str, skip: Sequence[str] = ()) -> bool:
    """Whether check passes the right op."""
    report = plugbench.check(pair.right, **pair.arguments(device), skip=skip)
    for finding in report.findings[:1]:
        print(f"{pair.name}: {finding.message}", file=sys.stderr)
    return report.ok


def is_found(pair: Pair, device: str, skip: Sequence[str] = ()) -> bool:
    """Whether check finds the wrong op's values wrong."""
    report = plugbench.check(pair.wrong, **pair.arguments(device), skip=["shrinking", *skip])
    print(f"{pair.name}, {pair.fault}: {report.status}", file=sys.stderr)
    return any(finding.kind == "wrong-values" for finding in report.findings)


def _verdicts(modules: Sequence[str], device: str, number: int) -> dict[str, tuple[bool, bool]]:
    """For each way: whether it passes the right op, and whether it finds the wrong one."""
    pair = pairs_of(modules, device)[number]
    return {
        "check": (is_passed(pair, device), is_found(pair, device)),
        "assert_close": (
            _is_close(pair.right, pair, device),
            not _is_close(pair.wrong, pair, device),
        ),
    }


def _counts(modules: Sequence[str], info: DeviceInfo) -> Iterator[Figure]:
    pairs, work = pairs_of(modules, _device(info)), partial(_verdicts, modules, _device(info))
    workers = min(_MOST_AT_ONCE, os.cpu_count() or 1)  # no time is kept, so they may share the GPU
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        verdicts = list(zip(pairs, pool.map(work, range(len(pairs))), strict=True))
    for way in ("check", "assert_close"):
        accused = list(dict.fromkeys(pair.name for pair, own in verdicts if not own[way][0]))
        missed = [f"{pair.name} ({pair.fault})" for pair, own in verdicts if not own[way][1]]
        for what, count, wrong in (
            ("right ops passed", len({pair.name for pair in pairs}), accused),
            ("wrong siblings found", len(pairs), missed),
        ):
            name, value, detail = (
                f"{what} by {way}",
                count - len(wrong),
                f"all but: {'; '.join(wrong) or 'none'}",
            )
            figure = at_least(count, name, value, f"of {count}", detail)
            yield (
                figure
                if way == "check"
                else Figure(name=name, value=value, unit=figure.unit, detail=detail)
            )


def measure(info: DeviceInfo) -> Iterator[Figure]:
    if info.is_gpu and not importlib.util.find_spec("liger_kernel"):
        raise UsageError("It needs the package liger-kernel, and transformers.")
    return _counts(["pytorch", "liger"] if info.is_gpu else ["pytorch"], info)


def unseen(info: DeviceInfo) -> Iterator[Figure]:
    return _counts(["unseen"], info)


def speed(info: DeviceInfo) -> Iterator[Figure]:
    from pairs.pytorch import attention

    began = time.perf_counter()
    plugbench.check(attention, [_ATTENTION], attention, _device(info)).assert_ok()
    seconds, name = time.perf_counter() - began, "attention at 1x8x2048x128"
    yield at_most(
        10, f"{name}, from Python", seconds, "s", "torch is imported, and CUDA is not started"
    )
    words = ["pairs.pytorch:attention", "--reference=pairs.pytorch:attention"]
    words += [f"--device={_device(info)}", *(f"--input={one}" for one in _ATTENTION)]
    paths = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    began = time.perf_counter()
    command = [sys.executable, "-m", "plugbench", "check", *words]
    subprocess.run(
        command, env={**os.environ, "PYTHONPATH": paths}, capture_output=True, check=True
    )
    yield at_most(
        10, f"{name}, as a command", time.perf_counter() - began, "s", "with every import"
    )
