"""Ten faults from public reports, each in code of our own, with its reference and its report."""

import numpy as np

from faulty.catalogue import FaultyOp
from plugbench.core.plan import Array

_EPSILON = 1e-5
_SLOPES = np.arange(1, 65, dtype=np.float32) / 128
_ROWS = "x:fp32:BxH"


def _normalized(x: Array, axis: int) -> Array:
    if x.size == 0:
        return x
    centred = x - x.mean(axis, keepdims=True)
    return np.asarray(centred / np.sqrt(x.var(axis, keepdims=True) + _EPSILON))


def layer_norm(x: Array) -> Array:
    return _normalized(x, -1)


def channel_norm(x: Array) -> Array:
    return _normalized(x, 1)


def prelu(x: Array) -> Array:
    return np.where(x > 0, x, x * _SLOPES[:, None])


def rms_norm(x: Array) -> Array:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + _EPSILON) if x.size else x


def second_half(x: Array) -> Array:
    return x[:, x.shape[1] // 2 :].copy()


def row_max(x: Array) -> Array:
    return np.asarray(x.max(-1, initial=-np.inf))


def scaled_for_fp8(x: Array) -> Array:
    top = np.abs(x).max(-1, keepdims=True, initial=0)
    return x / np.where(top > 0, top, 1) * 448


def softmax(x: Array) -> Array:
    powers = np.exp(x - row_max(x)[:, None])
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def joined(a: Array, b: Array) -> Array:
    return np.concatenate([a, b], -1)


def added(a: Array, b: Array) -> Array:
    return a + b


REPORTED = (
    FaultyOp(
        "plugin",
        "VarianceCancels",
        ("wrong-values",),
        layer_norm,
        _ROWS,
        needs_gpu=True,
        source="https://github.com/NVIDIA/trt-samples-for-hackathon-cn/issues/88",
    ),
    FaultyOp(
        "plugin",
        "AssertsWholeBlocks",
        ("crash",),
        channel_norm,
        "x:fp32:BxLxC",
        needs_gpu=True,
        source="https://github.com/NVIDIA/TensorRT/issues/2690",
    ),
    FaultyOp(
        "plugin",
        "NeverFreesWeights",
        ("leak",),
        prelu,
        "x:fp32:Bx64xL",
        needs_gpu=True,
        fields={"slopes": _SLOPES.tolist()},
        source="https://github.com/PaddlePaddle/Paddle/issues/24107",
    ),
    FaultyOp(
        "kernel",
        "drops_partial_warp",
        ("wrong-values",),
        rms_norm,
        _ROWS,
        needs_gpu=True,
        source="https://github.com/flashinfer-ai/flashinfer/pull/3879",
    ),
    FaultyOp(
        "kernel",
        "misaligned_pairs",
        ("crash",),
        second_half,
        "x:fp16:Bx2*H",
        needs_gpu=True,
        source="https://github.com/apache/tvm/issues/8540",
    ),
    FaultyOp(
        "kernel",
        "max_of_float_bits",
        ("wrong-values",),
        row_max,
        _ROWS,
        needs_gpu=True,
        source="https://github.com/kekzl/imp/issues/1305",
    ),
    FaultyOp(
        "kernel",
        "scale_of_zero_row",
        ("wrong-values",),
        scaled_for_fp8,
        _ROWS,
        needs_gpu=True,
        source="https://github.com/flashinfer-ai/flashinfer/pull/5031",
    ),
    FaultyOp(
        "kernel",
        "reuses_shared_memory",
        ("race", "nondeterministic"),
        softmax,
        _ROWS,
        needs_gpu=True,
        source="https://github.com/JustVugg/colibri/pull/1098",
    ),
    FaultyOp(
        "kernel",
        "uploads_from_local",
        ("stale-capture", "crash"),
        joined,
        ("a:fp16:BxH", "b:fp16:BxH"),
        needs_gpu=True,
        source="https://github.com/PaddlePaddle/Paddle/pull/78568",
    ),
    FaultyOp(
        "kernel",
        "starts_without_waiting",
        ("stream-order",),
        added,
        ("a:fp32:BxH", "b:fp32:BxH"),
        needs_gpu=True,
        source="https://github.com/kekzl/imp/pull/1833",
    ),
)
