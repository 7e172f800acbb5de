"""The `plugin` host: our driver calls a plugin's own methods, with no builder and no TensorRT."""

import contextlib
import ctypes
from collections.abc import Mapping, Sequence

from plugbench.core.errors import CannotRun, WrongResult
from plugbench.core.job import Job
from plugbench.core.plan import Plan, Tensor
from plugbench.device.base import Device
from plugbench.hosts.base import OneStepHost
from plugbench.trt.creators import Creator
from plugbench.trt.driver import Driver
from plugbench.trt.fields import Field


def refusal_of(tensor: Tensor) -> CannotRun:
    return CannotRun(f"The plugin does not accept {tensor.type_and_format} for '{tensor.name}'.")


class PluginHost(OneStepHost):
    """Any V2 or V3 plugin. It is offered the plan's types and formats, and no others."""

    def __init__(
        self, creator: Creator, fields: Sequence[Field], job: Job, plan: Plan, device: Device
    ) -> None:
        super().__init__(job, plan, device)
        driver = self._driver = Driver(creator, fields, device.native)
        self.interface = driver.interface
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(driver.close)
            self.workspace_bytes = driver.start(self._inputs, self._agreed(), job.lifecycle)
            on_failure.pop_all()

    def _agreed(self) -> list[Tensor]:
        """The outputs in the shapes that the plugin declares, which must fit their buffers."""
        driver, inputs, outputs = self._driver, self._inputs, self._outputs
        if (count := driver.output_count()) != len(outputs):
            raise WrongResult(f"it declares {count} outputs, and the case has {len(outputs)}")
        for position, tensor in enumerate(inputs + outputs):
            if not driver.accepts(inputs, outputs, position):
                raise refusal_of(tensor)
        declared = driver.with_declared_shapes(inputs, outputs)
        for own, planned in zip(declared, outputs, strict=True):
            if own.elements != planned.elements:
                raise WrongResult(f"it declares the shape {list(own.shape)} for {planned}")
        return declared

    def reshape(self, plan: Plan) -> None:
        super().reshape(plan)
        self._driver.reshape(self._inputs, self._outputs)

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        ordered = [addresses[tensor.name] for tensor in self._inputs + self._outputs]
        self._arguments = (ctypes.c_void_p * len(ordered))(*ordered), workspace, self._stream

    def launch(self) -> None:
        self._driver.enqueue(*self._arguments)

    def close(self) -> None:
        self._device.synchronize()
        self._driver.close()
