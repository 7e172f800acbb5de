"""How a callable is to be called: with lists to fill, or with an array for each parameter."""

import re
import sys
from collections.abc import Callable, Collection, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

from plugbench.core import array_library, functions
from plugbench.core.array_library import Library
from plugbench.core.errors import UsageError
from plugbench.core.functions import Outline
from plugbench.core.job import Settings
from plugbench.core.ops import Function, name_of
from plugbench.device.base import Device, Gpu
from plugbench.hosts import placing

ADVICE = (
    "If the op is `op(*inputs)` and returns its results, give `--returns`. If it takes scalars or "
    "outputs among them, give `--field` or `--output`."
)

_FILLING = re.compile(r"_?in(?:put)?s _?out(?:put)?s\b|\w+ \w+ _?stream$")
_OUTPUT = re.compile(r"(?:.*_)?(?:out(?:put)?|dst|dest|res(?:ult)?|[oy])s?\d*(?:_.*)?", re.I)
_SCALAR = re.compile(r"\b(?:int|float|bool|str|number)\b")


class Clues(NamedTuple):
    """What the check says of the op's parameters."""

    inputs: Sequence[str]
    """With the scalars among them."""
    fields: Collection[str]
    outputs: Sequence[str]
    of_reference: Sequence[str]
    library: Library | None
    """That of the examples or of the reference, for a function that names none itself."""
    returns: bool | None


class Convention(NamedTuple):
    takes_arrays: bool | None
    """False for `op(inputs, outputs, stream)`. None if it could be called either way."""
    outputs: Sequence[str]
    """The parameters for its outputs, if it takes arrays."""
    is_guessed: bool
    """Whether those are taken for outputs only since nothing else fills them."""
    libraries: list[Library]
    """Whose arrays to try on it."""
    outline: Outline


def _takes(function: Any, names: Sequence[str], keywords: Collection[str]) -> bool:
    given = [(name, None) for name in names]
    args, kwargs = placing.placed(function, given, dict.fromkeys(keywords), is_plain=True)
    try:
        if signature := functions.signature_of(function):
            signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return not any(one is Parameter.empty for one in args)


def _outputs(function: Any, clues: Clues) -> tuple[list[str], bool]:
    """Those that `--output` names, or else the parameters that are left over; and whether any of
    them is a guess."""
    own = functions.parameters_of(function)
    is_native = array_library.own_library(function) and not own
    stated = [name for name in clues.outputs if name in own or (is_native and name == "out")]
    found = [name for name in stated if name not in clues.inputs]
    filled = {*clues.inputs, *clues.fields, *found}
    left = [name for name, one in own.items() if one.default is one.empty and name not in filled]
    by_order = [name for name in left if own[name].kind != Parameter.KEYWORD_ONLY]
    unnamed = sum(name not in own for name in clues.inputs)
    if clues.returns or _takes(function, clues.inputs, [*clues.fields, *found]):
        return [] if clues.returns else found, False
    # Inputs take the parameters that look least like outputs.
    taken = sorted(by_order, key=lambda name: bool(_OUTPUT.fullmatch(name)))[:unnamed]
    left = [name for name in left if name not in taken]
    guessed = [name for name in left if not _OUTPUT.fullmatch(name)]
    if any(n in clues.of_reference or _SCALAR.search(str(own[n].annotation)) for n in guessed):
        return found, False
    return found + left, bool(guessed)


def _takes_arrays(function: Any, clues: Clues, outputs: Sequence[str]) -> bool | None:
    names = [name for name in functions.required_names(function) if name not in clues.fields]
    is_library = array_library.own_library(function) or functions.outline(function).is_module
    starts_with_output = any(map(_OUTPUT.fullmatch, names[:1]))
    can_fill = not (is_library or starts_with_output) and _takes(function, [""] * 3, clues.fields)
    can_take = _takes(function, clues.inputs, [*clues.fields, *outputs])
    if not (can_fill or can_take):
        raise UsageError(
            f"{name_of(function)} takes {', '.join(names) or 'nothing'}, and there are "
            f"{len(clues.inputs)} inputs. Give each parameter an --input, a --field or an "
            "--output, or write op(inputs, outputs, stream)."
        )
    if can_fill != can_take:
        return can_take
    if _FILLING.match(" ".join(names)):
        return False
    known = [[*clues.inputs], [name for name in clues.of_reference if name not in clues.fields]]
    is_known = len(names) == 1 or (names and [n for n in names if n not in outputs] in known)
    if not is_known and outputs and names[2:] in (["s"], ["_"]):
        return False
    are_outputs = all(_OUTPUT.fullmatch(name) or name in clues.outputs for name in outputs)
    return True if are_outputs and (is_known or [*outputs] not in ([], names[1:2])) else None


def _imported_beside(function: Any) -> Library | None:
    own = getattr(function, "__globals__", {}).values()
    return "torch" if any(array_library.own_library(one) == "torch" for one in own) else None


def of(
    op: Function | Callable[..., object], clues: Clues, device: Device, _settings: Settings
) -> Convention:
    function = functions.resolved(op)
    outline = functions.outline(function)
    used = array_library.used_by(vars(function).get("__call__") if outline.is_class else function)
    libraries: list[Library] = ["numpy", "torch"] if "torch" in sys.modules else ["numpy"]
    if isinstance(device, Gpu):
        libraries = ["cupy" if "cupy" in used and "torch" not in used else "torch"]
    elif outline.is_module:
        libraries = ["torch"]
    elif "torch" in used or (not used and (clues.library or _imported_beside(function)) == "torch"):
        libraries = ["torch", "numpy"]
    of_constructor = functions.constructor_names(function)
    clues = clues._replace(fields=[name for name in clues.fields if name not in of_constructor])
    outputs, is_guessed = _outputs(function, clues)
    stated = clues.returns
    takes_arrays = _takes_arrays(function, clues, outputs) if stated is None else stated
    return Convention(takes_arrays, outputs, is_guessed, libraries, outline)


def outline_of(op: Function | Callable[..., object], *_: object) -> Outline:
    return functions.outline(functions.resolved(op))
