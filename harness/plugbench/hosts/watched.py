"""What the `plugin` and `engine` hosts share: a plugin stands between them and the variant."""

import ctypes
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace

from plugbench import dtypes, formats
from plugbench.device import abi
from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.errors import CannotRun, VariantError
from plugbench.hosts import calls
from plugbench.hosts.base import Instance
from plugbench.plan import Moved, Plan, Tensor
from plugbench.ranges import nvtx_range
from plugbench.result import Given, Hosting


def tensor_like(declared: Tensor, seen: abi.Tensor) -> Tensor:
    dtype, shape = dtypes.ALL[seen.dtype], tuple(seen.dims[: seen.rank])
    return replace(declared, dtype=dtype, format=seen.format, shape=shape, strides=None)


def refusal_of(tensor: Tensor) -> CannotRun:
    return CannotRun(f"The plugin does not accept {tensor.type_and_format} for '{tensor.name}'.")


class WatchedInstance(Instance):
    """Learns from inside the plugin's enqueue what the variant was given, and what it returned."""

    _interface: str
    _headers: str | None
    _reformats: list[str] | None = None

    def __init__(self, plan: Plan, device: Device, memory: Memory) -> None:
        if len(plan.steps) != 1 or plan.uses_graphs:
            raise CannotRun("A plugin takes a case of one launch only.")
        self._plan, self._step, self._device = plan, plan.steps[0], device
        self._tensors = [plan.tensor(name) for name in self._step.inputs + self._step.outputs]
        if any(t.strides or t.offset or t.direction == "in-out" for t in self._tensors):
            raise CannotRun("A plugin's tensors have no strides, and are not changed in place.")
        self._output_bytes = plan.bytes_written()
        self._addresses: Mapping[str, int] = {}
        self._watch = abi.Watch(allocator=ctypes.pointer(calls.allocator_over(memory)))

    @abstractmethod
    def _launch(self) -> str | None:
        """Returns what went wrong, if anything did."""

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        self._addresses = addresses

    def enqueue(self) -> None:
        watch, native = self._watch, self._device.native
        watch.status, watch.refusal = 0, None
        native.pb_set_watch(watch)
        try:
            with nvtx_range("launch", self._output_bytes):
                failure = self._launch()
        finally:
            native.pb_set_watch(None)
        if watch.refusal:
            raise CannotRun(f"The variant refuses: {watch.refusal.decode()}.")
        if watch.status:
            raise calls.failure(self._device, watch.status, watch.complaint)
        if failure:
            raise VariantError(failure)

    def take_ignored_failure(self) -> str | None:
        return self._device.take_last_failure()

    def _seen(self) -> Iterator[tuple[Tensor, int, bool]]:
        """Each tensor as given, its address, and whether it is staged."""
        latest = self._watch.tensors[: self._watch.tensor_count]
        for declared, seen in zip(self._tensors, latest, strict=False):
            tensor, address = tensor_like(declared, seen), seen.data or 0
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
