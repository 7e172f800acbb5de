"""The `engine` host: the variant is the one plugin of a TensorRT engine."""

import ctypes
from collections.abc import Mapping
from dataclasses import replace

from plugbench.device import abi
from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.device.variant import NativeVariant
from plugbench.errors import BuildError, CannotRun
from plugbench.hosts.watched import WatchedInstance, refusal_of, tensor_like
from plugbench.plan import Plan
from plugbench.setups import Setup
from plugbench.trt import adapter, loading
from plugbench.trt.network import Network, Pin


class EngineInstance(WatchedInstance):
    """The context's memory is this instance's workspace, and so is poisoned and guarded."""

    def __init__(self, setup: Setup, name: str, plan: Plan, device: Device, memory: Memory) -> None:
        super().__init__(plan, device, memory)
        engines = loading.engines(device)
        adapter.require_dtypes(plan, engines.dtypes, engines.version)
        variant = NativeVariant(device.native, name, plan.terms.widest_int)
        pins = self._pins(variant) if setup.typing == "pinned" else ()
        try:
            engine = engines.get(Network.around(name, plan, setup, pins))
            self._context = engine.context({name: plan.tensor(name) for name in self._step.inputs})
        except BuildError as error:
            self._skip_if_too_large(str(error))
            raise
        self._memory = memory
        self._interface, self._headers = engines.interface, engines.headers
        self._reformats = list(engine.reformats)
        self.workspace_bytes = engine.memory_bytes
        self.is_capturable = variant.is_capturable
        if setup.probed:
            self._watch.before = abi.BEFORE(self._poison_outputs)

    def _skip_if_too_large(self, failure: str) -> None:
        """Whether a version has this limit, and at which step it says so, is found by trying."""
        if max(tensor.elements for tensor in self._tensors) >= 2**31:
            raise CannotRun(f"A tensor of 2³¹ elements is more than this engine takes. {failure}")

    def _pins(self, variant: NativeVariant) -> tuple[Pin, ...]:
        """The network's types and formats; for an output, the type that the variant declares."""
        count = len(self._step.inputs)
        inputs, outputs = self._tensors[:count], self._tensors[count:]
        declared = variant.output_types([tensor.dtype for tensor in inputs])
        tensors = inputs + [replace(t, dtype=d) for t, d in zip(outputs, declared, strict=True)]
        for position, tensor in enumerate(tensors):
            if not variant.accepts_last(tensors[: position + 1], count):
                raise refusal_of(tensor)
        return tuple(Pin(tensor.dtype, tensor.format) for tensor in tensors)

    def _poison_outputs(self, call: "ctypes._Pointer[abi.Call]") -> None:
        """An earlier layer may have overwritten the poison in the engine's own buffers."""
        for name, seen in zip(self._step.outputs, call[0].outputs, strict=False):
            if seen.data != self._addresses[name]:
                nbytes = tensor_like(self._plan.tensor(name), seen).nbytes
                self._device.fill([self._memory.scratch_job(seen.data, nbytes)])

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        super().bind(addresses, workspace)
        self._context.bind({t.name: addresses[t.name] for t in self._tensors}, workspace)

    def _launch(self) -> str | None:
        failure = self._context.enqueue(self._device.stream)
        if failure and not self._watch.tensor_count:  # it never got as far as the plugin
            self._skip_if_too_large(failure)
        return failure

    def close(self) -> None:
        self._device.synchronize()
        self._context.close()
