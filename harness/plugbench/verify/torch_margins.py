"""Gives guard bands to the tensors that an op makes with PyTorch, in Python or in C++.

A tensor's storage becomes the middle of a larger block. It keeps its size, its offset of 0 and its
alignment, so none of PyTorch's own operators can reach the bands. It can no longer be resized.
"""

import contextlib
import functools
import re
import sys
from collections.abc import Iterator
from operator import or_
from typing import Any

from plugbench.core.errors import CannotRun
from plugbench.device.base import Device
from plugbench.device.cpu import Cpu
from plugbench.device.memory import GUARD_BYTES
from plugbench.verify.margins import Margins

_FACTORY = re.compile(r"(new_)?(empty|zeros|ones|full)(_like|_strided|_permuted)?|clone|_to_copy")
"""The operators whose results people hand to a kernel to write."""


@contextlib.contextmanager
def guarding(torch: Any, margins: Margins) -> Iterator[None]:
    with _without_compiling(torch), _mode_class(torch)(margins):
        yield


def _without_compiling(torch: Any) -> Any:
    """Under a mode, `torch.compile` would compile again, or give a function up for good."""
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    if not hasattr(torch.compiler, "set_stance"):
        raise CannotRun("beside torch.compile, it needs PyTorch 2.6 or later")
    return torch.compiler.set_stance("force_eager")


@functools.cache
def _mode_class(torch: Any) -> Any:
    class Guarding(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc]
        def __init__(self, margins: Margins) -> None:
            super().__init__()
            self._margins = margins

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            """Nothing is compiled here, and its import takes seconds."""
            return False

        def __torch_dispatch__(
            self, operator: Any, subclasses: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = kwargs or {}
            is_custom = operator.namespace != "aten" and not subclasses
            if is_custom and (keys := _backend_keys(torch, [*args, *kwargs.values()])):
                with self:  # a plain call would run its body outside the mode
                    return operator.redispatch(keys, *args, **kwargs)
            result = operator(*args, **kwargs)
            if _is_factory(operator) and _can_move(torch, result, self._margins.device):
                keeps_values = "empty" not in operator.__name__
                _move(torch, result, self._margins, keeps_values=keeps_values)
            return result

    return Guarding


def _backend_keys(torch: Any, arguments: list[Any]) -> Any:
    """With which the dispatcher would go on after a mode; None if there is no tensor."""
    leaves = torch.utils._pytree.tree_leaves(arguments)
    each = [torch._C._dispatch_keys(one) for one in leaves if isinstance(one, torch.Tensor)]
    if not each:
        return None
    later = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.Python)
    return functools.reduce(or_, each) & later


def _is_factory(operator: Any) -> bool:
    is_named = operator.namespace == "aten" and _FACTORY.fullmatch(operator.overloadpacket.__name__)
    return bool(is_named) and not operator._schema.is_mutable


def _can_move(torch: Any, tensor: Any, device: Device) -> bool:
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
        return False
    if tensor.is_nested or tensor.is_quantized or tensor._is_zerotensor():
        return False
    if isinstance(device, Cpu):
        return bool(tensor.is_cpu) and not (torch.cuda.is_initialized() and tensor.is_pinned())
    is_here = tensor.device == torch.device("cuda", device.ordinal)
    # In a graph of the op's own, the bands would be written only by a replay.
    return is_here and not torch.cuda.is_current_stream_capturing()


def _move(torch: Any, tensor: Any, margins: Margins, *, keeps_values: bool) -> None:
    nbytes = tensor.untyped_storage().nbytes()
    if not (block_bytes := margins.block_bytes(nbytes)):
        return
    block = torch.empty(block_bytes, dtype=torch.uint8, device=tensor.device)
    what = f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"
    byte = margins.add(block, block.data_ptr(), nbytes, what)
    block[:GUARD_BYTES].fill_(byte)
    block[-GUARD_BYTES:].fill_(byte)
    if keeps_values:
        block[GUARD_BYTES:-GUARD_BYTES].copy_(block.new_empty(0).set_(tensor.untyped_storage()))
    middle = block.untyped_storage()[GUARD_BYTES : GUARD_BYTES + nbytes]
    tensor.set_(middle, tensor.storage_offset(), tensor.shape, tensor.stride())
