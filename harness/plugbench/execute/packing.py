"""Pickles a callable that exists only in this process, so that a worker can have a copy."""

import functools
import inspect
import linecache
import pickle
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np

from plugbench.core import arrays
from plugbench.core.errors import CannotRun
from plugbench.core.ops import Function, name_of

_MOST_BYTES = 1 << 30
"""The copy's weights take the GPU's memory a second time."""
_WITHOUT_HIDDEN_STATE = {"__main__", "cloudpickle", "numpy", "plugbench", "torch", "triton"}
_WITHOUT_HIDDEN_STATE |= sys.stdlib_module_names - {"ctypes", "_ctypes"}
_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


class Parcel:
    """The originals in this process, and their copies in any other."""

    def __init__(self, originals: Sequence[Callable[..., Any]], path: Path) -> None:
        """Raises CannotRun."""
        self._originals, self._path = originals, path
        self._search_path = [str(Path(one).absolute()) for one in sys.path]
        try:
            with path.open("wb") as file:
                pickler = _Inspector(file)
                pickler.dump(originals)
        except Exception as error:  # a user's `__reduce__` may raise anything
            raise CannotRun(f"it cannot be pickled: {error}") from error
        self.is_whole = pickler.is_whole
        """Whether the copy needs no other code, whose state in this process it would lack."""

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_originals": ()}

    def name(self, given: Any) -> Any:
        """A Function that any process can load, in place of one of the originals."""
        for number, original in enumerate(self._originals):
            if given is original:
                loader = functools.partial(self._loaded, number)
                return Function(str(self._path), name_of(original), loader)
        return given

    def _loaded(self, number: int, _: Function) -> Callable[..., Any]:
        return (self._originals or _unpacked(self._path, tuple(self._search_path)))[number]


@functools.cache
def _unpacked(path: Path, search_path: tuple[str, ...]) -> Sequence[Callable[..., Any]]:
    sys.path[:] = dict.fromkeys([*search_path, *sys.path])
    try:
        copies: Sequence[Callable[..., Any]] = pickle.loads(path.read_bytes())
    except (Exception, SystemExit) as error:
        raise CannotRun(f"a worker cannot unpickle it: {error}") from error
    return copies


class _Inspector(cloudpickle.Pickler):  # type: ignore[misc]
    """It looks at each object on its way, and refuses what would be wrong in another process."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.is_whole = True
        self._file, self._mapped = file, _mapped_addresses()

    def persistent_id(self, value: Any) -> None:
        if self._file.tell() > _MOST_BYTES:
            raise pickle.PicklingError("it is too large")
        if (number := _largest_integer(value)) > 0xFFFF and any(number in r for r in self._mapped):
            raise pickle.PicklingError("it holds an address, such as that of a tensor or a stream")
        if name := _imported_for(value):
            self.is_whole &= name.partition(".")[0] in _WITHOUT_HIDDEN_STATE
            spec = getattr(sys.modules.get(name), "__spec__", None)
            if getattr(spec, "_initializing", False):  # a worker would start this check again
                raise pickle.PicklingError(f"{name} is still being imported")

    def reducer_override(self, value: Any) -> Any:
        """A Triton kernel holds a lock and loaded code, so it is made anew from its function."""
        jit: Any = sys.modules.get("triton.runtime.jit")
        if jit and type(value) is jit.JITFunction:
            options = {name: getattr(value, name) for name in _JIT_OPTIONS if hasattr(value, name)}
            return _kernel, (
                jit.JITFunction,
                value.fn,
                inspect.getsourcelines(value.fn)[0],
                options,
            )
        return super().reducer_override(value)


def _kernel(make: Callable[..., Any], function: Any, lines: list[str], options: Any) -> Any:
    """Triton reads the function's source, whose file cloudpickle does not keep."""
    name = f"<copy of {function.__name__} at {id(function)}>"
    linecache.cache[name] = (0, None, lines, name)
    function.__code__ = function.__code__.replace(co_filename=name, co_firstlineno=1)
    return make(function, **options)


def _mapped_addresses() -> list[range]:
    """CUDA reserves those of a GPU's memory here too."""
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    spans = (line.split()[0].split(b"-") for line in lines)
    return [range(int(start, 16), int(end, 16)) for start, end in spans]


def _largest_integer(value: Any) -> int:
    if isinstance(value, (int, np.integer)):
        return int(value)
    is_array = arrays.is_torch(value) or isinstance(value, np.ndarray)
    if is_array and str(value.dtype).endswith("int64") and 0 not in value.shape:
        return max(value.flatten().tolist()) if "uint" in str(value.dtype) else int(value.max())
    return 0


def _imported_for(value: Any) -> str | None:
    """The module that a worker must import, for a module, a class or a function."""
    if inspect.ismodule(value):
        return value.__name__
    is_code = inspect.isclass(value) or inspect.isfunction(value) or inspect.isbuiltin(value)
    is_named = is_code and "<" not in value.__qualname__
    return value.__module__ if is_named else None
