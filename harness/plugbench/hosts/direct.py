"""The `direct` host: the harness calls the variant's own enqueue."""

import ctypes
import functools
from collections.abc import Mapping

from plugbench.device import abi
from plugbench.device.base import Device, Gpu, Graph
from plugbench.device.memory import Memory
from plugbench.device.variant import NativeVariant
from plugbench.errors import CannotRun, VariantError
from plugbench.hosts import calls
from plugbench.hosts.base import Instance
from plugbench.plan import Plan
from plugbench.ranges import nvtx_range


class DirectInstance(Instance):
    def __init__(self, name: str, plan: Plan, device: Device, memory: Memory) -> None:
        self._device, self._native = device, device.native
        self._variant = NativeVariant(device.native, name)
        self._handle = self._variant.handle
        self._calls = [(step, calls.call_of(plan, step, device.stream)) for step in plan.steps]
        self._allocator = calls.allocator_over(memory)
        for _, call in self._calls:
            call.allocator = ctypes.pointer(self._allocator)
            call.device, call.peer = device.ordinal, device.peer_ordinal
        self._output_bytes = plan.bytes_written()
        self._graphs: dict[tuple[str, ...], Graph] = {}
        for _, call in self._calls:
            if refusal := self._native.pb_refusal(self._handle, call):
                self.close()
                raise CannotRun(f"The variant refuses: {refusal.decode()}.")
        sizes = (self._native.pb_workspace_bytes(self._handle, call) for _, call in self._calls)
        self.workspace_bytes = max(sizes)
        self.is_capturable = self._variant.is_capturable and not plan.uses_graphs

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        for step, call in self._calls:
            calls.bind(call, step, addresses, workspace)

    def enqueue(self) -> None:
        with nvtx_range("launch", self._output_bytes):
            self._take_steps()

    def _take_steps(self) -> None:
        for step, call in self._calls:
            if step.action == "launch":
                self._launch(call)
                continue
            assert isinstance(self._device, Gpu)
            key = step.inputs + step.outputs
            if step.action == "replay":
                self._graphs[key].replay()
                continue
            if key in self._graphs:
                self._graphs.pop(key).close()
            self._graphs[key] = self._device.capture(functools.partial(self._launch, call))

    def _launch(self, call: abi.Call) -> None:
        if status := self._native.pb_enqueue(self._handle, call):
            raise VariantError(f"enqueue returned {self._device.status_name(status)}")

    def take_ignored_failure(self) -> str | None:
        return self._device.take_last_failure()

    def close(self) -> None:
        self._device.synchronize()
        for graph in self._graphs.values():
            graph.close()
        self._variant.close()
