"""Twenty more computations, written once the rule for numbers was settled."""

from typing import Any

import torch
from torch.nn import functional as F

from pairs.pair import Op, Pair
from pairs.pytorch import ROWS

Tensor = Any

_HEADS = {"N": (8, 4), "T": (1024, 96), "D": (64, 32)}
_IMAGES = {"B": (8, 2), "C": (128, 16), "S": (64, 12)}
_LINEAR = {"M": (1024, 32), "K": (4096, 512), "N": (2048, 32)}


def _in_fp32(function: Op) -> Op:
    return lambda x, *rest: function(
        *(one.float() if one.is_floating_point() else one for one in (x, *rest))
    ).to(x.dtype)


def _at(x: Tensor, axis: int = -2) -> Tensor:
    return torch.arange(x.shape[axis], device=x.device)


def _eager(q: Tensor, k: Tensor, v: Tensor, bias: Any = 0, cap: float = 0) -> Tensor:
    scores = q @ k.mT * q.shape[-1] ** -0.5
    return ((cap * torch.tanh(scores / cap) if cap else scores) + bias).softmax(-1) @ v


def _window(width: int) -> Op:
    def op(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        behind = _at(q)[:, None] - _at(k)
        return F.scaled_dot_product_attention(q, k, v, (behind >= 0) & (behind < width))

    return op


def _grouped(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _eager(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1))


def _decode(more: int) -> Op:
    def op(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
        mask = _at(k) < lengths[:, None, None, None] + more
        return F.scaled_dot_product_attention(q, k, v, mask)

    return op


def _rope(*, interleaved: bool) -> Op:
    def op(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
        return x * cos + torch.cat((-b, a), -1) * sin

    return op


def _add_and_norm(*, stores_sum: bool) -> Op:
    def op(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        total = x + residual
        return F.rms_norm(total, w.shape, 1 + w, 1e-6), total if stores_sum else residual.clone()

    return op


def _int4(*, is_signed: bool) -> Op:
    def op(x: Tensor, packed: Tensor, scale: Tensor) -> Tensor:
        high = packed >> 4 if is_signed else packed >> 4 & 15
        w = torch.stack((packed << 4 >> 4, high), -1).flatten(1).to(x.dtype)
        return x @ (w * scale).T

    return op


def _to_int8(limit: float) -> Op:
    def op(x: Tensor) -> Tensor:
        return (x * 24).round().clamp(-limit, limit).int().to(torch.int8)

    return op


def _experts(*, normalizes: bool) -> Op:
    def op(logits: Tensor) -> tuple[Tensor, Tensor]:
        weights, at = logits.softmax(-1).topk(4)
        return weights / (weights.sum(-1, True) + (0 if normalizes else 1e-2)), at

    return op


def _lstm(forget_bias: float) -> Op:
    def op(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        i, f, g, o = gates.chunk(4, -1)
        c = (f + forget_bias).sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c

    return op


def _adam(*, epsilon_inside: bool) -> Op:
    def op(gradient: Tensor) -> Tensor:
        m, v = 0.1 * gradient, 0.001 * gradient * gradient
        return m / ((v + 1e-8).sqrt() if epsilon_inside else v.sqrt() + 1e-8)

    return op


def _binary_entropy(x: Tensor, target: Tensor) -> Tensor:
    return -(target * x.sigmoid().log() + (1 - target) * (1 - x.sigmoid()).log())


def _recurrence(lag: int) -> Op:
    def op(x: Tensor, decay: Tensor) -> Tensor:
        states = [torch.zeros_like(x[0])]
        for step in range(len(x)):
            states.append(decay[max(step - lag, 0)] * states[-1] + x[step])
        return torch.stack(states[1:])

    return op


_QKV = "q:bf16:2xNxTxD k:bf16:2xNxTxD v:bf16:2xNxTxD"

PAIRS = (
    Pair("sliding-window attention", _QKV, _HEADS, _window(64), "window one too wide", _window(65)),
    Pair(
        "grouped-query attention",
        "q:fp16:2x2*NxTxD k:fp16:2xNxTxD v:fp16:2xNxTxD",
        _HEADS,
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        "heads paired wrongly",
        lambda q, k, v: F.scaled_dot_product_attention(
            q, k.repeat(1, 2, 1, 1), v.repeat(1, 2, 1, 1)
        ),
        _grouped,
    ),
    Pair(
        "soft-capped attention",
        _QKV,
        _HEADS,
        _in_fp32(lambda q, k, v: _eager(q, k, v, cap=50)),
        "no cap",
        F.scaled_dot_product_attention,
        lambda q, k, v: _eager(q, k, v, cap=50),
    ),
    Pair(
        "decoding with lengths",
        "q:fp16:8xNx1xD k:fp16:8xNxTxD v:fp16:8xNxTxD n:int32:8:1..T",
        _HEADS,
        _decode(0),
        "reads one key too many",
        _decode(1),
    ),
    Pair(
        "rotary embedding",
        "x:bf16:4xNxTxD cos:bf16:TxD sin:bf16:TxD",
        _HEADS,
        _rope(interleaved=False),
        "pairs neighbours",
        _rope(interleaved=True),
    ),
    Pair(
        "residual add and Gemma norm",
        "x:bf16:BxH r:bf16:BxH w:bf16:H",
        ROWS,
        _add_and_norm(stores_sum=True),
        "residual not updated",
        _add_and_norm(stores_sum=False),
    ),
    Pair(
        "instance norm",
        "x:fp16:BxCxSxS",
        _IMAGES,
        F.instance_norm,
        "epsilon of 1e-6 for 1e-5",
        lambda x: F.instance_norm(x, eps=1e-6),
    ),
    Pair(
        "linear and GELU",
        "x:fp32:MxK w:fp32:NxK:-0.03..0.03 b:fp32:N",
        _LINEAR,
        lambda x, w, b: F.gelu(F.linear(x, w, b)),
        "tanh form for the exact one",
        lambda x, w, b: F.gelu(F.linear(x, w, b), approximate="tanh"),
    ),
    Pair(
        "int4 weights",
        "x:fp16:Mx2*K w:int8:NxK s:fp16:Nx1:0.001..0.01",
        {**_LINEAR, "K": (2048, 256)},
        _int4(is_signed=True),
        "high half unsigned",
        _int4(is_signed=False),
    ),
    Pair(
        "static int8 quantization", "x:fp16:BxH", ROWS, _to_int8(127), "wraps at 128", _to_int8(128)
    ),
    Pair(
        "expert routing",
        "logits:fp32:BxE",
        {"B": (8192, 32), "E": (64, 16)},
        _experts(normalizes=True),
        "epsilon of 0.01 in the sum",
        _experts(normalizes=False),
    ),
    Pair(
        "LSTM cell",
        "gates:bf16:Bx4*H c:bf16:BxH",
        {"B": (1024, 16), "H": (1024, 128)},
        _lstm(0),
        "forget gate biased by 0.05",
        _lstm(0.05),
    ),
    Pair(
        "Adam's first step",
        "gradient:fp32:BxH",
        ROWS,
        _adam(epsilon_inside=False),
        "epsilon under the root",
        _adam(epsilon_inside=True),
    ),
    Pair(
        "binary cross entropy",
        "x:fp32:BxH target:fp32:BxH:0..1",
        ROWS,
        lambda x, t: F.binary_cross_entropy_with_logits(x, t, reduction="none"),
        "log of a sigmoid",
        _binary_entropy,
    ),
    Pair(
        "KL divergence",
        "p:bf16:BxH q:bf16:BxH",
        ROWS,
        _in_fp32(lambda p, q: (p.softmax(-1) * (p.log_softmax(-1) - q.log_softmax(-1))).sum(-1)),
        "arguments swapped",
        _in_fp32(lambda q, p: (p.softmax(-1) * (p.log_softmax(-1) - q.log_softmax(-1))).sum(-1)),
        lambda p, q: F.kl_div(
            q.log_softmax(-1), p.log_softmax(-1), reduction="none", log_target=True
        ).sum(-1),
    ),
    Pair(
        "average pooling",
        "x:fp16:BxCxSxS",
        _IMAGES,
        lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        "counts the padding",
        lambda x: F.avg_pool2d(x, 3, 2, 1),
    ),
    Pair(
        "depthwise causal convolution",
        "x:bf16:4xCxT w:bf16:Cx1x4",
        {"C": (1024, 16), "T": (1024, 64)},
        lambda x, w: F.silu(F.conv1d(F.pad(x, (3, 0)), w, groups=len(w))),
        "pads with the first sample",
        lambda x, w: F.silu(F.conv1d(F.pad(x, (3, 0), "replicate"), w, groups=len(w))),
    ),
    Pair(
        "embedding bag",
        "table:fp16:VxH ids:int64:Bx32",
        {"V": (8000, 50), "H": (512, 32), "B": (2048, 16)},
        lambda table, ids: F.embedding_bag(ids, table),
        "divides by one too few",
        lambda table, ids: F.embedding_bag(ids, table, mode="sum") / 31,
    ),
    Pair(
        "linear recurrence",
        "x:bf16:TxH decay:bf16:TxH:0.8..1",
        {"T": (64, 24), "H": (8192, 64)},
        _in_fp32(_recurrence(0)),
        "decay one step late",
        _in_fp32(_recurrence(1)),
        _recurrence(0),
    ),
    Pair(
        "standard deviation",
        "x:fp16:BxH",
        {"B": (32768, 64), "H": (128, 128)},
        lambda x: x.std(-1, correction=0),
        "divides by n - 1",
        lambda x: x.std(-1),
    ),
)
