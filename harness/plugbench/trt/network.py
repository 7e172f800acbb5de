"""All that one engine is built from. Cases with equal networks share an engine."""

from dataclasses import dataclass
from typing import NamedTuple

from plugbench.dtypes import DType
from plugbench.plan import Moved, Plan, Profile
from plugbench.setups import Setup


class Pin(NamedTuple):
    """The one type and format that the builder may give the plugin for a tensor."""

    dtype: DType
    format: int


@dataclass(frozen=True, kw_only=True)
class Port:
    name: str
    dtype: DType
    format: int
    profile: Profile | None = None
    """Of an input."""
    through_abs: bool = False


@dataclass(frozen=True, kw_only=True)
class Network:
    variant: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    typing: str
    fp16_flag: bool
    pins: tuple[Pin, ...]
    layers: int = 1
    """How many of the plugin follow one another, each on the outputs of the last."""

    @classmethod
    def around(
        cls, variant: str, plan: Plan, setup: Setup, pins: tuple[Pin, ...] = ()
    ) -> "Network":
        (step,) = plan.steps
        moved = {write.source.tensor for write in plan.writes if isinstance(write.source, Moved)}
        inputs = tuple(
            Port(
                name=t.name,
                dtype=t.dtype,
                format=t.format,
                profile=t.profile or Profile(t.shape, t.shape, t.shape),
                through_abs=setup.behind_abs and t.name in moved and bool(t.dtype.exponent_bits),
            )
            for t in map(plan.tensor, step.inputs)
        )
        outputs = tuple(
            Port(name=t.name, dtype=t.dtype, format=t.format)
            for t in map(plan.tensor, step.outputs)
        )
        return cls(
            variant=variant,
            inputs=inputs,
            outputs=outputs,
            typing=setup.typing,
            fp16_flag=setup.fp16_flag,
            pins=pins,
        )
