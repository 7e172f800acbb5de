"""A callable that is `op(*inputs)`, and returns its results.

A launch is the call alone. Its results are copied into the harness's outputs only to be verified.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from plugbench.core import array_library, arrays, dtypes, functions
from plugbench.core.errors import CannotRun, OpError, WrongResult
from plugbench.core.plan import Tensor
from plugbench.hosts.callables import CallableHost


class ReturningHost(CallableHost):
    returns_results = True

    def before_verified_launch(self) -> None:
        """An allocator gives the op the memory that was freed last. So that gets the poison."""
        self._returned = None
        with self._on_stream():
            views = (self._arrays[tensor.name] for tensor in self._outputs)
            _ = [view.clone() if self._library == "torch" else view.copy() for view in views]

    def drop_results(self) -> None:
        self._returned = None

    @contextlib.contextmanager
    def keeping_results(self) -> Iterator[None]:
        kept = self._returned
        yield
        self._returned = kept

    @contextlib.contextmanager
    def memory_for_results(self, tensors: Sequence[Tensor]) -> Iterator[list[int]]:
        """On a GPU: the addresses of blocks that the next launch is likely to be given."""
        self._returned = None
        where = {"device": "cuda"} if self._library == "torch" else {}
        with self._allocating():
            empty, byte = self._module.empty, self._module.uint8
            blocks = [empty(tensor.nbytes, dtype=byte, **where) for tensor in tensors]
        yield list(map(self._address_of, blocks))

    def addresses_of_results(self, tensors: Sequence[Tensor]) -> list[int]:
        """On a GPU; contiguous ones are not copied. Raises WrongResult if they are unlike these."""
        results = self._shaped_results(tensors)
        is_ours = arrays.is_torch if self._library == "torch" else self._is_cupy
        if not all(is_ours(one) and getattr(one, "is_cuda", True) for one in results):
            raise CannotRun("its results are not in the GPU's memory")
        with self._allocating():
            if self._library == "torch":
                self._returned = [one.contiguous() for one in results]
            else:
                self._returned = list(map(self._module.ascontiguousarray, results))
        for one, tensor in zip(self._returned, tensors, strict=True):
            if dtypes.parse(one.dtype) != tensor.in_whole_bytes().dtype:
                raise WrongResult(f"it returned {one.dtype} for {tensor}")
        return list(map(self._address_of, self._returned))

    def results_by_address(self) -> dict[int, str]:
        results, found = arrays.flattened(self._in_order()) or [], {}
        names = [tensor.name for tensor in self._outputs if tensor.direction == "out"]
        if len(names) != len(results):  # as in a launch that is to show what it returns
            names = [f"output{number}" for number in range(len(results))]
        for one, name in zip(results, names, strict=True):
            if arrays.is_torch(one):
                with contextlib.suppress(RuntimeError):  # a sparse tensor has no storage
                    found[one.untyped_storage().data_ptr()] = name
            elif array_library.own_library(one) == "cupy":
                found[one.data.mem.ptr] = name
        return found

    @contextlib.contextmanager
    def _allocating(self) -> Iterator[None]:
        try:
            with self._on_stream():
                yield
        except RuntimeError as error:  # as PyTorch reports a lack of memory
            raise MemoryError(str(error)) from error

    def _is_cupy(self, array: Any) -> bool:
        return isinstance(array, self._module.ndarray)

    def _address_of(self, array: Any) -> int:
        return int(array.data_ptr() if self._library == "torch" else array.data.ptr)

    def _shaped_results(self, tensors: Sequence[Tensor]) -> list[Any]:
        results = self._results()
        if len(results) == sum(tensor.direction == "out" for tensor in tensors):
            own = iter(results)  # it need not return those that are in place
            results = [next(own) if t.direction == "out" else self._arrays[t.name] for t in tensors]
        if len(results) != len(tensors):
            raise WrongResult(f"it returned {len(results)} arrays, and {len(tensors)} are expected")
        results = list(map(arrays.in_whole_bytes, results, tensors))
        for result, tensor in zip(results, tensors, strict=True):
            if (shape := tuple(np.shape(result))) != tensor.in_whole_bytes().shape:
                raise WrongResult(f"it returned the shape {list(shape)} for {tensor}")
        return results

    def deliver(self) -> None:
        if all(tensor.direction == "in-out" for tensor in self._outputs):
            return
        if self._returned is None and not any(tensor.elements for tensor in self._outputs):
            raise CannotRun("it returns None where its results are empty")
        for result, tensor in zip(self._shaped_results(self._outputs), self._outputs, strict=True):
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
