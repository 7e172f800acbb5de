"""Chooses a kernel's mutants: those that run, and for which the slow search has a witness."""

import contextlib
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch

from mutants import copies, cuda_edits, edits, forks, interpreter, loading, witness
from mutants.catalogue import KERNELS, Kernel
from mutants.edits import Edit
from mutants.witness import Draw, StrayAccess

HANGS = "it hangs"

_MOST_TRIED = 3
"""Times as many as are wanted."""
_SECONDS = 120
_TRACED_DRAWS = 12


class Mutant(NamedTuple):
    kernel: str
    edit: Edit | None
    """None for the original."""
    witness: str = ""

    def __str__(self) -> str:
        return f"{self.kernel} ({self.edit or 'original'})"

    def written_to(self, folder: str) -> Path:
        path = Path(folder, "mutated.py")
        path.write_text(self.edit.source if self.edit else "")
        return path


def _lines_run(kernel: Kernel, op: Callable[..., Any], draws: Sequence[Draw]) -> set[int]:
    file, lines = sys.modules[kernel.source].__file__, set()

    def note(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_filename != file:
            return None
        lines.add(frame.f_lineno)
        return note

    sys.settrace(note)
    for draw in draws[:: len(draws) // _TRACED_DRAWS]:
        witness.results(op, draw.inputs)
    sys.settrace(None)
    return lines


def _search(mutant: Mutant, draws: Sequence[Draw], folder: str, device: str) -> str:
    """Empty if there is no witness. A kernel that raises an exception would not compile."""
    with contextlib.suppress(Exception):
        op = loading.op(mutant.kernel, mutant.written_to(folder), device)
        for draw in (draws[-1], *draws[:-1]):  # some compile only for the smallest
            try:
                if witness.is_wrong(op, draw, device):
                    return f"it is wrong in {draw.words}"
            except StrayAccess as error:
                return f"{error} in {draw.words}"
    return ""


def _edits(kernel: Kernel, original: Callable[..., Any], draws: Sequence[Draw]) -> list[Edit]:
    if kernel.has_barriers:
        return list(cuda_edits.without_barriers(copies.header(kernel), kernel.functions))
    if kernel.is_cuda:
        every = list(cuda_edits.of(copies.header(kernel), kernel.functions.split()))
    else:
        lines = _lines_run(kernel, original, draws)
        every = [
            edit
            for first, source in loading.definitions(kernel).values()
            for edit in edits.of(source)
            if first + edit.line - 1 in lines
        ]
    return edits.in_turns(every, kernel.name)


def _witnessed(kernel: Kernel, wanted: int, device: str = "cpu") -> Iterator[Mutant]:
    with tempfile.TemporaryDirectory() as folder:
        original = loading.op(kernel.name, Mutant(kernel.name, None).written_to(folder))
    draws = sorted(witness.draws(kernel, original), key=lambda draw: draw.inputs[0].numel())
    for edit in _edits(kernel, original, draws)[: _MOST_TRIED * wanted]:
        mutant = Mutant(kernel.name, edit)
        try:
            with tempfile.TemporaryDirectory() as folder:
                found = forks.answer_of(partial(_search, mutant, draws, folder, device), _SECONDS)
        except TimeoutError:
            found = HANGS
        except EOFError:
            found = "it crashes"
        if found:
            yield mutant._replace(witness=found)


def of(name: str, wanted: int) -> list[Mutant]:
    """In a process that uses the interpreter."""

    def made() -> list[Mutant]:
        interpreter.forbid_stray_accesses()
        copies.forbid_stray_accesses()
        each = zip(range(wanted), _witnessed(KERNELS[name], wanted), strict=False)
        return [mutant for _, mutant in each]

    return forks.answer_of(made)


def on_gpu(name: str, wanted: int, device: str) -> list[Mutant]:
    """Of a kernel with barriers, in a process that has not used CUDA."""
    torch.set_num_threads(1)  # a fork has none of its parent's threads
    return list(_witnessed(KERNELS[name], wanted, f"cuda:{device}"))
