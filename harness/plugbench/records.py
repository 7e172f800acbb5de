"""Frozen records to and from JSON objects, with the types of their plain fields checked."""

import functools
import typing
from collections.abc import Mapping
from dataclasses import fields
from types import UnionType
from typing import Any, Literal, TypeVar

_Record = TypeVar("_Record")
_Types = type | tuple[type, ...]

_LARGEST = 1e30
"""Beyond any size or time. NaN and infinity, which Python's JSON lets in, fail the same test."""


def set_fields(record: Any) -> dict[str, Any]:
    """Leaves out a field that is None by default, so that an older record is written as it was."""
    unset = {
        f.name for f in fields(record) if f.default is None and getattr(record, f.name) is None
    }
    return {name: value for name, value in vars(record).items() if name not in unset}


def checked(name: str, value: Any, allowed: _Types) -> Any:
    is_wild = isinstance(value, (float, int)) and not abs(value) < _LARGEST
    if is_wild or not isinstance(value, allowed):
        raise TypeError(f"{name} cannot be {value!r}")
    return value


def build(record: type[_Record], data: Mapping[str, Any]) -> _Record:
    """Passes over unknown keys, since a later release may add some."""
    types = _json_types(record)  # type: ignore[arg-type]
    return record(**{n: checked(n, data[n], allowed) for n, allowed in types if n in data})


@functools.cache
def _json_types(record: Any) -> list[tuple[str, _Types]]:
    return [(f.name, _as_in_json(f.type)) for f in fields(record)]


def _as_in_json(annotation: Any) -> tuple[type, ...]:
    origin = typing.get_origin(annotation)
    if origin in (UnionType, typing.Union):
        return tuple(t for member in typing.get_args(annotation) for t in _as_in_json(member))
    if origin is Literal:
        return (str,)  # a later release may have more words
    return (float, int) if annotation is float else (origin or annotation,)
