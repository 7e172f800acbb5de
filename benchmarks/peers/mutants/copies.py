"""Builds and calls plugbench's tuned kernels: with nvcc, or as loops on the CPU."""

import ctypes
import functools
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import plugbench
from mutants.catalogue import Kernel
from mutants.witness import StrayAccess

_HERE = Path(__file__).parent
_ILLEGAL_ADDRESS = 700

_forbids_stray_accesses = False


def forbid_stray_accesses() -> None:
    """From now on, a word outside all of a kernel's tensors raises StrayAccess."""
    global _forbids_stray_accesses
    _forbids_stray_accesses = True


def header(kernel: Kernel) -> str:
    return Path(plugbench.include_dir(), "plugbench", kernel.source).read_text()


def _built(kernel: Kernel, mutated: Path, device: str) -> ctypes.CDLL:
    folder = mutated.parent
    if not (library := folder / "libcopy.so").exists():
        (folder / "plugbench").mkdir()
        (folder / "plugbench" / kernel.source).write_text(mutated.read_text() or header(kernel))
        on_gpu = ["nvcc", "-arch=native", "-Xcompiler=-fPIC", "-lineinfo"]
        on_cpu = ["c++", "-fPIC", "-O1", f"-I{_HERE / 'host'}", "-xc++"]
        words = on_cpu if device == "cpu" else on_gpu
        words += ["-std=c++17", "-shared", f"-D{kernel.name.upper()}"]
        words += [f"-I{folder}", f"-I{plugbench.include_dir()}"]
        subprocess.run(
            [*words, _HERE / "copies.cu", "-o", library], check=True, capture_output=True
        )
    return ctypes.CDLL(str(library))


def _array(numbers: list[int]) -> Any:
    return (ctypes.c_int64 * len(numbers))(*numbers)


def _launch(library: ctypes.CDLL, *tensors: Tensor) -> Tensor:
    """Gives the last tensor."""
    if _forbids_stray_accesses:
        ends = [end for x in tensors for end in (x.data_ptr(), x.data_ptr() + x.nbytes)]
        library.allow_only(_array(ends), len(ends))
    sizes = [tensors[0].itemsize, *(size for x in tensors for size in x.shape)]
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream if tensors[0].is_cuda else 0)
    status = library.run(_array([x.data_ptr() for x in tensors]), _array(sizes), stream)
    if status == _ILLEGAL_ADDRESS and _forbids_stray_accesses:
        raise StrayAccess("it reads or writes outside its tensors")
    if status:
        raise RuntimeError(f"CUDA error {status}")
    return tensors[-1]


def op(kernel: Kernel, mutated: Path, device: str) -> Callable[..., Any]:
    launch = functools.partial(_launch, _built(kernel, mutated, device))

    def gather_rows(table: Tensor, ids: Tensor) -> Tensor:
        return launch(table, ids, table.new_empty(len(ids), table.shape[1]))

    def scatter_rows(table: Tensor, rows: Tensor, ids: Tensor) -> None:
        launch(table, rows, ids)

    def repeat_heads(x: Tensor) -> Tensor:
        batch, tokens, heads, width = x.shape
        return launch(x, x.new_empty(batch, 3 * heads, tokens, width))

    def rank_by_key(keys: Tensor) -> Tensor:
        return launch(keys, torch.empty_like(keys))

    each: list[Callable[..., Any]] = [gather_rows, scatter_rows, repeat_heads, rank_by_key]
    return next(one for one in each if one.__name__ == kernel.name)
