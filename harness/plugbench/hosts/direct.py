"""The `direct` host: the harness calls the variant's own enqueue."""

import ctypes
import functools
from collections.abc import Mapping

from plugbench import dtypes
from plugbench.device import abi
from plugbench.device.base import Device, Gpu, Graph
from plugbench.device.memory import Memory
from plugbench.errors import CannotRun, UsageError, VariantError
from plugbench.hosts.base import Instance
from plugbench.plan import Plan, Step, Tensor
from plugbench.ranges import nvtx_range


def _describe(tensors: list[Tensor]) -> "ctypes.Array[abi.Tensor]":
    described = (
        abi.Tensor(
            None, dtypes.ALL.index(t.dtype), t.format, len(t.shape), t.shape, t.element_strides
        )
        for t in tensors
    )
    return (abi.Tensor * len(tensors))(*described)


class DirectInstance(Instance):
    def __init__(self, name: str, plan: Plan, device: Device, memory: Memory) -> None:
        self._device, self._native, self._memory = device, device.native, memory
        self._handle = self._native.pb_create(name.encode())
        if not self._handle:
            raise UsageError(
                f"The native library has no variant {name!r}. Register it with add_variant, "
                "and install plugbench again."
            )
        self._allocator = abi.Allocator(abi.ALLOCATE(self._lend), abi.RELEASE(memory.take_back))
        self._calls = [(step, self._call(plan, step)) for step in plan.steps]
        self._graphs: dict[tuple[str, ...], Graph] = {}
        for _, call in self._calls:
            if refusal := self._native.pb_refusal(self._handle, call):
                self.close()
                raise CannotRun(f"The variant refuses: {refusal.decode()}.")
        sizes = (self._native.pb_workspace_bytes(self._handle, call) for _, call in self._calls)
        self.workspace_bytes = max(sizes)
        self.is_capturable = self._native.pb_is_capturable(self._handle) and not plan.uses_graphs

    def _call(self, plan: Plan, step: Step) -> abi.Call:
        return abi.Call(
            inputs=_describe([plan.tensor(name) for name in step.inputs]),
            outputs=_describe([plan.tensor(name) for name in step.outputs]),
            input_count=len(step.inputs),
            output_count=len(step.outputs),
            stream=self._device.stream,
            allocator=ctypes.pointer(self._allocator),
        )

    def _lend(self, nbytes: int) -> int | None:
        try:
            return self._memory.lend(nbytes)
        except Exception:  # one that left a C callback would hand the variant a wild pointer
            return None

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        for step, call in self._calls:
            call.workspace = workspace
            for tensors, names in ((call.inputs, step.inputs), (call.outputs, step.outputs)):
                for position, name in enumerate(names):
                    tensors[position].data = addresses[name]

    def enqueue(self) -> None:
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
        with nvtx_range("launch"):
            status = self._native.pb_enqueue(self._handle, call)
        if status:
            raise VariantError(f"enqueue returned {self._device.status_name(status)}")

    def take_ignored_failure(self) -> str | None:
        status = self._native.pb_take_last_status()
        return self._device.status_name(status) if status else None

    def close(self) -> None:
        self._device.synchronize()
        for graph in self._graphs.values():
            graph.close()
        self._native.pb_destroy(self._handle)
