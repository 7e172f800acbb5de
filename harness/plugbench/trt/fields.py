"""A plugin's fields, from plain values to the types that its creator declares."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from plugbench.core import array_files, arrays, dtypes
from plugbench.core.array_files import ArrayFile
from plugbench.core.errors import UsageError
from plugbench.trt.creators import Creator

TYPE_NAMES = (
    *("fp16", "fp32", "fp64", "int8", "int16", "int32", "char", "dims", "unknown"),
    *("bf16", "int64", "fp8", "int4"),
)
"""By TensorRT's number."""

_RAW = ("char", "dims", "unknown", "int4")


class Field(NamedTuple):
    name: str
    data: bytes
    type: int
    length: int
    itemsize: int


def type_name(number: int) -> str:
    return TYPE_NAMES[number] if 0 <= number < len(TYPE_NAMES) else "unknown"


def typed(given: Mapping[str, Any] | None, creator: Creator) -> tuple[Field, ...]:
    for name in given or ():
        if name not in creator.fields:
            known = ", ".join(f"{n} ({type_name(t)})" for n, t in creator.fields.items())
            raise UsageError(f"{creator.name} has no field {name!r}. It has: {known or 'none'}.")
    return tuple(_field(n, value, creator.fields[n]) for n, value in (given or {}).items())


def _field(name: str, value: Any, number: int) -> Field:
    kind = type_name(number)
    if kind == "char" and isinstance(value, (str, int, float)):
        value = str(value).encode()
    elif isinstance(value, os.PathLike):
        value = array_files.load(ArrayFile(Path(value)))
    if kind in _RAW:
        if not isinstance(value, bytes) and not arrays.is_array(value):
            raise UsageError(f"The field {name!r} is of type {kind}. Give bytes or a .npy file.")
        raw = value if isinstance(value, bytes) else arrays.to_numpy(value, name).tobytes()
        # Some plugins read text up to a zero, whatever its length.
        return Field(name, raw + b"\0", number, 1 if kind == "dims" else len(raw), 1)
    dtype = dtypes.parse(kind)
    with contextlib.suppress(ValueError):
        numbers = arrays.to_numpy(_numbers(value) if isinstance(value, str) else value, name)
        data = arrays.convert(numbers, dtype)
        if dtype.is_float or (data == numbers).all():
            return Field(name, data.tobytes(), number, data.size, dtype.itemsize)
    raise UsageError(
        f"The field {name!r} takes {kind} numbers, and {value!r} is not that. "
        "Give one, a list such as 1,2,3, or a .npy file."
    )


def _numbers(text: str) -> list[float]:
    words = [word.strip().lower() for word in text.strip("[]() ").split(",")]
    words = [{"true": "1", "false": "0"}.get(word, word) for word in words]
    return [int(word) if word.lstrip("+-").isdecimal() else float(word) for word in words]
