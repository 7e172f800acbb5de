"""Loads a user's plugin library, and the TensorRT that it needs."""

import contextlib
import ctypes
import functools
import mmap
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from plugbench.core import engine_files, functions, mapped_files
from plugbench.core.errors import UsageError
from plugbench.trt import bindings, interface, objects
from plugbench.trt.release import Release

_WHEEL_FOLDERS = ("tensorrt*", "nvidia/*/lib", "torch/lib")
"""pip keeps libraries where the system's loader does not look."""
_MARKS_OF_CUDA = (b"libcudart.so", b"libcuda.so", b".nv_fatbin")
_OF_TENSORRT = re.compile(
    r"undefined symbol: (get(Builder)?PluginRegistry|getInferLib|createInfer)"
)
_NVIDIAS = {"libnvinfer": "libnvinfer_plugin", "libnvinfer_lean": "libnvinfer_vc_plugin"}
"""Each runtime, and the library of NVIDIA's own plugins that comes with it."""

_loaded: dict[str, ctypes.CDLL] = {}


def locate(library: str | os.PathLike[str]) -> str:
    """An absolute path; or a bare name, which the loader's path and the wheels are searched for."""
    text = os.fspath(library)
    path = Path(text).expanduser().absolute()
    engine_files.refuse(path)
    if path.suffix.lower() == ".onnx":
        raise UsageError(
            f"{path} is a model, and no library. Check it with `plugbench check {text} --library "
            "libmine.so`, or with plugbench.check_model."
        )
    if os.path.isfile(path):  # noqa: PTH113, since a name that is too long is no error
        return str(path)
    if "/" not in text and re.search(r"\.so\b", text):
        return text
    raise UsageError(f"There is no library {path}. {functions.nearby(path, '*.so*')}")


def _in_wheels(pattern: str) -> list[Path]:
    folders = [Path(entry) for entry in sys.path if entry]
    return [
        path
        for folder in folders
        for below in _WHEEL_FOLDERS
        for path in sorted(folder.glob(f"{below}/{pattern}"), reverse=True)
    ]


def load(library: str, release: Release | None = None, *, is_private: bool = False) -> ctypes.CDLL:
    """One that uses TensorRT, and is not linked to it, gets that release's major version.

    A private one's symbols do not take the place of a later library's.
    """
    scope = ctypes.RTLD_LOCAL if is_private else ctypes.RTLD_GLOBAL
    tried = set()
    while library not in _loaded:
        try:
            _loaded[library] = ctypes.CDLL(library, scope)
        except OSError as error:
            name, _, is_missing = str(error).partition(": cannot open shared object file")
            is_new, found = (
                name not in tried,
                is_missing and "/" not in name and _in_wheels(name + "*"),
            )
            tried.add(name)
            if is_new and found and name == library:
                _loaded[library] = load(str(found[0]))
            elif is_new and found:
                load(str(found[0]))
            elif is_new and _OF_TENSORRT.search(name):
                runtime(release, library)
            else:
                raise _failure(library, name if is_missing else None, error) from error
    return _loaded[library]


def _failure(library: str, missing: str | None, error: OSError) -> UsageError:
    if missing == library:
        return UsageError(
            f"There is no library {library}, here, on the loader's path or in a wheel. "
            f"{functions.nearby(Path(library), '*.so*')}"
        )
    if found := re.fullmatch(r"libnv(?:infer|onnxparser)(\w*)\.so\.([0-9]+)", missing or ""):
        release = Release(int(found[2])).known(library)
        return _lacking(library, found[0], release, is_lean=found[1] in ("_lean", "_vc_plugin"))
    return UsageError(
        f"Cannot load the library: {error}. It must be a shared library for this machine, "
        "with those that it needs on LD_LIBRARY_PATH."
    )


def _lacking(user: str, what: str, release: Release | None, *, is_lean: bool) -> UsageError:
    family = "tensorrt-lean" if is_lean else "tensorrt"
    wheel = "tensorrt" if release == Release(8) else f"{family}-cu12-libs"
    wanted = f"'{wheel}=={release.major}.*'" if release else wheel
    others = ", ".join(dict.fromkeys(p.name for n in _NVIDIAS for p in _in_wheels(f"{n}.so.*")))
    found = f"; the wheels have {others}" if others else ""
    return UsageError(
        f"{user} needs {what}, which is neither on the loader's path nor in an installed wheel"
        f"{found}. Add its folder to LD_LIBRARY_PATH, or "
        f"run `pip install {wanted}` (cu13 in place of cu12 for CUDA 13)."
    )


def runtime(release: Release | None, user: str) -> ctypes.CDLL:
    """The libnvinfer that this process uses; or else the newest that is installed, full or lean."""
    if hasattr(process := ctypes.CDLL(None), "getPluginRegistry"):
        return process
    if module := bindings.imported():
        return ctypes.CDLL(bindings.library_behind(module)._name, ctypes.RTLD_GLOBAL)
    majors = [release.major] if release else interface.MAJORS[::-1]
    names = [f"{family}.so.{major}" for family in _NVIDIAS for major in majors]
    for place in [str(path) for name in names for path in _in_wheels(name)] + names:
        with contextlib.suppress(UsageError):
            return load(place)
    what = f"TensorRT {release.major}'s libnvinfer" if release else "TensorRT's libnvinfer"
    raise _lacking(user, what, release and Release(release.major), is_lean=False)


def release_of(tensorrt: ctypes.CDLL, what: str) -> Release:
    return Release.of_number(tensorrt.getInferLibVersion(), what)


def release_in_name(library: str) -> Release | None:
    """Of one of TensorRT's own."""
    found = re.fullmatch(r"libnvinfer\w*\.so\.([0-9]+)[.0-9]*", Path(library).name)
    return Release(int(found[1])).known(library) if found else None


def of_nvidia(tensorrt: ctypes.CDLL) -> str:
    """The library of NVIDIA's own plugins that goes with this runtime."""
    family = "libnvinfer" if hasattr(tensorrt, "createInferBuilder_INTERNAL") else "libnvinfer_lean"
    return f"{_NVIDIAS[family]}.so.{release_of(tensorrt, 'TensorRT').major}"


@functools.cache
def initialize(library: str, name: str, namespace: str, native: ctypes.CDLL) -> None:
    """Calls it as TensorRT-LLM's initTrtLlmPlugins and NVIDIA's initLibNvInferPlugins expect."""
    function = getattr(load(library), name, None) if name.isidentifier() else None
    if function is None:
        raise UsageError(
            f'{library} has no symbol {name!r}. It must be exported as extern "C". '
            f"Those that start with 'init': {', '.join(initializers(library)) or 'none'}."
        )
    function.restype, function.argtypes = None, [ctypes.c_void_p, ctypes.c_char_p]
    function(objects.logger(native), namespace.encode())


def initializers(library: str) -> list[str]:
    with _bytes_of(library) as content:
        names = sorted({n.decode() for n in re.findall(rb"\0([iI]nit\w+)(?=\0)", content)})
    return [name for name in names if hasattr(load(library), name)][:12]


@functools.cache
def uses_cuda(library: str) -> bool:
    return any(_mentions(library, mark) for mark in _MARKS_OF_CUDA)


@functools.cache
def uses_registry(library: str) -> bool:
    return _mentions(library, b"PluginRegistry\0")


def why_version_is_unknown(library: str) -> str | None:
    """For one that is given a libnvinfer on trust."""
    if library.endswith(".py") or not uses_registry(library) or _mentions(library, b"libnvinfer"):
        return None
    return (
        f"{library} uses TensorRT's registry and is not linked to a libnvinfer, so its version "
        "cannot be read. If it was built for another than the newest here, give --tensorrt."
    )


def _mentions(library: str, text: bytes) -> bool:
    with _bytes_of(library) as content:
        return content.find(text) >= 0


@contextlib.contextmanager
def _bytes_of(library: str) -> Iterator[mmap.mmap | bytes]:
    if "/" not in library:
        mapped = mapped_files.loaded()
        library = next((path for path in mapped if Path(path).name.startswith(library)), "")
    if not library:
        yield b""
        return
    with mapped_files.bytes_of(library) as held:
        yield held
