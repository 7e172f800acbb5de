"""What the harness needs of a device."""

import contextlib
import ctypes
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from numpy.typing import NDArray

from plugbench.core.errors import CannotRun, CaptureError, HarnessError, OpError
from plugbench.core.plan import Array
from plugbench.core.result import GpuState
from plugbench.device import abi
from plugbench.device.tasks import NOWHERE, Count, Tally

Enqueue = Callable[[], None]

FENCE_BYTES = 1 << 30
"""Of unmapped addresses on each side of fenced memory."""

_SCAN_BATCH = 256
_EMPTY_TALLIES = np.tile(np.array([0, NOWHERE], np.uint64), (_SCAN_BATCH, 3, 1))


class Graph(ABC):
    @abstractmethod
    def replay(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def kernels(self) -> frozenset[str] | None:
        """Their mangled names; None if they are not known."""
        return None

    def addresses(self) -> set[int]:
        """Those that its work may use, as far as they are known."""
        return set()


class DeviceAllocator(ABC):
    """An allocator. Work that is on the stream at a release may still use the memory."""

    @abstractmethod
    def allocate(self, nbytes: int) -> int: ...

    @abstractmethod
    def release(self, address: int) -> None: ...

    @abstractmethod
    def reserved_bytes(self) -> int:
        """What it has taken from the device, whether or not that is in use."""

    @abstractmethod
    def close(self) -> None: ...


class Device(ABC):
    """Memory and one stream. Addresses are integers."""

    ordinal = peer_ordinal = 0
    """CUDA's numbers; only a Pair has the second."""
    open_peer: "Callable[[], Device] | None" = None
    """Gives the device that a family of two uses beside this one."""
    compute_capability: tuple[int, int] | None = None
    alignment_bytes = 256
    """What it asks of an execution context's memory."""
    is_traced = False
    """Whether a profiler is recording."""
    captures_ended = 0
    _after_capture: list[Enqueue] | None = None

    def __init__(self, native: ctypes.CDLL, stream: int) -> None:
        self.native = native
        self.stream = stream
        self._tallies = self.allocate(_EMPTY_TALLIES.nbytes)

    @abstractmethod
    def allocate(self, nbytes: int) -> int:
        """Memory aligned to 256 bytes, or MemoryError."""

    def allocate_on_peer(self, nbytes: int) -> int:
        raise HarnessError("A tensor is on the second device, so its family must set needs_peer.")

    @abstractmethod
    def release(self, address: int) -> None: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    def used_bytes(self) -> int | None:
        """By every process, as NVML counts them; None without it."""
        return None

    def pooled_bytes(self) -> int:
        """What this process holds from the device's own stream-ordered pool."""
        return 0

    def allocation_at(self, address: int) -> int | None:
        """A number that no other allocation ever has; None if none is known to be there."""
        return None

    def on_second_stream(self) -> "Device":
        """The same device, with a stream whose work may overlap this one's."""
        return self

    def open_pool(self) -> DeviceAllocator | None:
        """Its stream-ordered allocator, if it has one."""
        return None

    def fenced(self, nbytes: int) -> AbstractContextManager[tuple[int, int]]:
        """Gives the start and end of whole pages that hold `nbytes`, between unmapped ones."""
        raise CannotRun("This device cannot leave pages unmapped.")

    @contextlib.contextmanager
    def on_host(self, array: Array) -> Iterator[int]:
        """Gives the address of a copy that the host can read."""
        copy = np.array(array, order="C")
        yield copy.ctypes.data

    @abstractmethod
    def capture(self, enqueue: Enqueue) -> Graph:
        """Records the work in a graph without running it, or raises CaptureError."""

    @property
    def is_capturing(self) -> bool:
        return self._after_capture is not None

    def outside_capture(self, work: Enqueue) -> None:
        """Does it now; or if a graph is being captured, right after that."""
        if self._after_capture is None:
            work()
        else:
            self._after_capture.append(work)

    @contextlib.contextmanager
    def _capturing(self) -> Iterator[None]:
        waiting = self._after_capture = []
        try:
            yield
        except OpError as error:
            raise CaptureError(str(error)) from error
        finally:
            self._after_capture, self.captures_ended = None, self.captures_ended + 1
            for work in waiting:
                work()

    @abstractmethod
    def upload(self, address: int, array: Array) -> None:
        """Copies a contiguous array, in stream order."""

    @abstractmethod
    def download(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        """Waits for the stream, and returns a copy."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for all work on every stream."""

    def make_current(self) -> None:  # noqa: B027
        """Opening a GPU makes it this thread's current one; this takes that back."""

    def in_order_with(self, other: "Device") -> AbstractContextManager[object]:
        """Lets this device be used while `other` is the worker's, as if on that one's stream."""
        return nullcontext()

    def flush_trace(self) -> None:  # noqa: B027
        """Has a profiler save what it holds, which would be lost with the worker."""

    def fill(self, tasks: Sequence[abi.Task]) -> None:
        self._check(self.native.pb_fill((abi.Task * len(tasks))(*tasks), len(tasks), self.stream))

    def scan(self, tasks: Sequence[abi.Task]) -> list[Tally]:
        tallies = []
        for start in range(0, len(tasks), _SCAN_BATCH):
            batch = tasks[start : start + _SCAN_BATCH]
            empty = _EMPTY_TALLIES[: len(batch)]
            self.upload(self._tallies, empty)
            array = (abi.Task * len(batch))(*batch)
            self._check(self.native.pb_scan(array, len(batch), self._tallies, self.stream))
            for row in struct.iter_unpack("6Q", self.download(self._tallies, empty.nbytes).data):
                tallies.append(Tally(Count(*row[:2]), Count(*row[2:4]), Count(*row[4:])))
        return tallies

    def status_name(self, status: int) -> str:
        return str(self.native.pb_status_name(status).decode())

    def take_last_failure(self) -> str | None:
        """The status of a CUDA call that failed in the native library since this was last asked.

        Only the suite's variants leave one, since other code has a CUDA runtime of its own.
        """
        status = self.native.pb_take_last_status()
        return self.status_name(status) if status else None

    def take_refused_launch(self) -> str | None:
        """CUDA's reason, if it has refused a launch by any code since this was last asked."""
        return None

    def _check(self, status: int) -> None:
        if status:
            self.synchronize()  # raises DeviceLost if an earlier kernel is to blame
            raise HarnessError(f"A harness kernel failed with {self.status_name(status)}.")


class Gpu(Device):
    """A device whose work is queued, so that it has an order, and can be held."""

    @abstractmethod
    def gate(self) -> AbstractContextManager[abi.GateFlags]:
        """Holds the stream for the length of the `with` block, or until a timeout.

        Every kernel launched inside must have run before: loading a module waits for the gate.
        The flags tell whether it timed out; ask after waiting for the stream.
        """

    @abstractmethod
    def let_other_streams_run(self) -> None:
        """Gives work that escaped the gated stream the time to run."""

    @abstractmethod
    def flush_cache(self) -> None: ...

    def fill_late(self, tasks: Sequence[abi.Task]) -> None:
        """As a slow kernel that lets the next one start early, where the GPU has that."""
        self.fill(tasks)

    @abstractmethod
    def fill_shared(self, byte: int) -> None:
        """Leaves it in all shared memory, where the next kernel finds it."""

    @abstractmethod
    def time(self, enqueue: Enqueue, *, gated: bool) -> float | None:
        """Seconds between events around the work; None if the gate timed out."""

    @abstractmethod
    def throttle_reasons(self) -> list[str] | None:
        """What slows the clocks now; None if the GPU does not say."""

    def is_busy(self, *, afresh: bool = False) -> bool | None:
        """Whether another process has had work on it just now; None if that cannot be told.

        Unless `afresh`, the answer may be half a second old.
        """
        return None

    @abstractmethod
    def state(self) -> GpuState: ...

    def spans_of(self, work: Enqueue) -> NDArray[np.int64] | None:
        """The start and end in ns of each kernel and copy of it, if the GPU can tell."""
        return None

    def persisting_bytes(self) -> int:
        """How much of the L2 cache this process has set aside. That slows all other work."""
        return 0

    def counted(self) -> AbstractContextManager[object]:
        """Nsight Compute reads the counters of the kernels that are launched inside it."""
        return nullcontext()
