"""Asks a plugin, in its worker, what outputs it declares and what formats it accepts."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from plugbench.checking import combinations
from plugbench.checking.combinations import Choices, Combination, in_formats
from plugbench.core import dtypes
from plugbench.core.errors import UsageError
from plugbench.core.job import Settings
from plugbench.core.ops import Plugin
from plugbench.core.plan import Tensor
from plugbench.device.base import Device
from plugbench.trt import adapter, creators, fields, loading
from plugbench.trt.driver import DYNAMIC_INTERFACES, Driver
from plugbench.trt.network import Network, Port

_TOO_MANY = (
    f"it accepts over {combinations.MOST} combinations, so each type and format was tried on all "
    "tensors together, and then on one tensor at a time"
)


@dataclass(frozen=True, kw_only=True)
class PluginInfo:
    """For some inputs."""

    outputs: Sequence[Tensor]
    interface: str
    accepted: Sequence[Combination] = ()
    left_out: str | None = None
    """Which combinations are not among the accepted, if any."""
    to_build: Choices = ()
    """Where only trial builds can tell which are accepted, those to try."""


def from_driver(
    plugin: Plugin,
    inputs: Sequence[Tensor],
    in_place: Mapping[int, int],
    only: Combination | None,
    device: Device,
    _settings: Settings,
) -> PluginInfo:
    major, count = adapter.major_version(device.native), len(inputs)
    for tensor in inputs:
        if tensor.dtype not in dtypes.in_tensorrt(major):
            raise UsageError(f"TensorRT {major} has no type for {tensor}. Convert it.")
    creator = creators.find(plugin, device, through_bindings=False)
    given = fields.typed(plugin.fields, creator)
    with contextlib.closing(Driver(creator, given, device.native)) as driver:
        outputs = driver.declared(inputs)

        def accepts_last(chosen: Combination) -> bool:
            position, tensors = len(chosen) - 1, in_formats([*inputs, *outputs], chosen)
            is_alike = chosen[in_place.get(position - count, position)] == chosen[-1]
            return is_alike and driver.accepts(tensors[:count], tensors[count:], position)

        batch_axes = driver.interface not in DYNAMIC_INTERFACES
        options = combinations.choices_for([*inputs, *outputs], major, batch_axes)
        accepted, are_all = ([only], True) if only else combinations.accepted(options, accepts_last)
    left_out = None if are_all else _TOO_MANY
    return PluginInfo(
        outputs=outputs, interface=driver.interface, accepted=accepted, left_out=left_out
    )


def from_builder(
    plugin: Plugin, inputs: Sequence[Tensor], device: Device, _settings: Settings
) -> PluginInfo:
    engines = loading.engines(device)
    from plugbench.trt.builder import FromCreator

    creator = creators.find(plugin, device, through_bindings=True)
    recipe = FromCreator(creator, fields.typed(plugin.fields, creator))
    network = Network(plugin=recipe, inputs=[*map(Port.of_input, inputs)], typing="exact")
    outputs, interface = engines.builder.declared(network)
    options = combinations.choices_for([*inputs, *outputs], int(engines.version.partition(".")[0]))
    return PluginInfo(outputs=outputs, interface=interface, to_build=options)
