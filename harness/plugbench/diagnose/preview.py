"""The corners of a tensor, in and out, as someone who printed them would see them."""

import contextlib
from dataclasses import dataclass

import numpy as np

from plugbench.core import formats
from plugbench.core.plan import Array, Region, Tensor
from plugbench.device import abi, tasks
from plugbench.device.base import Gpu
from plugbench.diagnose.experiments import OUTPUTS
from plugbench.hosts.base import Host
from plugbench.verify.buffers import Buffers

_EDGE = 3
_VOCABULARY = 128_000


@dataclass(frozen=True, kw_only=True)
class Corners:
    """The first and last rows and columns, with all dimensions but the last taken as rows."""

    dtype: str
    shape: list[int]
    rows: list[int]
    columns: list[int]
    values: list[list[str]]
    """Text, since JSON has no NaN."""


def take(buffers: Buffers, host: Host, source: str) -> dict[str, Corners]:
    """Of this input and its output, after a launch on zeroed memory, as fresh memory is.

    On a GPU the inputs arrive late, as they do from an earlier layer.
    """
    device, plan, rng = buffers.device, buffers.plan, np.random.default_rng(0)
    regions = [(buffers.addresses[tensor.name], tensor.nbytes) for tensor in plan.tensors]
    regions.append((buffers.workspace.address, buffers.workspace.nbytes))
    device.fill([tasks.task(address, Region(size), tasks.constant(0)) for address, size in regions])
    device.synchronize()

    arrival = []
    for tensor in map(plan.tensor, OUTPUTS):
        addresses = _addresses(tensor, buffers).ravel()
        for address, value in zip(addresses, _plausible(tensor, len(addresses), rng), strict=True):
            content = abi.Content(0, int.from_bytes(value.tobytes(), "little"))
            arrival.append(tasks.task(int(address), Region(tensor.dtype.itemsize), content))
    with device.gate() if isinstance(device, Gpu) else contextlib.nullcontext():
        device.fill(arrival)
        host.enqueue()
        if isinstance(device, Gpu):
            device.let_other_streams_run()
    device.synchronize()
    ends = {"in": source, "out": OUTPUTS[source]}
    return {end: _read(plan.tensor(name), buffers) for end, name in ends.items()}


def _ends(count: int) -> list[int]:
    return sorted({*range(min(_EDGE, count)), *range(max(count - _EDGE, 0), count)})


def _rows_and_columns(tensor: Tensor) -> tuple[list[int], list[int]]:
    width = tensor.shape[-1]
    return _ends(tensor.elements // max(width, 1)), _ends(width)


def _addresses(tensor: Tensor, buffers: Buffers) -> Array:
    rows, columns = (np.array(ends, np.int64) for ends in _rows_and_columns(tensor))
    offsets = formats.offsets(
        tensor.format, tensor.shape, rows[:, None] * tensor.shape[-1] + columns
    )
    return np.asarray(buffers.addresses[tensor.name] + offsets * tensor.dtype.itemsize)


def _plausible(tensor: Tensor, count: int, rng: np.random.Generator) -> Array:
    """Never zero, and exact in fp16."""
    if tensor.dtype.is_float:
        sizes = rng.uniform(0.1, 4.0, count) * rng.choice([-1, 1], count)
        return np.asarray(sizes.astype(np.float16).astype(np.float32), tensor.dtype.numpy)
    most = min(_VOCABULARY, np.iinfo(tensor.dtype.numpy).max)
    return rng.integers(1, most, count).astype(tensor.dtype.numpy)


def _read(tensor: Tensor, buffers: Buffers) -> Corners:
    def text(address: int) -> str:
        (value,) = buffers.device.download(address, tensor.dtype.itemsize).view(tensor.dtype.numpy)
        return f"{float(value):.4f}" if tensor.dtype.is_float else str(value)

    rows, columns = _rows_and_columns(tensor)
    return Corners(
        dtype=tensor.type_and_format,
        shape=list(tensor.shape),
        rows=rows,
        columns=columns,
        values=[[text(int(address)) for address in row] for row in _addresses(tensor, buffers)],
    )
