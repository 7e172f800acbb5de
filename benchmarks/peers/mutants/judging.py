"""What `check`, `assert_close` and compute-sanitizer each say of one mutant."""

import contextlib
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch

import plugbench
from mutants import forks, loading, references, witness
from mutants.catalogue import FLOATS, KERNELS, Kernel
from mutants.making import Mutant
from plugbench.checking import sparing
from plugbench.device import locks

_ONE_RUN_SECONDS, _CHECK_SECONDS = 120, 600
_USUAL_SIZE = 256
_BAD_ACCESS = 99


class Verdicts(NamedTuple):
    status: str
    finding: str
    """The first."""
    fails_assert_close: bool | None = None
    fails_sanitizer: bool | None = None


def _check(kernel: Kernel, op: Any, device: str) -> tuple[str, str]:
    """With its defaults, except that it takes no times, and runs no case after a finding."""
    usually = sparing.why_spared

    def why_spared(case: Any, histories: Any) -> str | None:
        is_found = any(one.findings for history in histories.values() for one in history)
        return "it has a finding" if is_found else usually(case, histories)

    reference = getattr(references, kernel.name)
    with mock.patch.object(sparing, "why_spared", why_spared):
        report = plugbench.check(
            op, [kernel.specs], reference, device, sizes=kernel.sizes, skip=["timing", "shrinking"]
        )
    said = [f"{one.kind}: {one.message}" for one in report.findings] or report.incomplete
    return report.status, said[0] if said else ""


def is_close(name: str, mutated: Path | str, device: str) -> bool:
    """On one draw of normal values in each type, with each size 256 or its limit."""
    kernel, op = KERNELS[name], loading.op(name, mutated, device)
    sizes = {name: own.nearest(_USUAL_SIZE) for name, own in kernel.limits_by_name.items()}
    torch.manual_seed(0)
    for floats in FLOATS:
        given = witness.tensors(kernel, sizes, floats, torch.randn)
        got = [x.cpu() for x in witness.results(op, [x.to(device) for x in given])]
        pairs = zip(got, witness.exact_results(kernel, given), strict=True)
        try:
            torch.testing.assert_close(got, [exact.to(own.dtype) for own, exact in pairs])
        except AssertionError:
            return False
    return True


def on_cpu(mutant: Mutant) -> Verdicts:
    """In a process that uses the interpreter."""
    name = mutant.kernel
    with tempfile.TemporaryDirectory() as folder:
        path = mutant.written_to(folder)
        try:
            found = forks.answer_of(
                lambda: _check(KERNELS[name], loading.op(name, path), "cpu"), _CHECK_SECONDS
            )
        except (EOFError, TimeoutError):
            found = "lost", "The op took its caller's process with it."
        try:
            passes = forks.answer_of(partial(is_close, name, path, "cpu"), _ONE_RUN_SECONDS)
        except (EOFError, TimeoutError):
            passes = False
    return Verdicts(*found, not passes)


def on_gpu(mutant: Mutant, device: str, *, beside_others: bool) -> Verdicts:
    """The op is named by file, and so runs in a worker. Many share the card, and take no turns."""
    name, kernel = mutant.kernel, KERNELS[mutant.kernel]
    with tempfile.TemporaryDirectory() as folder:
        os.environ[locks.FOLDER] = folder
        path, op = str(mutant.written_to(folder)), Path(folder, "op.py")
        op.write_text(f"from mutants import loading\nop = loading.op{name, path, 'cuda'!r}\n")
        found = _check(kernel, f"{op}:op", device)
        if not beside_others:
            return Verdicts(*found)
        once = [sys.executable, "-m", "mutants.judging", name, path, f"cuda:{device}"]
        tool = "racecheck" if kernel.has_barriers else "memcheck"
        watched = ["compute-sanitizer", "--tool", tool, "--error-exitcode", str(_BAD_ACCESS), *once]
        # With PyTorch's cache, many tensors are one allocation to memcheck.
        uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        return Verdicts(
            *found, _status_of(once) != 0, _status_of(watched, **uncached) == _BAD_ACCESS
        )


def _status_of(command: list[str], **variables: str) -> int | None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        return subprocess.run(
            command, env=os.environ | variables, capture_output=True, timeout=_ONE_RUN_SECONDS
        ).returncode
    return None


if __name__ == "__main__":
    sys.exit(not is_close(*sys.argv[1:]))
