"""Reads the values of options, as people type them or give them in Python."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plugbench.core import arrays, dtypes, functions
from plugbench.core.dtypes import DType
from plugbench.core.errors import UsageError, did_you_mean
from plugbench.core.ops import Function
from plugbench.device.abi import MAX_RANK
from plugbench.spec import shapes
from plugbench.spec.inputs import Input, InputSpec, spec_of
from plugbench.spec.shapes import Limits


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return list(value) if isinstance(value, Iterable) else [value]


def number(name: str, value: Any, example: str, *, whole: bool = False, least: float = 0) -> Any:
    try:
        found = int(str(value)) if whole else float(value)
    except (TypeError, ValueError, OverflowError):
        found = math.nan
    if isinstance(value, bool) or not least <= found < 1e30:
        kind = "a whole number" if whole else "a number"
        kind += f" from {least:g} up" if least >= 0 else ""
        raise UsageError(f"{name} is {value!r}. Give {kind}, such as {example}.")
    return found


def tolerances(name: str, given: Any) -> dict[DType, float]:
    """From one number for every float type, or from a mapping by dtype."""
    if not isinstance(given, Mapping):
        given = dict.fromkeys(dtypes.FLOATS, given)
    found = {dtypes.parse(key): number(name, value, "1e-3") for key, value in given.items()}
    if dtypes.FP8 in found:
        found.setdefault(dtypes.E5M2, found[dtypes.FP8])
    if exact := [dtype.name for dtype in found if not dtype.is_float]:
        raise UsageError(f"{name} names {exact[0]}, but integers are compared exactly. Drop it.")
    return found


def switch(name: str, given: Any) -> bool:
    if given not in (True, False):
        raise UsageError(f"{name} is {given!r:.60}. Give True or False.")
    return bool(given)


def table(name: str, given: Any, example: str) -> Mapping[Any, Any]:
    if not isinstance(given, Mapping):
        raise UsageError(f"{name} is {given!r:.60}. Give each name its values, as in {example}.")
    return given


def sizes(given: Any) -> dict[str, tuple[int, ...] | Limits]:
    return {name: size(name, own) for name, own in table("sizes", given, "B = [1, 8]").items()}


def size(name: str, given: Any) -> tuple[int, ...] | Limits:
    if isinstance(given, Limits):
        return given
    if isinstance(given, str) and ".." in given:
        limits = Limits.parse(given)
        if not (limits and limits.multiple and limits.nearest(limits.least) >= limits.least):
            raise UsageError(
                f"The limits {given!r} of {name} allow no size. Write them as 1..4096, as 1.. "
                "for no largest, or as 8..4096/8 for multiples of 8."
            )
        return limits
    if isinstance(given, range) and len(given) > 10**6:
        raise UsageError(f"The size {name} has {len(given):,} values. Give fewer.")
    each = [number(f"A value of {name}", one, "8", whole=True) for one in _listed(given)]
    if not each or not re.fullmatch(shapes.SYMBOL, str(name)):
        raise UsageError(f"The size {name!r} needs a capital name and values, as in B=1,8.")
    return tuple(dict.fromkeys(each))


def names(given: Any) -> tuple[str, ...]:
    return tuple(str(name) for one in _listed(given or ()) for name in _listed(one))


def shape_inputs(given: Any) -> dict[str, tuple[int, ...]]:
    found = {}
    for name, values in table("shape_inputs", given, "size = [2, 3]").items():
        if isinstance(values, str):
            values = [] if values == "[]" else re.split("[,xX×]", values.strip("[]() "))
        each = _listed(values)
        what = f"A value of the shape input {name}"
        found[str(name)] = tuple(number(what, v, "8", whole=True, least=-(2**63)) for v in each)
        if len(each) > MAX_RANK or max(found[str(name)], default=0) >= 2**63:
            raise UsageError(
                f"The shape input {name} is too large. Give up to {MAX_RANK} int64 values."
            )
    return found


def aliases(given: Any, names: Sequence[str]) -> dict[int, int]:
    """From True, which stands for output 0 in input 0, or a mapping to positions or names."""
    if not isinstance(given, Mapping):
        if given not in (None, True, False):
            raise UsageError(f"in_place is {given!r}. Give True, or {{output: input}}.")
        given = {0: 0} if given else {}
    found = {}
    for output, spec in given.items():
        known = [*names, *map(str, range(len(names)))]
        if str(spec) not in known:
            raise UsageError(f"in_place names the input {spec!r}. Use one of: {' '.join(known)}.")
        position = number("An output of in_place", output, "0", whole=True)
        found[position] = known.index(str(spec)) % len(names)
    if len(set(found.values())) < len(found):
        raise UsageError("in_place puts two outputs in one input. Give each its own.")
    return found


def function(what: str, wanted: str, given: Any) -> Function | Callable[..., Any]:
    """Its file need not exist yet."""
    if isinstance(given, str):
        return functions.parse(given, what, must_exist=False)
    if isinstance(given, Function) or callable(given):
        return given  # type: ignore[no-any-return]
    raise UsageError(f"{what} is a {type(given).__name__}. Give {wanted}.")


def fields(given: Any) -> dict[str, Any]:
    """Any library's arrays become numpy's."""
    if not isinstance(given, Mapping):
        raise UsageError(f"The fields are {given!r:.60}. Give each name its value.")
    return {
        name: value
        if isinstance(value, np.ndarray) or not arrays.is_array(value)
        else arrays.to_numpy(value, f"The field {name!r}")
        for name, value in given.items()
    }


def outputs(given: Any) -> tuple[InputSpec, ...]:
    each = [given] if isinstance(given, (str, Input)) else given
    return tuple(spec_of(one, position) for position, one in enumerate(each))


def require_known(table: Iterable[str], known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            hint = did_you_mean(key, known)
            raise UsageError(f"Unknown key {key!r}{where}.{hint} The keys are: {', '.join(known)}.")


def path(given: Any) -> Path:
    return Path(str(given)).expanduser().absolute()
