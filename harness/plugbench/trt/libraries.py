"""Loads a user's plugin library, and the TensorRT that it may need."""

import contextlib
import ctypes
import functools
import importlib
import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from plugbench.core import functions
from plugbench.core.errors import UsageError
from plugbench.trt import adapter, loading

_BINDINGS = ("tensorrt", "tensorrt_lean", "tensorrt_lean_bindings")
_MARKS_OF_CUDA = (b"libcudart.so", b"libcuda.so", b".nv_fatbin")


def locate(library: str | os.PathLike[str]) -> str:
    """An absolute path; or a bare name, which the system's loader will search for."""
    text = os.fspath(library)
    path = Path(text).expanduser().absolute()
    if os.path.isfile(path):  # noqa: PTH113, since a name that is too long is no error
        return str(path)
    if "/" not in text and re.search(r"\.so\b", text):
        return text
    raise UsageError(f"There is no library {path}. {functions.nearby(path, '*.so*')}")


@functools.cache
def bindings() -> ModuleType | None:
    """TensorRT's, or else those of its lean runtime. Their libnvinfer then serves every library."""
    for name in _BINDINGS:
        with contextlib.suppress(ImportError, OSError, AttributeError):
            module = importlib.import_module(name)
            ctypes.CDLL(loading.library_behind(module)._name, ctypes.RTLD_GLOBAL)
            return module
    return None


@functools.cache
def load(library: str) -> ctypes.CDLL:
    with contextlib.suppress(OSError):
        return ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    bindings()  # pip keeps TensorRT's libraries where the system's loader does not look
    try:
        return ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    except OSError as error:
        if str(error).startswith(f"{library}: cannot open") and "/" not in library:
            raise UsageError(
                f"There is no library {library}, here or on the loader's path. "
                f"{functions.nearby(Path(library), '*.so*')}"
            ) from error
        raise UsageError(
            f"Cannot load the library: {error}. It must be a shared library for this machine, "
            "with those that it needs on LD_LIBRARY_PATH."
        ) from error


@functools.cache
def initialize(library: str, name: str, namespace: str, native: ctypes.CDLL) -> None:
    """Calls it as TensorRT-LLM's initTrtLlmPlugins and NVIDIA's initLibNvInferPlugins expect."""
    function = getattr(load(library), name, None) if name.isidentifier() else None
    if function is None:
        with _bytes_of(library) as content:
            names = sorted({n.decode() for n in re.findall(rb"\0([iI]nit\w+)(?=\0)", content)})
        exported = [one for one in names if hasattr(load(library), one)]
        raise UsageError(
            f'{library} has no symbol {name!r}. It must be exported as extern "C". '
            f"Those that start with 'init': {', '.join(exported[:12]) or 'none'}."
        )
    function.restype, function.argtypes = None, [ctypes.c_void_p, ctypes.c_char_p]
    function(native.pb_tensorrt_logger() if adapter.headers(native) else None, namespace.encode())


def uses_cuda(library: str) -> bool:
    with _bytes_of(library) as content:
        return any(content.find(mark) >= 0 for mark in _MARKS_OF_CUDA)


@contextlib.contextmanager
def _bytes_of(library: str) -> Iterator[mmap.mmap | bytes]:
    if "/" not in library:
        mapped = re.findall(r" (/.*)", Path("/proc/self/maps").read_text())
        library = next((path for path in mapped if Path(path).name.startswith(library)), "")
    if not library:
        yield b""
        return
    with Path(library).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as held:
        yield held


def registers(library: str) -> bool:
    with _bytes_of(library) as content:
        return content.find(b"getPluginRegistry") >= 0
