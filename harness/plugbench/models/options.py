"""What is asked of a model. Nothing here needs onnx."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from plugbench.core.errors import UsageError
from plugbench.spec import parsers
from plugbench.spec.declaration import INPUTS, LIST, NARROW, SWITCH, WHAT, Option, declared, parsed

ACTIVATIONS = "activations"
"""`--skip` takes it for a model, which is then not run."""


def _several(given: Any) -> Sequence[Any]:
    return [given] if isinstance(given, (str, os.PathLike)) else given


def _joined(given: Any) -> Any:
    return ",".join(given) if isinstance(given, list) else given


def _shapes(flags: str, which: str) -> Option:
    return Option(
        f"{flags} SPEC",
        f"A model's {which} shapes, as for trtexec: x:8x128x4096,mask:8x128.",
        INPUTS,
        LIST,
        _joined,
    )


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    model: Path
    settings: Mapping[str, Any]
    """Those of a check, for every node. Inputs and sizes go by the model's names."""
    libraries: Sequence[str | os.PathLike[str]] = Option(
        "--library FILE",
        "A library or Python file that has a model's plugins.",
        WHAT,
        LIST,
        _several,
        key="library",
    ).field(())
    nodes: Sequence[str] = Option(
        "--node NAME",
        "Only this node of a model. With --whole, also FIRST..LAST: what could a plugin gain in "
        "place of those nodes? [default: every distinct plugin node]",
        NARROW,
        LIST,
        _several,
        key="node",
    ).field(())
    min_shapes: object = _shapes("--minShapes", "least").field()
    opt_shapes: object = _shapes("--optShapes --shapes", "usual").field()
    max_shapes: object = _shapes("--maxShapes", "greatest").field()
    load_inputs: str | None = Option(
        "--loadInputs SPEC",
        "A sample of a model's inputs as raw bytes, as for trtexec: ids:ids.bin,mask:mask.bin.",
        INPUTS,
        LIST,
        _joined,
    ).field()
    strongly_typed: bool = Option(
        "--stronglyTyped",
        "A model is built as by trtexec's flag of this name. TensorRT 11 always does that.",
        INPUTS,
        SWITCH,
        partial(parsers.switch, "strongly_typed"),
    ).field(False)
    skips_activations: bool = False
    takes_ranges: bool = False
    """Whether `nodes` may also name others than plugins."""
    holds_sample: bool = False
    """Whether a sample sets the sizes of each node's check, as when that is only to be timed."""

    @classmethod
    def of(cls, model: str | os.PathLike[str], settings: Mapping[str, Any]) -> "ModelOptions":
        if settings.get("task"):
            raise UsageError("A model and a task each give the inputs. Drop one of them.")
        rest = {key: value for key, value in settings.items() if key not in OF_A_MODEL}
        skipped = [name.lower() for name in parsers.names(rest.get("skip"))]
        if skips := ACTIVATIONS in skipped:
            rest["skip"] = [name for name in skipped if name != ACTIVATIONS]
        own = parsed(OF_A_MODEL, settings)
        return cls(model=Path(model).expanduser(), settings=rest, skips_activations=skips, **own)


OF_A_MODEL = declared(ModelOptions)


def by_op_type(
    key: str, given: Any, op_types: Collection[str], checked: Collection[str]
) -> dict[str, Any]:
    """One with no op type is for the only one of those `checked` that has none of its own.

    >>> by_op_type("reference", ["A=ref.py:a", "identity"], "ABC", "AB")
    {'A': 'ref.py:a', 'B': 'identity'}
    """
    given = dict(pairs_of(given))
    found = {name: value for name, value in given.items() if name}
    if unknown := [name for name in found if name not in op_types]:
        raise UsageError(
            f"--{key} names {unknown[0]!r}, and no plugin node has that op type. "
            f"They have: {', '.join(op_types) or 'none'}."
        )
    rest = [name for name in checked if name not in found] if "" in given else []
    if rest[1:]:
        raise UsageError(
            f"The model has the plugins {', '.join(rest)}. Say which --{key} is for, as in "
            f"`--{key} {rest[0]}={given['']}`."
        )
    return found | dict.fromkeys(rest, given.get(""))


def pairs_of(given: Any, names: Collection[str] = ()) -> list[tuple[str, Any]]:
    """Each value, after its op type or one of these names. That is empty if it has none."""
    if isinstance(given, Mapping):
        return list(given.items())
    if isinstance(given, (list, tuple)):
        return [pair for one in given for pair in pairs_of(one, names)]
    return [] if given is None else [_key_and_value(given, names)]


def _key_and_value(given: Any, names: Collection[str]) -> tuple[str, Any]:
    if isinstance(given, str) and (name := given.partition("=")[0].strip()) in names:
        return name, given.partition("=")[2].strip()
    found = re.fullmatch(r"([^=/]+)=(.*)", given) if isinstance(given, str) else None
    return (found[1].strip(), found[2].strip()) if found else ("", given)
