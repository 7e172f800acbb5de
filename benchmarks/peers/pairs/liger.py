"""Five Triton kernels of the package liger-kernel, held against PyTorch."""

from liger_kernel.transformers import functional as liger
from torch.nn import functional as F

from pairs import pytorch
from pairs.pair import Pair

_X, _XW, _AB = "x:bf16:BxH", "x:bf16:BxH w:bf16:H", "a:bf16:BxH b:bf16:BxH"

PAIRS = (
    Pair(
        "Liger SwiGLU",
        _AB,
        pytorch.ROWS,
        liger.liger_swiglu,
        "scale 2% off",
        lambda a, b: liger.liger_swiglu(a, 1.02 * b),
        lambda a, b: F.silu(a) * b,
    ),
    Pair(
        "Liger GEGLU",
        _AB,
        pytorch.ROWS,
        liger.liger_geglu,
        "scale 2% off",
        lambda a, b: liger.liger_geglu(1.02 * a, b),
        lambda a, b: F.gelu(a, approximate="tanh") * b,
    ),
    Pair(
        "Liger RMS norm",
        _XW,
        pytorch.ROWS,
        lambda x, w: liger.liger_rms_norm(x, w, 1e-6),
        "no epsilon",
        lambda x, w: liger.liger_rms_norm(x, w, 0.0),
        pytorch.rms_norm(1e-6),
    ),
    Pair(
        "Liger layer norm",
        f"{_XW} b:bf16:H",
        pytorch.ROWS,
        lambda x, w, b: liger.liger_layer_norm(x, w, b, 1e-5),
        "no epsilon",
        lambda x, w, b: liger.liger_layer_norm(x, w, b, 0.0),
        pytorch.layer_norm(1e-5),
    ),
    Pair(
        "Liger softmax",
        _X,
        pytorch.ROWS,
        liger.liger_softmax,
        "scale 2% off",
        lambda x: liger.liger_softmax(1.02 * x),
        lambda x: x.softmax(-1),
    ),
)
