"""Host memory with a GPU's queue, to test the order of the harness's own steps without one.

Only fills are queued. It is no evidence about CUDA: the same tests also run on a real GPU.
"""

import contextlib
from types import SimpleNamespace

from plugbench.core.errors import CaptureError, OpError
from plugbench.core.result import GpuState
from plugbench.device.base import Gpu, Graph
from plugbench.device.cpu import Cpu


class _Recorded(Graph):
    def __init__(self, device, tasks):
        self._device, self._tasks = device, tasks

    def replay(self):
        self._device.fill(self._tasks)

    def close(self):
        self._tasks.clear()


class SimulatedGpu(Cpu, Gpu):
    def __init__(self):
        super().__init__()
        self.throttling, self.shared = [], 0
        self._held = self._captured = None
        self._gate = SimpleNamespace(timed_out=False)

    def fill(self, tasks):
        if self._captured is not None:
            self._captured.extend(tasks)
        elif self._held is not None:
            self._held.extend(tasks)
        else:
            super().fill(tasks)

    def synchronize(self):
        if self._captured is not None:
            raise OpError("waited during a capture")
        if self._held is not None:
            self._gate.timed_out = True
            self._open()

    def _open(self):
        held, self._held = self._held, None
        self.fill(held or [])

    @contextlib.contextmanager
    def gate(self):
        self._held, self._gate.timed_out = [], False
        yield self._gate
        self._open()

    def capture(self, enqueue):
        tasks = self._captured = []
        try:
            enqueue()
        except OpError as error:
            raise CaptureError(str(error)) from error
        finally:
            self._captured = None
        return _Recorded(self, tasks)

    def time(self, enqueue, *, gated):
        with self.gate() if gated else contextlib.nullcontext():
            enqueue()
        return None if gated and self._gate.timed_out else 5e-6

    def throttle_reasons(self):
        return self.throttling

    def state(self):
        return GpuState(sm_clock_mhz=1, memory_clock_mhz=1, temperature_c=1, throttle_reasons=[])

    def let_other_streams_run(self):
        pass

    def fill_shared(self, byte):
        self.shared = byte

    def flush_cache(self):
        pass
