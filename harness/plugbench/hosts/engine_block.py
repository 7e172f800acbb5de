"""Runs an engine in which a variant is the activation of a block of convolutions.

All of the engine is verified and timed. plugbench.trt.convolutions has its layers.
"""

from dataclasses import replace

from plugbench.core.job import Job
from plugbench.core.plan import Plan
from plugbench.core.result import Hosting
from plugbench.device.base import Device
from plugbench.hosts.engine import EngineHost
from plugbench.trt import loading
from plugbench.trt.network import Network


class EngineBlockHost(EngineHost):
    def __init__(self, variant: str | None, job: Job, plan: Plan, device: Device) -> None:
        """With no variant, the activation is TensorRT's own ReLU."""
        self._adapter = loading.engine_adapter(device)
        recipe = self._adapter.recipe(variant) if variant else None
        network = replace(Network.around(recipe, plan, job.setup), in_block=True)
        super().__init__(loading.engines(device).loaded(network), job, plan, device)

    def hosting(self) -> Hosting:
        ends = (tensor.type_and_format for tensor in (*self._inputs, *self._outputs))
        return Hosting(
            interface=self._adapter.interface,
            headers=self._adapter.headers,
            given=(),
            summary=f"a block of convolutions, {' -> '.join(ends)}",
            reformats=list(self.engine.reformats),
        )
