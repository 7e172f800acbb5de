"""The `engine` host: the op is the one plugin of a TensorRT engine."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from plugbench.core.errors import BuildError, CannotRun
from plugbench.core.job import Job
from plugbench.core.ops import Plugin
from plugbench.core.plan import Plan
from plugbench.device.base import Device
from plugbench.hosts.base import OneStepHost
from plugbench.trt import creators, fields, handles, loading
from plugbench.trt.network import Network, output_name

if TYPE_CHECKING:
    from plugbench.trt.engines import Engine


class EngineHost(OneStepHost):
    """The context's memory is its workspace, and so is poisoned and guarded."""

    def __init__(self, engine: "Engine", job: Job, plan: Plan, device: Device) -> None:
        super().__init__(job, plan, device)
        self.engine, self.workspace_bytes = engine, engine.memory_bytes
        self._context = engine.context({tensor.name: tensor for tensor in self._inputs})

    def reshape(self, plan: Plan) -> None:
        super().reshape(plan)
        self._context.reshape({tensor.name: tensor for tensor in self._inputs})

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        own = {tensor.name: addresses[tensor.name] for tensor in self._inputs}
        own |= {output_name(tensor): addresses[tensor.name] for tensor in self._outputs}
        self._context.bind(own, workspace)

    def launch(self) -> None:
        self._context.enqueue(self._stream)

    def close(self) -> None:
        self._device.synchronize()
        self._context.close()


def without_reformats(plugin: Plugin, job: Job, plan: Plan, device: Device) -> EngineHost:
    """An engine that gives a user's plugin just the plan's types and formats, or CannotRun."""
    engines, creator = loading.engines(device), creators.find(plugin, device)
    from plugbench.trt.builder import FromCreator

    network = replace(
        Network.around(FromCreator(creator, fields.typed(plugin.fields, creator)), plan, job.setup),
        shape_inputs=plugin.shape_values,
        handles=tuple(handles.working(creator.library)),
    )
    try:
        built = engines.serialized(network)
    except BuildError as error:
        raise CannotRun(str(error)) from error
    engine = engines.load(built)  # anew each time, so that each job has a plugin object of its own
    if engine.reformats:
        raise CannotRun(f"the builder added {', '.join(engine.reformats)}")
    return EngineHost(engine, job, plan, device)
