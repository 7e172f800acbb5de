"""PyTorch on a device's memory and stream. Only a worker imports it, for the cases that need it."""

import contextlib
import ctypes
import importlib
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

from plugbench.core.errors import HOW_TO_GET_EXTRA, CannotRun
from plugbench.core.plan import Tensor
from plugbench.device.base import Device, DeviceAllocator, Gpu
from plugbench.device.cpu import Cpu


def load(device: Device) -> Any:
    """The `torch` module, or CannotRun."""
    try:
        torch = importlib.import_module("torch")
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            raise CannotRun(f"PyTorch is not installed. {HOW_TO_GET_EXTRA}") from error
        raise CannotRun(f"PyTorch does not load: {error}. Install it again.") from error
    if isinstance(device, Gpu) and not torch.cuda.is_available():
        raise CannotRun(f"PyTorch {torch.__version__} cannot use this GPU. {HOW_TO_GET_EXTRA}")
    return torch


def on_stream_of(device: Device) -> AbstractContextManager[object]:
    if not isinstance(device, Gpu):
        return contextlib.nullcontext()
    cuda = importlib.import_module("torch").cuda
    stream: AbstractContextManager[object] = cuda.stream(
        cuda.ExternalStream(device.stream, device.ordinal)
    )
    return stream


def view(device: Device, tensor: Tensor, address: int) -> Any:
    """A torch tensor over this memory, which it does not own."""
    torch, nbytes, tensor = load(device), tensor.nbytes, tensor.in_whole_bytes()
    dtype = getattr(torch, tensor.dtype.numpy.name)
    on_gpu = isinstance(device, Gpu) and not tensor.host_values
    where = torch.device("cuda", device.ordinal) if on_gpu else torch.device("cpu")
    if not nbytes:
        return torch.empty(tensor.shape, dtype=dtype, device=where)
    if on_gpu:
        described = {"shape": (nbytes,), "typestr": "|u1", "data": (address, False), "version": 2}
        raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=described), device=where)
    elif isinstance(device, Cpu) and not tensor.host_values:
        raw = torch.from_numpy(device.view(address, nbytes))  # an op may keep it
    else:
        raw = torch.frombuffer((ctypes.c_char * nbytes).from_address(address), dtype=torch.uint8)
    return raw.view(dtype).as_strided(tensor.shape, tensor.element_strides, tensor.offset)


def require_allocator(device: Device) -> Any:
    """`torch.cuda`, or CannotRun."""
    if not isinstance(device, Gpu):
        raise CannotRun("PyTorch's caching allocator is for GPUs only.")
    cuda = load(device).cuda
    cuda.init()
    cuda.empty_cache()  # what earlier cases left in it would serve this one unseen
    return cuda


class Cache(DeviceAllocator):
    """PyTorch's caching allocator, on the device's stream."""

    def __init__(self, device: Device) -> None:
        self._device, self._cuda = device, require_allocator(device)
        self._idle = self._cuda.memory_reserved(device.ordinal)

    def allocate(self, nbytes: int) -> int:
        device = self._device
        try:
            return int(self._cuda.caching_allocator_alloc(nbytes, device.ordinal, device.stream))
        except self._cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from error

    def release(self, address: int) -> None:
        self._cuda.caching_allocator_delete(address)

    def reserved_bytes(self) -> int:
        return int(self._cuda.memory_reserved(self._device.ordinal) - self._idle)

    def close(self) -> None:
        self._cuda.empty_cache()
