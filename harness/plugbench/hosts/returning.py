"""A callable that is `op(*inputs)`, and returns its results.

A launch is the call alone. Its results are copied into the harness's outputs only to be verified.
"""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from plugbench.core import array_library, arrays, functions
from plugbench.core.array_library import Library
from plugbench.core.errors import OpError, UsageError, WrongResult
from plugbench.core.job import Job
from plugbench.core.plan import Array, Plan, Tensor
from plugbench.device import torch_bridge
from plugbench.device.base import Device
from plugbench.device.cpu import Cpu
from plugbench.hosts.callables import CallableHost


class ReturningHost(CallableHost):
    def __init__(
        self, op: Callable[..., object], library: Library, job: Job, plan: Plan, device: Device
    ) -> None:
        super().__init__(op, job, plan, device)
        self._library = library
        self._module = (
            torch_bridge.load(device) if library == "torch" else importlib.import_module(library)
        )
        self._returned: Any = None
        if array_library.is_torch_module(op):
            self._op = self._module.no_grad()(op)

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        with self._on_stream():
            super().bind(addresses, workspace)
        self._arguments = [self._arrays[tensor.name] for tensor in self._inputs]

    def _array(self, tensor: Tensor, address: int) -> Any:
        if self._library == "torch":
            return torch_bridge.view(self._device, tensor, address)
        array = super()._array(tensor, address)
        return array if isinstance(self._device, Cpu) else self._module.from_dlpack(array)

    def _call(self) -> None:
        self._returned = None  # so that its memory is used again, as in a caller's loop
        self._returned = self._op(*self._arguments)

    def before_verified_launch(self) -> None:
        """An allocator gives the op the memory that was freed last. So that gets the poison."""
        self._returned = None
        with self._on_stream():
            views = (self._arrays[tensor.name] for tensor in self._outputs)
            _ = [view.clone() if self._library == "torch" else view.copy() for view in views]

    def _results(self) -> list[Any]:
        results = arrays.flattened(self._returned)
        if results is None:
            raise WrongResult(
                f"it returned {self._returned!r:.60}, and not an array or a tuple of them"
            )
        return results

    def results(self) -> list[Array]:
        try:
            with self._on_stream():
                return [np.array(arrays.to_numpy(one, "Its result")) for one in self._results()]
        except UsageError as error:
            raise WrongResult(str(error)) from error

    def deliver(self) -> None:
        if all(tensor.direction == "in-out" for tensor in self._outputs):
            return
        results = self._results()
        if len(results) != len(self._outputs):
            raise WrongResult(
                f"it returned {len(results)} arrays, and {len(self._outputs)} are expected"
            )
        for result, tensor in zip(results, self._outputs, strict=True):
            shape = tuple(np.shape(result))
            if shape != tensor.shape:
                raise WrongResult(f"it returned the shape {list(shape)} for {tensor}")
            if tensor.direction == "out" and tensor.elements:
                try:
                    with self._on_stream():
                        self._copy(result, self._arrays[tensor.name])
                except (RuntimeError, TypeError, ValueError) as error:
                    self._device.synchronize()  # raises DeviceLost if a kernel is to blame
                    told = functions.describe(error)
                    raise OpError(f"its result cannot be read: {told}") from error

    def _copy(self, result: Any, target: Any) -> None:
        if self._library == "cupy":
            target[...] = self._module.asarray(result)
        elif self._library == "numpy":
            target[...] = arrays.to_numpy(result, "Its result")
        elif arrays.is_torch(result):
            target.copy_(result.detach())
        else:
            target.copy_(arrays.copy_for(arrays.to_numpy(result, "Its result"), "cpu"))

    def close(self) -> None:
        self._returned, self._arguments = None, []
        super().close()
