"""A run of requests of changing shapes, whose scratch memory a policy supplies.

The memory is a plugin's workspace on `direct`, and an execution context's in an engine.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace

from plugbench.core.errors import CannotRun, OpError
from plugbench.core.plan import Plan, Step, Tensor
from plugbench.core.result import Hosting
from plugbench.core.units import format_bytes
from plugbench.device import abi
from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.device.ranges import nvtx_range
from plugbench.device.variant import NativeVariant
from plugbench.hosts import calls
from plugbench.hosts.base import Host


class Policy(ABC):
    def __init__(self, memory: Memory, most_bytes: int) -> None:
        """`most_bytes` is what the profile's largest shape needs."""
        self.memory, self.most_bytes = memory, most_bytes

    @abstractmethod
    def acquire(self, nbytes: int) -> int:
        """Memory for the next request. After a MemoryError it holds what it held before."""

    @abstractmethod
    def release(self) -> None:
        """Gives back what it holds."""

    def enqueued(self) -> None:  # noqa: B027
        """The request's work is on the stream."""


class Server(ABC):
    """What does a request's work. A request is a step of one input, and one output like it."""

    most_bytes: int

    @abstractmethod
    def select(self, step: Step) -> int:
        """Makes this the next request, and returns the scratch memory that it needs."""

    @abstractmethod
    def enqueue(self, addresses: Mapping[str, int], scratch: int) -> None:
        """Raises OpError."""

    @abstractmethod
    def close(self) -> None: ...

    def hosting(self) -> Hosting | None:
        return None


def is_within_profile(tensor: Tensor) -> bool:
    return tensor.profile is None or tensor.profile.holds(tensor.shape)


class DirectServer(Server):
    def __init__(self, name: str, plan: Plan, device: Device) -> None:
        self._device, self._variant = device, NativeVariant(device.native, name)
        self._calls = {step: calls.call_of(plan, step, device.stream) for step in plan.steps}
        self._sizes = {step: self._workspace_bytes(call) for step, call in self._calls.items()}
        self._step = plan.steps[0]
        profile = plan.tensor(self._step.inputs[0]).profile
        assert profile
        largest = replace(plan, tensors=tuple(replace(t, shape=profile.max) for t in plan.tensors))
        self.most_bytes = self._workspace_bytes(calls.call_of(largest, self._step, device.stream))

    def _workspace_bytes(self, call: abi.Call) -> int:
        if refusal := self._device.native.pb_refusal(self._variant.handle, call):
            raise CannotRun(f"The variant refuses: {refusal.decode()}.")
        return int(self._device.native.pb_workspace_bytes(self._variant.handle, call))

    def select(self, step: Step) -> int:
        self._step = step
        return self._sizes[step]

    def enqueue(self, addresses: Mapping[str, int], scratch: int) -> None:
        call = self._calls[self._step]
        calls.bind(call, self._step, addresses, scratch)
        calls.launch(self._device, self._variant, call)

    def close(self) -> None:
        self._variant.close()


class RequestsHost(Host):
    is_capturable = False  # a graph would keep one request's memory, and leave out the policy

    def __init__(self, policy: type[Policy], server: Server, plan: Plan, memory: Memory) -> None:
        self._server, self._memory = server, memory
        self._policy = policy(memory, server.most_bytes)
        self._requests = [(step, plan.tensor(step.inputs[0])) for step in plan.steps]
        self._output_bytes = plan.bytes_written()
        self._addresses: Mapping[str, int] = {}

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        self._addresses = addresses

    def enqueue(self) -> None:
        with nvtx_range("launch", self._output_bytes):
            self._call_op(self._serve_all)

    def _serve_all(self) -> None:
        for step, tensor in self._requests:
            self._serve(step, tensor)

    def _serve(self, step: Step, tensor: Tensor) -> None:
        if tensor.profile and not is_within_profile(tensor):
            raise OpError(
                f"{tensor} is outside the profile, which takes {list(tensor.profile.min)} to "
                f"{list(tensor.profile.max)}; split the request, or widen the profile"
            )
        nbytes = self._server.select(step)
        try:
            scratch = self._policy.acquire(nbytes)
        except MemoryError as error:
            raise OpError(
                f"there is no room for the scratch memory of {tensor}, {format_bytes(nbytes)} or "
                "more; send a smaller request, or free some memory"
            ) from error
        self._server.enqueue(self._addresses, scratch)
        self._policy.enqueued()
        self._memory.end_step(step)

    def take_ignored_failure(self) -> str | None:
        return self._memory.device.take_last_failure()

    def hosting(self) -> Hosting | None:
        return self._server.hosting()

    def close(self) -> None:
        self._memory.device.synchronize()
        self._policy.release()
        self._server.close()
