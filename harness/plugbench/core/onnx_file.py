"""An ONNX model as a file of named arrays: its initializers and its nodes' attributes.

Protobuf's parser takes a message whole. So each large tensor's bytes are first replaced by their
place in the file, which makes it a tensor with external data like any other.
"""

import functools
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from plugbench.core import dtypes, engine_files
from plugbench.core.errors import UsageError
from plugbench.core.plan import Array, Tensor

try:
    import onnx
    from google.protobuf.message import DecodeError
    from onnx import AttributeProto, TensorProto
except ImportError as error:
    raise UsageError(
        f"Reading a model needs plugbench's extra `onnx` ({error}). Run `pip install 'onnx>=1.19'`."
    ) from error

Constant = TensorProto | AttributeProto

_NOT_MODELS = {
    b"version https://git-lfs": "is a Git LFS pointer, and no model. Run `git lfs pull`",
    b"\x7fELF": "is a library, and no model. Give it with --library",
}
_PLAIN_KEY = re.compile(r"(?!.*\.(?i:npy|npz|safetensors|onnx)(:.|$))[\w/][\w./:-]*", re.ASCII)
"""One that can be typed after `model.onnx:`, and would not be taken for a file's name there."""

_LARGE_BYTES = 4096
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


def escaped(name: str | bytes) -> str:
    r"""A model's name for something, safe to print. Protobuf gives bytes for what is not UTF-8.

    >>> print(escaped("größe\x1b[2J"), escaped(b"\xff"))
    größe\x1b[2J \xff
    """
    text = name.decode(errors="backslashreplace") if isinstance(name, bytes) else name
    if text.isprintable():
        return text
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


class OnnxFile:
    """No weights are read until `array` asks for them."""

    def __init__(self, path: Path) -> None:
        self.path, self.model = path, _read(path)
        self.constants: dict[str, Constant] = {}
        """By name; or by number, where a name is taken or could not be typed in `--input`."""
        found = [*_constants(self.model.graph.node, self.model.graph.initializer)]
        for function in self.model.functions:
            found += [*_constants(function.node, ()), *(("", a) for a in function.attribute_proto)]
        for number, (name, constant) in enumerate(found):
            is_usable = _PLAIN_KEY.fullmatch(name) and name not in self.constants
            self.constants[name if is_usable else f"#{number}"] = constant
        self._keys = {id(constant): key for key, constant in self.constants.items()}

    def key_of(self, constant: Constant) -> str:
        return self._keys[id(constant)]

    def array(self, constant: Constant) -> Array:
        """Strings are bytes, each with a zero after it."""
        if isinstance(constant, AttributeProto):
            value = onnx.helper.get_attribute_value(constant)
            if constant.type == AttributeProto.TENSOR:
                return self.array(value)
            if constant.type in (AttributeProto.STRING, AttributeProto.STRINGS):
                each = [value] if isinstance(value, bytes) else value
                return np.frombuffer(b"".join(one + b"\0" for one in each), np.uint8)
            if constant.type in (AttributeProto.INT, AttributeProto.INTS):
                return np.array(value, np.int64)
            if constant.type in (AttributeProto.FLOAT, AttributeProto.FLOATS):
                return np.array(value, np.float32)
            raise UsageError(f"{escaped(constant.name)!r} in {self.path} is no array.")
        try:
            if constant.data_location != TensorProto.EXTERNAL:
                return np.asarray(onnx.numpy_helper.to_array(constant))
            dtype = dtypes.parse(onnx.helper.tensor_dtype_to_np_dtype(constant.data_type))
            tensor = Tensor(name="", dtype=dtype, shape=tuple(constant.dims), direction="in")
            file, offset = self._external_place(constant, tensor.nbytes)
            stored = np.fromfile(file, np.uint8, tensor.nbytes, offset=offset)
            return tensor.elements_in(stored.view(dtype.storage))
        except UsageError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(constant, f"cannot be read ({error})") from error

    def _external_place(self, tensor: TensorProto, nbytes: int) -> tuple[Path, int]:
        """The file and the offset. Raises UsageError unless all of its bytes are there."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = Path(os.path.normpath(os.fsdecode(entries.get("location", ""))))
        if location.is_absolute() or ".." in location.parts:
            raise self._damaged(tensor, "has its data outside the model's folder")
        offset, length = entries.get("offset") or "0", entries.get("length") or "0"
        if not offset.isdecimal() or length not in ("0", str(nbytes)):
            raise self._damaged(tensor, f"needs {nbytes:,} bytes, and is not given that many")
        file = self.path.parent / location
        if not os.path.isfile(file):  # noqa: PTH113, since a name that is too long is no error
            raise UsageError(
                f"{self.path} keeps weights in {escaped(str(file))}, which is missing. "
                "Put that file beside the model."
            )
        if file.stat().st_size < int(offset) + nbytes:
            raise UsageError(
                f"{file} is cut short: it ends before {escaped(tensor.name)!r} does. Copy it again."
            )
        return file, int(offset)

    def _damaged(self, tensor: TensorProto, how: str) -> UsageError:
        return UsageError(
            f"{self.path} is damaged: the tensor {escaped(tensor.name)!r} {how}. Export it again."
        )


def _constants(
    nodes: Iterable[onnx.NodeProto], initializers: Iterable[TensorProto]
) -> Iterator[tuple[str, Constant]]:
    yield from ((escaped(tensor.name), tensor) for tensor in initializers)
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _constants(attribute.g.node, attribute.g.initializer)
            elif node.op_type == "Constant" and node.output:
                yield escaped(node.output[0]), attribute
            else:
                yield f"{escaped(node.name or node.op_type)}.{escaped(attribute.name)}", attribute


def opened(path: Path) -> OnnxFile:
    """Raises UsageError."""
    try:
        found = path.stat()
        return _opened(path.absolute(), found.st_mtime_ns, found.st_size)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


@functools.lru_cache(maxsize=2)
def _opened(path: Path, _version: int, size: int) -> OnnxFile:
    engine_files.refuse(path)
    if not size:
        raise UsageError(f"{path} is empty. Export or copy the model again.")
    return OnnxFile(path)


def _read(path: Path) -> onnx.ModelProto:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for start, what in _NOT_MODELS.items():
            if data[: len(start)] == start:
                raise UsageError(f"{path} {what}.")
        data.madvise(mmap.MADV_RANDOM)
        try:
            model = onnx.load_model_from_string(_without_weights(data, path.name))
            if not (model.HasField("graph") and model.opset_import):
                raise EOFError
        except EOFError as error:
            raise UsageError(
                f"{path} is cut short, or is no ONNX model. Export or copy it again."
            ) from error
        except (DecodeError, RecursionError, ValueError) as error:
            raise UsageError(
                f"{path} is damaged, or is no ONNX model ({error}). Export or copy it again."
            ) from error
    return model


def _without_weights(data: mmap.mmap, file_name: str) -> bytes:
    """Raises EOFError if a message runs past the file's end, and ValueError for other damage."""

    def skimmed(message: str, start: int, end: int) -> Iterator[bytes]:
        while start < end:
            tag, after_tag = _varint(data, start)
            body, stop = _extent(data, tag & 7, after_tag)
            if stop > len(data):
                raise EOFError
            if stop > end or not tag >> 3:
                raise ValueError(f"it makes no sense at byte {start:,}")
            inner = _MESSAGES[message].get(tag >> 3) if stop - body > _LARGE_BYTES else None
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
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + _as_varint(rest) if rest else bytes([low])


def _external(file_name: str, offset: int, length: int) -> bytes:
    tensor = TensorProto(data_location=TensorProto.EXTERNAL)
    for key, value in {"location": file_name, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return bytes(tensor.SerializeToString())
