"""cuDNN and cuBLAS handles, from the very libraries that a plugin's own library is linked to."""

import ctypes as c
import functools

from plugbench.trt import libraries

_FUNCTIONS = {
    "cuDNN": ("cudnnCreate", "cudnnSetStream"),
    "cuBLAS": ("cublasCreate_v2", "cublasSetStream_v2"),
}
NAMES = tuple(_FUNCTIONS)


def _is_linked(library: str | None, name: str) -> bool:
    return bool(library) and hasattr(libraries.load(str(library)), _FUNCTIONS[name][0])


@functools.cache
def _handle(library: str | None, name: str, stream: int = 0) -> int | None:
    """One for each stream, since two contexts never share one."""
    handle = c.c_void_p()
    if not _is_linked(library, name):
        return None
    failed = libraries.load(str(library))[_FUNCTIONS[name][0]](c.byref(handle))
    return None if failed else handle.value


def on_stream(library: str | None, name: str, stream: int) -> int | None:
    if handle := _handle(library, name, stream):
        libraries.load(str(library))[_FUNCTIONS[name][1]](c.c_void_p(handle), c.c_void_p(stream))
    return handle


def working(library: str | None) -> list[str]:
    return [name for name in NAMES if _handle(library, name)]


def broken(library: str | None) -> list[str]:
    """Those that it is linked to, and that give no handle here."""
    return [name for name in NAMES if _is_linked(library, name) and not _handle(library, name)]
