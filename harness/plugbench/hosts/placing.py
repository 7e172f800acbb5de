"""Gives each of a call's arguments its place among the parameters of a user's function."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from plugbench.core import array_files, arrays, extents, functions
from plugbench.core.dtypes import DType
from plugbench.core.ops import Arguments, Sized
from plugbench.trt import fields


def given_with(
    arguments: Arguments, inputs: Sequence[Any], overridden: Collection[str]
) -> list[tuple[str, Any]]:
    """The inputs and the scalars between them, with their names; but for those `overridden`."""
    given = list(zip(arguments.inputs or [""] * len(inputs), inputs, strict=True))
    for position, scalar in sorted(arguments.scalars.items()):
        given.insert(position, (scalar.name, scalar.value))
    return [
        one for n, one in enumerate(given) if not (n in arguments.scalars and one[0] in overridden)
    ]


def fields_for(
    arguments: Arguments, inputs: Sequence[Any], as_array: Callable[[Any], Any]
) -> dict[str, Any]:
    """Sizes are those of these inputs, and types are their library's."""

    def value_of(value: Any) -> Any:
        if file := fields.file_of(value):
            value = array_files.load(file)
        if isinstance(value, Sized):
            return extents.substituted(value.extent, lambda at: inputs[at.input].shape[at.axis])
        if isinstance(value, DType):
            is_torch = arrays.is_torch(inputs[0])
            return getattr(sys.modules["torch"], value.numpy.name) if is_torch else value.numpy
        if type(value) is tuple:
            return tuple(map(value_of, value))
        return as_array(value) if isinstance(value, np.ndarray) else value

    return {name: value_of(value) for name, value in arguments.fields.items()}


def in_order(returned: Any, names: Sequence[str]) -> Any:
    """
    >>> in_order({"b": 1, "a": 2}, ["a", "b"])
    [2, 1]
    """
    is_named = isinstance(returned, Mapping) and returned.keys() == {*names}
    return [returned[name] for name in names] if is_named else returned


def placed(
    function: Any, given: Sequence[tuple[str, Any]], keywords: Mapping[str, Any], *, is_plain: bool
) -> tuple[list[Any], dict[str, Any]]:
    """Keywords fill the parameters that it has for them, and what is given fills the rest in order.

    Names count where they reach a parameter that order does not. Unless the call `is_plain`, with
    tensors alone, they also count where each is a parameter's.

    >>> placed(lambda x, n, w=0, b=0: 0, [("input", 1), ("b", 2)], {"n": 3, "m": 4}, is_plain=False)
    ([1, 3], {'b': 2})
    """
    own, outline = functions.parameters_of(function), functions.outline(function)
    named = {name: value for name, value in keywords.items() if outline.takes(name)}
    positional = [name for name, one in own.items() if one.kind != Parameter.KEYWORD_ONLY]
    free = [name for name in positional if name not in named]
    matched = {name: value for name, value in given if name in own and name not in named}
    if matched.keys() <= {*free[: len(given)]} and (is_plain or len(matched) < len(given)):
        matched = {}
    rest = [value for name, value in given if name not in matched]
    free = [name for name in free if name not in matched]
    named |= matched | dict(zip(free, rest, strict=False))
    found = []
    for number, name in enumerate(positional):
        later = (own[one].kind for one in positional[number:] if one in named)
        if name not in named and Parameter.POSITIONAL_ONLY not in later:
            break
        found.append(named.pop(name, own[name].default))
    return [*found, *rest[len(free) :]], named
