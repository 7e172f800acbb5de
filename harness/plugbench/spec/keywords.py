"""A callable's fields: from text to the values that people mean, and back."""

import ast
import contextlib
from collections.abc import Collection, Mapping
from typing import Any

from plugbench.core import array_files, dtypes, extents
from plugbench.core.ops import Sized
from plugbench.trt import fields

_WORDS = {"true": True, "false": False}
"""`none` stays text, as in `approximate=none`."""


def value_of(text: str, sizes: Collection[str] = ()) -> Any:
    """
    >>> [value_of(text) for text in ("1e-5", "-inf", "false", "-1,-1", "[2]", "1/8", "tanh", "T")]
    [1e-05, -inf, False, (-1, -1), [2], 0.125, 'tanh', 'T']
    >>> value_of("T,2", "T")
    (Sized(extent='T'), 2)
    """
    bare = text.strip()
    if bare.lower() in _WORDS:
        return _WORDS[bare.lower()]
    for read in (ast.literal_eval, float):
        with contextlib.suppress(SyntaxError, TypeError, ValueError):
            return read(bare)
    if bare.startswith(("torch.", "np.", "numpy.")) and (dtype := dtypes.named(bare)):
        return dtype
    extent = extents.parse(f"0{bare}" if bare.startswith("-") else bare)
    if extent is not None and {*extents.names(extent)} <= {*sizes}:
        return Sized(extent) if extents.names(extent) else extent
    parts = [part for part in bare.strip("[]()").split(",") if part]
    each = tuple(value_of(part, sizes) for part in parts if part != bare)
    return text if not each or any(isinstance(one, str) for one in each) else each


def values_of(given: Mapping[str, Any], sizes: Collection[str]) -> dict[str, Any]:
    """By name alone. A file is left as it is named."""
    found = {}
    for key, value in as_text(given).items():
        name, kind = fields.split(key)
        if isinstance(value, str) and kind not in ("char", fields.STRING):
            # Kernels that take a type's name, and not the type, take fp8 among them.
            is_type = name.endswith("dtype") and not value.startswith("fp8")
            value = (is_type and dtypes.named(value)) or value_of(value, sizes)
        is_float = kind in dtypes.FLOATS and isinstance(value, int)
        found[name] = float(value) if is_float else value
    return found


def as_text(given: Mapping[str, Any]) -> dict[str, Any]:
    """With text for those values that a command or a check's file cannot hold as they are."""

    def written(value: Any) -> Any:
        if value is None or isinstance(value, (list, tuple)):
            is_plain = value_of(repr(value)) == value and not isinstance(
                value, array_files.ArrayFile
            )
            return repr(value) if is_plain else value
        return str(value) if str(type(value)) == "<class 'torch.dtype'>" else value

    return {key: written(value) for key, value in given.items()}


def sizes_in(value: Any) -> set[str]:
    if isinstance(value, tuple):
        return {name for one in value for name in sizes_in(one)}
    return {*extents.names(value.extent)} if isinstance(value, Sized) else set()
