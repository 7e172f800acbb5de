"""What is asked of a model. Nothing here needs onnx."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from plugbench.core.errors import UsageError

BY_OP_TYPE = ("reference", "canonical", "flops")


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    model: Path
    libraries: Sequence[str | os.PathLike[str]] = ()
    nodes: Sequence[str] = ()
    """The names of those to check; or none, for all."""
    shapes: Sequence[object] = (None, None, None)
    """As trtexec's --minShapes, --optShapes and --maxShapes."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those of a check's file, for every node. Inputs and sizes go by the model's names, and those
    in BY_OP_TYPE may be several, as `OP=VALUE` or in a mapping."""


def by_op_type(
    option: str, given: Any, op_types: Collection[str], checked: Collection[str]
) -> dict[str, Any]:
    """One with no op type is for the only one of those `checked` that has none of its own.

    >>> by_op_type("reference", ["A=ref.py:a", "identity"], "ABC", "AB")
    {'A': 'ref.py:a', 'B': 'identity'}
    """
    if not isinstance(given, Mapping):
        each = given if isinstance(given, (list, tuple)) else [] if given is None else [given]
        given = dict(map(_op_type_and_value, each))
    found = {name: value for name, value in given.items() if name}
    if unknown := [name for name in found if name not in op_types]:
        raise UsageError(
            f"--{option} names {unknown[0]!r}, and no plugin node has that op type. "
            f"They have: {', '.join(op_types) or 'none'}."
        )
    rest = [name for name in checked if name not in found] if "" in given else []
    if rest[1:]:
        raise UsageError(
            f"The model has the plugins {', '.join(rest)}. Say which --{option} is for, as in "
            f"`--{option} {rest[0]}={given['']}`."
        )
    return found | dict.fromkeys(rest, given.get(""))


def _op_type_and_value(given: Any) -> tuple[str, Any]:
    found = re.fullmatch(r"([^=/]+)=(.*)", given) if isinstance(given, str) else None
    return (found[1].strip(), found[2].strip()) if found else ("", given)
