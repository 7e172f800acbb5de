"""How a callable is to be called: to fill its outputs, or to return them."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plugbench.core import array_library, functions
from plugbench.core.array_library import Library
from plugbench.core.errors import UsageError
from plugbench.core.job import Settings
from plugbench.core.ops import Function, name_of
from plugbench.device.base import Device, Gpu

ADVICE = "If the op is `op(*inputs)` and returns its results, give `--returns`."

_FILLING = re.compile(r"_?in(?:put)?s _?out(?:put)?s\b|\w+ \w+ _?stream$")


class Convention(NamedTuple):
    returns: bool | None
    """None if it could be called either way."""
    libraries: list[Library]
    """Whose arrays to try on it, if it returns its results."""


def _takes(function: Any, count: int) -> bool:
    try:
        if signature := functions.signature_of(function):
            signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _returns(function: Any, count: int, known_names: Sequence[Sequence[str]]) -> bool | None:
    names = functions.required_names(
        function.forward if array_library.is_torch_module(function) else function
    )
    if array_library.own_library(function):
        return True
    can_fill, can_return = _takes(function, 3), _takes(function, count)
    if not (can_fill or can_return):
        raise UsageError(
            f"{name_of(function)} takes {', '.join(names) or 'nothing'}, and there are {count} "
            "inputs. Give one input for each parameter, or write op(inputs, outputs, stream)."
        )
    if can_fill != can_return:
        return can_return
    if _FILLING.match(" ".join(names)):
        return False
    if len(names) == 1 or (names and names in map(list, known_names)):
        return True
    return None


def _imported_beside(function: Any) -> Library | None:
    own = getattr(function, "__globals__", {}).values()
    return "torch" if any(array_library.own_library(one) == "torch" for one in own) else None


def of(
    op: Function | Callable[..., object],
    count: int,
    known_names: Sequence[Sequence[str]],
    hint: Library | None,
    stated: bool | None,
    device: Device,
    _settings: Settings,
) -> Convention:
    """`known_names` are those of the inputs, and of the reference's parameters. `hint` is the
    library of the examples or of the reference, for a function that names none itself."""
    function = functions.resolved(op)
    if inspect.isclass(function) and not issubclass(function, np.generic):
        raise UsageError(
            f"{function.__name__} is a class. Give an instance of it, as with `op = "
            f"{function.__name__}(...)` in its file, or a function."
        )
    used = array_library.used_by(function)
    libraries: list[Library] = ["numpy", "torch"] if "torch" in sys.modules else ["numpy"]
    if isinstance(device, Gpu):
        libraries = ["cupy" if "cupy" in used and "torch" not in used else "torch"]
    elif array_library.is_torch_module(function):
        libraries = ["torch"]
    elif "torch" in used or (not used and (hint or _imported_beside(function)) == "torch"):
        libraries = ["torch", "numpy"]
    return Convention(
        _returns(function, count, known_names) if stated is None else stated, libraries
    )
