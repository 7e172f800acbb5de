"""The one interface of an op that has been created, as verification and the timer see it."""

import contextlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from plugbench.core.errors import CannotRun, LaunchRefused, OpError, OpOutOfMemory
from plugbench.core.job import Job
from plugbench.core.plan import Array, Plan, Tensor
from plugbench.core.result import Hosting
from plugbench.device import ranges
from plugbench.device.base import Device, Gpu
from plugbench.device.memory import Memory

_OUT_OF_MEMORY = re.compile(r"out.of.?memory|can(?:no|')t allocate memory|bad_alloc", re.IGNORECASE)
_REFUSED_BY_CUDA = re.compile(
    r"invalid configuration argument|cudaErrorInvalidConfiguration"
    r"|too many resources requested for launch|LAUNCH_OUT_OF_RESOURCES"
    r"|CUDA(?: error|\]): invalid argument|CUDA_?ERROR_?INVALID_?VALUE",
    re.IGNORECASE,
)
"""How PyTorch, Triton and CuPy pass a refusal on. Only newer drivers keep a log of it."""


class Host(ABC):
    workspace_bytes: int = 0
    is_capturable: bool = True
    """False if `enqueue` is not meant for a graph: it waits for the stream, or captures its own."""

    is_python = False
    """Whether the op is written in it."""
    returns_results = False
    """Whether a launch leaves them in the op's own memory, and not in the outputs."""
    op_seconds = 0.0
    """What the host spent in the op's own code in the latest launch."""

    def _call_op(self, call: Callable[[], object]) -> None:
        began = time.perf_counter()
        call()
        self.op_seconds = time.perf_counter() - began

    @abstractmethod
    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        """Gives each tensor, by name, and the workspace their memory."""

    @abstractmethod
    def enqueue(self) -> None:
        """Puts the plan's steps on the device's stream, or raises OpError."""

    @abstractmethod
    def close(self) -> None: ...

    def before_verified_launch(self) -> None:  # noqa: B027
        """The outputs have just been poisoned."""

    def deliver(self) -> None:  # noqa: B027
        """Puts the latest launch's results into the outputs, if the launch does not."""

    def results(self) -> list[Array] | None:
        """What the latest launch returned, of an op that returns its results."""
        return None

    def reshape(self, plan: Plan) -> None:
        """To another plan within the same profile. It must then be bound again."""
        raise CannotRun("This host keeps the shapes that it was created for.")

    def second_context(self, job: Job, plan: Plan, memory: Memory) -> "Host | None":
        """What TensorRT would make for another context, which must be closed before this one.
        None if that is just a new instance."""
        return None

    def drop_results(self) -> None:  # noqa: B027
        """Frees them, if they are in the op's own memory."""

    def keeping_results(self) -> AbstractContextManager[object]:
        """Launches inside it do not take the place of the latest one's results."""
        return contextlib.nullcontext()

    def take_refused_launch(self) -> str | None:
        """CUDA's reason, if it refused a kernel of a user's op since this was last asked."""
        return None

    def tensors_staged(self) -> tuple[Tensor, ...]:
        """The tensors that the latest launch gave the op in buffers other than those bound."""
        return ()

    def addresses_staged(self) -> Mapping[str, int]:
        """Of those tensors, by name."""
        return {}

    def hosting(self) -> Hosting | None:
        """Of the latest launch, if a variant ran as a plugin."""
        return None


class OneStepHost(Host):
    """For a plan of one launch, of code that knows nothing of plugbench."""

    def __init__(self, job: Job, plan: Plan, device: Device) -> None:
        self._device = device
        self._stream = 0 if job.on_default_stream else device.stream
        self._take(plan)
        device.take_refused_launch()  # of an earlier op

    def _take(self, plan: Plan) -> None:
        (step,) = plan.steps
        self._inputs = [plan.tensor(name) for name in step.inputs]
        self._outputs = [plan.tensor(name) for name in step.outputs]

    def reshape(self, plan: Plan) -> None:
        self._take(plan)

    @abstractmethod
    def launch(self) -> None:
        """The call itself. Raises OpError."""

    def enqueue(self) -> None:
        device = self._device
        try:
            # By these ranges a trace knows the op's own work. On cpu they would be timed with it.
            if isinstance(device, Gpu) or device.is_traced:
                work = contextlib.nullcontext() if isinstance(device, Gpu) else ranges.host_kernel()
                with ranges.nvtx_range("launch"), ranges.nvtx_range("enqueue"), work:
                    self.launch()
            else:
                self.launch()
        except OpError as error:
            if not device.is_capturing:
                device.synchronize()  # raises DeviceLost if a kernel is to blame
            if reason := self.take_refused_launch():
                told = f"{str(error).rstrip('.')}. CUDA refused its launch: {reason}"
                raise LaunchRefused(told) from error
            if isinstance(error.__cause__, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
                raise OpOutOfMemory(f"the op ran out of memory: {error}") from error
            if _REFUSED_BY_CUDA.search(str(error)):
                raise LaunchRefused(str(error)) from error
            raise

    def take_refused_launch(self) -> str | None:
        return self._device.take_refused_launch()
