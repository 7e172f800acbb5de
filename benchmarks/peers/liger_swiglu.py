"""Liger's SwiGLU as an op for `plugbench check`. It is slow to import, and declines some edges."""

from typing import Any

import numpy as np
import torch
from liger_kernel.transformers.functional import liger_swiglu


def op(inputs: list[Any], outputs: list[Any], stream: int) -> None:
    torch.from_dlpack(outputs[0]).copy_(liger_swiglu(*map(torch.from_dlpack, inputs)))


def reference(gate: Any, up: Any) -> Any:
    wide = gate.astype(np.float32)
    return (wide / (1 + np.exp(-wide)) * up).astype(gate.dtype)
