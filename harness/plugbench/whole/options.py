"""How whole engines are to be built. Nothing here needs onnx."""
# ruff: noqa: RUF009, since `Option.field` gives a dataclass's field

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from plugbench.core import dtypes
from plugbench.core.dtypes import DType
from plugbench.core.errors import UsageError
from plugbench.models.options import ModelOptions
from plugbench.properties import table
from plugbench.spec import parsers
from plugbench.spec.declaration import ENGINES, SWITCH, Option, declared, is_given, parsed
from plugbench.spec.options import OPTIONS
from plugbench.spec.shapes import Limits, symbol

_OF_A_SWEEP = {
    "only": "the builder chooses each plugin's formats",
    "tactic": "the builder chooses each plugin's tactic",
    "values": "each plugin gets the values that the model gives it",
    "flops": "no plugin is timed alone",
}


def _switch(flags: str, key: str, help_: str) -> Any:
    return Option(flags, help_, ENGINES, SWITCH, partial(parsers.switch, key), key=key).field(False)


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    is_whole: bool = _switch(
        "--whole", "whole", "Build a model's whole engine with TensorRT, and time that."
    )
    fp16: bool = _switch("--fp16", "fp16", "Let the builder use fp16, as in trtexec.")
    bf16: bool = _switch("--bf16", "bf16", "Let the builder use bf16, as in trtexec.")
    int8: bool = _switch("--int8", "int8", "Let the builder use int8, as in trtexec.")
    no_tf32: bool = _switch("--noTF32", "no_tf32", "Keep the builder from tf32, as in trtexec.")
    timing_cache_file: Path | None = Option(
        "--timingCacheFile FILE",
        "Read the builder's timings from this file if it exists, and save them there.",
        ENGINES,
        parse=parsers.path,
    ).field()
    no_stand_ins: bool = _switch(
        "--no-stand-ins",
        "no_stand_ins",
        "Build no engines with an empty plugin in a plugin's place.",
    )

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "EngineOptions":
        return cls(**parsed(OF_ENGINES, settings))

    @property
    def precisions(self) -> frozenset[DType]:
        flags = {dtypes.FP16: self.fp16, dtypes.BF16: self.bf16, dtypes.INT8: self.int8}
        return frozenset(dtype for dtype, is_set in flags.items() if is_set)


OF_ENGINES = declared(EngineOptions)


@dataclass(frozen=True, kw_only=True)
class WholeRun:
    new: ModelOptions
    """With all libraries. Of two that have the same plugin, the first is OLD's."""
    old: Path | None = None
    engines: EngineOptions
    threshold: float | None = None
    is_a_profile: bool = False
    """Then the reference is OLD, and to be slower fails nothing."""

    def __post_init__(self) -> None:
        """Raises UsageError for what would be ignored, or be found only after the builds."""
        settings = self.new.settings
        for key, why in _OF_A_SWEEP.items():
            if is_given(settings.get(key)):
                raise UsageError(f"With --whole, {why}. Drop --{key}.")
        for name, given in parsers.table("sizes", settings.get("sizes") or {}, "B = 8").items():
            values = parsers.size(symbol(str(name)), given)
            if isinstance(values, Limits) or values[1:]:
                raise UsageError(
                    f"--whole runs one shape, and --size gives {name} several values. Give one. "
                    "--minShapes and --maxShapes build the engine for a range."
                )
        table.skipped(parsers.names(settings.get("skip")))
        self.tolerances()

    def tolerances(self) -> dict[str, Any]:
        keys = "precision", "rtol", "atol"
        return parsed({key: OPTIONS[key] for key in keys}, self.new.settings)
