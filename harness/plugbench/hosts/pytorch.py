"""The `torch` host: the variant is PyTorch code, over the harness's memory and on its stream."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from plugbench.core.errors import OpError
from plugbench.core.plan import Plan
from plugbench.device import torch_bridge
from plugbench.device.base import Device, Enqueue, Gpu
from plugbench.device.memory import Memory
from plugbench.device.ranges import nvtx_range
from plugbench.hosts.base import Host
from plugbench.hosts.direct import DirectHost

Prepare = Callable[["TorchHost"], Enqueue]
"""Called once the tensors have memory. What it returns does one launch's work."""


class TorchHost(Host):
    is_python = True

    def __init__(
        self,
        prepare: Prepare,
        plan: Plan,
        device: Device,
        memory: Memory,
        *,
        allocates: bool = False,
    ) -> None:
        """Work that takes memory from PyTorch is not captured, since no graph would own that."""
        self.torch = torch_bridge.load(device)
        self.plan = plan
        self.tensors: dict[str, Any] = {}
        self.is_capturable = not allocates
        self._prepare, self._device, self._memory = prepare, device, memory
        self._output_bytes = plan.bytes_written()
        self._natives: list[DirectHost] = []
        self._work: Enqueue | None = None

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        with torch_bridge.on_stream_of(self._device):
            self.tensors = {
                tensor.name: torch_bridge.view(self._device, tensor, addresses[tensor.name])
                for tensor in self.plan.tensors
            }
            self._work = self._prepare(self)

    def native(self, name: str, plan: Plan, tensors: Sequence[Any]) -> Enqueue:
        """A native variant as a part of the work, on torch tensors in the order of the plan's."""
        instance = DirectHost(name, plan, self._device, self._memory)
        self._natives.append(instance)
        starts = (tensor.untyped_storage().data_ptr() for tensor in tensors)
        instance.bind({t.name: start for t, start in zip(plan.tensors, starts, strict=True)}, 0)
        return instance.take_steps

    def enqueue(self) -> None:
        assert self._work
        with (
            nvtx_range("launch", self._output_bytes),
            nvtx_range("enqueue", self._output_bytes),
            torch_bridge.on_stream_of(self._device),
        ):
            try:
                self._call_op(self._work)
            except RuntimeError as error:
                if not self._device.is_capturing:
                    self._device.synchronize()  # raises DeviceLost if a kernel is to blame
                raise OpError(str(error).partition("\n")[0]) from error

    def close(self) -> None:
        self._device.synchronize()
        for instance in self._natives:
            instance.close()
        self.tensors, self._work = {}, None
        if isinstance(self._device, Gpu):
            self.torch.cuda.empty_cache()
