"""The `callable` host: `op(inputs, outputs, stream)`, over the harness's memory."""

import contextlib
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from plugbench.core import functions
from plugbench.core.dtypes import E8M0, UINT8
from plugbench.core.errors import OpError
from plugbench.core.job import Job
from plugbench.core.plan import Plan, Tensor
from plugbench.device import dlpack, torch_bridge
from plugbench.device.base import Device
from plugbench.device.cpu import Cpu
from plugbench.hosts.base import OneStepHost


def _cupy_stream(cuda: Any, handle: int) -> Any:
    """CuPy 14 warns at each use of the only way that CuPy 13 has."""
    if not hasattr(cuda.Stream, "from_external"):
        return cuda.ExternalStream(handle)
    return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


class CallableHost(OneStepHost):
    is_python = True

    def __init__(self, op: Callable[..., object], job: Job, plan: Plan, device: Device) -> None:
        super().__init__(job, plan, device)
        self._op = op
        self._arrays: dict[str, Any] = {}

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        tensors, self._addresses = self._inputs + self._outputs, addresses
        self._arrays = {t.name: self._array(t, addresses[t.name]) for t in tensors}

    def _array(self, tensor: Tensor, address: int) -> Any:
        device = self._device
        if not isinstance(device, Cpu):
            return dlpack.DeviceArray(tensor, address, (dlpack.CUDA, device.ordinal))
        tensor = tensor.in_whole_bytes()
        return tensor.elements_in(device.view(address, tensor.nbytes).view(tensor.dtype.numpy))

    def _call(self) -> None:
        inputs = [self._arrays[tensor.name] for tensor in self._inputs]
        outputs = [self._arrays[tensor.name] for tensor in self._outputs]
        self._op(inputs, outputs, self._stream)

    def launch(self) -> None:
        with np.errstate(all="ignore"), self._on_stream():  # numpy would warn of the poison
            try:
                self._call_op(self._call)
            except (Exception, SystemExit) as error:
                told = functions.describe(error)
                if not self._turns_to_bytes(told):
                    raise OpError(f"it raised {told}") from error
                self.launch()

    def _turns_to_bytes(self, error: str) -> bool:
        """Many kernels take e8m0 as uint8, and Triton has no other type for it."""
        own = self._inputs
        if not (any(t.dtype == E8M0 for t in own) and re.search("(?i)e8m0|uint8", error)):
            return False
        self._inputs = [replace(t, dtype=UINT8) if t.dtype == E8M0 else t for t in own]
        self.bind(self._addresses, 0)
        return True

    def _on_stream(self) -> AbstractContextManager[object]:
        """PyTorch, Triton and CuPy launch on their current stream."""
        if not self._stream:
            return contextlib.nullcontext()
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        around = contextlib.ExitStack()
        if torch and torch.cuda.is_available():
            around.enter_context(torch_bridge.on_stream_of(self._device))
        if cupy:
            around.enter_context(_cupy_stream(cupy.cuda, self._stream))
        return around

    def close(self) -> None:
        self._arrays = {}
        self._device.synchronize()
