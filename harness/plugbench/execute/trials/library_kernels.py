"""Tells the kernels of NVIDIA's libraries and PyTorch's from an op's own."""

import contextlib
import ctypes
import functools
import gc
import importlib.metadata
import mmap
import re
import sys
from collections.abc import Iterable
from pathlib import Path

_NAMES = re.compile(
    r"cublas|cudnn|cufft|cusparse|cusolver|nccl|nvjet|xmma|gemvx|gemv2[NT]_kernel|gemmSN|gemmk1"
    r"|^(void )?(ampere|hopper|maxwell|turing|volta|sm\d+)_"
    r"|^(void )?(at|c10|cub|cute|cutlass|pytorch_flash|thrust)::|^fmha_|PyTorchMemEffAttention"
    r"|^_ZN(2at|3c10|3cub|7cutlass|13pytorch_flash|6thrust)|^cupy_|^triton_(poi|red|per|tem)_"
)


@functools.cache
def is_library(name: str) -> bool:
    """From a kernel's name, mangled or not."""
    return bool(_NAMES.search(name)) or ("_GLOBAL__N_" in name and _is_in_pytorch(name))


def _is_in_pytorch(name: str) -> bool:
    """Some of its kernels are in no namespace. Its library holds their names."""
    with contextlib.suppress(ImportError, OSError):
        path = importlib.metadata.distribution("torch").locate_file("torch/lib/libtorch_cuda.so")
        with (
            Path(str(path)).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents,
        ):
            return contents.find(name.encode()) >= 0
    return False


def may_need_alignment(name: str) -> bool:
    """PyTorch's and CuPy's own kernels for plain arithmetic take any view."""
    return is_library(name) and not re.search("at6native|_GLOBAL__N_|^cupy_", name)


def of_triton(*_: object) -> set[str]:
    """The names of this process's Triton kernels, whose barriers the compiler places."""
    jit = sys.modules.get("triton.runtime.jit")
    every = gc.get_objects() if jit else []
    return {one.__name__ for one in every if jit and issubclass(type(one), jit.JITFunction)}


def demangled(name: str) -> str:
    """
    >>> demangled("_Z4normPf"), demangled("norm")
    ('norm(float*)', 'norm')
    """
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    found = name.startswith("_Z") and demangle(name.encode(), None, None, None)
    return str(found.decode()).removeprefix("void ") if found else name


def own(names: Iterable[str]) -> set[str]:
    return {name for name in names if not is_library(name)}
