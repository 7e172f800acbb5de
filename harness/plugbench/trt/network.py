"""All that one engine is built from. Cases with equal networks share an engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from plugbench.core.dtypes import BF16, FP16, INT8, DType
from plugbench.core.plan import Moved, Plan, Profile, Tensor
from plugbench.core.setups import Setup


class Pin(NamedTuple):
    """The one type and format that the builder may give the plugin for a tensor."""

    dtype: DType
    format: int


class PluginRecipe(Protocol):
    """Equal recipes make plugins that work alike."""

    def create(self) -> Any:
        """A plugin object of TensorRT's bindings, or None if its creator fails."""


@dataclass(frozen=True, kw_only=True)
class Port:
    """An input or output of the network."""

    name: str
    dtype: DType
    format: int
    profile: Profile | None = None
    """Of an input."""
    through_abs: bool = False

    @classmethod
    def of_input(cls, tensor: Tensor, *, through_abs: bool = False) -> "Port":
        return cls(
            name=tensor.name,
            dtype=tensor.dtype,
            format=tensor.format,
            profile=tensor.profile or Profile(tensor.shape, tensor.shape, tensor.shape),
            through_abs=through_abs,
        )


@dataclass(frozen=True, kw_only=True)
class Network:
    plugin: PluginRecipe
    inputs: Sequence[Port]
    outputs: Sequence[Port] = ()
    typing: str
    """As a Setup's."""
    fp16_flag: bool = False
    layers: int = 1
    """How many of the plugin follow one another, each on the outputs of the last."""

    @classmethod
    def around(cls, plugin: PluginRecipe, plan: Plan, setup: Setup) -> "Network":
        (step,) = plan.steps
        moved = {write.source.tensor for write in plan.writes if isinstance(write.source, Moved)}
        inputs = tuple(
            Port.of_input(t, through_abs=setup.behind_abs and t.name in moved and t.dtype.is_float)
            for t in map(plan.tensor, step.inputs)
        )
        outputs = tuple(
            Port(name=t.name, dtype=t.dtype, format=t.format)
            for t in map(plan.tensor, step.outputs)
        )
        typing, flag = setup.typing, setup.fp16_flag
        return cls(plugin=plugin, inputs=inputs, outputs=outputs, typing=typing, fp16_flag=flag)

    @property
    def precisions(self) -> set[DType]:
        """Those besides fp32 that the builder may use, if the network is weakly typed."""
        used = {port.dtype for port in (*self.inputs, *self.outputs)} & {FP16, BF16, INT8}
        if self.typing == "exact":
            return used | {FP16} if BF16 in used else used
        return {FP16, *(used & {BF16})} if self.fp16_flag or self.typing == "pinned" else set()
