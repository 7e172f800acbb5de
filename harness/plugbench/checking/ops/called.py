"""The `callable` host: `op(inputs, outputs, stream)`, over the harness's memory."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from plugbench.checking.ops import dlpack
from plugbench.checking.ops.base import Reshapable, Subject, launch_ranges, stream_for
from plugbench.checking.trial import Trial
from plugbench.device import torch_bridge
from plugbench.device.base import Device
from plugbench.device.cpu import Cpu
from plugbench.errors import VariantError
from plugbench.plan import Tensor


def describe(error: BaseException) -> str:
    """With the line of the user's code that raised it."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    text = " ".join(str(error).split())[:400]
    return f"{type(error).__name__}{': ' * bool(text)}{text}{where}"


class Called(Subject):
    def __init__(self, function: Callable[..., object], device: Device) -> None:
        self._function, self._device = function, device

    def create(self, trial: Trial) -> Reshapable:
        return _Instance(self._function, trial, self._device)


class _Instance(Reshapable):
    def __init__(self, function: Callable[..., object], trial: Trial, device: Device) -> None:
        self._function, self._trial, self._device = function, trial, device
        self._arrays: dict[str, Any] = {}

    def reshape(self, trial: Trial) -> None:
        self._trial = trial

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        self._arrays = {t.name: self._array(t, addresses[t.name]) for t in self._trial.tensors}

    def _array(self, tensor: Tensor, address: int) -> Any:
        device = self._device
        if not isinstance(device, Cpu):
            return dlpack.DeviceArray(tensor, address, (dlpack.CUDA, device.ordinal))
        storage = device.view(address, tensor.nbytes).view(tensor.dtype.numpy)
        return self._trial.elements_in(tensor, storage)

    def enqueue(self) -> None:
        inputs = [self._arrays[tensor.name] for tensor in self._trial.inputs]
        outputs = [self._arrays[tensor.name] for tensor in self._trial.outputs]
        stream = stream_for(self._device, self._trial)
        # Poison overflows, which numpy would warn of.
        with launch_ranges(self._device, self._trial), np.errstate(all="ignore"), self._on_stream():
            try:
                self._function(inputs, outputs, stream)
            except (Exception, SystemExit) as error:
                if not self._device.is_capturing:
                    self._device.synchronize()  # raises DeviceLost if a kernel is to blame
                raise VariantError(f"it raised {describe(error)}") from error

    def _on_stream(self) -> AbstractContextManager[object]:
        """PyTorch, Triton and CuPy launch on their current stream."""
        if isinstance(self._device, Cpu) or self._trial.on_default_stream:
            return contextlib.nullcontext()
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        around = contextlib.ExitStack()
        if torch and torch.cuda.is_available():
            around.enter_context(torch_bridge.on_stream_of(self._device))
        if cupy:
            around.enter_context(cupy.cuda.ExternalStream(self._device.stream))
        return around

    def close(self) -> None:
        self._arrays = {}
        self._device.synchronize()
