"""One of the suite's variants on the `plugin` or `engine` host, wrapped in our adapter plugin.

The adapter reports from inside its enqueue what the variant was given, and what it returned.
"""

import ctypes
from collections.abc import Iterator, Mapping
from dataclasses import replace

from plugbench.core import dtypes, formats
from plugbench.core.dtypes import DType
from plugbench.core.errors import CannotRun, OpError
from plugbench.core.job import Job
from plugbench.core.plan import Moved, Plan, Tensor
from plugbench.core.result import Given, Hosting
from plugbench.core.setups import Setup
from plugbench.device import abi
from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.device.ranges import nvtx_range
from plugbench.device.variant import NativeVariant
from plugbench.hosts import calls
from plugbench.hosts.base import Host, OneStepHost
from plugbench.hosts.engine import EngineHost
from plugbench.hosts.plugin import PluginHost, refusal_of
from plugbench.trt import adapter, creators, fields, loading
from plugbench.trt.driver.lifecycle import Driver
from plugbench.trt.network import Network, Pin


def dtypes_and_version(setup: Setup, device: Device) -> tuple[frozenset[DType], str]:
    """Those that the adapter takes on this host, and TensorRT's version. Raises CannotRun."""
    if setup.host == "plugin":
        return adapter.dtypes_of(device.native), adapter.require_headers(device.native)
    known, engines = loading.engine_adapter(device).dtypes, loading.engines(device)
    engines.require_typing(setup)
    return known, engines.version


def _tensor_like(declared: Tensor, seen: abi.Tensor) -> Tensor:
    dtype, shape = dtypes.NATIVE[seen.dtype], tuple(seen.dims[: seen.rank])
    return replace(declared, dtype=dtype, format=seen.format, shape=shape, strides=None)


class AdapterHost(Host):
    def __init__(self, name: str, job: Job, plan: Plan, memory: Memory) -> None:
        if len(plan.steps) != 1 or plan.uses_graphs:
            raise CannotRun("A plugin takes a case of one launch only.")
        self._plan, self._step, self._memory = plan, plan.steps[0], memory
        self._device, self._tensors = memory.device, plan.arguments(self._step)
        if any(t.strides or t.offset or t.direction == "in-out" for t in self._tensors):
            raise CannotRun("A plugin's tensors have no strides, and are not changed in place.")
        adapter.require_dtypes(plan.tensors, *dtypes_and_version(job.setup, self._device))
        if job.setup.host == "engine":
            adapter.require_card(plan.tensors, self._device)
        self._output_bytes = plan.bytes_written()
        self._addresses: Mapping[str, int] = {}
        self._watch = abi.Watch(allocator=ctypes.pointer(calls.allocator_over(memory)))
        if job.setup.probed:
            self._watch.before = abi.BEFORE(self._poison_outputs)
        self._variant = NativeVariant(self._device.native, name, plan.terms.widest_int)
        self._reformats: list[str] | None = None
        is_driven = job.setup.host == "plugin"
        self._inner = self._in_driver(name, job) if is_driven else self._in_engine(name, job)
        self.workspace_bytes = self._inner.workspace_bytes
        self.is_capturable = self._variant.is_capturable

    def _in_driver(self, name: str, job: Job) -> OneStepHost:
        native = self._device.native
        creator = creators.of_adapter(native)
        # A family's profiles are for sharing engines. The driver is given the case's shapes alone.
        exact = tuple(replace(tensor, profile=None) for tensor in self._plan.tensors)
        driver = Driver(creator, fields.typed({"variant": name}, creator), native, job.lifecycle)
        host = PluginHost(driver, job, replace(self._plan, tensors=exact), self._memory)
        self._interface, self._headers = host.interface, adapter.headers(native)
        return host

    def _in_engine(self, name: str, job: Job) -> OneStepHost:
        wrapper = loading.engine_adapter(self._device)
        recipe = wrapper.recipe(name, self._pins() if job.setup.typing == "pinned" else ())
        try:
            network = Network.around(recipe, self._plan, job.setup)
            engine = loading.engines(self._device).loaded(network)
            self._interface, self._headers = wrapper.interface, wrapper.headers
            self._reformats = list(engine.reformats)
            return EngineHost(engine, job, self._plan, self._device)
        except OpError as error:
            self._skip_if_too_large(error)
            raise

    def _skip_if_too_large(self, error: OpError) -> None:
        """Whether a version has this limit, and at which step it says so, is found by trying."""
        if max(tensor.elements for tensor in self._tensors) >= 2**31:
            raise CannotRun(f"A tensor of 2³¹ elements is more than this engine takes. {error}")

    def _pins(self) -> tuple[Pin, ...]:
        """The network's types and formats; for an output, the type that the variant declares."""
        count = len(self._step.inputs)
        inputs, outputs = self._tensors[:count], self._tensors[count:]
        declared = self._variant.output_types([tensor.dtype for tensor in inputs])
        tensors = inputs + [replace(t, dtype=d) for t, d in zip(outputs, declared, strict=True)]
        for position, tensor in enumerate(tensors):
            if not self._variant.accepts_last(tensors[: position + 1], count):
                raise refusal_of(tensor)
        return tuple(Pin(tensor.dtype, tensor.format) for tensor in tensors)

    def _poison_outputs(self, call: "ctypes._Pointer[abi.Call]") -> None:
        """An earlier layer may have overwritten the poison in the engine's own buffers."""
        for name, seen in zip(self._step.outputs, call[0].outputs, strict=False):
            if seen.data != self._addresses[name]:
                nbytes = _tensor_like(self._plan.tensor(name), seen).nbytes
                self._device.fill([self._memory.scratch_task(seen.data, nbytes)])

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        self._addresses = addresses
        self._inner.bind(addresses, workspace)

    def enqueue(self) -> None:
        watch, native, failure = self._watch, self._device.native, None
        watch.status, watch.refusal = 0, None
        native.pb_set_watch(watch)
        try:
            with nvtx_range("launch", self._output_bytes):
                self._call_op(self._inner.launch)
        except OpError as error:
            failure = error
        finally:
            native.pb_set_watch(None)
        if watch.refusal:
            raise CannotRun(f"The variant refuses: {watch.refusal.decode()}.")
        if watch.status:
            raise self._variant.failure(watch.status, watch.complaint)
        if failure:
            if not watch.tensor_count:  # it never got as far as the plugin
                self._skip_if_too_large(failure)
            raise failure

    def close(self) -> None:
        self._inner.close()

    def _seen(self) -> Iterator[tuple[Tensor, int, bool]]:
        """Each tensor as given, its address, and whether it is staged."""
        latest = self._watch.tensors[: self._watch.tensor_count]
        for declared, seen in zip(self._tensors, latest, strict=False):
            tensor, address = _tensor_like(declared, seen), seen.data or 0
            moved = bool(tensor.elements) and address != self._addresses[tensor.name]
            yield tensor, address, moved or tensor.type_and_format != declared.type_and_format

    def tensors_staged(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor, _, is_staged in self._seen() if is_staged)

    def addresses_staged(self) -> Mapping[str, int]:
        return {tensor.name: address for tensor, address, is_staged in self._seen() if is_staged}

    def hosting(self) -> Hosting:
        plan = replace(self._plan, staged=self.tensors_staged())
        moves = {
            write.region.nbytes: (write.source.tensor, write.tensor)
            for write in plan.writes
            if isinstance(write.source, Moved)
        }
        ends = moves[max(moves)] if moves else (self._step.inputs[0], self._step.outputs[0])
        return Hosting(
            interface=self._interface,
            headers=self._headers,
            given=tuple(
                Given(
                    name=tensor.name,
                    dtype=tensor.dtype.name,
                    format=formats.NAMES[tensor.format],
                    shape=list(tensor.shape),
                    staged=is_staged,
                )
                for tensor, _, is_staged in self._seen()
            ),
            summary=" -> ".join(plan.given(name).type_and_format for name in ends),
            reformats=self._reformats,
        )
