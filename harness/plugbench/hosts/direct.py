"""The `direct` host: the harness calls the variant's own enqueue."""

import contextlib
import ctypes
import functools
from collections.abc import Mapping

from plugbench.core.errors import CannotRun
from plugbench.core.plan import Plan
from plugbench.device import abi
from plugbench.device.base import Device, Graph
from plugbench.device.memory import Memory
from plugbench.device.ranges import nvtx_range
from plugbench.device.variant import NativeVariant
from plugbench.hosts import calls
from plugbench.hosts.base import Host


class DirectHost(Host):
    def __init__(
        self,
        name: str,
        plan: Plan,
        device: Device,
        memory: Memory,
        *,
        peer_is_current: bool = False,
    ) -> None:
        if peer_is_current and device.peer_ordinal == device.ordinal:
            raise CannotRun("It needs two different devices, as `--device 0,1` or `cpu:2` has.")
        self._device, self._native, self._memory = device, device.native, memory
        self._peer_is_current = peer_is_current
        self._variant = NativeVariant(device.native, name)
        self._allocator = calls.allocator_over(memory, one_device=peer_is_current)
        self._graphs: dict[tuple[str, ...], Graph] = {}
        self._has_run = False
        self.reshape(plan)

    def reshape(self, plan: Plan) -> None:
        device = self._device
        self._calls = [(step, calls.call_of(plan, step, device.stream)) for step in plan.steps]
        for _, call in self._calls:
            call.allocator = ctypes.pointer(self._allocator)
            call.device, call.peer = device.ordinal, device.peer_ordinal
        self._output_bytes = plan.bytes_written()
        self.workspace_bytes = max(self._variant.workspace_bytes(call) for _, call in self._calls)
        self.is_capturable = self._variant.is_capturable and not (
            plan.uses_graphs or self._peer_is_current
        )

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        for step, call in self._calls:
            calls.bind(call, step, addresses, workspace)

    def enqueue(self) -> None:
        with nvtx_range("launch", self._output_bytes):
            self._call_op(self.take_steps)

    def take_steps(self) -> None:
        for step, call in self._calls:
            key = step.inputs + step.outputs
            if step.action == "launch":
                self._launch(call)
                self._memory.end_step(step)
            elif step.action == "replay":
                self._graphs[key].replay()
                self._memory.end_step(key)
            elif not self._has_run:
                if key in self._graphs:
                    self._graphs.pop(key).close()
                self._graphs[key] = self._device.capture(functools.partial(self._launch, call))
                self._memory.end_step(key)
        self._has_run = True

    def _launch(self, call: abi.Call) -> None:
        if self._peer_is_current:
            self._native.pb_set_device(call.peer)
        try:
            self._variant.launch(call)
        finally:
            if self._peer_is_current:
                self._native.pb_set_device(call.device)

    def close(self) -> None:
        # Even on a lost device, the variant must go while its allocator is still there.
        with contextlib.closing(self._variant):
            self._device.synchronize()
            for graph in self._graphs.values():
                graph.close()
