"""A connection between two processes that sends a large array's bytes as they lie in memory."""

import io
import pickle
import socket
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from plugbench.core.plan import Array

_LARGE_BYTES = 1 << 16


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """As plain bytes, since numpy would put bf16 and fp8 into the pickle itself."""
        if type(value) is not np.ndarray or value.nbytes < _LARGE_BYTES:
            return NotImplemented
        raw = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        return _array, (pickle.PickleBuffer(raw.data), value.dtype, value.shape)


def _array(buffer: Any, dtype: Any, shape: tuple[int, ...]) -> Array:
    return np.frombuffer(buffer, dtype).reshape(shape)


class Channel(Connection):
    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        one, other = socket.socketpair()
        return cls(one.detach()), cls(other.detach())

    def send(self, message: Any) -> None:
        file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        _Pickler(file, 5, buffer_callback=buffers.append).dump(message)
        super().send((file.getvalue(), [one.raw().nbytes for one in buffers]))
        with io.BufferedWriter(io.FileIO(self.fileno(), "w", closefd=False)) as stream:
            stream.writelines(one.raw() for one in buffers)

    def recv(self) -> Any:
        data, sizes = super().recv()
        buffers = [np.empty(size, np.uint8) for size in sizes]
        with io.FileIO(self.fileno(), closefd=False) as stream:
            for rest in (buffer.data for buffer in buffers):
                while rest:
                    if not (count := stream.readinto(rest)):
                        raise EOFError
                    rest = rest[count:]
        return pickle.loads(data, buffers=buffers)
