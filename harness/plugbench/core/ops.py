"""What can be run: one of the suite's variants, a user's plugin, or a user's callable."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from plugbench.core.array_library import Library


@dataclass(frozen=True)
class Variant:
    name: str
    """In the native library, as `update_inputs/tuned`."""
    create: Callable[..., Any] | None = None
    """From a plan, a device and its memory, makes the Host of a variant that is in Python."""


@dataclass(frozen=True)
class Plugin:
    """A TensorRT plugin, V2 or V3, by its creator's name."""

    library: str | os.PathLike[str] | None
    """A shared library, or a Python file that registers it; None if it is in the registry."""
    name: str
    _: KW_ONLY
    version: str | int | None = None
    """This and the namespace are needed only to choose among creators of one name."""
    namespace: str | None = None
    init: str | None = None
    """A function to call first: of a library, with a logger and the namespace; or of the file."""
    fields: Mapping[str, Any] | None = None
    """Numbers, lists, arrays, text or bytes. Each gets the type that the creator declares, or the
    one after its name, as in `"axes:int32"`."""
    tensorrt: str | int | None = None
    """The version that it was built for, if its library does not say."""
    shape_inputs: Mapping[str, Any] | None = None
    """The values of each shape input of a V3 plugin, in order."""
    host_inputs: Sequence[str] = ()
    """The names of the inputs that it reads from host memory."""

    @property
    def shape_values(self) -> tuple[tuple[int, ...], ...]:
        return tuple(map(tuple, (self.shape_inputs or {}).values()))


@dataclass(frozen=True)
class Function:
    """A callable that any process can find."""

    place: str
    """A Python file's absolute path, or a module's name."""
    name: str
    loader: "Callable[[Function], Callable[..., Any]] | None" = None
    """Makes the callable, where that takes more than an import. Pickle must be able to name it."""


@dataclass(frozen=True)
class Returning:
    """A callable that takes one library's arrays, and returns its results."""

    function: Function | Callable[..., object]
    library: Library


Op = Variant | Plugin | Function | Returning | Callable[..., object]


def name_of(op: Op) -> str:
    if isinstance(op, Returning):
        return name_of(op.function)
    if isinstance(op, (Variant, Plugin, Function)):
        return op.name
    return getattr(op, "__name__", type(op).__name__)
