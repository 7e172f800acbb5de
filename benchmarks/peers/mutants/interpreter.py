"""Triton's interpreter, which runs a kernel on the CPU, and can tell where it loads and stores."""

import importlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from mutants.witness import StrayAccess


def use() -> None:
    """Must come before Triton is imported."""
    os.environ |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime import interpreter

    def through(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda x: tl.tensor(
            interpreter.TensorHandle(function(x.handle.data), x.handle.dtype), x.type
        )

    # The interpreter has none of libdevice.
    libdevice.tanh, libdevice.rsqrt = through(np.tanh), through(lambda x: 1 / np.sqrt(x))
    libdevice.exp = through(np.exp)
    # It leaves a float argument as Python's, where the compiler makes it fp32.
    convert, to_tensor = interpreter._implicit_cvt, interpreter.interpreter_semantic.to_tensor
    interpreter._implicit_cvt = lambda x: to_tensor(x) if isinstance(x, float) else convert(x)
    torch.set_num_threads(1)
    importlib.import_module("mutants.calls")
    # It patches the language anew in each call of a function, which takes most of its time.
    for function in (tl.sum.fn, importlib.import_module("liger_kernel.ops.swiglu").silu.fn):
        interpreter._patch_lang(function)
    interpreter._patch_lang = lambda function: interpreter._LangPatchScope()


def forbid_stray_accesses() -> None:
    """From now on, an address outside all of a kernel's tensors raises StrayAccess."""
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    spans: list[tuple[int, int]] = []
    launch = GridExecutor.__call__
    load, store = InterpreterBuilder.create_masked_load, InterpreterBuilder.create_masked_store

    def noting_tensors(self: Any, *args: Any, **kwargs: Any) -> Any:
        each = (x.untyped_storage() for x in (*args, *kwargs.values()) if torch.is_tensor(x))
        spans[:] = [(one.data_ptr(), one.data_ptr() + one.nbytes()) for one in each]
        return launch(self, *args, **kwargs)

    def require_inside(verb: str, pointers: Any, mask: Any) -> None:
        used = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        if not np.any([(start <= used) & (used < end) for start, end in spans], axis=0).all():
            raise StrayAccess(f"it {verb} outside its tensors")

    def checked_load(self: Any, pointers: Any, mask: Any, *rest: Any) -> Any:
        require_inside("reads", pointers, mask)
        return load(self, pointers, mask, *rest)

    def checked_store(self: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        require_inside("writes", pointers, mask)
        return store(self, pointers, value, mask, *rest)

    GridExecutor.__call__ = noting_tensors
    InterpreterBuilder.create_masked_load = checked_load
    InterpreterBuilder.create_masked_store = checked_store
