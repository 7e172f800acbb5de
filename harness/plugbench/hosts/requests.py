"""A run of requests of changing shapes, whose scratch memory a policy supplies.

The memory is a plugin's workspace on `direct`, and an execution context's in an engine.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace

from plugbench.core.errors import OpError
from plugbench.core.plan import Plan, Step, Tensor
from plugbench.core.units import format_bytes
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


class RequestsHost(Host):
    """A request is a step of one input, and one output like it."""

    is_capturable = False  # a graph would keep one request's memory, and leave out the policy

    def __init__(self, policy: type[Policy], most_bytes: int, plan: Plan, memory: Memory) -> None:
        self._memory = memory
        self._policy = policy(memory, most_bytes)
        self._requests = [(step, plan.tensor(step.inputs[0])) for step in plan.steps]
        self._output_bytes = plan.bytes_written()
        self._addresses: Mapping[str, int] = {}

    @abstractmethod
    def _select(self, step: Step) -> int:
        """Makes this the next request, and returns the scratch memory that it needs."""

    @abstractmethod
    def _launch(self, step: Step, scratch: int) -> None:
        """Raises OpError."""

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        self._addresses = addresses

    def enqueue(self) -> None:
        with nvtx_range("launch", self._output_bytes):
            self._call_op(self._serve_all)

    def _serve_all(self) -> None:
        for step, tensor in self._requests:
            self._serve(step, tensor)

    def _serve(self, step: Step, tensor: Tensor) -> None:
        if tensor.profile and not tensor.profile.holds(tensor.shape):
            raise OpError(
                f"{tensor} is outside the profile, which takes {list(tensor.profile.min)} to "
                f"{list(tensor.profile.max)}; split the request, or widen the profile"
            )
        nbytes = self._select(step)
        try:
            scratch = self._policy.acquire(nbytes)
        except MemoryError as error:
            raise OpError(
                f"there is no room for the scratch memory of {tensor}, {format_bytes(nbytes)} or "
                "more; send a smaller request, or free some memory"
            ) from error
        self._launch(step, scratch)
        self._policy.enqueued()
        self._memory.end_step(step)

    def close(self) -> None:
        self._memory.device.synchronize()
        self._policy.release()


class DirectRequestsHost(RequestsHost):
    def __init__(self, name: str, policy: type[Policy], plan: Plan, memory: Memory) -> None:
        device = memory.device
        self._variant = variant = NativeVariant(device.native, name)
        self._calls = {step: calls.call_of(plan, step, device.stream) for step in plan.steps}
        self._sizes = {step: variant.workspace_bytes(call) for step, call in self._calls.items()}
        first = plan.steps[0]
        profile = plan.tensor(first.inputs[0]).profile
        assert profile
        largest = replace(plan, tensors=tuple(replace(t, shape=profile.max) for t in plan.tensors))
        most_bytes = variant.workspace_bytes(calls.call_of(largest, first, device.stream))
        super().__init__(policy, most_bytes, plan, memory)

    def _select(self, step: Step) -> int:
        return self._sizes[step]

    def _launch(self, step: Step, scratch: int) -> None:
        call = self._calls[step]
        calls.bind(call, step, self._addresses, scratch)
        self._variant.launch(call)

    def close(self) -> None:
        super().close()
        self._variant.close()
