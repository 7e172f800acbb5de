"""Reads the bytes of an ONNX model, and steps over the weights that lie among them.

Protobuf's parser takes a message whole. So each large tensor's bytes are first replaced by their
place in the file, which makes it a tensor with external data like any other.
"""

import mmap
from collections.abc import Iterator

import onnx

LARGE_BYTES = 4096

_MESSAGES = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {9: "raw_data"},
}
"""In each message, the numbers of the fields that lead to a tensor's bytes."""
_VARINT, _WITH_LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def without_weights(data: mmap.mmap, file_name: str) -> bytes:
    """Raises EOFError if a message runs past the file's end, and ValueError for other damage."""

    def skimmed(message: str, start: int, end: int) -> Iterator[bytes]:
        while start < end:
            tag, after_tag = _varint(data, start)
            body, stop = _extent(data, tag & 7, after_tag)
            if stop > len(data):
                raise EOFError
            if stop > end or not tag >> 3:
                raise ValueError(f"it makes no sense at byte {start:,}")
            inner = _MESSAGES[message].get(tag >> 3) if stop - body > LARGE_BYTES else None
            if inner == "raw_data":
                yield _external(file_name, body, stop - body)
            elif inner:
                own = b"".join(skimmed(inner, body, stop))
                yield data[start:after_tag] + _as_varint(len(own)) + own
            else:
                yield data[start:stop]
            start = stop

    return b"".join(skimmed("model", 0, len(data)))


def _extent(data: mmap.mmap, wire_type: int, at: int) -> tuple[int, int]:
    """Where a field's value starts and ends."""
    if wire_type in _FIXED_BYTES:
        return at, at + _FIXED_BYTES[wire_type]
    if wire_type not in (_VARINT, _WITH_LENGTH):
        raise ValueError(f"it makes no sense at byte {at - 1:,}")
    number, after = _varint(data, at)
    return (at, after) if wire_type == _VARINT else (after, after + number)


def _varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    number = 0
    for place, byte in enumerate(data[at : at + 10]):
        number |= (byte & 127) << 7 * place
        if byte < 128:
            return number, at + place + 1
    raise EOFError if at + 10 > len(data) else ValueError(f"it makes no sense at byte {at:,}")


def _as_varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _as_varint(number >> 7)
    )


def _external(file_name: str, offset: int, length: int) -> bytes:
    tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    for key, value in {"location": file_name, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return bytes(tensor.SerializeToString())
