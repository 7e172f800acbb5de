"""A plugin's fields, from plain values to the types that its creator declares."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from plugbench.checking import arrays, elements
from plugbench.checking.ops.creators import Creator
from plugbench.errors import UsageError
from plugbench.plan import Array

TYPE_NAMES = (
    *("fp16", "fp32", "fp64", "int8", "int16", "int32", "char", "dims", "unknown"),
    *("bf16", "int64", "fp8", "int4"),
)
"""By TensorRT's number."""

_RAW = ("char", "dims", "unknown", "int4")


class Field(NamedTuple):
    name: str
    data: Array
    type: int
    length: int


def type_name(number: int) -> str:
    return TYPE_NAMES[number] if 0 <= number < len(TYPE_NAMES) else "unknown"


def typed(given: Mapping[str, Any] | None, creator: Creator) -> Iterator[Field]:
    for name, value in (given or {}).items():
        if name not in creator.fields:
            known = ", ".join(f"{n} ({type_name(t)})" for n, t in creator.fields.items())
            raise UsageError(f"{creator.name} has no field {name!r}. It has: {known or 'none'}.")
        number = creator.fields[name]
        yield Field(name, *_data(name, value, type_name(number), number))


def _data(name: str, value: Any, kind: str, number: int) -> tuple[Array, int, int]:
    if kind == "char" and isinstance(value, (str, int, float)):
        value = str(value).encode()
    elif isinstance(value, os.PathLike):
        value = arrays.load(Path(value))
    if kind in _RAW:
        if not isinstance(value, bytes) and not arrays.is_array(value):
            raise UsageError(f"The field {name!r} is of type {kind}. Give bytes or a .npy file.")
        raw = value if isinstance(value, bytes) else arrays.to_numpy(value, name).tobytes()
        # Some plugins read text up to a zero, whatever its length.
        return np.frombuffer(raw + b"\0", np.uint8), number, 1 if kind == "dims" else len(raw)
    dtype = elements.parse(kind)
    try:
        numbers = arrays.to_numpy(_numbers(value) if isinstance(value, str) else value, name)
    except ValueError:
        numbers = None
    data = (
        None if numbers is None else np.ascontiguousarray(elements.convert(numbers, dtype)).ravel()
    )
    if (
        numbers is None
        or data is None
        or not (elements.is_float(dtype) or (data == numbers.ravel()).all())
    ):
        raise UsageError(
            f"The field {name!r} takes {kind} numbers, and {value!r} is not that. "
            "Give one, a list such as 1,2,3, or a .npy file."
        )
    return data, number, data.size


def _numbers(text: str) -> list[float]:
    words = [word.strip().lower() for word in text.strip("[]() ").split(",")]
    words = [{"true": "1", "false": "0"}.get(word, word) for word in words]
    return [int(word) if word.lstrip("+-").isdecimal() else float(word) for word in words]
