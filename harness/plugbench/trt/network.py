"""All that one engine is built from. Cases with equal networks share an engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from plugbench.core.dtypes import BF16, FP16, INT8, DType
from plugbench.core.plan import Moved, Plan, Profile, Tensor
from plugbench.core.setups import Setup

PLUGIN_LAYER = "plugbench plugin"
ABS_LAYER = "plugbench abs"
BLOCK_LAYER = "plugbench block"

_MOVE_NO_DATA = {
    *("noop", "constant", "trainstation", "shape_call", "devicetoshapehost", "shapehosttodevice"),
    *("signal", "wait"),
}
"""Types of layer that only rename a tensor, work out shapes, or order the work."""


def is_reformat(layer: Mapping[str, Any]) -> bool:
    """Whether the builder added this layer, as an engine's inspector describes it, to move data."""
    is_ours = layer["Name"].startswith((PLUGIN_LAYER, ABS_LAYER, BLOCK_LAYER))
    return not is_ours and layer.get("LayerType", "").lower() not in _MOVE_NO_DATA


def output_name(tensor: Tensor) -> str:
    """An output that is in place needs a name other than its input's."""
    return f"{tensor.name} afterwards" if tensor.direction == "in-out" else tensor.name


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
    scale: float | None = None


@dataclass(frozen=True, kw_only=True)
class Network:
    plugin: PluginRecipe | None
    """None only in a block of convolutions, which then has TensorRT's own ReLU."""
    inputs: Sequence[Port]
    outputs: Sequence[Port] = ()
    typing: str
    """As a Setup's."""
    fp16_flag: bool = False
    layers: int = 1
    """How many of the plugin follow one another, each on the outputs of the last."""
    in_block: bool = False
    """Whether the plugin is the activation of plugbench.trt.convolutions."""
    shape_inputs: tuple[tuple[int, ...], ...] = ()
    """The values of each, which are constants of the network."""
    has_aliases: bool = False
    handles: tuple[str, ...] = ()
    """Which of cuDNN and cuBLAS the plugin is to get."""

    @classmethod
    def around(cls, plugin: PluginRecipe | None, plan: Plan, setup: Setup) -> "Network":
        (step,) = plan.steps
        moved = {write.source.tensor for write in plan.writes if isinstance(write.source, Moved)}
        inputs = tuple(
            Port(
                name=t.name,
                dtype=t.dtype,
                format=t.format,
                profile=t.bounds,
                scale=t.scale,
                through_abs=setup.behind_abs and t.name in moved and t.dtype.is_float,
            )
            for t in map(plan.tensor, step.inputs)
        )
        outputs = tuple(
            Port(name=output_name(t), dtype=t.dtype, format=t.format, scale=t.scale)
            for t in map(plan.tensor, step.outputs)
        )
        return cls(
            plugin=plugin,
            inputs=inputs,
            outputs=outputs,
            typing=setup.typing,
            fp16_flag=setup.fp16_flag,
            has_aliases=not set(step.inputs).isdisjoint(step.outputs),
        )

    @property
    def precisions(self) -> set[DType]:
        """Those besides fp32 that the builder may use, if the network is weakly typed."""
        used = {port.dtype for port in (*self.inputs, *self.outputs)} & {FP16, BF16, INT8}
        if self.typing == "exact":
            return used | {FP16} if BF16 in used else used
        return {FP16, *(used & {BF16})} if self.fp16_flag or self.typing == "pinned" else set()
