"""Reads the values of options, as people type them or give them in Python."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from plugbench.core import dtypes
from plugbench.core.dtypes import DType
from plugbench.core.errors import UsageError
from plugbench.device.abi import MAX_RANK
from plugbench.spec import shapes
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
        kind += f" from {least:g} up" * (least >= 0)
        raise UsageError(f"{name} is {value!r}. Give {kind}, such as {example}.")
    return found


def tolerances(name: str, given: Any) -> dict[DType, float]:
    """From one number for every float type, or from a mapping by dtype."""
    if not isinstance(given, Mapping):
        given = {} if given is None else dict.fromkeys(dtypes.FLOATS, given)
    found = {dtypes.parse(key): number(name, value, "1e-3") for key, value in given.items()}
    if exact := [dtype.name for dtype in found if not dtype.is_float]:
        raise UsageError(f"{name} names {exact[0]}, but integers are compared exactly. Drop it.")
    return found


def limits_of(given: Any) -> dict[str, Limits]:
    found = {}
    for name, text in given.items() if isinstance(given, Mapping) else ():
        if isinstance(text, str) and ".." in text:
            limits = Limits.parse(text)
            if not (limits and limits.multiple and limits.nearest(limits.least) >= limits.least):
                raise UsageError(
                    f"The limits {text!r} of {name} allow no size. Write them as 1..4096, as 1.. "
                    "for no largest, or as 8..4096/8 for multiples of 8."
                )
            found[name] = limits
    return found


def flag(name: str, given: Any) -> bool | None:
    if given not in (None, True, False):
        raise UsageError(f"{name} is {given!r:.60}. Give True or False.")
    return None if given is None else bool(given)


def sizes_of(given: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(given, Mapping):
        raise UsageError(f"sizes is {given!r}. Give each name its values, as in B = [1, 8].")
    found = {}
    for name, values in given.items():
        if isinstance(values, str) and ".." in values:
            continue
        if isinstance(values, range) and len(values) > 10**6:
            raise UsageError(f"The size {name} has {len(values):,} values. Give fewer.")
        each = [number(f"A value of {name}", v, "8", whole=True) for v in _listed(values)]
        if not each or shapes.term(str(name)) != shapes.Term(symbol=name):
            raise UsageError(f"The size {name!r} needs a capital name and values, as in B=1,8.")
        found[name] = tuple(dict.fromkeys(each))
    return found


def names(given: Any) -> tuple[str, ...]:
    return tuple(str(name) for one in _listed(given or ()) for name in _listed(one))


def shape_inputs(given: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(given, Mapping):
        raise UsageError(
            f"shape_inputs is {given!r:.60}. Give each its values, as in size = [2, 3]."
        )
    found = {}
    for name, values in given.items():
        each = (
            re.split("[,xX×]", values.strip("[]() "))
            if isinstance(values, str)
            else _listed(values)
        )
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
