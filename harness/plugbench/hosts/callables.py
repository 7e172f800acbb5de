"""The `callable` host: a function that is given its inputs and outputs in the harness's memory."""

import contextlib
import functools
import importlib
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from plugbench.core import array_library, arrays, functions
from plugbench.core.dtypes import E8M0, UINT8
from plugbench.core.errors import OpError, UsageError, WrongResult
from plugbench.core.job import Job
from plugbench.core.ops import Invocation
from plugbench.core.plan import Array, Plan, Tensor
from plugbench.device import dlpack, torch_bridge
from plugbench.device.base import Device
from plugbench.device.cpu import Cpu
from plugbench.hosts import instances, placing
from plugbench.hosts.base import OneStepHost


def _cupy_stream(cuda: Any, handle: int) -> Any:
    """CuPy 14 warns at each use of the only way that CuPy 13 has."""
    if not hasattr(cuda.Stream, "from_external"):
        return cuda.ExternalStream(handle)
    return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


def _raise(error: Exception) -> None:
    raise error


class CallableHost(OneStepHost):
    is_python = True

    def __init__(self, call: Invocation, job: Job, plan: Plan, device: Device) -> None:
        super().__init__(job, plan, device)
        self._how, self._library = call, call.library
        self._function = functions.resolved(call.function)
        self._module: Any = (
            torch_bridge.load(device)
            if call.library == "torch"
            else importlib.import_module(call.library or "numpy")
        )
        self._arrays: dict[str, Any] = {}
        self._op: Callable[[], object] | None = None
        self._returned: Any = None

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        with self._on_stream():
            tensors, self._addresses = self._inputs + self._outputs, addresses
            self._arrays = {t.name: self._array(t, addresses[t.name]) for t in tensors}
            try:
                self._op = self._with_arguments()
            except UsageError:
                raise
            except Exception as error:  # its constructor may decline a size, as a launch may
                self._op = functools.partial(_raise, error)

    def _array(self, tensor: Tensor, address: int) -> Any:
        device = self._device
        if self._library == "torch":
            return torch_bridge.view(device, tensor, address)
        if isinstance(device, Cpu):
            tensor = tensor.in_whole_bytes()
            return tensor.elements_in(device.view(address, tensor.nbytes).view(tensor.dtype.numpy))
        array = dlpack.DeviceArray(tensor, address, (dlpack.CUDA, device.ordinal))
        return self._module.from_dlpack(array) if self._library else array

    def _with_arguments(self) -> Callable[[], object]:
        """All is worked out here, so that a launch is the call alone."""
        arguments, source = self._how.arguments, self._how.weights_from
        inputs = [self._arrays[tensor.name] for tensor in self._inputs]
        outputs = [self._arrays[tensor.name] for tensor in self._outputs]

        def as_array(value: Array) -> Any:
            if self._library == "torch":
                return arrays.copy_for(value, str(inputs[0].device))
            return self._module.array(value)

        keywords = placing.fields_for(arguments, inputs, as_array)
        op, keywords = instances.ready(self._function, arguments, keywords, inputs, source)
        given = placing.given_with(arguments, inputs, arguments.fields)
        if not self._library:
            given = [("", [value for _, value in given]), ("", outputs), ("", self._stream)]
        keywords |= dict(zip(arguments.outputs, outputs, strict=False))
        args, kwargs = placing.placed(op, given, keywords, is_plain=arguments.is_plain)
        if array_library.is_torch_module(op):
            op = sys.modules["torch"].no_grad()(op)
        if self._library:
            return functools.partial(op, *args, **kwargs)
        # It may change its lists.
        return lambda: op(*[one[:] if type(one) is list else one for one in args], **kwargs)

    def _call(self) -> None:
        assert self._op
        self._returned = None  # so that its memory is used again, as in a caller's loop
        self._returned = self._op()

    def results(self) -> list[Array] | None:
        """None if it returned nothing, or is not meant to."""
        if self._returned is None or not self._library:
            return None
        try:
            with self._on_stream():
                return [np.array(arrays.to_numpy(one, "Its result")) for one in self._results()]
        except UsageError as error:
            raise WrongResult(str(error)) from error

    def _in_order(self) -> Any:
        return placing.in_order(self._returned, self._how.arguments.results)

    def _results(self) -> list[Any]:
        results = arrays.flattened(self._in_order())
        if results is None and self.returns_results:
            raise WrongResult(
                f"it returned {self._returned!r:.60}, and not an array or a tuple of them"
            )
        return results or []

    def results_by_address(self) -> dict[int, str]:
        """The name of each that it returned in PyTorch or CuPy, by where its memory starts."""
        return {}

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
        self._arrays, self._op, self._returned = {}, None, None
        self._device.synchronize()
