"""An ONNX model as a file of named arrays: its initializers and its nodes' attributes."""

import functools
import math
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from plugbench.core.errors import UsageError
from plugbench.core.plan import Array

try:
    import onnx
    from google.protobuf.message import DecodeError
    from onnx import AttributeProto, TensorProto
except ImportError as error:
    raise UsageError(
        f"Reading a model needs plugbench's extra `onnx` ({error}). Run `pip install 'onnx>=1.19'`."
    ) from error

from plugbench.core import array_files, engine_files, onnx_wire

Constant = TensorProto | AttributeProto

_NOT_MODELS = {
    b"version https://git-lfs": "is a Git LFS pointer, and no model. Run `git lfs pull`",
    b"\x7fELF": "is a library, and no model. Give it with --library",
}
_PLAIN_KEY = re.compile(r"[\w/][\w./:-]*", re.ASCII)


def text_of(name: str | bytes) -> str:
    r"""A model's name for something, safe to print. Protobuf gives bytes for what is not UTF-8.

    >>> print(text_of("größe\x1b[2J"), text_of(b"\xff"))
    größe\x1b[2J \xff
    """
    text = name.decode(errors="backslashreplace") if isinstance(name, bytes) else name
    return text if text.isprintable() else "".join(map(_printable, text))


def _printable(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]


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
            is_plain = _PLAIN_KEY.fullmatch(name) and not array_files.named_by(name)
            self.constants[name if is_plain and name not in self.constants else f"#{number}"] = (
                constant
            )
        self._keys = {id(constant): key for key, constant in self.constants.items()}

    def place_of(self, constant: Constant) -> array_files.ArrayFile:
        return array_files.ArrayFile(self.path, self._keys[id(constant)])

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
            raise UsageError(f"{text_of(constant.name)!r} in {self.path} is no array.")
        try:
            if constant.data_location != TensorProto.EXTERNAL:
                return np.asarray(onnx.numpy_helper.to_array(constant))
            file, offset = self.external_place(constant)
            dtype, shape = _dtype_of(constant), tuple(constant.dims)
            return np.fromfile(file, dtype, math.prod(shape), offset=offset).reshape(shape)
        except UsageError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(constant, f"cannot be read ({error})") from error

    def external_place(self, tensor: TensorProto) -> tuple[Path, int]:
        """The file and the offset. Raises UsageError unless all of its bytes are there."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = Path(os.path.normpath(os.fsdecode(entries.get("location", ""))))
        if location.is_absolute() or ".." in location.parts:
            raise self._damaged(tensor, "has its data outside the model's folder")
        nbytes = math.prod(tensor.dims) * _dtype_of(tensor).itemsize
        offset, length = entries.get("offset") or "0", entries.get("length") or "0"
        if not offset.isdecimal() or length not in ("0", str(nbytes)):
            raise self._damaged(tensor, f"needs {nbytes:,} bytes, and is not given that many")
        file = self.path.parent / location
        if not os.path.isfile(file):  # noqa: PTH113, since a name that is too long is no error
            raise UsageError(
                f"{self.path} keeps weights in {text_of(str(file))}, which is missing. "
                "Put that file beside the model."
            )
        if file.stat().st_size < int(offset) + nbytes:
            raise UsageError(
                f"{file} is cut short: it ends before {text_of(tensor.name)!r} does. Copy it again."
            )
        return file, int(offset)

    def _damaged(self, tensor: TensorProto, how: str) -> UsageError:
        return UsageError(
            f"{self.path} is damaged: the tensor {text_of(tensor.name)!r} {how}. Export it again."
        )


def _dtype_of(tensor: TensorProto) -> np.dtype[np.generic]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))


def _constants(
    nodes: Iterable[onnx.NodeProto], initializers: Iterable[TensorProto]
) -> Iterator[tuple[str, Constant]]:
    yield from ((text_of(tensor.name), tensor) for tensor in initializers)
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _constants(attribute.g.node, attribute.g.initializer)
            elif node.op_type == "Constant" and node.output:
                yield text_of(node.output[0]), attribute
            else:
                yield f"{text_of(node.name or node.op_type)}.{text_of(attribute.name)}", attribute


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
            model = onnx.load_model_from_string(onnx_wire.without_weights(data, path.name))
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
