"""Tells the kernels of NVIDIA's libraries and PyTorch's from an op's own.

racecheck misreads some of their barriers, so they are never accused. Many have ordinary names, so a
kernel is also looked for in the libraries that the op has loaded. That needs the `graph` check, and
misses a library that is linked statically. If an op's kernel has the same name and argument types
as one of theirs, its race is found only if it was built with -lineinfo.
"""

import contextlib
import ctypes
import functools
import gc
import importlib.metadata
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from plugbench.core import mapped_files

_NAMES = re.compile(
    r"cublas|cudnn|cufft|cusparse|cusolver|nccl|nvjet|xmma|gemvx|gemv2[NT]_kernel|gemmSN|gemmk1"
    r"|^(void )?(ampere|hopper|maxwell|turing|volta|sm\d+)_"
    r"|^(void )?(at|c10|cub|cute|cutlass|pytorch_flash|thrust)::|^fmha_|PyTorchMemEffAttention"
    r"|^_ZN(2at|3c10|3cub|7cutlass|13pytorch_flash|6thrust)|^cupy_|^triton_(poi|red|per|tem)_"
)
_FILES = re.compile(r"lib((cublas|cudnn|cufft|curand|cusolver|cusparse|torch_cuda)\w*|nvinfer)\.so")


@functools.cache
def is_library(name: str) -> bool:
    """From a kernel's name, mangled or not."""
    return bool(_NAMES.search(name)) or ("_GLOBAL__N_" in name and _is_in_pytorch(name))


def _is_in_pytorch(name: str) -> bool:
    """Some of its kernels are in no namespace."""
    with contextlib.suppress(ImportError):
        path = importlib.metadata.distribution("torch").locate_file("torch/lib/libtorch_cuda.so")
        return is_in(str(path), name)
    return False


def loaded_files() -> list[str]:
    return [path for path in mapped_files.loaded() if _FILES.match(Path(path).name)]


@functools.cache
def is_in(library: str, name: str) -> bool:
    """A library holds its kernels' mangled names as text. A plain name may be any word in it.

    This reads the whole file, so it is too slow to ask of every kernel.
    """
    with contextlib.suppress(OSError), mapped_files.bytes_of(library) as contents:
        return name.startswith("_Z") and contents.find(f"{name}\0".encode()) >= 0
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


def bare(name: str) -> str:
    """
    >>> bare("(anonymous namespace)::norm<true>(float*)"), bare("<unnamed>::norm<(bool)1>(T *)")
    ('norm', 'norm')
    """
    found = re.search(r"(\w+)(?=[<(]|$)", name)
    return found[1] if found else name


def own(names: Iterable[str]) -> set[str]:
    return {name for name in names if not is_library(name)}
