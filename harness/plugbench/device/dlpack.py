"""A tensor in the harness's GPU memory, which PyTorch, CuPy and Triton can take without a copy."""

import ctypes as c
from typing import Any

from plugbench.core.dtypes import BF16, E5M2, E8M0, FP8
from plugbench.core.plan import Tensor

HOST, CUDA = 1, 2
"""DLPack's numbers for kinds of device."""

_CODES = {"i": 0, "u": 1, "f": 2, "b": 6, BF16.name: 4, FP8.name: 10, E5M2.name: 12, E8M0.name: 14}
_CAPSULE_NAME = b"dltensor"

_new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)
_calloc = c.CFUNCTYPE(c.c_void_p, c.c_size_t, c.c_size_t)(("calloc", c.CDLL(None)))


class _Managed(c.Structure):
    """DLManagedTensor, followed by the arrays that it points to."""

    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.c_void_p),
        ("strides", c.c_void_p),
        ("byte_offset", c.c_uint64),
        ("manager", c.c_void_p),
        ("deleter", c.c_void_p),
        ("extents", c.c_int64 * 8),
        ("steps", c.c_int64 * 8),
    )


class DeviceArray:
    """It is ready on the stream that the op is given, and is gone once its case is over."""

    def __init__(self, tensor: Tensor, address: int, device: tuple[int, int]) -> None:
        tensor = tensor.in_whole_bytes()
        self.shape, self.dtype, self.size = tensor.shape, tensor.dtype.numpy, tensor.elements
        self.strides = tuple(step * tensor.dtype.itemsize for step in tensor.element_strides)
        """In bytes, as numpy's."""
        self.ndim, self.nbytes = len(self.shape), tensor.dtype.nbytes(self.size)
        self._tensor, self._address, self._device = tensor, address, device
        self._managed: int | None = None

    def data_ptr(self) -> int:
        return self._address

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(self, **_: Any) -> object:
        self._managed = self._managed or self._describe()
        return _new_capsule(self._managed, _CAPSULE_NAME, None)

    def _describe(self) -> int:
        # It has no deleter and is never freed: a consumer may read it while Python shuts down.
        start: int = _calloc(1, c.sizeof(_Managed))
        managed, dtype = _Managed.from_address(start), self._tensor.dtype
        managed.data, managed.ndim = self._address if self.size else None, self.ndim
        managed.device_type, managed.device_id = self._device
        managed.code = _CODES.get(dtype.name) or _CODES[dtype.numpy.kind]
        managed.bits, managed.lanes = dtype.bits, 1
        managed.extents[: self.ndim] = self.shape
        managed.steps[: self.ndim] = self._tensor.element_strides
        managed.shape = start + _Managed.extents.offset
        managed.strides = start + _Managed.steps.offset
        return start

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        dtype = self._tensor.dtype
        if self._device[0] != CUDA or dtype.name in _CODES:
            raise AttributeError("This array can be taken through DLPack only.")
        return {
            "shape": self.shape,
            "strides": self.strides if self._tensor.strides else None,
            "typestr": dtype.numpy.str,
            "data": (self._address if self.size else 0, False),
            "version": 3,
        }

    def __repr__(self) -> str:
        return f"DeviceArray({self._tensor.dtype.name}, {list(self.shape)})"
