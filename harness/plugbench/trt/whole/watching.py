"""Sees what an engine gives to its plugins. From TensorRT 10, its inspector names no formats."""

import contextlib
import ctypes as c
import mmap
from collections.abc import Iterable, Iterator
from typing import Any

from plugbench.core import dtypes
from plugbench.core.plan import Tensor
from plugbench.trt import interface
from plugbench.trt.objects import CppObject

_WORD = c.sizeof(c.c_size_t)
_BATCHED = ("IPluginV2", "IPluginV2Ext", "IPluginV2IOExt")
"""Their enqueue gets no descriptors."""

Seen = list[Tensor] | None


@contextlib.contextmanager
def launches(
    plugins: Iterable[CppObject], counts: Iterable[tuple[int, int]]
) -> Iterator[list[Seen]]:
    """Gives the tensors of each enqueue inside it, by any object of these plugins' classes.

    `counts` has the number of inputs and of outputs of each that is expected, in order.
    """
    seen: list[Seen] = []
    expected = iter(counts)

    def noting(plugin: CppObject) -> Any:
        usual = plugin.prototype("enqueue")(_slot_of(plugin).value)

        def enqueue(own: int, *arguments: int) -> int:
            count = next(expected, None)
            is_told = count and plugin.interface not in _BATCHED
            seen.append(_tensors(arguments, count, plugin.major) if count and is_told else None)
            return int(usual(own, *arguments))

        return type(usual)(enqueue)

    with contextlib.ExitStack() as undo:
        for plugin in {c.addressof(_slot_of(one)): one for one in plugins}.values():
            slot, callback = _slot_of(plugin), noting(plugin)
            _make_writable(c.addressof(slot))
            undo.callback(_restore, slot, slot.value, callback)
            slot.value = c.cast(callback, c.c_void_p).value or 0
        yield seen


def _slot_of(plugin: CppObject) -> c.c_size_t:
    table = c.c_size_t.from_address(plugin.address).value
    slot = interface.methods(plugin.interface, plugin.major)["enqueue"].slot
    return c.c_size_t.from_address(table + _WORD * slot)


def _make_writable(address: int) -> None:
    page = c.c_void_p(address - address % mmap.PAGESIZE)
    c.CDLL(None).mprotect(page, c.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_WRITE)


def _restore(slot: c.c_size_t, usual: int, _kept_until_now: object) -> None:
    slot.value = usual


def _tensors(sides: Iterable[int], counts: Iterable[int], major: int) -> Seen:
    layout = interface.layouts(major).PluginTensorDesc
    each = [d for at, n in zip(sides, counts, strict=False) for d in (layout * n).from_address(at)]
    if any(desc.type not in dtypes.BY_TENSORRT_NUMBER for desc in each):
        return None
    return [
        Tensor(
            name="",
            dtype=dtypes.BY_TENSORRT_NUMBER[desc.type],
            shape=tuple(desc.dims.d[: desc.dims.nbDims]),
            direction="in",
            format=desc.format,
        )
        for desc in each
    ]
