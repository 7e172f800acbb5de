"""`plugbench check` on real kernels with one token changed, beside `assert_close` and a sanitizer.

docs/mutants.md has the method. It needs torch and the packages in `PACKAGES`. On cpu, Triton's
kernels run in its interpreter, and the CUDA kernels as loops.
"""

import collections
import importlib.metadata
import multiprocessing
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from common import Figure, at_least, at_most
from mutants import interpreter, judging, making
from mutants.catalogue import KERNELS
from mutants.edits import KINDS
from mutants.judging import Verdicts
from mutants.making import Mutant
from plugbench.core.errors import UsageError
from plugbench.device.discovery import DeviceInfo

PACKAGES = ("triton", "liger-kernel", "conch-triton-kernels", "fla-core")

_FOR_EACH_KERNEL, _FOR_A_FEW = 20, 5
_HINTS = {
    "--precision": {"cast"},
    "Likely cause: the types or formats": {"cast"},
    "Likely cause: the shape": KINDS.keys() - {"cast"},
    "Likely cause: (?!the shape|the types)": {"bound", "stride"},
    "as if '": {"constant", "term"},
    "cuts its results off": {"cast"},
    "--canonical": set(),
}
"""For the words of each hint: the kinds of edit of which it can be true."""

_Judged = Mapping[Mutant, Verdicts]


def _pool(initializer: Callable[[], None] | None = None) -> ProcessPoolExecutor:
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(mp_context=context, initializer=initializer)


def judged(names: Sequence[str], for_each: int, device: str) -> _Judged:
    """The kernels' originals and mutants."""
    racing = [name for name in names if KERNELS[name].has_barriers]
    with _pool(interpreter.use) as interpreters, _pool() as others:
        raced = others.map(partial(making.on_gpu, wanted=for_each, device=device), racing)
        rest = [name for name in names if name not in racing]
        made = [*interpreters.map(partial(making.of, wanted=for_each), rest), *raced]
        every = [*(Mutant(name, None) for name in names), *(one for own in made for one in own)]
        if device == "cpu":
            return dict(_shown(every, interpreters.map(judging.on_cpu, every)))
        every = [one for one in every if one.witness != making.HANGS]  # it would hold the card
        judge = partial(judging.on_gpu, device=device, beside_others=True)
        return dict(_shown(every, others.map(judge, every)))


def _shown(
    mutants: Sequence[Mutant], verdicts: Iterator[Verdicts]
) -> Iterator[tuple[Mutant, Verdicts]]:
    for mutant, own in zip(mutants, verdicts, strict=True):
        print(f"{mutant}: {own}", file=sys.stderr)
        yield mutant, own


def _accused(originals: _Judged) -> dict[str, str]:
    return {one.kernel: own.finding for one, own in originals.items() if own.status != "passed"}


def _of_originals(label: str, originals: _Judged) -> Figure:
    accused, name = _accused(originals), f"{label}: originals that check does not pass"
    detail = "; ".join(f"{kernel}: {why}" for kernel, why in accused.items())
    return at_most(0, name, len(accused), f"of {len(originals)}", detail)


def _of_half(half: str, every: _Judged) -> Iterator[Figure]:
    originals = {one: own for one, own in every.items() if not one.edit}
    accused = _accused(originals)
    yield _of_originals(half, originals)
    mutants = {one: own for one, own in every.items() if one.edit}
    # A finding that the original has too says nothing of the mutant.
    missed = [m for m, own in mutants.items() if own.status != "faulty" or m.kernel in accused]
    yield at_least(
        99,
        f"{half}: mutants found by check",
        100 * (1 - len(missed) / len(mutants)),
        f"% of {len(mutants)}",
        "all but: " + ("; ".join(f"{one}, though {one.witness}" for one in missed) or "none"),
    )
    for name, field in ("assert_close", "fails_assert_close"), ("the sanitizer", "fails_sanitizer"):
        for what, own in ("originals accused", originals), ("mutants found", mutants):
            if None not in (fails := [getattr(one, field) for one in own.values()]):
                yield Figure(
                    name=f"{half}: {what} by {name}", value=sum(fails), unit=f"of {len(own)}"
                )


def _of_hints(every: _Judged) -> Iterator[Figure]:
    for words, true_of in _HINTS.items():
        shown = [m for m, own in every.items() if m.edit and re.search(words, own.finding)]
        false = [str(one) for one in shown if one.edit and one.edit.kind not in true_of]
        name, unit = f"false hints: {words}", f"of {len(shown)}"
        if shown:
            yield at_most(len(shown) // 10, name, len(false), unit, "; ".join(false))


def _versions() -> str:
    try:
        return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES)
    except importlib.metadata.PackageNotFoundError as error:
        raise UsageError(f"It needs the packages {', '.join(PACKAGES)}.") from error


def measure(info: DeviceInfo) -> Iterator[Figure]:
    versions = _versions()
    names = [name for name, kernel in KERNELS.items() if info.is_gpu or not kernel.has_barriers]
    every = judged(names, _FOR_EACH_KERNEL, str(info.ordinal) if info.is_gpu else "cpu")
    kinds = collections.Counter(one.edit.kind for one in every if one.edit)
    detail = f"{', '.join(f'{count} {kind}' for kind, count in kinds.items())}; {versions}"
    yield at_least(500, "mutants", kinds.total(), f"of {len(names)} kernels", detail)
    for half, is_held_out in ("tuned on", False), ("held out", True):
        own = {one: v for one, v in every.items() if KERNELS[one.kernel].is_held_out == is_held_out}
        yield from _of_half(half, own)
    yield from _of_hints(every)


def compiled(info: DeviceInfo) -> Iterator[Figure]:
    """Triton's originals as compiled code, which rounds otherwise than the interpreter."""
    versions, device = _versions(), str(info.ordinal)
    originals = [Mutant(name, None) for name, kernel in KERNELS.items() if not kernel.is_cuda]
    with _pool() as pool:
        each = pool.map(partial(judging.on_gpu, device=device, beside_others=False), originals)
        yield _of_originals(versions, dict(_shown(originals, each)))


def cuda(info: DeviceInfo) -> Iterator[Figure]:
    """A few mutants of each CUDA kernel, beside compute-sanitizer."""
    names = [name for name, kernel in KERNELS.items() if kernel.is_cuda]
    every = judged(names, _FOR_A_FEW, str(info.ordinal))
    for label, has_barriers in ("CUDA copies", False), ("a missing barrier", True):
        own = {m: v for m, v in every.items() if KERNELS[m.kernel].has_barriers == has_barriers}
        yield from _of_half(label, own)
