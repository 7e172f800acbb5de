"""The `engine` host: the op is the one plugin of a TensorRT engine.

The suite's builds share a timing cache, so that every variant gets the same reformats. Its float
inputs there are limited to values that survive a reformat, and its poison lies outside them. A
faulty case whose outcome cannot be predicted, such as a race with a reformat, is skipped.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from plugbench.core.errors import BuildError, CannotRun
from plugbench.core.job import Job
from plugbench.core.ops import Plugin
from plugbench.core.plan import Plan
from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.hosts.base import OneStepHost
from plugbench.trt import creators, fields, handles, loading
from plugbench.trt.driver.resources import GpuAllocator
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
        self._call_op(lambda: self._context.enqueue(self._stream))

    def close(self) -> None:
        self._device.synchronize()
        self._context.close()


class UsersEngineHost(EngineHost):
    """An engine that gives a user's plugin just the plan's types and formats, or CannotRun."""

    def __init__(self, plugin: Plugin, job: Job, plan: Plan, memory: Memory) -> None:
        device = memory.device
        engines, creator = loading.engines(device), creators.find(plugin, device)
        from plugbench.trt.builder import FromCreator
        from plugbench.trt.engine_allocator import EngineAllocator

        recipe = FromCreator(creator, fields.typed(plugin.fields, creator))
        network = replace(
            Network.around(recipe, plan, job.setup),
            shape_inputs=plugin.shape_values,
            handles=tuple(handles.working(creator.library)),
        )
        try:
            built = engines.serialized(network)
        except BuildError as error:
            raise CannotRun(str(error)) from error
        self.is_python = creator.is_python
        self._lender = GpuAllocator(memory, creator.object.major)
        self._allocator = EngineAllocator(self._lender)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(setattr, self._allocator, "lender", None)
            # Anew each time, so that each job has a plugin object of its own.
            engine = engines.load(built, self._allocator)
            if engine.reformats:
                raise CannotRun(f"the builder added {', '.join(engine.reformats)}")
            super().__init__(engine, job, plan, device)
            on_failure.pop_all()
        memory.loans = 0  # TensorRT's own are no reason to meter the plugin

    def launch(self) -> None:
        with self._lender:
            super().launch()

    def close(self) -> None:
        try:
            super().close()
            del self.engine
        finally:
            self._allocator.lender = None
